"""Saving and loading nested tensors, plain values and objects. No file can make `load` run code."""

from .files import load, save

__all__ = ["load", "save"]
