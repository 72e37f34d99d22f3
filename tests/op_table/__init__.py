"""One row for each op and each of its forms. Every test in test_ops.py derives from the rows."""

from . import activations, images, layers, losses, pointwise, reductions, structure

ROWS = [*pointwise.ROWS, *reductions.ROWS, *structure.ROWS, *layers.ROWS, *activations.ROWS, *images.ROWS, *losses.ROWS]
