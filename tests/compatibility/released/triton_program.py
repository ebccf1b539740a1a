"""A user's program. triton.db.gz is what it stored under the interpreter, at commit ef2890b."""

import torch
import triton
import triton.language as tl

from tiletune.triton import autotune


@autotune([triton.Config({"BLOCK": block}) for block in (16, 32, 128)], key=["n"])
@triton.heuristics({"IS_EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def double(x_ptr, y_ptr, n, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):  # noqa: N803
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, at < n), at < n)


def run(n):
    x, y = torch.rand(n), torch.empty(n)
    double[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, n)
    assert torch.equal(y, 2 * x)
    print(double.best_config.kwargs["BLOCK"])


for size in (1024, 1000):
    run(size)
