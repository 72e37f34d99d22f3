"""Trading time for memory: activations are dropped in the forward pass, and computed again for the backward pass."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from functools import partial
from typing import Any, TypeAlias

from .. import _core
from .._tensor import Tensor, modes
from .._tensor.arguments import refuse
from .._tensor.ops.random import get_rng_state, set_rng_state
from .._tensor.overrides import like
from ..amp.autocast_mode import _in_state
from ..autograd import enable_grad
from ..autograd._nested import map_tensors, tensors_in
from ..autograd.function import _unshared
from ..nn.modules._journal import Journal

__all__ = [
    "checkpoint",
    "checkpoint_sequential",
    "detach_variable",
    "get_device_states",
    "noop_context_fn",
    "set_device_states",
]

_Context: TypeAlias = AbstractContextManager[Any]


def noop_context_fn() -> tuple[_Context, _Context]:
    """The default `context_fn`: nothing around the first run, and nothing around the second."""
    return nullcontext(), nullcontext()


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The inputs, with each tensor as a new leaf that requires a gradient if it did."""
    if not isinstance(inputs, tuple):
        raise RuntimeError(f"detach_variable: expected a tuple, but got {type(inputs).__name__}")
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The index of the GPU of each tensor that is on one, and the state of the generator that draws there."""
    indices = [tensor.device.index for tensor in tensors_in(args) if tensor.device.index is not None]
    return indices, [get_rng_state() for _ in indices]


def set_device_states(devices: Sequence[int], states: Sequence[Tensor], *, device_type: str | None = None) -> None:
    """Restores what `get_device_states` gave. One generator serves every device."""
    for _, state in zip(devices, states, strict=True):
        set_rng_state(state)


@contextmanager
def _drawing_from(state: Tensor | None) -> Iterator[None]:
    if state is None:
        yield
        return
    current = get_rng_state()
    set_rng_state(state)
    try:
        yield
    finally:
        set_rng_state(current)


def _is_computed(tensor: Tensor, since: int) -> bool:
    entry = tensor._tape_entry
    return entry is not None and entry[0] >= since and not tensor.is_leaf


def _computed(result: object, since: int, borrowed: set[int]) -> list[Tensor]:
    """The distinct outputs that were recorded from `since` on, in storage other than the `borrowed`.

    Any other, such as an argument or a view of one, keeps its own history, and so stays safe to edit in place.
    """
    outputs = (y for y in tensors_in(result) if _is_computed(y, since) and y._storage_id not in borrowed)
    return list({id(y): y for y in outputs}.values())


def _forms(tensors: Sequence[Tensor]) -> list[str]:
    return [f"{tensor._shape} {tensor.dtype._name} on {tensor.device}" for tensor in tensors]


class _Segment:
    """A call that can be made again, as one node whose inputs are all that it reads from the tape."""

    def __init__(
        self, run: Callable[[], Any], context: _Context, random_state: Tensor | None, changes: Journal, check: bool
    ) -> None:
        self._run, self._context, self._random_state, self._check = run, context, random_state, check
        self._changes = changes

    def record(self, result: Any, since: int, arguments: list[Tensor]) -> Any:
        """The result, with this node in place of the graph that the first run recorded."""
        self._borrowed = {argument._storage_id for argument in arguments}
        outputs = _computed(result, since, self._borrowed)
        inputs = _core.leaves_and_boundary(outputs, since)
        if not inputs:
            return result
        self._entries, self._forms = [input._tape_entry for input in inputs], _forms(outputs)
        # They are saved only so that an in-place edit before backward is an error.
        saved = [*arguments, *(input for input in inputs if input.is_leaf)]
        recorded = _core.record_function(
            "checkpoint", inputs, _unshared(outputs, saved), [True] * len(outputs), saved, self._backward
        )
        replacements = {id(output): like(mine, output) for output, mine in zip(outputs, recorded, strict=True)}
        return map_tensors(lambda tensor: replacements.get(id(tensor), tensor), result)

    def _run_again(self) -> Any:
        """Runs on the buffers that the first run found, and leaves them as they are now."""
        while True:
            present = Journal()
            try:
                with present, _drawing_from(self._random_state):
                    self._changes.undo()
                    with Journal() as again:
                        result = self._run()
                    # What only the first run changed was being set up, so this run should have seen it.
                    if not self._changes.forget_unrepeated(again):
                        return result
            finally:
                present.undo()

    def _backward(self, saved: list[Tensor], grads: list[Tensor | None], needs: list[bool]) -> list[Tensor | None]:
        since = _core.tape_position()
        with enable_grad(), self._context:
            outputs = _computed(self._run_again(), since, self._borrowed)
        if len(outputs) != len(grads) or (self._check and _forms(outputs) != self._forms):
            raise RuntimeError(f"checkpoint: the function first gave {self._forms}, but then {_forms(outputs)}")
        inputs = {x._tape_entry: x for x in _core.leaves_and_boundary(outputs, since)}
        if inputs.keys() != set(self._entries):
            raise RuntimeError(
                "checkpoint: the function read other tensors when it ran again. Does it use a variable that has "
                "changed since, such as a loop's? Pass that as an argument"
            )
        wanted = [entry for entry, needed in zip(self._entries, needs, strict=True) if needed]
        roots = [(output, grad) for output, grad in zip(outputs, grads, strict=True) if grad is not None]
        found = _core.grad_to_boundary(roots, [inputs[entry] for entry in wanted], since, _core.is_grad_enabled())
        gradients = dict(zip(wanted, found, strict=True))
        return [gradients.get(entry) for entry in self._entries]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], tuple[_Context, _Context]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping none of its activations: backward runs it again.

    Whatever it reads gets its gradient, be that an argument or a captured parameter, so `use_reentrant` is only a
    hint, as is `early_stop`. Random draws are replayed unless `preserve_rng_state=False` is passed. Buffers
    that it updates, such as running statistics, move once. Context variables are as they were the first time.

    >>> x = tg.tensor(3.0, requires_grad=True)
    >>> def block(x):
    ...     print("running")
    ...     return x * x
    >>> y = tg.utils.checkpoint.checkpoint(block, x)
    running
    >>> y.backward()
    running
    >>> x.grad
    tensor(6.)
    """
    refuse("checkpoint", debug=debug)
    if determinism_check not in ("default", "none"):
        raise ValueError(f'checkpoint: determinism_check must be "default" or "none", not {determinism_check!r}')
    random_state = get_rng_state() if kwargs.pop("preserve_rng_state", True) else None
    first, second = context_fn()
    if not _core.is_grad_enabled():
        with first:
            return function(*args, **kwargs)
    arguments = tensors_in((args, kwargs))
    # The caller may go on to change a list that it passed, and the function may too.
    kept_args, kept_kwargs = map_tensors(lambda tensor: tensor, (args, kwargs))
    states = [(argument._version, argument._tape_entry) for argument in arguments]
    since = _core.tape_position()
    with first, Journal() as changes:
        result = function(*args, **kwargs)
    changes.forget_building()
    if states != [(argument._version, argument._tape_entry) for argument in arguments]:
        raise RuntimeError("checkpoint: the function edited an argument in place, so it cannot be run again")

    precision, variables = modes.settings.autocast, copy_context()

    def run() -> Any:
        again_args, again_kwargs = map_tensors(lambda tensor: tensor, (kept_args, kept_kwargs))
        with _in_state(precision):
            return variables.copy().run(function, *again_args, **again_kwargs)

    segment = _Segment(run, second, random_state, changes, determinism_check == "default")
    return segment.record(result, since, arguments)


def _in_turn(functions: Sequence[Callable[[Any], Any]], input: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Applies functions, or a `Sequential`'s layers, in turn and in `segments` runs, all but the last checkpointed."""
    preserve, steps = kwargs.pop("preserve_rng_state", True), list(functions)
    if kwargs:
        raise ValueError(f"checkpoint_sequential: unexpected keyword arguments: {', '.join(kwargs)}")
    if not 1 <= segments <= len(steps):
        raise ValueError(f"checkpoint_sequential: {len(steps)} functions cannot make {segments} segments")
    size = len(steps) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        input = checkpoint(partial(_in_turn, steps[start : start + size]), input, preserve_rng_state=preserve)
    return _in_turn(steps[last:], input)
