"""The layers' maths, as functions."""

from ._activation import gelu, log_softmax, relu, softmax
from ._attention import scaled_dot_product_attention
from ._dropout import dropout
from ._linear import embedding, linear
from ._loss import cross_entropy
from ._normalization import layer_norm, rms_norm

__all__ = [
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "softmax",
]
