"""Packed rows and shared prefixes give what each row gives alone."""

import numpy as np
import pytest

import tapegrad as tg
from packed_rows import KINDS, alone, assert_alike, gradients, made, padded, random_rows, tokens_seen
from tapegrad._language.models import model as models
from tapegrad._language.models import packing


@pytest.fixture
def always_packed(monkeypatch):
    monkeypatch.setattr(models, "pays", lambda *_: True)


@pytest.mark.parametrize("kind", KINDS)
def test_random_trees_give_the_loss_and_gradients_of_single_rows(kind, device, always_packed, monkeypatch):
    model = made(kind).to(device)
    for seed in range(8 if str(device) == "cpu" else 2):
        monkeypatch.setattr(packing, "_GROUP_TOKENS", (24, 128, 1)[seed % 3])
        model.activation_checkpointing = seed % 2 == 1
        ids, targets = random_rows(seed)
        loss = model.loss(ids, targets)
        loss.backward()
        assert_alike((loss.item(), gradients(model)), alone(model, ids, targets))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_do_not_see_each_other(kind, always_packed):
    model, rows = made(kind), [[*range(1, 11), *ending] for ending in ([1, 2, 3, 4], [2, 2, 3, 4], [3, 1, 1])]
    before = model._scored(*padded(rows, first_scored=11))[0]
    rows[0][11:] = [7, 8, 9]
    after = model._scored(*padded(rows, first_scored=11))[0]
    assert not tg.equal(before[:3], after[:3])
    assert tg.equal(before[3:], after[3:])


def test_each_level_of_a_tree_is_computed_once():
    system, prompts = [1] * 30, ([2] * 20, [3] * 10)
    rows = [[*system, *prompt, *answer, 0] for prompt in prompts for answer in ([4] * 5, [5] * 7)]
    model = made("rope", width=64)
    with tokens_seen(model) as seen:
        model.loss(*padded([*rows, rows[0], rows[1][:-3]], first_scored=45))
    assert seen == [(1, 30 + 20 + 10 + 2 * (5 + 7))]


def test_a_shared_token_or_two_cut_no_row(always_packed):
    model = made("rope")
    with tokens_seen(model) as seen:
        model.loss(*padded([[1, 2, 3, 4, 5], [1, 2, 6, 7]]))
    assert seen == [(1, 4 + 3)]


def test_rows_stay_plain_where_packing_would_not_pay(monkeypatch):
    model, random = made("rope", width=64), np.random.default_rng(0)
    names = [[0, *random.integers(1, 12, random.integers(6, 8)), 0] for _ in range(300)]
    windows = random.integers(0, 12, (4, 33)).tolist()
    alike = [[1] * 40 + [2, 3], [1] * 40 + [3, 4, 5]]
    with tokens_seen(model) as seen:
        model.loss(*padded(names))
        model.loss(*padded(windows))
        monkeypatch.setattr(type(model), "_longest_packed", 0)
        model.loss(*padded(alike))
    assert seen == [(300, 8), (4, 32), (2, 42)]


def test_rows_too_long_to_pack_run_apart_from_the_others(always_packed, monkeypatch):
    model = made("rope")
    ids, targets = padded([[1, 2, 3] * count for count in (3, 9, 2, 8)])
    wanted = model._scored(ids, targets)[0]
    monkeypatch.setattr(type(model), "_longest_packed", 20)
    with tokens_seen(model) as seen:
        tg.testing.assert_close(model._scored(ids, targets)[0], wanted)
    assert seen == [(2, 26), (1, 8)]


def test_no_scored_target_is_a_loss_of_zero(always_packed):
    assert made("rope").loss(tg.ones(2, 5, dtype=tg.int64), tg.full((2, 5), -100)).item() == 0
