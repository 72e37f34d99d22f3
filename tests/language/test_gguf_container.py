"""GGUF's container: what a sound file holds, and how a damaged or hostile one is refused."""

import contextlib
import random
import struct
import tracemalloc

import numpy as np
import pytest

import tapegrad as tg
from gguf_files import IDS, random_model, save, save_split
from tapegrad._language.models.gguf.container import read
from tapegrad._language.models.opening import open_source
from tapegrad._support.errors import InputError


def string(text):
    return struct.pack("<Q", len(text)) + text


def key(name, kind, value):
    return string(name) + struct.pack("<I", kind) + value


def array(kind, count, data=b""):
    return key(b"list", 9, struct.pack("<IQ", kind, count) + data)


def record(name=b"w", dimensions=(8,), kind=0, offset=0):
    return string(name) + struct.pack(f"<I{len(dimensions)}QIQ", len(dimensions), *dimensions, kind, offset)


def file(keys=(), records=(), data=bytes(256), version=3, counts=None, alignment=32):
    header = (
        b"GGUF" + struct.pack("<IQQ", version, *(counts or (len(records), len(keys)))) + b"".join([*keys, *records])
    )
    return header + bytes(-len(header) % alignment) + data


@pytest.mark.parametrize("version", [2, 3])
def test_values_and_tensors_are_read_as_they_were_written(version, tmp_path):
    keys = [
        *(key(b"general.alignment", 4, struct.pack("<I", 256)), key(b"eps", 6, struct.pack("<f", 1e-5))),
        *(key(b"low", 11, struct.pack("<q", -(2**40))), key(b"yes", 7, b"\1")),
        array(8, 2, string("é".encode()) + string(b"\xff")),
    ]
    data = np.arange(6, dtype="<f2").tobytes().ljust(256) + struct.pack("<e32b", 0.5, *range(-16, 16))
    records = [record(b"blocks", (32, 1), 8, 256), record(b"half", (3, 2), 1)]
    (path := tmp_path / "a.gguf").write_bytes(file(keys, records, data, version, alignment=256))
    metadata, tensors = read(path)
    assert metadata == {"general.alignment": 256, "eps": 1e-5, "low": -(2**40), "yes": True, "list": ["é", "\udcff"]}
    assert tensors["half"].read().tolist() == [[0, 1, 2], [3, 4, 5]]
    assert tensors["half"].part(3, [3]).read().tolist() == [3, 4, 5]
    assert tensors["blocks"].read().tolist() == [[each / 2 for each in range(-16, 16)]]


DAMAGED = {
    "it is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "no GGUF file: it starts with b'<!DOCTYPE": b"<!DOCTYPE html>",
    "GGML, the format that GGUF replaced": b"tjgg\3\0\0\0",
    "ends inside its header": file()[:14],
    "version 1,": file(version=1),
    "big-endian": file(version=3 << 24),
    "no room for 1,152,921,504,606,846,976 tensors": file(counts=(2**60, 0)),
    "no room for 18,446,744,073,709,551,615 keys": file(counts=(0, 2**64 - 1)),
    "no room for a string of 1,099,511,627,776 bytes": file([key(b"a", 8, struct.pack("<Q", 2**40))]),
    "no room for the 1,000,000 strings of list": file([array(8, 10**6)]),
    "no room for the 4,611,686,018,427,387,904 numbers": file([array(6, 2**62)]),
    "list holds nested arrays": file([array(9, 1)]),
    "a holds the unknown type 13": file([key(b"a", 13, b"")]),
    "the key a twice": file([key(b"a", 0, b"1")] * 2),
    r"a key is named '\x1b[2J'": file([key(b"\x1b[2J", 0, b"1")]),
    "power of two, but is 0": file([key(b"general.alignment", 0, b"\0")]),
    "power of two, but is 'a'": file([key(b"general.alignment", 8, string(b"a"))]),
    "the tensor w twice": file(records=[record(), record(offset=32)]),
    "w has 5 dimensions": file(records=[record(dimensions=[1] * 5)]),
    "impossible shape (0, 8)": file(records=[record(dimensions=(8, 0))]),
    "impossible shape (4294967296, 4294967296)": file(records=[record(dimensions=(2**32, 2**32))]),
    "w is IQ2_XXS, which is not supported": file(records=[record(kind=16)]),
    "w is of the unknown type 99": file(records=[record(kind=99)]),
    "rows of 32, and Q4_K has blocks of 256": file(records=[record(dimensions=(32, 8), kind=12)]),
    "does not start at a multiple of 32": file(records=[record(offset=4)]),
    "w and x overlap": file(records=[record(dimensions=(9,)), record(b"x", offset=32)]),
    "cut short, at 320 of 324 bytes": file(records=[record(dimensions=(65,))]),
    "cut short, at 320 of 18,446": file(records=[record(offset=2**64 - 32)]),
    "does not name its architecture": file(),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_damage_is_named(cause, tmp_path):
    (path := tmp_path / "a.gguf").write_bytes(DAMAGED[cause])
    with pytest.raises(InputError) as refusal:
        tg.models.load(path)
    assert cause in str(refusal.value) and str(path) in str(refusal.value)


@pytest.mark.parametrize(
    "start",
    [
        *(file([array(8, 10**7)]), file([array(0, 2 * 10**8)]), file([key(b"a", 8, struct.pack("<Q", 10**8))])),
        *(file(counts=(10**6, 0)), file(counts=(0, 10**6))),
    ],
    ids=["strings", "numbers", "string", "tensors", "keys"],
)
def test_a_huge_header_that_the_file_has_room_for_is_refused_unread(start, tmp_path):
    with (path := tmp_path / "a.gguf").open("wb") as stream:
        stream.write(start)
        stream.truncate(2**28)
    tracemalloc.start()
    with pytest.raises(InputError, match="over 256 MB of memory"):
        read(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.parametrize("row", ["llama 3", "gemma4 with experts", "qwen3_5_moe"])
def test_a_header_with_random_damage_opens_or_is_refused(row, tmp_path):
    path = save(tmp_path / "a.gguf", *random_model(row)[1:], "Q8_0")
    header, chance, opened = min(each.start for each in read(path).tensors.values()), random.Random(row), 0
    sound = path.read_bytes()[:header]
    for _ in range(300):
        damaged, at = bytearray(sound), chance.randrange(header // chance.choice([1, 3]))
        damaged[at] = chance.choice([0, 1, 255, chance.randrange(256), damaged[at] ^ 1 << chance.randrange(8)])
        with path.open("r+b") as stream:
            stream.write(damaged)
        with contextlib.suppress(InputError):
            opened += bool(open_source(str(path)).weights)
    assert 0 < opened < 150


def test_any_part_of_a_split_file_opens_it_whole(tmp_path):
    model, metadata, tensors = random_model()
    paths = save_split(tmp_path / "m", metadata, tensors)
    for path in paths:
        assert tg.equal(tg.models.load(path)(IDS), model(IDS)) and open_source(str(path)).location == str(paths[0])
    paths[1].rename(tmp_path / "alone.gguf")
    with pytest.raises(InputError, match=r"m-00002-of-00003\.gguf is missing"):
        read(paths[0])
    with pytest.raises(InputError, match="it is part 2 of 3, and not named so"):
        read(tmp_path / "alone.gguf")
    save(paths[1], {"split.no": 1, "split.count": 3}, tensors)
    with pytest.raises(InputError, match="an earlier part has the tensor"):
        read(paths[0])
    save(paths[1], {"split.no": 1, "split.count": 3}, {})
    with pytest.raises(InputError, match="the parts hold 14 tensors, and the first speaks of 21"):
        read(paths[0])


def test_a_file_is_known_by_its_start_as_in_ollamas_store(tmp_path):
    model, *contents = random_model()
    assert tg.equal(tg.models.load(save(tmp_path / "sha256-0a1b", *contents))(IDS), model(IDS))
