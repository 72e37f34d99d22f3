"""A published model's configuration: config.json's names, read as transformers 5 reads them."""

import copy
from dataclasses import dataclass, fields, replace
from types import NoneType, UnionType
from typing import Any, ClassVar, NamedTuple, Self, cast, get_args, get_origin

from ...._support.settings import ANY_NUMBER, BELOW_ONE, POSITIVE, Range, checked, setting
from ..layout import Scoring
from .options import Options, activation_named, refuse_unloadable, unmatched, unsupported
from .rope import ORIGINAL, Rope, read_rope, rope_kind
from .weights import Norm, NormKind

FULL, SLIDING = "full_attention", "sliding_attention"
FEW, SIZE, POSITIONS, HEAD_SIZE = Range(1, 1024), Range(1, 2**24), Range(1, 2**31 - 1), Range(1, 2**13)

# Unless a family has a field for it, each of these changes the model in a way that it cannot follow.
_UNMATCHED = ("per_layer_config", "pruned_heads", "add_cross_attention", "attention_chunk_size", "sliding_window")
# With these it is no causal model, or its weights are in an order that transformers does not follow either.
_UNSUPPORTED = ("use_bidirectional_attention", "rope_interleaved")
# These were published with code of their own, which transformers has since taken in, and their folders still name it.
_TAKEN_IN = ("phi3", "lfm2", "lfm2_moe", "lfm2_vl")


class Tower(NamedTuple):
    """A checkpoint in which the text model, under `text_config`, lies beside models of images or sound."""

    model_type: str
    # Of the text model, where `text_config` does not say.
    text_type: str
    # The modules whose weights are passed over.
    others: tuple[str, ...]
    # The text model's place in what transformers makes of the checkpoint, and so in peft's names.
    body: str = "model.language_model."
    # The default of the outer `tie_word_embeddings`, which decides. With None, the text model's own does.
    tied: bool | None = True
    # The options of `text_config` that have no effect there.
    idle: tuple[str, ...] = ()


class Dropouts(NamedTuple):
    embedding: float = 0.0
    attention: float = 0.0
    residual: float = 0.0


def _has_own_code(options: Options) -> bool:
    """For the model itself. A tokenizer is read from tokenizer.json, whatever class is named for it."""
    kind, classes = options.get("model_type"), options.get("auto_map") or {}
    taken_in = (f"modeling_{kind}.", f"configuration_{kind}.") if kind in _TAKEN_IN else ()
    # A class may be named with its repository, as `owner/model--file.Class`.
    named = (path for auto, path in classes.items() if auto.startswith(("AutoModel", "AutoConfig")))
    return not all(path.rpartition("--")[2].startswith(taken_in) for path in named)


def refuse_unsupported(options: Options, known: frozenset[str] = frozenset()) -> None:
    refuse_unloadable(options)
    if _has_own_code(options):
        raise unsupported("auto_map", options["auto_map"])
    for name in _UNSUPPORTED:
        if options.get(name) and name not in known:
            raise unsupported(name, options[name])
    if not options.get("is_causal", True):
        raise unsupported("is_causal", options["is_causal"])


@dataclass(frozen=True, kw_only=True)
class Config:
    """A field is an option that transformers obeys in the family, with its default there.

    A whole number must be from 1 to 2^24, and any other number positive, unless a `setting` gives the range, here or in
    a base class.
    """

    vocab_size: int = 32_000
    tie_word_embeddings: bool = False

    # These two never come from config.json.
    dropout: float | None = setting(None, within=BELOW_ONE)
    tower: Tower | None = None

    @classmethod
    def from_json(cls, options: Options) -> Self:
        known = frozenset(field.name for field in fields(cls)) - {"dropout", "tower"}
        refuse_unsupported(options, known)
        for name in _UNMATCHED:
            if options.get(name) and name not in known:
                raise unmatched(name, options[name])
        return cls(**{name: copy.deepcopy(options[name]) for name in known & options.keys()})

    def __post_init__(self) -> None:
        for field in fields(self):
            kinds = get_args(field.type) if isinstance(field.type, UnionType) else (field.type,)
            name, kind, value = field.name, kinds[0], getattr(self, field.name)
            if kind is Tower or (value is None and NoneType in kinds):
                continue
            if get_origin(kind) is not dict:
                object.__setattr__(self, name, checked(name, value, kind, self._range_of(name, kind)))
            elif not isinstance(value, dict):
                raise ValueError(f"{name} must be an object, but is {value!r:.200}")

    def _range_of(self, name: str, kind: Any) -> Range:
        declared = (getattr(base, "__dataclass_fields__", {}).get(name) for base in type(self).__mro__)
        ranges = (field.metadata["within"] for field in declared if field and field.metadata)
        return next(ranges, SIZE if kind is int else POSITIVE)

    def with_dropout(self, probability: float) -> Self:
        """With this on the embeddings, on attention's weights and on each update, whatever config.json says."""
        return replace(self, dropout=probability)

    @property
    def dropouts(self) -> Dropouts:
        return self._published_dropouts if self.dropout is None else Dropouts(self.dropout, self.dropout, self.dropout)

    @property
    def _published_dropouts(self) -> Dropouts:
        return Dropouts()

    @property
    def vocabulary(self) -> int:
        return self.vocab_size


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(Config):
    """What Llama and the families after it share, with Llama's defaults."""

    hidden_size: int = 4096
    intermediate_size: int = setting(11_008, within=Range(1, 2**26))
    num_hidden_layers: int = setting(32, within=FEW)
    num_attention_heads: int = setting(32, within=FEW)
    num_key_value_heads: int | None = setting(None, within=FEW)
    head_dim: int | None = setting(None, within=HEAD_SIZE)
    max_position_embeddings: int = setting(2048, within=POSITIONS)
    hidden_act: str = "silu"
    rms_norm_eps: float = 1e-6
    attention_dropout: float | None = setting(0.0, within=BELOW_ONE)
    pad_token_id: int | None = setting(None, within=ANY_NUMBER)

    rope_theta: float | None = 10_000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    partial_rotary_factor: float | None = None
    original_max_position_embeddings: int | None = setting(None, within=POSITIONS)

    # Constants, until a family in which transformers obeys one declares it as a field. An annotation would make it one.
    attention_bias = False
    mlp_bias = False
    sliding_window = cast("int | None", None)
    layer_types = cast("tuple[str, ...] | None", None)

    norm_kind: ClassVar[NormKind] = "rms"
    known_layer_types: ClassVar[tuple[str, ...]] = (FULL, SLIDING)
    # Whether RoPE may turn only a part of each head.
    rotates_part: ClassVar[bool] = False
    # Those among RoPE's options that are not about its frequencies.
    other_rope_options: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def from_json(cls, options: Options) -> Self:
        config = super().from_json(options)
        # Where its layers do not read them, transformers' cache still does.
        given, usual = options.get("layer_types"), list(map(config.layer_type, range(config.layers)))
        if config.layer_types is None and given not in (None, usual):
            raise unmatched("layer_types", given)
        return config

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head_dim is None and self.width % self.heads:
            raise ValueError(f"the width, {self.width}, must be a multiple of the number of heads, {self.heads}")
        if (types := self.layer_types) is not None:
            if len(types) != self.layers:
                raise ValueError(f"layer_types must have one entry for each of {self.layers} layers, not {len(types)}")
            if not set(types) <= set(self.known_layer_types):
                raise unmatched("layer_types", list(types))
        self.activation  # noqa: B018
        for layer in range(self.layers):
            size, groups = self.head_size(layer), self.kv_heads(layer)
            checked("the size of a head", size, int, HEAD_SIZE)
            if self.heads % groups:
                raise ValueError(f"the number of heads, {self.heads}, must be a multiple of the key heads, {groups}")
            if self.layer_type(layer) == SLIDING and self.window is None:
                raise ValueError(f"layer_types has {SLIDING}, but the model has no sliding window")
            self.rope(layer)

    @property
    def context(self) -> int:
        return self.max_position_embeddings

    @property
    def layers(self) -> int:
        return self.num_hidden_layers

    @property
    def heads(self) -> int:
        return self.num_attention_heads

    @property
    def width(self) -> int:
        return self.hidden_size

    @property
    def activation(self) -> str:
        return activation_named("hidden_act", self.hidden_act)

    @property
    def padding_id(self) -> int | None:
        """A token that was added to the tokenizer alone has no row."""
        padding, rows = self.pad_token_id, self.vocab_size
        return padding % rows if padding is not None and -rows <= padding < rows else None

    @property
    def embedding_scale(self) -> float:
        return 1.0

    @property
    def logit_cap(self) -> float | None:
        return None

    @property
    def window(self) -> int | None:
        """How many positions a sliding layer sees."""
        return self.sliding_window

    @property
    def _published_dropouts(self) -> Dropouts:
        return Dropouts(attention=self.attention_dropout or 0.0)

    def norm(self, size: int | None = None) -> Norm:
        """A new norm, of the residual stream unless a size is given."""
        return Norm(size or self.width, self.rms_norm_eps, self.norm_kind)

    def head_size(self, layer: int) -> int:
        return self.head_dim or self.width // self.heads

    def kv_heads(self, layer: int) -> int:
        return self.num_key_value_heads or self.heads

    def layer_type(self, layer: int) -> str:
        return self.usual_layer_type(layer) if self.layer_types is None else self.layer_types[layer]

    def usual_layer_type(self, layer: int) -> str:
        """Where config.json has no `layer_types`."""
        return FULL if self.window is None else SLIDING

    def scoring(self, layer: int) -> Scoring:
        window = self.window if self.layer_type(layer) == SLIDING else None
        return Scoring(self.head_size(layer) ** -0.5, window, None, self.dropouts.attention)

    def rope_options(self, layer: int) -> Options:
        options = self.rope_scaling or self.rope_parameters or {}
        # transformers prefers the outer one, though not where each kind of layer has a RoPE of its own.
        if self.original_max_position_embeddings and rope_kind(options) in ("llama3", "yarn", "longrope"):
            return options | {ORIGINAL: self.original_max_position_embeddings}
        return options

    def rope(self, layer: int) -> Rope | None:
        """None for a layer that is told no positions."""
        outer = {"rope_theta": self.rope_theta, "partial_rotary_factor": self.partial_rotary_factor}
        options = outer | {
            key: value for key, value in self.rope_options(layer).items() if key not in self.other_rope_options
        }
        share = options["partial_rotary_factor"]
        if share not in (None, 1) and not self.rotates_part and rope_kind(options) != "proportional":
            raise unmatched("partial_rotary_factor", share)
        return read_rope(options, self.head_size(layer), self.context)
