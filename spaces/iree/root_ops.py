"""The op that decides a dispatch's config, as the compiler sees it when it applies a spec.

`sizes` holds the extent of each loop, in the op's own order. Every other tuple lists positions in
`sizes`, ascending, and may be empty. Types go by their MLIR names.
"""

import math
from dataclasses import dataclass, replace

from tiletune.spaces.shapes import Shape

Loops = tuple[int, ...]

# The size that stands for a dynamic extent. It is prime, so the rules that need a tile to divide
# its loop allow only a tile of 1, and that divides any extent.
DYNAMIC_EXTENT = 1021


def element_bytes(dtype: str) -> int:
    return max(int(dtype.lstrip("bfisu").partition("E")[0]) // 8, 1)


@dataclass(frozen=True, kw_only=True)
class FusedOp:
    """Another op of the root's dispatch.

    `loops` gives for each of its loops the root's loop that runs with it, or None.
    """

    loops: tuple[int | None, ...]
    reduced: Loops = ()
    is_fill: bool = False
    is_consumer: bool = False


@dataclass(frozen=True, kw_only=True)
class LoopNest:
    """The `dynamic` loops have the size DYNAMIC_EXTENT.

    `early_passes` are the compiler's passes that give the op this form. A spec must run them first.
    """

    sizes: Shape
    input_dtype: str
    dynamic: Loops = ()
    early_passes: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return type(self).__name__.removesuffix("Root").lower()

    @property
    def extents_text(self) -> str:
        return "x".join("?" if n in self.dynamic else str(e) for n, e in enumerate(self.sizes))

    @property
    def input_bytes(self) -> int:
        return element_bytes(self.input_dtype)

    @property
    def iterations(self) -> int:
        return math.prod(self.sizes)

    def extent(self, loops: Loops) -> int:
        return math.prod(self.sizes[loop] for loop in loops)

    def innermost_extent(self, loops: Loops) -> int:
        return self.extent(loops[-1:])

    def other_loops(self, loops: Loops) -> Loops:
        return tuple(loop for loop in range(len(self.sizes)) if loop not in loops)

    def per_loop(self, default: int, *settings: tuple[Loops, int]) -> list[int]:
        """A number for each loop: `default`, except on the loops that a setting names."""
        numbers = [default] * len(self.sizes)
        for loops, number in settings:
            for loop in loops:
                numbers[loop] = number
        return numbers


@dataclass(frozen=True, kw_only=True)
class ReductionRoot(LoopNest):
    """`has_one_result` is false for an argmax, which the compiler cannot spread over threads.

    `shares_rows` says that other ops of the dispatch walk along the rows too, as in a softmax.
    `products` is the op as a contraction, if it is several of them that share their first operand.
    """

    reduced: Loops
    has_one_result: bool = True
    shares_rows: bool = False
    products: "ContractionRoot | None" = None

    @property
    def parallel(self) -> Loops:
        return self.other_loops(self.reduced)


@dataclass(frozen=True, kw_only=True)
class ContractionRoot(LoopNest):
    """`m` indexes the first operand and the result, and `n` the second operand and the result.

    `second_dtype` is the second operand's type, if it is not `input_dtype`. With a `count` above 1,
    the first operand is multiplied by that many second ones, each into a result of its own.
    `along_k` numbers the operands whose rows are known to run along K.
    """

    batch: Loops = ()
    m: Loops
    n: Loops
    k: Loops
    result_dtype: str
    second_dtype: str | None = None
    count: int = 1
    along_k: tuple[int, ...] = ()

    @property
    def input_bytes(self) -> int:
        return max(map(element_bytes, (self.input_dtype, self.second_dtype or self.input_dtype)))

    def as_reduction(self) -> ReductionRoot:
        wider = max(self.input_dtype, self.second_dtype or self.input_dtype, key=element_bytes)
        return ReductionRoot(
            sizes=self.sizes, input_dtype=wider, dynamic=self.dynamic, reduced=self.k
        )


@dataclass(frozen=True, kw_only=True)
class ConvolutionRoot(LoopNest):
    """A convolution whose parallel loops all come before its reduction loops.

    `gemm` is the compiler's own implicit GEMM of it, where that was asked for.
    """

    batch: Loops = ()
    image: Loops
    output_channel: Loops
    window: Loops
    input_channel: Loops
    result_dtype: str
    second_dtype: str | None = None
    has_unit_strides: bool = False
    gemm: ContractionRoot | None = None

    @property
    def reduced(self) -> Loops:
        return tuple(sorted(self.window + self.input_channel))

    def as_implicit_gemm(self) -> ContractionRoot:
        """The loops that a GPU config is written for: all the reduction loops become one."""
        depth = len(self.sizes) - len(self.reduced)
        pixels, channels = tuple(sorted(self.batch + self.image)), self.output_channel
        m, n = (channels, pixels) if channels and channels[-1] < pixels[-1] else (pixels, channels)
        return self.gemm or ContractionRoot(
            sizes=(*self.sizes[:depth], self.extent(self.reduced)),
            m=m,
            n=n,
            k=(depth,),
            input_dtype=self.input_dtype,
            second_dtype=self.second_dtype,
            result_dtype=self.result_dtype,
        )

    def as_direct_gemm(self) -> ContractionRoot | None:
        """With the channels last and no stride, each position of the window is a contraction."""
        gemm, depth = self.as_implicit_gemm(), self.reduced[0]
        is_last = self.input_channel == (len(self.sizes) - 1,)
        has_same_loops = gemm.sizes[: gemm.k[0]] == self.sizes[:depth]
        if not (is_last and self.has_unit_strides and has_same_loops):
            return None
        return replace(gemm, sizes=self.sizes, k=self.reduced)

    def as_window(self) -> "WindowRoot":
        return WindowRoot(
            sizes=self.sizes,
            input_dtype=self.input_dtype,
            dynamic=self.dynamic,
            parallel=self.other_loops(self.reduced),
            reduced=self.reduced,
        )


@dataclass(frozen=True, kw_only=True)
class WindowRoot(LoopNest):
    """A depthwise or grouped convolution, or a pooling. `parallel` is in the result's order.

    `grouped` is the op as a convolution, if each of its groups has several channels and filters.
    """

    parallel: Loops
    reduced: Loops
    grouped: ConvolutionRoot | None = None


@dataclass(frozen=True, kw_only=True)
class AttentionRoot(LoopNest):
    """Queries are m x k1, keys k2 x k1 and values k2 x n."""

    batch: Loops = ()
    m: Loops
    k1: Loops
    k2: Loops
    n: Loops

    @property
    def iterations(self) -> int:
        """The first matmul loops over k1 and the second over n, so their extents add."""
        sides = self.extent(self.k1) + self.extent(self.n)
        return self.extent(self.batch + self.m + self.k2) * sides


@dataclass(frozen=True, kw_only=True)
class ScatterRoot(LoopNest):
    """`sizes` is the shape of the updates, whose first `batch_rank` dimensions pick an index."""

    batch_rank: int = 1
    unique_indices: bool


RootOp = (
    ContractionRoot | ReductionRoot | ConvolutionRoot | WindowRoot | AttentionRoot | ScatterRoot
)
