"""From the user's files to batches of token ids."""

from .corpus import Corpus
from .datasets import IGNORED, Batch, Dataset, PairBatch, Pairs
from .options import DataOptions
from .preparation import prepare
from .reading.messages import Message
from .tokenized import Progress
from .tokens.codec import Codec
from .tokens.pretrained import TOKENIZER_FILES
from .tokens.tokenizer import Tokenizer

__all__ = [
    "IGNORED",
    "TOKENIZER_FILES",
    "Batch",
    "Codec",
    "Corpus",
    "DataOptions",
    "Dataset",
    "Message",
    "PairBatch",
    "Pairs",
    "Progress",
    "Tokenizer",
    "prepare",
]
