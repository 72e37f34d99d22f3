"""Convolution, pooling, resizing and the normalisations over channels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import reference
from tapegrad.nn import functional as F

from .row import Row, positive


def windows(x, kernel, stride=(1, 1), padding=(0, 0), dilation=(1, 1), fill=0.0):
    """(batch, channels, down, across, kernel rows, kernel columns)."""
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    return sliding_window_view(padded, spans, (2, 3))[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv(x, w, groups=1, **geometry):
    parts = zip(np.split(windows(x, w.shape[2:], **geometry), groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *part) for part in parts], 1)


def overlap(patches, stride):
    """Adds up patches in the shape that `windows` gives."""
    batch, channels, down, across, rows, columns = patches.shape
    out = np.zeros((batch, channels, (down - 1) * stride + rows, (across - 1) * stride + columns))
    for i, j in np.ndindex(down, across):
        out[:, :, i * stride : i * stride + rows, j * stride : j * stride + columns] += patches[:, :, i, j]
    return out


def conv_transpose(x, w, stride):
    return overlap(np.einsum("nchw,coij->nohwij", x, w), stride)


def adaptive(x, reduce, *sizes):
    for axis, count in enumerate(sizes, -len(sizes)):
        edges = np.arange(count + 1) * x.shape[axis] / count
        spans = [np.arange(int(edges[i]), int(np.ceil(edges[i + 1]))) for i in range(count)]
        x = np.stack([reduce(x.take(span, axis), axis) for span in spans], axis)
    return x


def stretch(x, axis, size):
    old = x.shape[axis]
    centres = (np.arange(size) + 0.5) * old / size - 0.5
    matrix = np.array([np.interp(centres, np.arange(old), unit) for unit in np.eye(old)])
    return np.moveaxis(np.moveaxis(x, axis, -1) @ matrix, -1, axis)


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


ROWS = [
    Row(
        "unfold",
        lambda x: F.unfold(x, 2, padding=(1, 0), stride=2),
        lambda x: windows(x, (2, 2), (2, 2), (1, 0)).transpose(0, 1, 4, 5, 2, 3).reshape(len(x), 8, 4),
        (3, 2, 2, 4),
    ),
    Row(
        "fold",
        lambda x: F.fold(x, (3, 3), 2),
        lambda x: overlap(x.reshape(len(x), 1, 2, 2, 2, 2).transpose(0, 1, 4, 5, 2, 3), 1),
        (3, 4, 4),
    ),
    Row(
        "conv2d",
        lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 0), (1, 2), 2),
        lambda x, w, b: conv(x, w, 2, stride=(2, 1), padding=(1, 0), dilation=(1, 2)) + b[:, None, None],
        *((3, 2, 2, 4), (4, 1, 2, 2), (4,)),
    ),
    Row("conv2d: more weights than pixels", F.conv2d, conv, (3, 2, 2, 2), (4, 2, 2, 2)),
    Row(
        "conv1d: same, with an even kernel",
        lambda x, w: F.conv1d(x, w, padding="same"),
        lambda x, w: conv(x[:, :, None], w[:, :, None], padding=(0, 1))[:, :, 0, 1:],
        *((3, 2, 4), (2, 2, 2)),
    ),
    Row(
        "conv_transpose2d",
        lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, (1, 0)),
        lambda x, w, b: conv_transpose(x, w, 2)[:, :, 1:, 1:-1] + b[:, None, None],
        *((3, 2, 2, 2), (2, 2, 4, 2), (2,)),
    ),
    Row(
        "conv_transpose1d",
        F.conv_transpose1d,
        lambda x, w: conv_transpose(x[:, :, None], w[:, :, None], 1)[:, :, 0],
        *((3, 2, 4), (2, 1, 2)),
    ),
    Row(
        "max_pool2d",
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: windows(x, (3, 3), (2, 2), (1, 1), fill=-np.inf).max((4, 5)),
        (3, 1, 4, 5),
    ),
    Row(
        "max_pool1d: with indices",
        lambda x: F.max_pool1d(x, 2, return_indices=True),
        lambda x: (x.reshape(-1, 2, 2).max(2), x.reshape(-1, 2, 2).argmax(2) + np.array([0, 2])),
        (3, 4),
    ),
    Row(
        "avg_pool2d: not counting the padding",
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: np.nanmean(windows(x, (3, 3), (2, 2), (1, 1), fill=np.nan), (4, 5)),
        (3, 1, 4, 5),
    ),
    Row(
        "avg_pool1d: rounding up",
        lambda x: F.avg_pool1d(x, 3, ceil_mode=True),
        lambda x: np.stack([x[:, :3].mean(1), x[:, 3:].mean(1)], 1),
        (3, 5),
    ),
    Row("adaptive_avg_pool1d", lambda x: F.adaptive_avg_pool1d(x, 2), lambda x: adaptive(x, np.mean, 2), (3, 4)),
    Row("adaptive_avg_pool2d", lambda x: F.adaptive_avg_pool2d(x, 3), lambda x: adaptive(x, np.mean, 3, 3), (3, 2, 5)),
    Row("adaptive_max_pool1d", lambda x: F.adaptive_max_pool1d(x, 3), lambda x: adaptive(x, np.max, 3), (3, 5)),
    Row("adaptive_max_pool2d", lambda x: F.adaptive_max_pool2d(x, 2), lambda x: adaptive(x, np.max, 2, 2), (3, 2, 5)),
    Row(
        "interpolate: nearest",
        lambda x: F.interpolate(x, (4, 3)),
        lambda x: x.repeat(2, 2)[..., [0, 1, 3]],
        (3, 1, 2, 5),
    ),
    Row(
        "interpolate: bilinear",
        lambda x: F.interpolate(x, (5, 3), mode="bilinear"),
        lambda x: stretch(stretch(x, 2, 5), 3, 3),
        (3, 1, 2, 4),
    ),
    Row(
        "pixel_shuffle",
        lambda x: F.pixel_shuffle(x, 2),
        lambda x: overlap(x.reshape(len(x), 1, 2, 2, 1, 2).transpose(0, 1, 4, 5, 2, 3), 2),
        (3, 4, 1, 2),
    ),
    Row(
        "batch_norm: training",
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True, eps=0.1),
        lambda x, w, b: reference.layer_norm(x, w[:, None], b[:, None], 0.1, (0, 2)),
        *((4, 2, 2), (2,), (2,)),
    ),
    Row(
        "batch_norm: by running statistics",
        F.batch_norm,
        lambda x, mean, var, w: (x - mean) / np.sqrt(var + 1e-5) * w,
        *((3, 2), (2,), positive(2), (2,)),
    ),
    Row("instance_norm", F.instance_norm, reference.layer_norm, (3, 2, 5)),
    Row(
        "group_norm",
        lambda x, w, b: F.group_norm(x, 2, w, b),
        lambda x, w, b: reference.layer_norm(x.reshape(-1, 2, 4)).reshape(x.shape) * w[:, None] + b[:, None],
        *((3, 4, 2), (4,), (4,)),
    ),
    Row("normalize", F.normalize, unit, (3, 4)),
    Row("cosine_similarity", F.cosine_similarity, lambda a, b: (unit(a) * unit(b)).sum(1), (3, 4), (1, 4)),
    Row(
        "dropout dropout1d dropout2d: outside training",
        lambda x: F.dropout(F.dropout1d(F.dropout2d(x * 2, training=False), 0.0), training=False),
        lambda x: x * 2,
        (3, 2, 2),
    ),
    Row("dropout2d: everything", lambda x: F.dropout2d(x, 1.0), np.zeros_like, (3, 2, 1, 2)),
]
