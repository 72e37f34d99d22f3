import collections
import itertools

import numpy as np
import pytest
import torch

import tapegrad as tg

pytestmark = pytest.mark.filterwarnings("ignore:This (DataLoader will create|process .* is multi-threaded)")
Pair = collections.namedtuple("Pair", "left right")


def described(value):
    """A structure with its types, in a form that compares across libraries."""
    if isinstance(value, tg.Tensor | torch.Tensor):
        return str(value.dtype).split(".")[-1], tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return type(value), [(key, described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    return repr(value)


def assert_same(run):
    def outcome(library):
        try:
            return described(run(library))
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
            return type(error)

    assert outcome(tg) == outcome(torch)


SAMPLES = [
    lambda i: i,
    lambda i: i / 3,
    lambda i: i > 0,
    lambda i: str(i),
    lambda i: [b"a", np.float32(i), np.float64(i), np.uint8(i), np.bool_(i)],
    lambda i: (np.full((2, 1), i, np.int32), np.array(i / 2), "text"),
    lambda i: Pair(i, [i, i / 2]),
    lambda i: collections.OrderedDict(b={"x": i}, a=()),
    lambda i: range(i, i + 2),
    lambda i: [0] * i,
    lambda i: np.zeros(i),
    lambda i: np.array(["a"]),
    lambda i: None,
    lambda i: {i},
]


@pytest.mark.parametrize("function", ["default_collate", "default_convert"])
@pytest.mark.parametrize("sample", SAMPLES)
def test_collation(sample, function):
    assert_same(lambda library: getattr(library.utils.data, function)([sample(i) for i in range(3)]))


def stream(library):
    class Uneven(library.utils.data.IterableDataset):
        def __iter__(self):
            worker = getattr(library.utils.data.get_worker_info(), "id", 1)
            return iter(range(100 * worker, 100 * worker + (3, 8, 0)[worker]))

        def __len__(self):
            return 11

    return Uneven()


def table(library):
    return library.utils.data.TensorDataset(library.arange(22.0).view(11, 2), library.arange(11))


OPTIONS = [
    *(
        {"batch_size": size, "drop_last": drop, "num_workers": workers}
        for size, drop, workers in itertools.product((None, 2, 20), (False, True), (0, 3))
    ),
    {},
    {"sampler": [4, 4, 1], "batch_size": 2},
    {"batch_sampler": [[3], [2, 0]]},
    {"batch_size": 3, "collate_fn": len},
    {"batch_size": 0},
    {"num_workers": -1},
    {"timeout": 1},
    {"persistent_workers": True},
    {"sampler": [1], "shuffle": True},
    {"batch_sampler": [[1]], "drop_last": True},
    {"num_workers": 1, "multiprocessing_context": "thread"},
    {"num_workers": 1, "multiprocessing_context": 3},
]


@pytest.mark.parametrize("dataset", [table, stream])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_batches_lengths_and_errors(dataset, options):
    def run(library):
        context = {"multiprocessing_context": "fork"} if options.get("num_workers") else {}
        loader = library.utils.data.DataLoader(dataset(library), **context | options)
        return [list(iter(loader)), len(loader), loader.batch_size, loader.prefetch_factor]

    assert_same(run)


@pytest.mark.parametrize(
    "run",
    [
        lambda data: [len(part) for part in data.random_split(range(23), [0.1, 0.45, 0.45])],
        lambda data: [len(part) for part in data.random_split(range(5), [0, 5])],
        lambda data: data.random_split(range(5), [1.5, -0.5]),
        lambda data: data.random_split(range(5), [0.5, 0.4]),
        lambda data: [data.ConcatDataset([[1], [], [2, 3]])[i] for i in range(-3, 3)],
        lambda data: data.ConcatDataset([[1]])[1],
        lambda data: data.ConcatDataset([[1]])[-2],
        lambda data: data.ConcatDataset([]),
        lambda data: data.Subset(np.arange(9), [5, 3, 1])[[0, 2]],
        lambda data: sorted(data.RandomSampler(range(3), num_samples=6)),
        lambda data: data.RandomSampler(range(3), replacement=1),
        lambda data: data.WeightedRandomSampler([[1]], 1),
        lambda data: list(data.WeightedRandomSampler([0, 1], 3)),
        lambda data: [list(data.DistributedSampler(range(7), 3, rank, False)) for rank in range(3)],
        lambda data: [list(data.DistributedSampler(range(7), 3, rank, False, drop_last=True)) for rank in range(3)],
        lambda data: [list(data.DistributedSampler(range(2), 5, rank, False)) for rank in range(5)],
        lambda data: data.DistributedSampler(range(2)),
    ],
)
def test_datasets_and_samplers(run):
    assert_same(lambda library: run(library.utils.data))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("side", ["left", "right", "both"])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_padding(batch_first, side, dtype):
    def run(library):
        rnn, lengths = library.nn.utils.rnn, [2, 0, 3]
        sequences = [library.arange(2 * length).view(length, 2).to(getattr(library, dtype)) for length in lengths]
        padded = rnn.pad_sequence(sequences, batch_first, -1.0, side)
        return padded, rnn.unpad_sequence(padded.clone(), library.tensor(lengths), batch_first)

    assert_same(run)
