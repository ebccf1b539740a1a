"""Two Triton kernels, each with a list of configs and the shapes that a language model gives it."""

import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

Shape = tuple[int, ...]

_SHAPE_COUNT = 50
_ROWS_IN_A_GROUP = tl.constexpr(8)


@triton.jit
def matmul(a, b, c, m, n, k, tile_m: tl.constexpr, tile_n: tl.constexpr, tile_k: tl.constexpr):
    # Programs go down a few rows of tiles before they go across, so that tiles of B stay in L2.
    across, down = tl.cdiv(n, tile_n), tl.cdiv(m, tile_m)
    program = tl.program_id(0)
    row, column = tl.swizzle2d(program // across, program % across, down, across, _ROWS_IN_A_GROUP)
    rows = row * tile_m + tl.arange(0, tile_m)[:, None]
    columns = column * tile_n + tl.arange(0, tile_n)[None, :]
    steps = tl.arange(0, tile_k)
    left, right = a + rows * k + steps[None, :], b + steps[:, None] * n + columns
    total = tl.zeros((tile_m, tile_n), tl.float32)
    for done in range(0, k, tile_k):
        is_inside = steps < k - done
        x = tl.load(left, (rows < m) & is_inside[None, :], 0.0)
        y = tl.load(right, is_inside[:, None] & (columns < n), 0.0)
        total = tl.dot(x, y, total)
        left += tile_k
        right += tile_k * n
    tl.store(c + rows * n + columns, total.to(tl.float16), (rows < m) & (columns < n))


@triton.jit
def swiglu_in_place(gate, up, count, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    x = tl.load(gate + places, places < count).to(tl.float32)
    y = tl.load(up + places, places < count).to(tl.float32)
    tl.store(gate + places, (x * tl.sigmoid(x) * y).to(tl.float16), places < count)


@dataclass(frozen=True)
class Call:
    """`expected` is what one launch must leave in `output`."""

    arguments: tuple[Any, ...]
    grid: Callable[[Mapping[str, Any]], tuple[int]]
    output: Any
    expected: Any

    def require_right(self) -> None:
        torch.testing.assert_close(self.output.float(), self.expected, rtol=1e-2, atol=1e-2)


def _matmul_call(shape: Shape, place: Any) -> Call:
    m, n, k = shape
    a = torch.randn(m, k, dtype=torch.float16, device=place)
    b = torch.randn(k, n, dtype=torch.float16, device=place) / k**0.5
    c = torch.empty(m, n, dtype=torch.float16, device=place)

    def grid(config: Mapping[str, Any]) -> tuple[int]:
        return (triton.cdiv(m, config["tile_m"]) * triton.cdiv(n, config["tile_n"]),)

    return Call((a, b, c, m, n, k), grid, c, a.float() @ b.float())


def _swiglu_call(shape: Shape, place: Any) -> Call:
    gate, up = (torch.randn(shape, dtype=torch.float16, device=place) for _ in range(2))
    count, expected = gate.numel(), torch.nn.functional.silu(gate.float()) * up.float()
    return Call((gate, up, count), lambda c: (triton.cdiv(count, c["block"]),), gate, expected)


def _shapes(*layers: Shape) -> list[Shape]:
    """Numbers of tokens, in no order, with each layer in turn. The first call is a typical one."""
    tokens = np.geomspace(16, 8192, _SHAPE_COUNT - 1).round().astype(int).tolist()
    random.Random(0).shuffle(tokens)
    return [(count, *layer) for count, layer in zip([4096, *tokens], itertools.cycle(layers))]


def _tiles(*rows: tuple[int, int, int, int, int]) -> list[triton.Config]:
    return [
        triton.Config({"tile_m": m, "tile_n": n, "tile_k": k}, num_warps=warps, num_stages=stages)
        for m, n, k, warps, stages in rows
    ]


def _blocks(*rows: tuple[int, int]) -> list[triton.Config]:
    return [triton.Config({"block": block}, num_warps=warps) for block, warps in rows]


@dataclass(frozen=True, kw_only=True)
class Case:
    """`for_stock` is what `triton.autotune` must be told, and tiletune finds out."""

    kernel: Any
    key: Sequence[str]
    call: Callable[[Shape, Any], Call]
    configs: Sequence[triton.Config]
    shapes: Sequence[Shape]
    for_stock: Mapping[str, Any] = field(default_factory=dict)


def matmul_case(on_gpu: bool) -> Case:
    configs = _tiles(
        *((128, 256, 64, 8, 3), (256, 128, 64, 8, 3), (128, 256, 64, 8, 4), (128, 128, 64, 8, 4)),
        *((128, 128, 64, 4, 4), (128, 128, 32, 4, 4), (128, 128, 128, 8, 3), (64, 256, 32, 4, 4)),
        *((128, 64, 64, 4, 4), (64, 128, 64, 4, 4), (64, 128, 128, 4, 4), (64, 64, 64, 4, 5)),
        *((64, 64, 128, 4, 4), (64, 32, 128, 4, 5), (32, 64, 128, 4, 4), (16, 64, 128, 2, 5)),
    )
    shapes = _shapes((4096, 4096), (11008, 4096), (4096, 11008))
    if not on_gpu:
        configs, shapes = (
            _tiles((16, 16, 16, 1, 1), (32, 32, 32, 4, 1)),
            [(20, 32, 16), (24, 32, 16)],
        )
    return Case(
        kernel=matmul, key=["m", "n", "k"], call=_matmul_call, configs=configs, shapes=shapes
    )


def in_place_case(on_gpu: bool) -> Case:
    configs = _blocks((512, 2), (1024, 4), (2048, 4), (2048, 8), (4096, 8), (8192, 16))
    shapes = _shapes((4096,), (11008,))
    if not on_gpu:
        configs, shapes = _blocks((128, 1), (512, 4)), [(6, 64), (7, 64)]
    return Case(
        kernel=swiglu_in_place,
        key=["count"],
        call=_swiglu_call,
        configs=configs,
        shapes=shapes,
        for_stock={"restore_value": ["gate"]},
    )


CASES = {"matmul": matmul_case, "in-place": in_place_case}
