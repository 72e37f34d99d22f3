"""Bools and narrow integers share a word on a GPU, and each view and thread keeps to its own part."""

import numpy as np
import pytest

import tapegrad as tg
from tapegrad.gpu import Kernel

NARROW = ["bool", "uint8", "int8", "int16"]


def drawn(rng, name, *shape):
    return (
        rng.integers(0, 2, shape).astype(bool) if name == "bool" else rng.integers(-(2**15), 2**15, shape).astype(name)
    )


def assert_same(tensor, array):
    np.testing.assert_array_equal(tensor.cpu().numpy(), array, strict=True)


@pytest.mark.parametrize("name", [*NARROW, "uint16"])
def test_an_element_takes_its_own_size_and_travels_from_any_place(name, gpu, rng):
    array, before = drawn(rng, name, 100_003), tg.memory_stats(gpu)["live_bytes"]
    tensor = tg.from_numpy(array).to(gpu)
    assert array.nbytes <= tg.memory_stats(gpu)["live_bytes"] - before < 1.6 * array.nbytes
    for part in (slice(None), slice(1, 2), slice(3, 10), slice(2, 999), slice(-1, None), slice(5, 5)):
        assert_same(tensor[part], array[part])
        assert_same(tg.from_numpy(array[part]).to(gpu), array[part])


@pytest.mark.parametrize("name", NARROW)
def test_a_write_to_a_view_spares_its_neighbours(name, gpu, rng):
    array = drawn(rng, name, 2003)
    tensor = tg.tensor(array, device=gpu)
    for start, stop, step in [(0, 2000, 1), (0, 1001, 1), (1, 2, 1), (2, 1002, 1), (3, 2003, 1), (1, 2003, 3)]:
        source = drawn(rng, name, len(range(start, stop, step)))
        array[start:stop:step] = source
        tensor[start:stop:step] = tg.tensor(source, device=gpu)
        assert_same(tensor, array)
    array[1::2] ^= array[:-1:2]
    tensor[1::2] ^= tensor[:-1:2]
    assert_same(tensor.float(), array.astype(np.float32))


@pytest.mark.parametrize("count", [9, 60, 2100])
def test_a_scatter_into_neighbouring_bytes_at_an_odd_place(count, gpu, rng):
    array, source, index = drawn(rng, "int8", 100), drawn(rng, "int8", count, 7), rng.integers(0, 13, count)
    tensor = tg.tensor(array, device=gpu)
    tensor[3:94].view(13, 7).index_add_(0, tg.tensor(index, device=gpu), tg.tensor(source, device=gpu))
    np.add.at(array[3:94].reshape(13, 7), index, source)
    assert_same(tensor, array)


@pytest.mark.parametrize("shape", [(8, 64), (4, 7), (33, 31)], ids=str)
def test_a_comparison_that_broadcasts_makes_a_mask(shape, gpu, rng):
    a, b = rng.standard_normal(shape, np.float32), rng.standard_normal(shape[1], np.float32)
    assert_same(tg.tensor(a, device=gpu) < tg.tensor(b, device=gpu), a < b)


def test_bytes_can_be_seen_as_any_dtype_but_int64(gpu, rng):
    array = rng.standard_normal(12, np.float32)
    tensor = tg.tensor(array, device=gpu)
    for name in ("uint8", "int8", "int16"):
        assert_same(tensor[1:].view(getattr(tg, name)).int(), array[1:].view(name).astype(np.int32))
    assert_same(tensor.view(tg.bool).int(), (array.view(np.uint8) != 0).astype(np.int32))
    # One kernel reads a buffer in one size and writes it in another.
    array[:4], array.view(np.int8)[17:20] = array.view(np.uint8)[-4:], 7
    tensor[:4], tensor.view(tg.int8)[17:20] = tensor.view(tg.uint8)[-4:], 7
    array.view(np.uint8)[21:24] = array[:3]
    tensor.view(tg.uint8)[21:24] = tensor[:3]
    assert_same(tensor.view(tg.uint8).view(tg.int32), array.view(np.int32))
    with pytest.raises(NotImplementedError, match="its int64 has 32 bits"):
        tensor.view(tg.int64)


@pytest.mark.parametrize("name", NARROW)
def test_a_kernel_of_ones_own_sees_32_bits(name, gpu, rng):
    copy = Kernel("""
        @group(0) @binding(0) var<storage, read> x: array<i32>;
        @group(0) @binding(1) var<storage, read_write> y: array<i32>;
        @compute @workgroup_size(8)
        fn copy(@builtin(global_invocation_id) id: vec3<u32>) { if id.x < arrayLength(&x) { y[id.x] = x[id.x]; } }""")
    array, out = drawn(rng, name, 11), tg.zeros(8, dtype=tg.int32, device=gpu)
    for part in (slice(8), slice(3, None)):
        copy(8, x=tg.tensor(array, device=gpu)[part], y=out)
        assert_same(out, array[part].astype(np.int32))
