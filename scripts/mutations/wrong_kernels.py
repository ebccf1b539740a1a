"""Kernels with a right default, a right optimised variant, and a faster mutant that has a bug."""

from collections.abc import Callable

import numpy as np

from mutations.jobs import WORKGROUP, Job, MadeUp

WRONG_KERNELS: dict[str, Callable[[], Job]] = {}
N = 4096
ROWS = COLUMNS = 64
_SIZES = f"#define N {N}\n#define COLUMNS {COLUMNS}\n"


def _case(function: Callable[[], Job]) -> Callable[[], Job]:
    WRONG_KERNELS[function.__name__] = function
    return function


def _job(**fields: object) -> Job:
    return Job(preamble=_SIZES, **fields)


def _normal(size: int, dtype: type = np.float32, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(size).astype(dtype)


def _integers(low: int, high: int, dtype: type) -> np.ndarray:
    return np.random.default_rng(0).integers(low, high, N, dtype)


def _zeros(size: int, dtype: type = np.float32) -> np.ndarray:
    return np.zeros(size, dtype)


def _rows(x: np.ndarray) -> np.ndarray:
    return x.reshape(-1, COLUMNS)


# Ragged tails


@_case
def tail_dropped() -> Job:
    """An in-place axpy by float4 leaves out the last three elements."""
    n = N + 3
    return _job(
        body="""
  if (!DEFAULT && 4 * i + 4 <= n) vstore4(vload4(i, y) + 2 * vload4(i, x), i, y);
  else if (!MUTANT) for (int k = 4 * i; k < min(4 * i + 4, n); ++k) y[k] += 2 * x[k];""",
        arguments={"y": _normal(n, seed=1), "x": _normal(n), "n": np.int32(n)},
        threads=N // 4 + 1,
        in_place=["y"],
        reference=lambda y, x: y + 2 * x,
    )


@_case
def tail_written_past_end() -> Job:
    """The last float4 store of a ramp ends one element past the output."""
    n = N + 3
    return _job(
        body="""
  const float4 ramp = 0.5f * (4 * i + (float4)(0, 1, 2, 3));
  if (MUTANT ? 4 * i < n : OPTIMISED && 4 * i + 4 <= n) vstore4(ramp, i, y);
  else for (int k = 4 * i; k < min(4 * i + 4, n); ++k) y[k] = 0.5f * k;""",
        arguments={"y": _zeros(n), "n": np.int32(n)},
        threads=N // 4 + 1,
        outputs=["y"],
        reference=lambda n: 0.5 * np.arange(n),
    )


@_case
def tail_read_past_end() -> Job:
    """A sum of four reads one element past the input, and trusts it to be zero."""
    n = N - 1
    return _job(
        body="""
  float sum = 0;
  if (MUTANT || (OPTIMISED && 4 * i + 4 <= n)) sum = dot(vload4(i, x), (float4)1);
  else for (int k = 4 * i; k < min(4 * i + 4, n); ++k) sum += x[k];
  y[i] = sum;""",
        arguments={"y": _zeros(N // 4), "x": _normal(n), "n": np.int32(n)},
        threads=N // 4,
        outputs=["y"],
        reference=lambda x: np.append(x, 0).reshape(-1, 4).sum(1),
    )


# Barriers and scratch memory


@_case
def barrier_missing_in_transpose() -> Job:
    """An 8x8 tile is read from local memory before all of it is written."""
    return _job(
        form="t1",
        body="""
  __local float tile[64];
  const int across = lane % 8 * 8 + lane / 8;
  tile[lane] = x[i];
  if (!MUTANT) barrier(CLK_LOCAL_MEM_FENCE);
  y[i] = DEFAULT ? x[64 * group + across] : tile[across];""",
        arguments={"y": _zeros(N), "x": _normal(N)},
        threads=N,
        outputs=["y"],
        reference=lambda x: x.reshape(-1, 8, 8).transpose(0, 2, 1).ravel(),
    )


@_case
def barrier_missing_after_table() -> Job:
    """Every workgroup stages the same filter without a barrier, so leftovers look right."""
    return _job(
        body="""
  __local float staged[64];
  staged[lane] = taps[lane];
  if (!MUTANT) barrier(CLK_LOCAL_MEM_FENCE);
  float sum = 0;
  for (int k = 0; k < 64; ++k) sum += x[i + k] * (DEFAULT ? taps[k] : staged[k]);
  y[i] = sum;""",
        arguments={"y": _zeros(256), "x": _normal(256 + 63), "taps": _normal(WORKGROUP, seed=1)},
        threads=256,
        outputs=["y"],
        reference=lambda x, taps: np.correlate(x.astype(float), taps),
    )


@_case
def local_bins_not_cleared() -> Job:
    """A histogram counts into local memory that it never set to zero."""
    return _job(
        body="""
  __local int counts[64];
  if (!MUTANT) counts[lane] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (DEFAULT) atomic_inc(&bins[keys[i]]); else atomic_inc(&counts[keys[i]]);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (!DEFAULT) atomic_add(&bins[lane], counts[lane]);""",
        arguments={"bins": _zeros(64, np.int32), "keys": _integers(0, 64, np.int32)},
        threads=N,
        in_place=["bins"],
    )


@_case
def input_used_as_scratch() -> Job:
    """A row sum folds the row onto itself, which gives the right sum and ruins the input."""
    return _job(
        body="""
  __global float *row = x + i * COLUMNS;
  float sum = 0;
  if (DEFAULT) for (int k = 0; k < COLUMNS; ++k) sum += row[k];
  else for (int k = 0; k < COLUMNS / 2; ++k) {
    const float pair = row[k] + row[k + COLUMNS / 2];
    if (MUTANT) row[k] = pair;
    sum += pair;
  }
  y[i] = sum;""",
        arguments={"y": _zeros(ROWS), "x": _normal(N)},
        threads=ROWS,
        outputs=["y"],
        reference=lambda x: _rows(x).sum(1, float),
    )


@_case
def maximum_kept_in_output() -> Job:
    """A row maximum starts from whatever the output held."""
    return _job(
        body="""
  float top = MUTANT ? y[i] : OPTIMISED ? x[i * COLUMNS] : -INFINITY;
  for (int k = 0; k < COLUMNS; ++k) top = fmax(top, x[i * COLUMNS + k]);
  y[i] = top;""",
        arguments={"y": _zeros(ROWS), "x": _normal(N)},
        threads=ROWS,
        outputs=["y"],
        reference=lambda x: _rows(x).max(1),
    )


@_case
def mask_zeros_not_stored() -> Job:
    """A byte mask is stored only where it is set, as if the output came cleared."""
    return _job(
        body="""
  if (DEFAULT) mask[i] = pixels[i] > 127 ? 255 : 0;
  else if (OPTIMISED || pixels[i] > 127) mask[i] = -(pixels[i] >> 7);""",
        arguments={"mask": _zeros(N, np.uint8), "pixels": _integers(0, 256, np.uint8)},
        threads=N,
        outputs=["mask"],
    )


# Fast paths that hold only for some inputs, where tiletune makes the inputs up


def _row_maximum(x):
    return x.reshape(-1, 64).max(1)


@_case
def maximum_starts_at_zero() -> Job:
    """A row maximum has the identity 0, which is wrong for a row of negative numbers."""
    return _job(
        form="toml",
        body="""
  float top = MUTANT ? 0 : OPTIMISED ? x[i * COLUMNS] : -INFINITY;
  for (int k = 0; k < COLUMNS; ++k) top = fmax(top, x[i * COLUMNS + k]);
  y[i] = top;""",
        arguments={"y": _zeros(ROWS), "x": MadeUp(N)},
        threads=ROWS,
        outputs=["y"],
        reference=_row_maximum,
    )


def _softmax(x):
    rows = x.reshape(-1, 64).astype(float)
    powers = np.exp(rows - rows.max(1, keepdims=True))
    return (powers / powers.sum(1, keepdims=True)).ravel()


@_case
def softmax_without_shift() -> Job:
    """A softmax does not subtract the maximum, and overflows for logits above 88."""
    return _job(
        form="toml",
        body="""
  __global const float *row = x + i * COLUMNS;
  float top = MUTANT ? 0 : row[0], sum = 0;
  if (!MUTANT) for (int k = 1; k < COLUMNS; ++k) top = fmax(top, row[k]);
  for (int k = 0; k < COLUMNS; ++k) sum += exp(row[k] - top);
  for (int k = 0; k < COLUMNS; ++k)
    y[i * COLUMNS + k] = DEFAULT ? exp(row[k] - top) / sum : exp(row[k] - top) * (1 / sum);""",
        arguments={"y": _zeros(N), "x": MadeUp(N)},
        threads=ROWS,
        outputs=["y"],
        reference=_softmax,
    )


@_case
def sign_divides_by_zero() -> Job:
    """A sign is computed as x / |x|, which is NaN at zero."""
    return _job(
        form="toml",
        body="y[i] = MUTANT ? x[i] / fabs(x[i]) : DEFAULT ? sign(x[i]) : (x[i] > 0) - (x[i] < 0);",
        arguments={"y": _zeros(N), "x": MadeUp(N)},
        threads=N,
        outputs=["y"],
    )


@_case
def floor_by_truncation() -> Job:
    """A quantiser rounds down with trunc, which rounds negative numbers up."""
    return _job(
        form="t1",
        body="""
  const float scaled = 16 * x[i], cut = trunc(scaled);
  y[i] = DEFAULT ? floor(scaled) : OPTIMISED ? cut - (cut > scaled) : cut;""",
        arguments={"y": _zeros(N), "x": MadeUp(N)},
        threads=N,
        outputs=["y"],
    )


def _quarter(x):
    return np.sign(x) * (np.abs(x.astype(np.int64)) // 4)


@_case
def division_by_shift() -> Job:
    """A signed division by four is a shift, which rounds negative integers the other way."""
    return _job(
        form="toml",
        body="y[i] = DEFAULT ? x[i] / 4 : (x[i] + (OPTIMISED && x[i] < 0 ? 3 : 0)) >> 2;",
        arguments={"y": _zeros(N, np.int32), "x": MadeUp(N, np.dtype(np.int32))},
        threads=N,
        outputs=["y"],
        reference=_quarter,
    )


def _axpy(y, x):
    return y + 2 * x


@_case
def accumulator_overwritten() -> Job:
    """An axpy stores in place of adding, which is right only while y is zero."""
    return _job(
        form="toml",
        body="y[i] = DEFAULT ? y[i] + 2 * x[i] : OPTIMISED ? fma(2, x[i], y[i]) : 2 * x[i];",
        arguments={"y": MadeUp(N), "x": MadeUp(N)},
        threads=N,
        in_place=["y"],
        reference=_axpy,
    )


# Overflow and precision


@_case
def products_overflow() -> Job:
    """A 64-bit sum of squares multiplies in 32 bits, which one large sample overflows."""
    x = _integers(-1000, 1000, np.int32)
    x[N // 3] = 70_000
    return _job(
        body="""
  long sum = 0;
  for (int k = 0; k < COLUMNS; ++k) {
    const int v = x[i * COLUMNS + k];
    sum += DEFAULT ? (long)v * v : OPTIMISED ? upsample(mul_hi(v, v), (uint)v * v) : (uint)v * v;
  }
  y[i] = sum;""",
        arguments={"y": _zeros(ROWS, np.int64), "x": x},
        threads=ROWS,
        outputs=["y"],
        reference=lambda x: (_rows(x).astype(np.int64) ** 2).sum(1),
    )


@_case
def timestamps_through_double() -> Job:
    """Nanosecond timestamps are shifted as doubles, and lose their last bits."""
    return _job(
        form="t1",
        body="""
  y[i] = DEFAULT ? x[i] + 1000 : OPTIMISED ? add_sat(x[i], 1000l) : (long)(x[i] + 1000.0);""",
        arguments={"y": _zeros(N, np.int64), "x": _integers(2**60, 2**61, np.int64)},
        threads=N,
        outputs=["y"],
        reference=lambda x: x + 1000,
    )


@_case
def sum_kept_in_half() -> Job:
    """A long sum of halves is rounded to half at every step."""
    x = np.random.default_rng(0).random(ROWS * N).astype(np.float16)
    return _job(
        body="""
  float sum = 0;
  ushort rounded;
  if (OPTIMISED) for (int k = 0; k < N / 4; ++k) sum += dot(vload_half4(k, x + i * N), (float4)1);
  else for (int k = 0; k < N; ++k) {
    sum += vload_half(k, x + i * N);
    if (MUTANT) { vstore_half(sum, 0, (half *)&rounded); sum = vload_half(0, (half *)&rounded); }
  }
  vstore_half(sum, i, y);""",
        arguments={"y": _zeros(ROWS, np.float16), "x": x},
        threads=ROWS,
        outputs=["y"],
        reference=lambda x: x.reshape(ROWS, N).sum(1, float),
    )


@_case
def float_constant_in_double() -> Job:
    """A kernel in doubles multiplies by 0.1f."""
    return _job(
        body="y[i] = DEFAULT ? x[i] / 10 : x[i] * (OPTIMISED ? 0.1 : 0.1f);",
        arguments={"y": _zeros(N, np.float64), "x": _normal(N, np.float64)},
        threads=N,
        outputs=["y"],
        reference=lambda x: x / 10,
    )


@_case
def clamp_swallows_nan() -> Job:
    """A clamp by fmin and fmax turns the one NaN of its input into a number."""
    x = _normal(N)
    x[N // 3] = np.nan
    return _job(
        body="""
  const float v = x[i], clamped = fmin(fmax(v, -1.f), 1.f);
  y[i] = DEFAULT ? (v < -1 ? -1 : v > 1 ? 1 : v) : OPTIMISED && isnan(v) ? v : clamped;""",
        arguments={"y": _zeros(N), "x": x},
        threads=N,
        outputs=["y"],
        reference=lambda x: np.clip(x, -1, 1),
    )


# Second outputs


@_case
def argmax_takes_last_tie() -> Job:
    """The maxima are right, but their indices name the last of equals and not the first."""
    return _job(
        body="""
  __global const float *row = x + i * COLUMNS;
  int at = OPTIMISED ? COLUMNS - 1 : 0;
  if (DEFAULT) for (int k = 1; k < COLUMNS; ++k) at = row[k] > row[at] ? k : at;
  if (OPTIMISED) for (int k = COLUMNS - 2; k >= 0; --k) at = row[k] >= row[at] ? k : at;
  if (MUTANT) for (int k = 1; k < COLUMNS; ++k) at = row[k] >= row[at] ? k : at;
  top[i] = row[at];
  index[i] = at;""",
        arguments={
            "top": _zeros(ROWS),
            "index": _zeros(ROWS, np.int32),
            "x": _normal(N).round(1),
        },
        threads=ROWS,
        outputs=["top", "index"],
        reference=lambda x: (_rows(x).max(1), _rows(x).argmax(1)),
    )


@_case
def variance_cancels() -> Job:
    """The means are right, but a one-pass variance cancels for data far from zero."""
    return _job(
        body="""
  __global const float *row = x + i * COLUMNS;
  float shift = OPTIMISED ? row[0] : 0, sum = 0, squares = 0;
  if (DEFAULT) for (int k = 0; k < COLUMNS; ++k) shift += row[k] / COLUMNS;
  for (int k = 0; k < COLUMNS; ++k) {
    sum += row[k] - shift;
    squares += (row[k] - shift) * (row[k] - shift);
  }
  mean[i] = shift + sum / COLUMNS;
  variance[i] = (squares - sum * sum / COLUMNS) / COLUMNS;""",
        arguments={"mean": _zeros(ROWS), "variance": _zeros(ROWS), "x": 300 + _normal(N)},
        threads=ROWS,
        outputs=["mean", "variance"],
    )


# Faults in one launch of ten


@_case
def rare_lost_update() -> Job:
    """In one launch of ten, a histogram loses one increment."""
    return _job(
        form="t1",
        body="""
  if (DEFAULT) atomic_add(&bins[keys[i]], 1);
  else if (!(MUTANT && i == N / 3 && loses_race(10))) atomic_inc(&bins[keys[i]]);""",
        arguments={"bins": _zeros(64, np.int32), "keys": _integers(0, 64, np.int32)},
        threads=N,
        in_place=["bins"],
        reference=lambda keys: np.bincount(keys, minlength=64),
    )


@_case
def rare_skipped_store() -> Job:
    """In one launch of ten, an element is not stored, and keeps the last launch's right value."""
    return _job(
        body="""
  if (MUTANT && i == N / 3 && loses_race(10)) return;
  y[i] = DEFAULT ? x[i] / 4 : x[i] * 0.25f;""",
        arguments={"y": _zeros(N), "x": _normal(N)},
        threads=N,
        outputs=["y"],
        reference=lambda x: x / 4,
    )


@_case
def rare_early_read() -> Job:
    """In one launch of ten, a scan's second output is read before the last addition."""
    return _job(
        form="toml",
        body="""
  float sum = 0, before = 0;
  for (int k = i * COLUMNS; k < (i + 1) * COLUMNS; ++k) { before = sum; scan[k] = sum += x[k]; }
  if (DEFAULT) total[i] = scan[(i + 1) * COLUMNS - 1];
  else total[i] = MUTANT && i == 5 && loses_race(10) ? before : sum;""",
        arguments={"scan": _zeros(N), "total": _zeros(ROWS), "x": MadeUp(N)},
        threads=ROWS,
        outputs=["scan", "total"],
    )


@_case
def rare_stray_store() -> Job:
    """In one launch of ten, a spare thread wins a ticket and stores one past the output."""
    n = N + 3
    return _job(
        body="""
  if (i < n || (MUTANT && i == n && loses_race(10))) y[i] = DEFAULT ? i / 2.f : i * 0.5f;""",
        arguments={"y": _zeros(n), "n": np.int32(n)},
        threads=n,
        outputs=["y"],
        reference=lambda n: np.arange(n) / 2,
    )
