"""Tokenizers and chat formats, from a GGUF file's metadata and to it."""

from .reading import codec_of
from .writing import metadata_of

__all__ = ["codec_of", "metadata_of"]
