"""Changes between two tunings on one database. Each case returns the job before and after.

A stale case's mutant is right before the change and wrong after it. A harmless change alters
nothing that is built, launched or checked, so every stored result must be reused.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mutations.jobs import DEFAULT, MUTANT, OPTIMISED, WORKGROUP, Job, MadeUp

Change = Callable[[], tuple[Job, Job]]
STALE_CASES: dict[str, Change] = {}
HARMLESS_CHANGES: dict[str, Change] = {}
N = 4096


def _stale(function: Change) -> Change:
    STALE_CASES[function.__name__] = function
    return function


def _harmless(function: Change) -> Change:
    HARMLESS_CHANGES[function.__name__] = function
    return function


def _half(x):
    return x / 2


def _positive(size: int = N) -> np.ndarray:
    return 1 + np.random.default_rng(0).random(size, np.float32)


def _job(body: str, x: np.ndarray | MadeUp | None = None, **fields: object) -> Job:
    """By default, y must be half of x."""
    x = _positive() if x is None else x
    usual = {
        "arguments": {"y": np.zeros(x.size, x.dtype), "x": x},
        "threads": x.size,
        "outputs": ["y"],
        "reference": _half,
        "variants": (DEFAULT, MUTANT),
    }
    return Job(body=body, **usual | fields)


_SCALES = "y[i] = DEFAULT ? x[i] / 2 : x[i] * SCALE;"
_RIGHT_SCALE, _WRONG_SCALE = "#define SCALE 0.5f\n", "#define SCALE 0.6f\n"
_INCLUDE = '#include "scale.h"'


@_stale
def nested_header_edited() -> tuple[Job, Job]:
    """A header that another includes by a relative path is edited, and keeps its length."""
    outer = {"include/detail/outer.h": '#include "../../common/scale.h"\n'}
    before = _job(
        _SCALES,
        preamble="#include <detail/outer.h>",
        include_dirs=["include"],
        files=outer | {"common/scale.h": _RIGHT_SCALE},
    )
    return before, replace(before, files={"common/scale.h": _WRONG_SCALE})


@_stale
def header_shadowed() -> tuple[Job, Job]:
    """A header of the same name appears in a folder that is searched earlier."""
    files = {"project/other.h": "\n", "vendor/scale.h": _RIGHT_SCALE}
    before = _job(_SCALES, preamble=_INCLUDE, include_dirs=["project", "vendor"], files=files)
    return before, replace(before, files={"project/scale.h": _WRONG_SCALE})


@_stale
def optional_header_appears() -> tuple[Job, Job]:
    """A header appears that the source only asks about, with __has_include."""
    preamble = f'#if __has_include("legacy.h")\n{_WRONG_SCALE}#else\n{_RIGHT_SCALE}#endif'
    files = {"include/other.h": "\n"}
    before = _job(_SCALES, preamble=preamble, include_dirs=["include"], files=files)
    return before, replace(before, files={"include/legacy.h": "\n"})


@_stale
def flag_added() -> tuple[Job, Job]:
    """A compiler flag promises finite numbers, and so removes the mutant's test for NaN."""
    before = _job(
        """
  const bool is_missing = DEFAULT ? (((__global uint *)x)[i] << 1) > 0xFF000000u : x[i] != x[i];
  y[i] = is_missing ? 0 : x[i] / 2;""",
        np.where(np.arange(N) == N // 3, np.nan, _positive()),
        reference=lambda x: np.nan_to_num(x) / 2,
    )
    return before, replace(before, flags=["-cl-finite-math-only"])


@_stale
def flag_in_environment() -> tuple[Job, Job]:
    """PYOPENCL_BUILD_OPTIONS defines a macro that the source has a fallback for."""
    before = _job(_SCALES, preamble=f"#ifndef SCALE\n{_RIGHT_SCALE}#endif")
    return before, replace(before, environment={"PYOPENCL_BUILD_OPTIONS": "-DSCALE=0.6f"})


@_stale
def one_input_element_changed() -> tuple[Job, Job]:
    """One element deep in a T1 job's input file turns negative. There is no reference."""
    x = _positive(16 * N)
    before = _job("y[i] = DEFAULT ? fabs(x[i]) : x[i];", x, form="t1", reference=None)
    changed = np.where(np.arange(x.size) == 40_001, -x, x)
    return before, replace(before, arguments={**before.arguments, "x": changed})


@_stale
def scalar_changed() -> tuple[Job, Job]:
    """A TOML job's divisor stops being a power of two. There is no reference."""
    arguments = {"y": np.zeros(N, np.uint32), "x": np.arange(N, dtype=np.uint32)}
    before = _job(
        "y[i] = DEFAULT ? x[i] % d : x[i] & (d - 1);",
        form="toml",
        arguments=arguments | {"d": np.uint32(16)},
        reference=None,
    )
    return before, replace(before, arguments=arguments | {"d": np.uint32(12)})


@_stale
def tolerance_tightened() -> tuple[Job, Job]:
    """The tolerance no longer allows an approximation."""
    before = _job(_SCALES, preamble="#define SCALE 0.501f", atol=1e-2)
    return before, replace(before, atol=1e-5)


@_stale
def grid_shrunk() -> tuple[Job, Job]:
    """A value that the grid's function closes over is halved, and only the default loops."""

    def with_groups(count: int) -> Job:
        loop = f"for (int k = i; k < {N}; k += get_global_size(0)) y[k] = x[k] / 2;"
        return _job(f"if (DEFAULT) {loop} else y[i] = x[i] / 2;", grid=lambda: count)

    return with_groups(N // WORKGROUP), with_groups(N // WORKGROUP // 2)


@_stale
def size_made_ragged() -> tuple[Job, Job]:
    """The size becomes odd, and the mutant works in pairs."""

    def of_size(n: int) -> Job:
        return _job(
            "if (i < (DEFAULT ? n : n / 2 * 2)) y[i] = x[i] / 2;",
            arguments={"y": np.zeros(n, np.float32), "x": _positive(n), "n": np.int32(n)},
            threads=n,
        )

    return of_size(N), of_size(N - 1)


@_stale
def buffer_no_longer_cleared() -> tuple[Job, Job]:
    """A buffer of zeros becomes a plain output, and the mutant adds to it."""
    before = _job("y[i] = (DEFAULT ? 0 : y[i]) + x[i] / 2;", outputs=[], in_place=["y"])
    return before, replace(before, outputs=["y"], in_place=[])


def _for_positive_numbers(x):
    return np.where(x < 0, np.nan, x)


def _magnitude(x):
    return np.abs(x)


@_stale
def reference_corrected() -> tuple[Job, Job]:
    """A TOML job's reference learns about negative numbers, which the timing inputs lack."""
    body = "y[i] = DEFAULT ? fabs(x[i]) : x[i];"
    before = _job(body, MadeUp(N), form="toml", reference=_for_positive_numbers)
    return before, replace(before, reference=_magnitude)


_HALVES = "y[i] = DEFAULT ? x[i] / 2 : x[i] * 0.5f;"


@_harmless
def job_moved() -> tuple[Job, Job]:
    """A TOML job and its header are copied to another folder."""
    job = _job(_SCALES, MadeUp(N), form="toml", preamble=_INCLUDE)
    before, after = (
        replace(job, folder=name, files={f"{name}/scale.h": _RIGHT_SCALE}) for name in ("a", "b")
    )
    return before, after


def _half_by_product(x):
    return 0.5 * x


@_harmless
def reference_rewritten() -> tuple[Job, Job]:
    """A TOML job's reference gets another name and other code for the same values."""
    before = _job(_HALVES, MadeUp(N), form="toml")
    return before, replace(before, reference=_half_by_product)


@_harmless
def unused_header_edited() -> tuple[Job, Job]:
    """The header in use is saved again as it was, and one beside it is edited."""
    files = {"include/scale.h": _RIGHT_SCALE, "include/other.h": "\n"}
    before = _job(_SCALES, preamble=_INCLUDE, include_dirs=["include"], files=files)
    return before, replace(before, files=files | {"include/other.h": _WRONG_SCALE})


@_harmless
def value_added() -> tuple[Job, Job]:
    """A parameter gets one more value, so only that config is new."""
    before = _job(_HALVES)
    return before, replace(before, variants=(DEFAULT, OPTIMISED, MUTANT))


@_harmless
def output_garbage_differs() -> tuple[Job, Job]:
    """The array passed for the output holds other leftovers, as one from np.empty does."""
    before = _job(_HALVES)
    return before, replace(before, arguments={**before.arguments, "y": _positive()})
