"""One of transformers' models, as a `LanguageModel`."""

import threading
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from .... import _core, nn
from ...._support.errors import InputError
from ...._tensor import Tensor
from ...._tensor.ops.exchange import from_numpy
from ..head import Head
from ..layers.experts import refuse_to_train, routers_of
from ..layout import Layout
from ..model import LanguageModel
from ..reader import Reader
from . import trials
from .library import checkpointing
from .reader import ForeignReader, Manner, best_manner
from .trials import Tail

_TRIAL_TOKENS = 8


@dataclass(frozen=True)
class ForeignConfig:
    model_type: str
    vocabulary: int
    context: int
    layers: int
    heads: int
    width: int
    # Up to this length, a token's position is encoded the same whatever follows it.
    steady_length: int
    # Whether its configuration asks for a load-balancing loss.
    needs_balance: bool = False


class _ReachedHead(BaseException):
    """Ends a pass, with the head's input."""


class ForeignModel(LanguageModel):
    """Its modules and weights are those of transformers' model, under the same names."""

    config: ForeignConfig
    _network: Any

    def __init__(self, network: nn.Module, config: ForeignConfig) -> None:
        super().__init__()
        self.config, self.training = config, network.training
        shared = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
        vars(self).update({name: vars(network)[name] for name in shared}, _network=network)

    def train(self, mode: bool = True) -> Self:
        self._network.train(mode)
        return super().train(mode)

    def extra_repr(self) -> str:
        return type(self._network).__name__

    @property
    def _longest_packed(self) -> int:
        return 0

    @property
    def _head_layer(self) -> nn.Module | None:
        layer = self._network.get_output_embeddings()
        return layer if isinstance(layer, nn.Module) else None

    def _ids(self, ids: np.ndarray) -> Tensor:
        return from_numpy(ids.copy()).to(self.device)

    def _is_hollow(self) -> bool:
        return any(each.numel() > 1 and not any(each.stride()) for each in self.parameters())

    @cached_property
    def _tried_tail(self) -> Tail | None:
        """It also refuses a model that is not causal, which would learn to copy its targets."""
        config, head = self.config, self._head_layer
        with trials.undisturbed(self._network):
            ids = self._ids(np.full((2, min(2, config.context)), config.vocabulary // 2))
            tail = None if head is None else trials.tail_of(self._network, head, ids)
            # The scale is applied to the head's input, where a bias would miss it.
            if tail and tail.scale != 1 and not (isinstance(head, nn.Linear) and head.bias is None):
                tail = None
            trial = partial(trials.is_causal, lambda ids: self._run(self._ids(ids), tail))
            if not trials.passes(trial, config.vocabulary, 2, min(_TRIAL_TOKENS, config.steady_length)):
                raise InputError(
                    f"this {config.model_type} model is not causal: what it gives for a token depends on the tokens "
                    "after it, or on other rows"
                )
        return tail

    @property
    def _tail(self) -> Tail | None:
        """None if the model has to be run to its end, and so holds all its logits."""
        if "_tried_tail" not in vars(self) and self._is_hollow():
            return None if self._head_layer is None else Tail()
        return self._tried_tail

    @property
    def _head(self) -> Head:
        tail, layer = self._tail, self._head_layer
        return Head(nn.Identity()) if tail is None or layer is None else Head(layer, tail.cap)

    def _run(self, ids: Tensor, tail: Tail | None) -> Tensor:
        thread = threading.get_ident()

        def stop(module: nn.Module, args: tuple[Tensor, ...]) -> None:
            if threading.get_ident() == thread:
                raise _ReachedHead(args[0])

        head = self._head_layer if tail else None
        hook = None if head is None else head.register_forward_pre_hook(stop, prepend=True)
        try:
            hidden: Tensor = self._network(input_ids=ids, use_cache=False).logits
        except _ReachedHead as reached:
            hidden = reached.args[0]
        finally:
            if hook:
                hook.remove()
        return hidden * tail.scale if tail and tail.scale != 1 else hidden

    def _hidden(self, ids: Tensor, layout: Layout) -> Tensor:
        tail, recomputes = self._tail, self.activation_checkpointing and _core.is_grad_enabled()
        with checkpointing(recomputes) as blocks:
            hidden = self._run(ids.long(), tail)
        if recomputes and not blocks:
            raise InputError(f"the blocks of a {self.config.model_type} model do not allow activation checkpointing")
        if self.config.needs_balance and hidden.requires_grad:
            weights = (weight for router in routers_of(self) for weight in router.parameters())
            if any(weight.requires_grad for weight in weights):
                refuse_to_train(hidden, self.training)
        return hidden

    @cached_property
    def _manner(self) -> Manner:
        _ = self._tail
        with trials.undisturbed(self._network):
            return best_manner(self._network, self.config.vocabulary, self.config.steady_length)

    def _reader(self) -> Reader:
        return ForeignReader(self._network, self._manner, self.config.steady_length)
