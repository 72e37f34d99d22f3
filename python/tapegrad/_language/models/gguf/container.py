"""Reading a GGUF file's header. Files come from strangers, so nothing is allocated on a number's word alone."""

import math
import os
import re
import struct
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...._serialization.damage import describe_stranger
from ...._support.errors import InputError
from ...._support.files import FilePath
from .entry import TYPES, Entry, File

__all__ = ["MAGIC", "TYPES", "Contents", "Entry", "is_gguf", "join", "licence_in", "parts_of", "read"]

MAGIC = b"GGUF"
# What a model's headers may take in memory, together. Gemma 4's, with 800,000 tokens and merges, is reckoned at 110 MB.
_MOST_MEMORY = 256 * 10**6
# The most that Python spends on a string besides its characters, and on a key or a tensor besides its name.
_STRING_COST, _RECORD_COST = 96, 4096
_MOST_PARTS, _LONGEST_NAME, _MOST_DIMENSIONS = 200, 256, 4

_NUMBERS = {0: "<B", 1: "<b", 2: "<H", 3: "<h", 4: "<I", 5: "<i", 6: "<f", 7: "<?", 10: "<Q", 11: "<q", 12: "<d"}
_FLOAT32, _STRING, _ARRAY = 6, 8, 9
_TYPE_NAMES = {number: name for name, (number, _, _) in TYPES.items()}
_OTHER_TYPES = {
    **{9: "Q8_1", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 21: "IQ3_S", 22: "IQ2_S"},
    **{24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 29: "IQ1_M", 31: "Q4_0_4_4", 32: "Q4_0_4_8"},
    **{33: "Q4_0_8_8", 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4", 41: "Q1_0"},
}
_LICENCE, _LONGEST_LICENCE = ("general.license", "general.license.name", "general.license.link"), 2**17
_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.ASCII | re.IGNORECASE | re.DOTALL)


class Contents(NamedTuple):
    """Arrays of strings are lists, and other arrays NumPy's. Bytes that are no UTF-8 are kept as surrogates."""

    metadata: dict[str, Any]
    tensors: dict[str, Entry]


class _Parser:
    def __init__(self, file: File, allowance: int) -> None:
        self.file, self.allowance, self.left = file, allowance, file.size

    def refuse(self, problem: str) -> InputError:
        return InputError(f"cannot load {self.file.name}: {problem}")

    def afford(self, what: str, least_bytes: int, memory: int) -> None:
        if least_bytes > self.left:
            raise self.refuse(f"it is cut short or damaged: its {self.file.size:,} bytes have no room for {what}")
        if memory > self.allowance:
            raise self.refuse(f"with {what}, its header would take over {_MOST_MEMORY // 10**6} MB of memory")
        self.allowance -= memory

    def take(self, size: int) -> bytes:
        self.left -= size
        if len(data := self.file.stream.read(size)) != size:
            raise self.refuse("it is cut short: it ends inside its header")
        return data

    def number(self, code: str) -> Any:
        return struct.unpack(code, self.take(struct.calcsize(code)))[0]

    def string(self) -> str:
        size = int.from_bytes(self.take(8), "little")
        # The bytes, and up to four for each character, twice over while a long one is decoded.
        memory = size * (4 if size < 2**16 else 8)
        if size > self.left or memory > self.allowance:
            self.afford(f"a string of {size:,} bytes", size, memory)
        self.allowance -= memory
        return self.take(size).decode(errors="surrogateescape")

    def name(self, what: str, taken: dict[str, Any]) -> str:
        if not 0 < len(name := self.string()) <= _LONGEST_NAME or not name.isprintable():
            raise self.refuse(f"it is damaged: a {what} is named {name[:40]!r}")
        if name in taken:
            raise self.refuse(f"it has the {what} {name} twice")
        return name

    def code(self, key: str, kind: int) -> str:
        if kind not in _NUMBERS:
            raise self.refuse(f"{key} holds " + ("nested arrays" if kind == _ARRAY else f"the unknown type {kind}"))
        return _NUMBERS[kind]

    def value(self, key: str) -> Any:
        if (kind := self.number("<I")) == _STRING:
            return self.string()
        if kind != _ARRAY:
            number = self.number(self.code(key, kind))
            # The shortest decimal that rounds to it is what its writer had, such as 1e-05.
            return float(str(np.float32(number))) if kind == _FLOAT32 else number
        kind, count = self.number("<I"), self.number("<Q")
        if kind == _STRING:
            self.afford(f"the {count:,} strings of {key}", 8 * count, _STRING_COST * count)
            return [self.string() for _ in range(count)]
        dtype = np.dtype(self.code(key, kind))
        self.afford(f"the {count:,} numbers of {key}", size := count * dtype.itemsize, 2 * size)
        data = self.take(size)
        return np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)

    def preamble(self) -> None:
        if (start := self.file.stream.read(64))[:4] != MAGIC:
            if start[:4] in (b"lmgg", b"fmgg", b"tjgg"):
                raise self.refuse("it is in GGML, the format that GGUF replaced")
            raise self.refuse(describe_stranger(start, "no GGUF file") if start else "it is empty")
        self.file.stream.seek(0)
        version = self.take(8)[4:]
        if int.from_bytes(version, "big") in (2, 3):
            raise self.refuse("it is big-endian, and only little-endian files are read")
        if (number := int.from_bytes(version, "little")) not in (2, 3):
            raise self.refuse(f"it is of GGUF's version {number}, and only 2 and 3 are read")

    def record(self, name: str) -> tuple[int, str, list[int]]:
        """A tensor's offset, type and shape."""
        if not 1 <= (rank := self.number("<I")) <= _MOST_DIMENSIONS:
            raise self.refuse(f"{name} has {rank:,} dimensions, and a tensor has 1 to {_MOST_DIMENSIONS}")
        shape = [self.number("<Q") for _ in range(rank)][::-1]
        kind, offset = self.number("<I"), self.number("<Q")
        if kind not in _TYPE_NAMES:
            found = _OTHER_TYPES.get(kind, f"of the unknown type {kind}")
            raise self.refuse(f"{name} is {found}, which is not supported. These are: {', '.join(TYPES)}")
        if not 0 < math.prod(shape) < 2**63:
            raise self.refuse(f"{name} has the impossible shape {tuple(shape)}")
        if shape[-1] % (block := TYPES[_TYPE_NAMES[kind]][1]):
            raise self.refuse(f"{name} has rows of {shape[-1]}, and {_TYPE_NAMES[kind]} has blocks of {block}")
        return offset, _TYPE_NAMES[kind], shape

    def contents(self) -> Contents:
        self.preamble()
        tensor_count, key_count = self.number("<Q"), self.number("<Q")
        self.afford(f"{tensor_count:,} tensors", 32 * tensor_count, _RECORD_COST * tensor_count)
        self.afford(f"{key_count:,} keys", 14 * key_count, _RECORD_COST * key_count)
        metadata, records = dict[str, Any](), dict[str, Any]()
        for _ in range(key_count):
            key = self.name("key", metadata)
            metadata[key] = self.value(key)
        for _ in range(tensor_count):
            name = self.name("tensor", records)
            records[name] = self.record(name)
        alignment = metadata.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            raise self.refuse(f"general.alignment must be a power of two, but is {shown(alignment)}")
        start = -(-(self.file.size - self.left) // alignment) * alignment
        tensors = {name: Entry(self.file, start + offset, *rest) for name, (offset, *rest) in records.items()}
        self.check_places(tensors, alignment)
        return Contents(metadata, tensors)

    def check_places(self, tensors: dict[str, Entry], alignment: int) -> None:
        spans = sorted((each.start, each.start + each.nbytes, name) for name, each in tensors.items())
        for start, _, name in spans:
            if start % alignment:
                raise self.refuse(f"{name} does not start at a multiple of {alignment} bytes")
        for (_, end, name), (start, _, following) in pairwise(spans):
            if end > start:
                raise self.refuse(f"the tensors {name} and {following} overlap")
        if spans and (end := spans[-1][1]) > self.file.size:
            raise self.refuse(f"it is cut short, at {self.file.size:,} of {end:,} bytes. Download it again")


def shown(value: Any) -> str:
    """The start of a value, which may be huge."""
    start = value[:80] if isinstance(value, str | list | np.ndarray) else value
    start = [each[:80] for each in start] if isinstance(start, list) else start
    return f"{start.tolist() if isinstance(start, np.ndarray) else start!r:.80}"


def licence_in(metadata: Mapping[str, Any]) -> dict[str, str]:
    """The keys that pass to every model that is made from this one."""
    found = ((key, metadata.get(key)) for key in _LICENCE)
    return {
        key: text.encode(errors="replace").decode()
        for key, text in found
        if isinstance(text, str) and len(text) <= _LONGEST_LICENCE
    }


def parts_of(name: str) -> list[str]:
    """The names of all the files of a model, from any one's."""
    if not (found := _PART.fullmatch(name)) or not 1 <= int(found[2]) <= int(found[3]):
        return [name]
    if int(found[3]) > _MOST_PARTS:
        raise InputError(f"cannot load {name}: a model may be split into {_MOST_PARTS} files at most")
    return [f"{found[1]}-{number + 1:05}-of-{found[3]}{found[4]}" for number in range(int(found[3]))]


def join(names: list[str], opened: Callable[[str], File]) -> Contents:
    """Of a model's files, the first of which has the metadata."""
    whole, allowance = Contents({}, {}), _MOST_MEMORY
    for number, name in enumerate(names):
        parser = _Parser(opened(name), allowance)
        (metadata, tensors), allowance = parser.contents(), parser.allowance
        place = metadata.get("split.no", 0), metadata.get("split.count", 0)
        if any(type(each) is not int for each in place):
            raise parser.refuse("its split.no and split.count are not whole numbers")
        if (place[0], place[1] or 1) != (number, len(names)):
            cure = "Parts must keep their names, which end like -00001-of-00003.gguf"
            raise parser.refuse(f"it is part {place[0] + 1} of {place[1] or 1}, and not named so. {cure}")
        for label in sorted(tensors.keys() & whole.tensors.keys()):
            raise parser.refuse(f"an earlier part has the tensor {label} too")
        whole = Contents(whole.metadata if number else metadata, whole.tensors | tensors)
    count = whole.metadata.get("split.tensors.count")
    if len(names) > 1 and (type(count) is not int or count != len(whole.tensors)):
        raise parser.refuse(f"the parts hold {len(whole.tensors)} tensors, and the first speaks of {shown(count)}")
    return whole


def is_gguf(path: Path) -> bool:
    """By its name, or else by its start: the files in Ollama's store have no suffix."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".gguf" or file.read(4) == MAGIC


def read(path: FilePath) -> Contents:
    """With the other parts of a split file."""
    names = parts_of(os.fspath(path))
    if len(names) > 1 and (missing := [name for name in names if not Path(name).is_file()]):
        raise InputError(f"cannot load {path}: it is one of {len(names)} parts, and {missing[0]} is missing")
    return join(names, lambda name: File(name, Path(name).open("rb")))
