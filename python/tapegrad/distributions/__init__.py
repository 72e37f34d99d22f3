"""Probability distributions, to sample from and to differentiate through."""

from .categorical import Categorical
from .distribution import Distribution
from .kl import kl_divergence
from .normal import Normal

__all__ = ["Categorical", "Distribution", "Normal", "kl_divergence"]
