"""Tokenizers and chat formats, from a GGUF file's metadata and to it."""

from .reading import codec_of, generation_in
from .writing import metadata_of

__all__ = ["codec_of", "generation_in", "metadata_of"]
