"""Saving and loading nested tensors and plain values. No file can make `load` run code."""

from .files import load, save

__all__ = ["load", "save"]
