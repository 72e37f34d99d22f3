"""One row for each op and each of its forms. Every test in test_ops.py derives from the rows."""

from . import layers, pointwise, reductions, structure

ROWS = [*pointwise.ROWS, *reductions.ROWS, *structure.ROWS, *layers.ROWS]
