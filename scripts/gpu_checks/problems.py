"""The problems that the checks run, and the configs that reach each kernel."""

import itertools
from typing import Any, NamedTuple

from tiletune.backends.native.program import KernelProgram
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.operations.base import Operation
from tiletune.spaces.operations.matmul.operation import Matmul
from tiletune.spaces.operations.reduction.operation import Reduction
from tiletune.spaces.operations.relayout.operation import Relayout
from tiletune.spaces.operations.scatter.operation import Scatter

_CANDIDATES = 60


class Problem(NamedTuple):
    operation: str
    shape: str
    dtype: str
    options: dict[str, Any] | None = None

    def make(self) -> Operation:
        return make_operation(self.operation, self.shape, self.dtype, self.options or {})

    def __str__(self) -> str:
        options = [f"{name}={value}" for name, value in (self.options or {}).items()]
        return " ".join([self.operation, self.shape, self.dtype, *options])


def _reductions() -> list[Problem]:
    shapes = itertools.cycle(["64x2048", "37x1031", "3x40001", "515x3"])
    cases = itertools.product(Reduction.dtypes, ("sum", "max", "min", "argmax", "argmin"))
    return [Problem("reduction", next(shapes), dtype, {"op": op}) for dtype, op in cases]


def _matmuls() -> list[Problem]:
    """Whole tiles take cp.async and ldmatrix, and ragged rows take the narrower loads."""
    cases = itertools.product(Matmul.dtypes, (False, True), ("256x128x512", "2x70x67x203"))
    return [
        Problem("matmul", shape, dtype, {"transpose_b": transposed})
        for dtype, transposed, shape in cases
    ]


def _scatters() -> list[Problem]:
    crowded = {"indices": "repeated", "rows": 40}
    ways = itertools.cycle([{}, {"op": "add"}, crowded])
    return [
        Problem("scatter", shape, dtype, options)
        for dtype in Scatter.dtypes
        for shape, options in (("128x256", next(ways)), ("301x27", {"op": "add", **crowded}))
    ]


def _relayouts() -> list[Problem]:
    ragged = [
        ("3x67x45", {"op": "negate", "chain": "transpose 0,2,1"}),
        ("52x72", {"op": "relu", "chain": "pack 16x16"}),
        ("40x96", {"to": "f32", "chain": "pad 1:2,0:16"}),
        ("5x4x8x8", {"op": "square", "chain": "unpack 8x8 to 37x28"}),
        ("44x70", {"op": "abs", "to": "f16"}),
    ]
    return [
        Problem("relayout", shape, dtype, options)
        for dtype, uneven in zip(Relayout.dtypes, ragged, strict=True)
        for shape, options in (("128x256", {}), uneven)
    ]


def every_problem() -> list[Problem]:
    """The operations take turns, so that a part that runs out of time has met them all."""
    turns = itertools.zip_longest(_matmuls(), _reductions(), _scatters(), _relayouts())
    return [each for turn in turns for each in turn if each]


def covering_configs(program: KernelProgram) -> list[Config]:
    """The default, and as few others as reach each kernel and each way of working."""
    candidates = enumerate_legal(program.space).sample(_CANDIDATES, seed=0)
    features = [_features(program, each) for each in candidates]
    chosen, seen = [program.default], _features(program, program.default)
    while True:
        gains = [len(each - seen) for each in features]
        if not any(gains):
            return chosen
        best = gains.index(max(gains))
        chosen.append(candidates[best])
        seen |= features[best]


def _features(program: KernelProgram, config: Config) -> set[object]:
    kernels = {each.kernel for each in program.recipe(config).plan.launches}
    choices = {pair for pair in config.items() if isinstance(pair[1], str | bool)}
    sizes = {(name, config[name] > 1) for name in ("stages", "vector_width") if name in config}
    return {*kernels, *choices, *sizes}
