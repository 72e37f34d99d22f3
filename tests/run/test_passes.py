"""A step in several passes has one batch's gradient, and computes a shared prefix once."""

import gc

import pytest

import tapegrad as tg
from family_rows import ROWS, random_model
from packed_rows import KINDS, alone, assert_alike, before_each_block, gradients, made, padded, random_rows, tokens_seen
from tapegrad._language.data import Batch
from tapegrad._language.models import model as models
from tapegrad._language.models.tree import Worth
from tapegrad._language.objectives import NextToken
from tapegrad._run.train.evaluation import evaluating, mean_loss, summed_loss
from tapegrad._run.train.learner import Learner
from tapegrad._run.train.losses import objective_of
from tapegrad._run.train.passes import Planner
from tapegrad._run.train.settings import Settings
from tapegrad._run.train.source import Part
from tapegrad._run.train.tokens import as_part
from tapegrad._support.errors import InputError

SYSTEM = [1] * 40


@pytest.fixture(autouse=True)
def always_packed(monkeypatch):
    monkeypatch.setattr(models, "pays", lambda *_: True)


def learner_of(model, pass_tokens, objective=None):
    optimizer = tg.optim.SGD([each for each in model.parameters() if each.requires_grad], 0.1)
    return Learner(model, optimizer, objective or NextToken(model), Settings(pass_tokens=pass_tokens))


def parts_of(ids, targets, rows=100):
    return [as_part(batch) for batch in Batch(ids.numpy(), targets.numpy()).parts(rows)]


def chats(*stems):
    """Four rows for each stem, with 10 inputs of their own."""
    return padded([[*stem, *[2 + row] * 11] for row in range(4) for stem in stems], max(map(len, stems)) + 1)


def assert_exact(learner, ids, targets, rows=100):
    model, parts = learner.model, parts_of(ids, targets, rows)
    found = learner.gradient(parts, 1).loss, gradients(model)
    assert model._prefix is None
    wanted = alone(model, ids, targets, sum(part.weight for part in parts))
    assert_alike(found, wanted)
    with evaluating(model), learner.passes(parts) as passes:
        assert mean_loss(summed_loss(learner.loss_of, passes))[0] == pytest.approx(wanted[0], rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_random_trees_in_several_passes_give_the_gradient_of_single_rows(kind, device, monkeypatch):
    monkeypatch.setattr(Planner, "_worth", Worth(2, 4))
    model = made(kind).to(device)
    for seed in (0, 1, 2, 4, 5, 6, 8, 9) if str(device) == "cpu" else (1,):
        model.activation_checkpointing = seed % 2 == 1
        assert_exact(learner_of(model, (1, 20, 45)[seed % 3]), *random_rows(seed), rows=(100, 3)[seed > 4])


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.slow
def test_so_they_do_in_every_family(row, monkeypatch):
    monkeypatch.setattr(Planner, "_worth", Worth(2, 4))
    tg.manual_seed(0)
    model = random_model(row)
    # Where long rows turn otherwise, the padding of `alone` would count.
    ids, targets = (each[:, : model._longest_packed] for each in random_rows(4, count=6))
    scored = (targets != -100).any(1)
    for model.activation_checkpointing in (False, True):
        assert_exact(learner_of(model, 25), ids[scored], targets[scored])


@pytest.mark.parametrize("recomputes", [False, True])
def test_an_adapter_gets_its_exact_gradient_through_a_prefix(recomputes):
    model = tg.models.add_lora(made("rope", width=64), rank=2)
    for each in model.parameters():
        if each.requires_grad:
            tg.nn.init.normal_(each, std=0.1)
    model.activation_checkpointing = recomputes
    assert_exact(learner_of(model, 20), *chats(SYSTEM))


@pytest.mark.parametrize(("pass_tokens", "rows"), [(20, 100), (0, 2)])
def test_a_prefix_is_computed_once_a_step(pass_tokens, rows):
    model = made("rope", width=64)
    with tokens_seen(model) as seen:
        learner_of(model, pass_tokens).gradient(parts_of(*chats(SYSTEM), rows), 1)
    assert seen == [(1, 40), (1, 20), (1, 20)]


def test_so_is_each_of_nested_prefixes():
    model = made("rope", width=64)
    with tokens_seen(model) as seen:
        learner_of(model, 20).gradient(parts_of(*chats(SYSTEM + [7] * 35, SYSTEM + [8] * 35)), 1)
    assert [time for _, time in seen] == [40, 35, 20, 20, 35, 20, 20]


def test_validation_reads_a_prefix_once_for_all_its_parts():
    learner = learner_of(model := made("rope", width=64), 0)
    with tokens_seen(model) as seen, evaluating(model), learner.passes(parts_of(*chats(SYSTEM), 1)) as passes:
        summed_loss(learner.loss_of, passes)
    assert [time for _, time in seen] == [40, 10, 10, 10, 10]


def test_the_rows_of_an_example_stay_together():
    class OfPairs(NextToken):
        rows_an_example = 2

        def __call__(self, model, batch):
            numbers.append(batch[2].tolist())
            return super().__call__(model, batch[:2])

    model, numbers = made("rope", width=64), []
    rows = [[*SYSTEM, *[prompt] * 12, *[answer] * 5] for prompt in (4, 2, 3) for answer in (5, 6)]
    (part,) = parts_of(*padded(rows, 52))
    with tokens_seen(model) as seen:
        learner_of(model, 25, OfPairs(model)).gradient([part._replace(batch=(*part.batch, tg.arange(6)))], 1)
    assert sorted(numbers) == [[0, 1], [2, 3], [4, 5]]
    assert [time for _, time in seen] == [40, 20, 20, 20]


def test_a_model_that_cannot_pack_is_cut_with_its_padding_counted(monkeypatch):
    model = made("rope", width=64)
    monkeypatch.setattr(type(model), "_longest_packed", 0)
    ids, targets = padded([[1] * (length + 1) for length in (10, 50, 20, 19)])
    with tokens_seen(model) as seen:
        assert_exact(learner_of(model, 45), ids, targets)
    assert seen[:3] == [(1, 50), (2, 20), (1, 10)]


class Shifted(tg.nn.Module):
    def forward(self, x):
        return x + x.cumsum(1) / 10


@pytest.mark.parametrize("own", ["hook", "layer", "late hook"])
def test_a_users_code_that_mixes_a_rows_tokens_gets_plain_rows(own):
    early = learner_of(model := made("rope", width=64), 20)
    if own == "layer":
        model.blocks[0].mlp = tg.nn.Sequential(model.blocks[0].mlp, Shifted())
    else:
        model.tokens.register_forward_hook(lambda _, ids, x: Shifted()(x))
    assert_exact(early if own == "late hook" else learner_of(model, 20), *chats(SYSTEM))


def test_an_adapters_hooks_leave_the_prefix_shared():
    with tokens_seen(model := tg.models.add_lora(made("rope", width=64), 2, dora=True)) as seen:
        learner_of(model, 20).gradient(parts_of(*chats(SYSTEM)), 1)
    assert seen == [(1, 40), (1, 20), (1, 20)]


def test_dropout_goes_by_the_seed_and_the_step_with_or_without_checkpointing():
    learner = learner_of(model := made("rope", width=64, dropout=0.2), 20)
    found = []
    for step, model.activation_checkpointing in ((1, False), (1, True), (2, False)):
        found.append((learner.gradient(parts_of(*chats(SYSTEM)), step).loss, gradients(model)))
    assert_alike(found[1], found[0])
    assert found[2][0] != found[0][0]


@pytest.mark.parametrize("kind", ["rope", "recurrent"])
def test_checkpointing_drops_a_prefixes_activations_and_a_step_leaves_nothing(kind):
    def live():
        return tg._core.memory_stats(tg.device("cpu"))["live_bytes"]

    learner, held = learner_of(model := made(kind, width=64), 20), []
    parts = parts_of(*chats(SYSTEM))
    learner.trial(parts[0])
    model.activation_checkpointing = True
    gc.collect()
    before = live()
    with before_each_block(model, lambda *_: held.append(live())):
        learner.gradient(parts, 1)
    learner.discard()
    # In widths a token: 4 between the layers; 5 of keys, states and the projections that values are views of; angles.
    assert held[len(model.blocks)] - before < 40 * 64 * 4 * 11
    assert live() - before < 4096


def test_the_reducer_listens_only_to_the_last_backward():
    class Reducer:
        listening = False

        def finish(self):
            heard.append("finish")

    learner, heard, reducer = learner_of(model := made("rope", width=64), 20), [], Reducer()
    model.tokens.weight.register_post_accumulate_grad_hook(lambda _: heard.append(reducer.listening))
    learner.share_of_gradient(parts_of(*chats(SYSTEM + [7] * 35, SYSTEM + [8] * 35)), 1, 1.0, reducer)
    assert heard == [False] * 6 + [True, "finish"]


def test_a_step_that_runs_out_of_memory_is_taken_again_with_checkpointing():
    def short_of_memory(*_):
        if not model.activation_checkpointing and model._prefix:
            raise MemoryError

    learner, notes = learner_of(model := made("rope", width=64), 20), []
    with before_each_block(model, short_of_memory):
        with pytest.raises(MemoryError):
            learner.gradient(parts_of(*chats(SYSTEM)), 1)
        assert model._prefix is None
        learner.on_recomputing = notes.append
        assert_exact(learner, *chats(SYSTEM))
    assert len(notes) == 1


def test_passes_keep_the_weight_that_a_user_gave_their_part():
    model, found = made("rope", width=64), []
    parts = [part._replace(weight=weight) for part, weight in zip(parts_of(*chats(SYSTEM), 2), (1, 3), strict=True)]
    for pass_tokens in 0, 10:
        found.append((learner_of(model, pass_tokens).gradient(parts, 1).loss, gradients(model)))
    assert_alike(*found)


def test_a_part_counts_no_padding():
    assert parts_of(*padded([[1] * 9, [2] * 4]))[0].tokens == 8 + 3


def test_pass_tokens_is_refused_where_it_cannot_be_honoured():
    model = tg.nn.Linear(2, 2)
    with pytest.raises(InputError, match="pass_tokens needs a language model"):
        learner_of(model, 8, objective_of(model, tg.nn.MSELoss(), tg.device("cpu")))


def test_ids_of_the_wrong_shape_get_the_models_own_error():
    part = Part((tg.ones(9, dtype=tg.int64),) * 2, 9, 9)
    with pytest.raises(ValueError, match="expected ids of shape"):
        learner_of(made("rope"), 4).gradient([part, part], 1)
