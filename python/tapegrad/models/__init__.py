"""Language models."""

from ._saved import load
from ._transformer import Transformer, TransformerConfig

__all__ = ["Transformer", "TransformerConfig", "load"]
