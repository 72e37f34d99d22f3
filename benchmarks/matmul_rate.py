"""Prints the matmul rate: NumPy's GFLOP/s on one 1024 x 1024 x 1024 product in float32."""

import statistics
import timeit

import numpy as np

a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024), dtype=np.float32)
out = a @ b
print(2 * 1024**3 / statistics.median(timeit.repeat(lambda: np.matmul(a, b, out=out), number=1, repeat=100)) / 1e9)
