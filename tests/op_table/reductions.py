import numpy as np

import reference
import tapegrad as tg
from tapegrad.nn import functional as F

from .row import Row


def reduction(name, numpy_function, dim, keepdim=False, **options):
    return Row(
        f"{name}: dim={dim} keepdim={keepdim}",
        lambda x: getattr(tg, name)(x, dim, keepdim=keepdim),
        lambda x: numpy_function(x, axis=dim, keepdims=keepdim),
        (4, 3, 5),
        **options,
    )


ROWS = [
    *(reduction("sum", np.sum, *form, integer=True) for form in [(None,), (0,), (-1, True), ((0, 2),), (1,)]),
    Row("sum: zero-dimensional", lambda x: x.sum(0), np.sum, ()),
    reduction("mean", np.mean, None, empty=False),
    reduction("mean", np.mean, (2, 0), True),
    reduction("amax", np.max, -1, integer=True),
    reduction("amax", np.max, None, empty=False),
    reduction("amin", np.min, (0, 2), True, integer=True),
    reduction("argmax", np.argmax, 0, integer=True),
    reduction("argmax", np.argmax, None, empty=False),
    reduction("argmin", np.argmin, 2, True, integer=True),
    Row("softmax", lambda x: F.softmax(x, -1), reference.softmax, (3, 7)),
    Row("softmax: dim=0", lambda x: tg.softmax(x, 0), lambda x: reference.softmax(x, 0), (4, 3, 2)),
    Row("log_softmax", lambda x: F.log_softmax(x, 1), reference.log_softmax, (3, 7)),
]
