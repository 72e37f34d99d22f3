"""The gated delta rule: attention whose memory is one matrix a head, however long the sequence.

At each token the (key size, value size) memory fades, is corrected towards giving the value for the key, and is read:

    memory = exp(log_decay) * memory
    memory = memory + outer(key, rate * (value - key @ memory))
    output = query @ memory

Within a chunk of tokens the corrections solve one triangular system, which turns nearly all the work into matrix
products (Yang, Kautz and Hatamizadeh, "Gated Delta Networks", 2024).
"""

import math
from typing import Any

import numpy as np

from .... import _core, autograd
from ...._tensor import Tensor
from ...._tensor.ops.exchange import from_numpy
from ....utils.checkpoint import checkpoint
from ..layout import State, Step

_CHUNK = 64
# Tokens whose chunks are prepared together. Backward holds the intermediate results of one span at a time.
_SPAN = 4 * _CHUNK
# What has faded this far counts for nothing, and would lead to subnormal numbers, which a CPU multiplies slowly.
_LEAST_LOG = -40.0


class _UnitLowerInverse(autograd.Function):
    """The inverses of triangular matrices with ones on the diagonal, given what lies below it. The rest is not read.

    Diagonal blocks double in size, as the inverse of [[A, 0], [C, B]] has -B⁻¹ C A⁻¹ in its corner. That is
    substitution by blocks. A series in the matrix's powers would cancel ruinously when keys repeat.
    """

    @staticmethod
    def forward(ctx: Any, matrices: Tensor) -> Tensor:
        size = matrices.size(-1)
        index = np.arange(size)
        # The highest bit in which its row and column differ tells at which doubling an element is in a corner.
        levels = from_numpy(np.tril(np.frexp(index[:, None] ^ index)[1])).to(matrices.device)
        inverse = from_numpy(np.eye(size, dtype=np.float32)).to(matrices) - matrices.where(levels == 1, 0)
        for level in range(2, (size - 1).bit_length() + 1):
            inverse = inverse - inverse @ matrices.where(levels == level, 0) @ inverse
        ctx.save_for_backward(inverse)
        return inverse

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        transposed: Tensor = ctx.saved_tensors[0].mT
        return -(transposed @ grad @ transposed).tril(-1)


def _fade(log: Tensor) -> Tensor:
    return log.exp().masked_fill(log < _LEAST_LOG, 0)


def _one_token(memory: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
    query, key, value, log_decay, rate = inputs
    memory = memory * _fade(log_decay)
    memory = memory.addcmul(key.mT, rate * (value - key @ memory))
    return query @ memory, memory


def _chunks(memory: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
    query, key, value, log_decay, rate = inputs
    size = query.size(-2)
    # From token j to token i. Each is summed by itself: the difference of two running sums would lose its digits.
    between = _fade(log_decay.expand(*log_decay.shape[:-1], size).tril(-1).cumsum(-2)).tril()
    from_start, to_end = _fade(log_decay.cumsum(-2)), between[..., -1:, :].mT
    # Fading scales the system's rows and columns inversely, so it can be applied after inverting.
    solver = _UnitLowerInverse.apply(rate * (key @ key.mT)) * between * rate.mT
    each_chunk = (part.unbind(0) for part in (key * from_start, value, solver, key * to_end, from_start[..., -1:, :]))
    memories, corrections = [], []
    for reading, values, solve, writing, kept in zip(*each_chunk, strict=True):
        memories.append(memory.unsqueeze(0))
        correction = solve @ (values - reading @ memory)
        corrections.append(correction.unsqueeze(0))
        memory = (writing.mT @ correction).addcmul(memory, kept)
    earlier = (query * from_start) @ _core.cat(memories, 0)
    return earlier + ((query @ key.mT) * between) @ _core.cat(corrections, 0), memory


def delta_rule(
    state: State | None, query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, rate: Tensor
) -> tuple[Tensor, State]:
    """A `Step`. Queries, keys and values are (batch, time, heads, size), and the others (batch, time, heads).

    Consecutive heads may share their queries and keys. Keys are at most of length one, and `log_decay` at most zero.
    """
    (batch, time, groups, key_size), (_, _, heads, value_size) = key._shape, value._shape
    count = math.ceil(time / _CHUNK)
    size = math.ceil(time / count)

    def chunked(x: Tensor) -> Tensor:
        """As (chunks, batch * groups, heads of a group, tokens, size). A token of zeros leaves the memory as it is."""
        if count * size > time:
            x = _core.pad(x, (0, 0, 0, 0), (0, count * size - time, 0, 0), 0)
        x = x.reshape(batch, count, size, groups, -1, x.size(-1))
        return x.permute(1, 0, 3, 4, 2, 5).contiguous().flatten(1, 2)

    shape = (batch * groups, heads // groups, key_size, value_size)
    memory = value.new_zeros(shape) if state is None else state[0].reshape(shape)
    inputs = map(chunked, (query, key, value, log_decay.unsqueeze(-1), rate.unsqueeze(-1)))
    output, memory = (_one_token if time == 1 else _chunks)(memory, *inputs)
    output = output.reshape(count, batch, heads, size, value_size).permute(1, 0, 3, 2, 4).flatten(1, 2)
    return output.narrow(1, 0, time), (memory.reshape(batch, heads, key_size, value_size),)


def in_spans(step: Step, state: State | None, *inputs: Tensor) -> tuple[Tensor, State]:
    """`step`, a span of tokens at a time. Backward is left only the inputs and a state a span, and runs each again."""
    outputs = []
    for span in zip(*(each.split(_SPAN, 1) for each in inputs), strict=True):
        if _core.is_grad_enabled():
            output, state = checkpoint(step, state, *span, preserve_rng_state=False)
        else:
            output, state = step(state, *span)
        outputs.append(output)
    assert state is not None
    return _core.cat(outputs, 1), state
