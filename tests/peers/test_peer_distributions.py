import numpy as np
import pytest
import torch

import tapegrad as tg
from helpers import assert_close, normal


def categorical_results(library, p, q, given_as):
    first, second = (library.distributions.Categorical(**{given_as: x}) for x in (p, q))
    chosen = library.tensor([[0], [3], [1]])
    divergence = library.distributions.kl_divergence(first, second)
    return first.probs, first.logits, first.log_prob(chosen), first.entropy(), first.perplexity(), divergence


def normal_results(library, p, q):
    first, second = library.distributions.Normal(p, q), library.distributions.Normal(q - 1, 0.7)
    divergence = library.distributions.kl_divergence(first, second)
    return first.log_prob(p * q), first.cdf(p * q), first.entropy(), first.variance, first.stddev, divergence


def assert_same_values_and_gradients(results, arrays, dtype, tolerance):
    found = []
    for library in (tg, torch):
        leaves = [library.tensor(array, dtype=getattr(library, dtype), requires_grad=True) for array in arrays]
        outputs, rng = results(library, *leaves), np.random.default_rng(1)
        cotangents = [library.tensor(normal(rng, *x.shape), dtype=x.dtype) for x in outputs]
        gradients = library.autograd.grad(outputs, leaves, cotangents)
        found.append([x.detach().numpy() for x in (*outputs, *gradients)])
    for ours, theirs in zip(*found, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, tolerance)


PRECISIONS = pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])


@PRECISIONS
@pytest.mark.parametrize("given_as", ["probs", "logits"])
def test_categorical(given_as, dtype, tolerance, rng):
    p, q = np.exp(normal(rng, 2, 5)), np.exp(normal(rng, 5))
    if given_as == "logits":
        p += 30
    assert_same_values_and_gradients(lambda *given: categorical_results(*given, given_as), (p, q), dtype, tolerance)


@PRECISIONS
@pytest.mark.parametrize(("given_as", "never"), [("probs", 0.0), ("logits", -1000.0)])
def test_an_impossible_category(given_as, never, dtype, tolerance):
    # Not -inf, at which PyTorch's gradient of the entropy overflows to NaN for a cotangent above 1.
    def results(library, p):
        policy = library.distributions.Categorical(**{given_as: p})
        return policy.entropy(), policy.log_prob(library.tensor([0, 2]))

    assert_same_values_and_gradients(results, [[never, 0.2, 0.8]], dtype, tolerance)


@PRECISIONS
def test_normal(dtype, tolerance, rng):
    assert_same_values_and_gradients(normal_results, (normal(rng, 2, 1), np.exp(normal(rng, 3))), dtype, tolerance)
