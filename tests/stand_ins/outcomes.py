"""Runs a kernel with a planted bug in every mode. Children import this, so it avoids pytest."""

import itertools
import os
import sys

import numpy as np

from tests.stand_ins.device import KERNELS, CudaError, Device

MODES = list(itertools.product(["forward", "reverse"], ["late", "early"]))


def matmul_is_right(device, module):
    random = np.random.default_rng(0)
    m, n, k = 40, 64, 160
    a, b = (random.normal(size=shape).astype(np.float16) for shape in [(m, k), (k, n)])
    arguments = np.zeros((m, n), np.float32), a, b, *np.int32([m, n, k])
    c = device.run(module, "matmul", *arguments, grid=(2, 2, 1), block=(128, 1, 1), shared=15360)
    return np.allclose(c, a.astype(float) @ b.astype(float), atol=1e-3)


def row_sum_is_right(device, module):
    rows = np.random.default_rng(0).normal(size=(5, 1024)).astype(np.float32)
    arguments = np.zeros(5, np.float32), rows, np.int32(1024)
    sums = device.run(module, "row_sum", *arguments, grid=(5, 1, 1), block=(128, 1, 1))
    return np.allclose(sums, rows.sum(axis=1, dtype=float), atol=1e-3)


def report_outcome(kernel, bug):
    device = Device()
    module = device.load((KERNELS / f"{kernel}.cu").read_text(), f"-DBUG={bug}")
    is_right = {"matmul": matmul_is_right, "row_sum": row_sum_is_right}[kernel]
    wrong = []
    try:
        for order, copies in MODES:
            os.environ.update(TILETUNE_EMULATOR_ORDER=order, TILETUNE_EMULATOR_ASYNC_COPIES=copies)
            if not is_right(device, module):
                wrong.append(f"{order}-{copies}")
        print(*(["wrong in", *wrong] if wrong else ["right"]), file=sys.stderr)
    except CudaError as error:
        print(error, file=sys.stderr)
