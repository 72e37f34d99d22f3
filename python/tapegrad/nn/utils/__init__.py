"""Helpers for training."""

from .clip_grad import clip_grad_norm_

__all__ = ["clip_grad_norm_"]
