"""Small kernels, and what the tests ask of the database."""

import torch
import triton
import triton.language as tl

import tiletune
from tiletune.triton import autotune


@triton.jit
def add_to(x_ptr, y_ptr, n, BLOCK: tl.constexpr, BUG: tl.constexpr = 0):
    """Bug 1 leaves out the last element, 2 overruns, 3 faults, 4 hangs and 5 does not build."""
    tl.static_assert(BUG != 5)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    if BUG == 1:
        inside = at < n - 1
    total = tl.load(x_ptr + at, inside) + tl.load(y_ptr + at, inside)
    tl.store(y_ptr + at, total, inside)
    if BUG == 2:
        tl.store(y_ptr + n, 1.0)
    if BUG == 3:
        tl.store(y_ptr + (1 << 44), 1.0)
    if BUG == 4:
        while n > 0:
            n += 0


@triton.jit
def scale(x_ptr, out_ptr, rows, columns, x_row, x_column, BLOCK: tl.constexpr, SKIP: tl.constexpr):
    row = tl.program_id(0)
    for start in range(0, 64 - SKIP, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x_ptr + row * x_row + at * x_column, at < columns)
        tl.store(out_ptr + row * columns + at, 2 * values, at < columns)


@triton.jit
def total(x_ptr, sum_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(sum_ptr, tl.sum(tl.load(x_ptr + at, at < n, other=0.0)))


@triton.jit
def sum_blocks(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    """It is right only where the block divides `n`, and not for bfloat16 or atomic_add."""
    sums = tl.zeros((BLOCK,), tl.float32)
    for step in range(n // BLOCK):
        sums += tl.load(x_ptr + step * BLOCK + tl.arange(0, BLOCK))
    tl.store(out_ptr, tl.sum(sums))


@triton.jit
def unmasked_double(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    """As in Triton's attention tutorial, a block that does not divide `n` writes past the end."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, at < n, 0.0))


def summed(kernel, x):
    out = torch.empty(1)
    kernel[one_program](x, out, len(x))
    return out.item()


def dividing(found, named, **_):
    """Pruning for `sum_blocks`."""
    return [each for each in found if named["n"] % each.kwargs["BLOCK"] == 0]


def configs(*blocks, **hook):
    """Each is a block, or a block and a bug."""
    pairs = [each if isinstance(each, tuple) else (each,) for each in blocks]
    return [triton.Config(dict(zip(("BLOCK", "BUG"), e, strict=False)), **hook) for e in pairs]


_latest_block = [1]


def grid(meta):
    _latest_block[0] = meta["BLOCK"]
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def one_program(meta):
    _latest_block[0] = meta["BLOCK"]
    return (1,)


def time_by_block(launch, quantiles):
    """A `do_bench` under which the largest block wins, whatever the machine's load."""
    launch()
    return [1 / _latest_block[0]] * len(quantiles)


def adder(*blocks, **options):
    """A new autotuner knows no more than a new process does."""
    return autotune(configs(*blocks), ["n"], do_bench=time_by_block, **options)(add_to)


def adds_once(kernel, n=100, dtype=torch.float32):
    x, y = torch.randn(n).to(dtype), torch.randn(n).to(dtype)
    wanted, source = x + y, x.clone()
    kernel[grid](x, y, n)
    return torch.equal(y, wanted) and torch.equal(x, source)


def statuses(**filters):
    found = tiletune.trials(**filters)
    return {(each.config["BLOCK"], each.config.get("BUG", 0)): each.status for each in found}


def count(**filters):
    return len(tiletune.trials(**filters))
