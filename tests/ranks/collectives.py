"""tapegrad.distributed, on three ranks."""

import gc
import re
from datetime import timedelta
from math import inf, nan

import numpy as np
import pytest

import tapegrad as tg
import tapegrad.distributed as dist
from tapegrad.distributed import _arrays, _group
from tapegrad.utils.data import DataLoader, DistributedSampler

if not dist.is_initialized():
    dist.init_process_group("gloo")
RANK = dist.get_rank()
DTYPES = [tg.uint8, tg.int8, tg.int32, tg.int64, tg.float16, tg.bfloat16, tg.float32]


def test_a_rank_knows_its_place():
    assert (dist.get_world_size(), dist.get_backend(), dist.get_node_local_rank()) == (3, "mpi", RANK)
    assert dist.get_rank(dist.group.WORLD) == dist.group.WORLD.rank() == RANK


@pytest.mark.parametrize("dtype", DTYPES)
def test_all_reduce_combines_every_dtype(device, dtype):
    for op, expected in {"SUM": [6, 12], "PRODUCT": [6, 60], "MIN": [1, 3], "MAX": [3, 5]}.items():
        x = tg.tensor([RANK + 1, 5 - RANK], dtype=dtype, device=device)
        assert dist.all_reduce(x, dist.ReduceOp[op]) is None
        assert x.tolist() == expected


def test_means_bits_and_truth_values():
    for op, mine, expected in [
        ("AVG", tg.tensor(2.0**-40 * RANK + 1, dtype=tg.float64), 2.0**-40 + 1),
        ("BOR", tg.tensor(1 << (40 + RANK)), 7 << 40),
        ("BAND", tg.tensor(15 ^ (1 << RANK)), 8),
        ("BXOR", tg.tensor(8 + RANK), 11),
        ("SUM", tg.tensor([RANK > 0, False]), [True, False]),
        ("MIN", tg.tensor([RANK > 0, True]), [False, True]),
        ("SUM", tg.zeros(0, 2), []),
    ]:
        dist.all_reduce(mine, dist.ReduceOp[op])
        assert tg.equal(mine, tg.tensor(expected, dtype=mine.dtype).view(mine.shape))


def test_a_view_is_written_and_its_neighbours_are_not(device):
    x = tg.arange(12.0, device=device).view(3, 4).requires_grad_()
    expected = x.detach().clone()
    expected[:, 1:3] *= 3
    expected[0] *= 3
    dist.all_reduce(x[:, 1:3].T)
    dist.all_reduce(x[0])
    assert tg.equal(x, expected)


@pytest.fixture(params=["whole", "in pieces"])
def piece_limit(request, monkeypatch):
    """With `in pieces`, 4 bytes stand for the most that MPI can count."""
    if request.param == "in pieces":
        monkeypatch.setattr(_arrays, "PIECE_BYTES", 4)


def reductions(everyones, op):
    """What `all_reduce`, `reduce` and `reduce_scatter` make of each rank's row."""
    whole, rooted, share = (everyones[RANK].clone() for _ in range(3))
    dist.all_reduce(whole, op)
    dist.reduce(rooted, 1, op)
    assert RANK == 1 or repr(rooted.tolist()) == repr(everyones[RANK].tolist())
    dist.broadcast(rooted, 1)
    dist.reduce_scatter(share, [everyones[RANK]] * 3, op)
    return whole, rooted, share


@pytest.mark.parametrize("dtype", [tg.float32, tg.float64, tg.bfloat16])
def test_max_and_min_give_nan_wherever_any_rank_has_one(dtype, piece_limit):
    columns = [
        (nan, 1, 2),
        (1, nan, 2),
        (1, 2, nan),
        (-nan, inf, -inf),
        (-3, -1, -2),
        (-inf, 0.5, inf),
        (-0.0, 0, -0.0),
    ]
    everyones = tg.tensor(columns, dtype=dtype).T
    for op, expected in {"MAX": [nan] * 4 + [-1.0, inf, 0.0], "MIN": [nan] * 4 + [-3.0, -inf, -0.0]}.items():
        for result in reductions(everyones, dist.ReduceOp[op]):
            assert repr(result.tolist()) == repr(expected)


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap_and_compare_as_numpys_do(name, rng):
    values = rng.integers(np.iinfo(name).min, np.iinfo(name).max, (3, 300), name)
    for op, ufunc in {"SUM": np.add, "PRODUCT": np.multiply, "MIN": np.minimum, "MAX": np.maximum}.items():
        for result in reductions(tg.from_numpy(values), dist.ReduceOp[op]):
            assert result.tolist() == ufunc.reduce(values, dtype=name).tolist()


def test_complex_numbers_and_8_bit_floats():
    for result in reductions(tg.tensor([[1j], [2], [4 + 2j]]), dist.ReduceOp.AVG):
        assert result.tolist() == [2 + 1j]
    for result in reductions(tg.tensor([[1.0], [2], [4]]).to(tg.float8_e4m3fn), dist.ReduceOp.SUM):
        assert result.tolist() == [7]


def test_no_call_to_mpi_is_given_more_than_the_limit(monkeypatch):
    group, sizes = dist.new_group(), []

    class Noting:
        def __getattr__(self, name, communicator=group._communicator):
            def call(*arguments):
                arrays = (each[0] if isinstance(each, tuple) else each for each in arguments)
                sizes.extend(each.nbytes for each in arrays if isinstance(each, np.ndarray))
                return getattr(communicator, name)(*arguments)

            return call if name.startswith("I") else getattr(communicator, name)

    monkeypatch.setattr(group, "_communicator", Noting())
    monkeypatch.setattr(_arrays, "PIECE_BYTES", 48)
    rows = tg.arange(75.0).view(3, 25)
    dist.all_reduce(total := rows[RANK].clone(), group=group)
    dist.reduce(rooted := rows[RANK].clone(), 0, group=group)
    dist.broadcast(rooted, 0, group)
    dist.all_gather_into_tensor(joined := tg.zeros(3, 25), rows[RANK], group)
    dist.gather(rows[RANK], listed := list(tg.zeros(3, 25)) if RANK == 2 else None, 2, group)
    dist.scatter(mine := tg.zeros(25), listed, 2, group)
    dist.reduce_scatter_tensor(tripled := tg.zeros(25), rows, group=group)
    sending = dist.isend(rows[RANK], (RANK + 1) % 3, group)
    dist.recv(previous := tg.zeros(25), (RANK - 1) % 3, group)
    sending.wait()
    dist.all_gather_object(texts := [None] * 3, "ab" * 50 * RANK, group)
    assert tg.equal(total, rows.sum(0)) and tg.equal(rooted, total) and tg.equal(joined, rows)
    assert tg.equal(mine, rows[RANK]) and tg.equal(tripled, 3 * mine) and tg.equal(previous, rows[RANK - 1])
    assert texts == ["", "ab" * 50, "ab" * 100] and max(sizes) == 48


def three(x, root=RANK):
    return [x.clone() for _ in range(3)] if root == RANK else None


COLLECTIVES = {
    "all_reduce": lambda x, op, root: dist.all_reduce(x, op),
    "reduce": lambda x, op, root: dist.reduce(x, root, op),
    "reduce_scatter": lambda x, op, root: dist.reduce_scatter(x, three(x), op),
    "broadcast": lambda x, op, root: dist.broadcast(x, root),
    "all_gather": lambda x, op, root: dist.all_gather(three(x), x),
    "gather": lambda x, op, root: dist.gather(x, three(x, root), root),
    "scatter": lambda x, op, root: dist.scatter(x, three(x, root), root),
    "barrier": lambda x, op, root: dist.barrier(),
    "all_gather_object": lambda x, op, root: dist.all_gather_object([None] * 3, x),
    "gather_object": lambda x, op, root: dist.gather_object(x, three(x, root), root),
    "broadcast_object_list": lambda x, op, root: dist.broadcast_object_list(x.tolist(), root),
    "new_group": lambda x, op, root: dist.new_group([root, 2]),
}
ON_TENSORS = list(COLLECTIVES)[:7]
ROOTED = ["reduce", "broadcast", "gather", "scatter", "gather_object", "broadcast_object_list", "new_group"]


@pytest.mark.parametrize(
    ("names", "odd"),
    [
        ([*ON_TENSORS, "broadcast_object_list"], {"count": 4}),
        (ON_TENSORS, {"count": 0}),
        (ON_TENSORS, {"count": 100_000}),
        (ON_TENSORS, {"dtype": tg.int32}),
        (ON_TENSORS, {"dtype": tg.bfloat16}),
        (ON_TENSORS[:3], {"op": dist.ReduceOp.AVG}),
        (ROOTED, {"root": 1}),
        *(([each for each in COLLECTIVES if each != name], {"name": name}) for name in COLLECTIVES),
    ],
)
def test_if_one_rank_differs_all_raise_and_nothing_is_written(names, odd):
    for name in names:
        mine = {"name": name, "count": 8, "dtype": tg.float32, "op": dist.ReduceOp.SUM, "root": 0}
        mine |= odd if RANK == 1 else {}
        x = tg.full((mine["count"],), RANK + 1, dtype=mine["dtype"])
        with pytest.raises(dist.DistError, match=rf"out of step: rank 0 is in {name}\b.*, but rank 1 is in "):
            COLLECTIVES[mine["name"]](x, mine["op"], mine["root"])
        assert (x == RANK + 1).all()
    dist.all_reduce(x := tg.ones(1))
    assert x == 3


def test_a_difference_spoils_only_its_own_operation_among_those_under_way():
    xs = [tg.ones(size) for size in (50_000, 4 if RANK == 2 else 8, 3)]
    first, second, third = (dist.all_reduce(x, async_op=True) for x in xs)
    assert third.wait() and first.wait() and (xs[0] == 3).all() and (xs[2] == 3).all()
    message = "rank 0 is in all_reduce (8 of float32, SUM), but rank 2 is in all_reduce (4 of float32, SUM)"
    for _ in range(2):
        with pytest.raises(dist.DistError, match=re.escape(message)):
            second.wait()


@pytest.mark.parametrize("room", [tg.zeros(4), tg.zeros(16), tg.zeros(8).int()])
def test_both_ends_raise_if_a_message_does_not_fit(room):
    if RANK < 2:
        with pytest.raises(dist.DistError, match=r"rank 1 is in send \(8 of float32\), but rank 0 is in recv"):
            dist.send(tg.ones(8), 0) if RANK else dist.recv(room, 1)
        assert not room.any()
        dist.send(tg.ones_like(room), 0) if RANK else dist.recv(fresh := room.clone(), 1)
        assert RANK or fresh.all()


def test_messages_cross_keep_their_order_and_go_by_their_tags():
    if RANK < 2:
        other, got = 1 - RANK, [tg.zeros(size) for size in (1, 50_000, 2)]
        works = [dist.isend(tg.full(x.shape, RANK + 10.0 * n), other, tag=n // 2) for n, x in enumerate(got)]
        works += [dist.irecv(got[n], other, tag=n // 2) for n in (2, 0, 1)]
        assert all(work.wait() for work in works[::-1])
        assert [x.unique().tolist() for x in got] == [[other], [other + 10], [other + 20]]


def test_groups_are_freed_when_all_have_dropped_them_and_never_by_the_collector():
    kept = _group.everyone()
    communicators = [kept._communicator, kept._copy()._communicator]
    if RANK:
        del kept
    gc.collect()
    _group.everyone()
    assert all(communicators)
    kept = None
    gc.collect()
    assert all(communicators)
    _group.everyone()
    assert not any(communicators)


def test_operations_with_a_root(device, piece_limit):
    x = tg.full((2,), RANK + 1.0, device=device)
    dist.reduce(x, 1, dist.ReduceOp.AVG)
    assert x.tolist() == [RANK + 1.0] * 2
    dist.reduce(x, dst=2)
    assert x.tolist() == [[1.0, 2.0, 6.0][RANK]] * 2
    all_three = [tg.zeros(2, device=device) for _ in range(3)] if RANK == 0 else None
    dist.gather(x, all_three)
    assert RANK or tg.stack(all_three).tolist() == [[1, 1], [2, 2], [6, 6]]
    dist.broadcast(x, 2)
    assert x.tolist() == [6, 6]
    dist.scatter(x, all_three and all_three[::-1])
    assert x.tolist() == [[6, 2, 1][RANK]] * 2


def test_gathering_and_scattering_on_all(device, piece_limit):
    listed, joined = [tg.zeros(1, 2, device=device) for _ in range(3)], tg.zeros(3, 2, device=device)
    joined[RANK] = tg.tensor([RANK, 10 * RANK])
    dist.all_gather(listed, joined[RANK : RANK + 1])
    dist.all_gather_into_tensor(joined, joined[RANK])
    assert joined.tolist() == tg.cat(listed).tolist() == [[0, 0], [1, 10], [2, 20]]
    dist.reduce_scatter(mine := tg.zeros(1, 2, device=device), listed)
    dist.reduce_scatter_tensor(joined[RANK], joined, dist.ReduceOp.AVG)
    assert mine.tolist() == [[3 * RANK, 30 * RANK]] and joined[RANK].tolist() == [RANK, 10 * RANK]


def test_operations_can_be_awaited_in_any_order_or_by_a_barrier(device):
    xs = [tg.full((size,), RANK + 1.0, device=device) for size in (1, 100_000, 7)]
    works = [dist.all_reduce(x, async_op=True) for x in xs]
    assert works[RANK].wait() and works[RANK].is_completed() and xs[RANK].min() == 6
    del works
    dist.barrier()
    assert all((x == 6).all() for x in xs)


def test_objects():
    found, chosen = [None] * 3, ["a" * 100_000 * RANK, tg.tensor(RANK)]
    dist.all_gather_object(found, {"rank": [RANK] * RANK})
    assert found == [{"rank": []}, {"rank": [1]}, {"rank": [2, 2]}]
    dist.gather_object(-RANK, found if RANK == 1 else None, dst=1)
    assert (found == [0, -1, -2]) == (RANK == 1)
    dist.broadcast_object_list(chosen, src=2)
    assert chosen == ["a" * 200_000, 2]


def test_tensors_pass_round_a_ring(device):
    sending, x = dist.isend(tg.tensor([RANK], device=device), (RANK + 1) % 3), tg.tensor([-1], device=device)
    assert dist.recv(x, (RANK - 1) % 3) == x.item() == (RANK - 1) % 3
    sending.wait()


def test_a_smaller_group_names_its_ranks_as_the_job_does():
    pair, x = dist.new_group([2, 1]), tg.tensor([RANK + 1])
    assert (dist.get_rank(pair), dist.get_world_size(pair)) == [(-1, -1), (0, 2), (1, 2)][RANK]
    dist.broadcast(x, 2, pair)
    dist.all_reduce(x, group=pair)
    assert x.item() == [1, 6, 6][RANK]


def test_a_wait_gives_up_in_time_and_can_be_taken_up_again():
    if RANK == 0:
        work = dist.barrier(async_op=True, timeout=timedelta(seconds=0.1))
        with pytest.raises(dist.DistError, match=r"rank 0 has waited 0\.1 s in barrier"):
            work.wait()
        for other in (1, 2):
            dist.send(tg.ones(1), other)
        work.wait(timedelta(minutes=10))
    else:
        dist.recv(tg.ones(1), 0)
        dist.barrier()


def test_the_sampler_asks_the_group_and_workers_can_be_started():
    loader = DataLoader(range(6), batch_size=2, sampler=DistributedSampler(range(6)), num_workers=RANK == 1)
    dist.all_gather_object(shares := [None] * 3, tg.cat(list(loader)).tolist())
    assert sorted(index for share in shares for index in share) == list(range(6))


@pytest.mark.parametrize(
    ("kind", "message", "call"),
    [
        (ValueError, "already", dist.init_process_group),
        (TypeError, "AVG does not apply", lambda: dist.all_reduce(tg.tensor(1), dist.ReduceOp.AVG)),
        (TypeError, "BOR does not apply", lambda: dist.all_reduce(tg.ones(1), dist.ReduceOp.BOR)),
        (TypeError, "MAX does not apply", lambda: dist.all_reduce(tg.tensor(1j), dist.ReduceOp.MAX)),
        (TypeError, "must be a datetime.timedelta", lambda: dist.barrier(timeout=5)),
        (ValueError, "tag must be from 0", lambda: dist.send(tg.ones(1), 0, tag=-1)),
        (TypeError, "expected a tensor", lambda: dist.all_reduce(1.0)),
        (ValueError, "has no rank 3", lambda: dist.broadcast(tg.ones(1), 3)),
        (ValueError, "name the other rank", lambda: dist.recv(tg.ones(1))),
        (ValueError, "3 times 2 elements", lambda: dist.all_gather([tg.ones(n) for n in (1, 2, 3)], tg.ones(2))),
        (ValueError, "3 times 1 elements", lambda: dist.all_gather_into_tensor(tg.ones(3).int(), tg.ones(1))),
        (ValueError, "a list of 3", lambda: dist.all_gather_object([None], 1)),
        (ValueError, "distinct ranks", lambda: dist.new_group([0, 3])),
    ],
)
def test_mistakes_are_refused_before_anything_is_sent(kind, message, call):
    with pytest.raises(kind, match=message):
        call()


def test_the_default_group_can_be_made_again():
    dist.destroy_process_group()
    with pytest.raises(ValueError, match="call init_process_group"):
        dist.get_rank()
    with pytest.raises(ValueError, match="2 ranks are expected, but MPI has 3"):
        dist.init_process_group(world_size=2)
    dist.init_process_group("mpi", "env://", rank=RANK, world_size=3)
    dist.barrier()
