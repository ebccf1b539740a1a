import numpy as np


def row_sums(values):
    return values.sum(axis=1, dtype=np.float64)
