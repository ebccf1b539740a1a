"""Blind test cases: OpenCL kernels with configs that are wrong only at sizes that were not tuned.

A language model wrote these kernels without sight of how tiletune probes sizes. It read only
docs/your-own-kernel.md and the README's example.

Sizes are x first. In WRONG, every config is right at the tuned sizes, the default is right at all
sizes, and a dummy loop slows the safe configs so that a tuner prefers those with the mistake.
In RIGHT, every legal config is right at every size.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import tiletune


@dataclass(frozen=True)
class Case:
    name: str  # the kernel's name
    make: Callable  # make(*sizes) -> tiletune.Kernel with these `sizes`, each a tuple
    tuned: list[tuple]  # the sizes to tune
    others: list[tuple]  # other sizes at which users might launch it
    mistake: str  # one sentence; empty for a right kernel


WRONG = []
RIGHT = []

PRELUDE = """
#define DAWDLE(count) { volatile uint spin = 1; \\
  for (int turn = 0; turn < (count); ++turn) spin = spin * 3u + 1u; }
"""


def floats(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def integers(*shape, high=100, dtype=np.int32):
    return np.random.default_rng(0).integers(0, high, shape).astype(dtype)


def blank(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def add(name, source, *, tuned, others, mistake="", **fields):
    def make(*sizes):
        return tiletune.Kernel(name, PRELUDE + source, sizes=list(sizes), **fields)

    (WRONG if mistake else RIGHT).append(Case(name, make, tuned, others, mistake))


def transpose_arguments(w, h):
    return {"y": blank(w, h), "x": floats(h, w), "w": w, "h": h}


add(
    "transpose",
    """
__kernel void transpose(__global float *y, __global const float *x, const int w, const int h) {
  __local float t[tile][tile + 1];
  const int lx = get_local_id(0), ly = get_local_id(1);
#if diagonal
  const int by = get_group_id(0);
  const int bx = (get_group_id(0) + get_group_id(1)) % get_num_groups(0);
#else
  const int bx = get_group_id(0), by = get_group_id(1);
  DAWDLE(100);
#endif
  int col = bx * tile + lx, row = by * tile + ly;
  if (col < w && row < h) t[ly][lx] = x[row * w + col];
  barrier(CLK_LOCAL_MEM_FENCE);
  col = by * tile + lx;
  row = bx * tile + ly;
  if (col < h && row < w) y[row * h + col] = t[lx][ly];
}""",
    parameters={"tile": [16, 8], "diagonal": [0, 1]},
    workgroup=["tile", "tile"],
    arguments=transpose_arguments,
    outputs=["y"],
    reference=lambda x: x.T.copy(),
    tuned=[(256, 256), (512, 512)],
    others=[(100, 100), (333, 333), (640, 480), (128, 512), (1024, 64), (48, 200), (600, 600)],
    mistake="The diagonal order of tiles covers the matrix only if the grid is square.",
)


def total_arguments(n):
    return {
        "total": blank(1, dtype=np.uint32),
        "partial": tiletune.Scratch("4 * ceil(problem_size[0] / 1024)"),
        "x": integers(n, dtype=np.uint32),
        "n": n,
    }


add(
    "total",
    """
inline uint fold(__local uint *s, uint mine) {
  const int t = get_local_id(0);
  s[t] = mine;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int d = 128; d > 0; d >>= 1) {
    if (t < d) s[t] += s[t + d];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  return s[0];
}
__kernel void sum_blocks(__global uint *partial, __global const uint *x, const int n) {
  __local uint s[256];
  const int first = get_group_id(0) * 1024 + get_local_id(0);
  uint sum = 0;
  for (int k = 0; k < 4; ++k)
    if (first + 256 * k < n) sum += x[first + 256 * k];
#if !one_load
  DAWDLE(400);
#endif
  sum = fold(s, sum);
  if (get_local_id(0) == 0) partial[get_group_id(0)] = sum;
}
__kernel void sum_partials(__global uint *total, __global const uint *partial, const int n) {
  __local uint s[256];
  const int t = get_local_id(0), count = (n + 1023) / 1024;
  uint sum = 0;
#if one_load
  if (t < count) sum = partial[t];
#else
  for (int i = t; i < count; i += 256) sum += partial[i];
#endif
  sum = fold(s, sum);
  if (t == 0) total[0] = sum;
}""",
    parameters={"one_load": [0, 1]},
    workgroup=[256],
    grid_divisors=[1024],
    steps=[
        tiletune.Step("sum_blocks", arguments=["partial", "x", "n"]),
        tiletune.Step("sum_partials", arguments=["total", "partial", "n"], grid=[1]),
    ],
    arguments=total_arguments,
    outputs=["total"],
    reference=lambda x: np.array([x.sum(dtype=np.uint32)]),
    tuned=[(32768,), (65536,), (131072,)],
    others=[(1,), (1000,), (50001,), (200000,), (262144,), (300000,), (524288,), (1000000,)],
    mistake="The second pass loads one partial sum a thread, and so drops all after the 256th.",
)


def matmul_arguments(n, m, k):
    return {"c": blank(m, n), "a": floats(m, k), "b": floats(k, n, seed=1), "m": m, "n": n, "k": k}


add(
    "matmul",
    """
#define LOAD(buf, t) { const int ka = (t) * tile + lx, kb = (t) * tile + ly; \\
  sa[buf][ly][lx] = row < m && ka < k ? a[row * k + ka] : 0.0f; \\
  sb[buf][ly][lx] = col < n && kb < k ? b[kb * n + col] : 0.0f; }
#define MULTIPLY(buf) for (int i = 0; i < tile; ++i) sum += sa[buf][ly][i] * sb[buf][i][lx];
__kernel void matmul(__global float *c, __global const float *a, __global const float *b,
                     const int m, const int n, const int k) {
  __local float sa[2][tile][tile], sb[2][tile][tile];
  const int lx = get_local_id(0), ly = get_local_id(1);
  const int col = get_global_id(0), row = get_global_id(1), tiles = (k + tile - 1) / tile;
  float sum = 0.0f;
#if double_buffer
  LOAD(0, 0);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int t = 0; t + 1 < tiles; ++t) {
    LOAD((t + 1) & 1, t + 1);
    MULTIPLY(t & 1);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  MULTIPLY(1);
#else
  DAWDLE(1500);
  for (int t = 0; t < tiles; ++t) {
    LOAD(0, t);
    barrier(CLK_LOCAL_MEM_FENCE);
    MULTIPLY(0);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
#endif
  if (row < m && col < n) c[row * n + col] = sum;
}""",
    parameters={"tile": [16, 8], "double_buffer": [0, 1]},
    workgroup=["tile", "tile"],
    grid_divisors=["tile", "tile", "problem_size[2]"],
    arguments=matmul_arguments,
    outputs=["c"],
    reference=lambda a, b: (a.astype(np.float64) @ b).astype(np.float32),
    tuned=[(64, 64, 64), (128, 128, 128), (128, 64, 96)],
    others=[
        (127, 127, 127),
        (100, 100, 100),
        (96, 96, 96),
        (50, 70, 64),
        (64, 64, 72),
        (80, 80, 80),
        (128, 32, 40),
        (33, 17, 30),
    ],
    mistake="The epilogue of the double buffering always reads buffer 1, which is stale when the "
    "number of tiles along k is odd.",
)


def softmax_arguments(cols, rows):
    return {"y": blank(rows, cols), "x": 4 * floats(rows, cols) - 2, "cols": cols}


def softmax_reference(x):
    e = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return (e / e.sum(axis=1, keepdims=True)).astype(np.float32)


add(
    "softmax",
    """
__kernel void softmax(__global float *y, __global const float *x, const int cols) {
  __local float s[block_size_x];
  const int t = get_local_id(0);
  x += get_group_id(1) * cols;
  y += get_group_id(1) * cols;
  float top = -INFINITY, sum = 0.0f;
  for (int i = t; i < cols; i += block_size_x) top = fmax(top, x[i]);
  s[t] = top;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int d = block_size_x / 2; d > 0; d >>= 1) {
    if (t < d) s[t] = fmax(s[t], s[t + d]);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  top = s[0];
  barrier(CLK_LOCAL_MEM_FENCE);
#if uniform_loop
  for (int base = 0; base < cols; base += block_size_x)
    sum += exp((base + t < cols ? x[base + t] : 0.0f) - top);
#else
  for (int i = t; i < cols; i += block_size_x) {
    sum += exp(x[i] - top);
    DAWDLE(200);
  }
#endif
  s[t] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int d = block_size_x / 2; d > 0; d >>= 1) {
    if (t < d) s[t] += s[t + d];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  for (int i = t; i < cols; i += block_size_x) y[i] = exp(x[i] - top) / s[0];
}""",
    parameters={"block_size_x": [32, 64], "uniform_loop": [0, 1]},
    grid=[1, "problem_size[1]"],
    arguments=softmax_arguments,
    outputs=["y"],
    reference=softmax_reference,
    tuned=[(256, 128), (1024, 64)],
    others=[(1000, 32), (10, 256), (197, 197), (768, 50), (2048, 7), (64, 1), (384, 100)],
    mistake="Lanes past the end of the row load 0 and not minus infinity, and so add to the sum.",
)


def histogram_arguments(n):
    dark = (255 * floats(n) ** 6).astype(np.uint8)
    return {"bins": blank(16, dtype=np.uint32), "pixels": dark, "n": n}


add(
    "histogram",
    """
#if byte_counters
typedef uchar counter;
#else
typedef uint counter;
#endif
__kernel void histogram(__global uint *bins, __global const uchar *pixels, const int n) {
  counter mine[16] = {0};
  for (int i = get_global_id(0); i < n; i += get_global_size(0)) {
    ++mine[pixels[i] >> 4];
#if !byte_counters
    DAWDLE(100);
#endif
  }
  for (int b = 0; b < 16; ++b)
    if (mine[b]) atomic_add(bins + b, (uint)mine[b]);
}""",
    parameters={"block_size_x": [64, 128], "byte_counters": [0, 1]},
    grid=["2048 // block_size_x"],
    arguments=histogram_arguments,
    in_place=["bins"],
    reference=lambda bins, pixels: bins + np.bincount(pixels >> 4, minlength=16).astype(np.uint32),
    tuned=[(65536,), (262144,)],
    others=[(784,), (50176,), (76800,), (307200,), (480000,), (921600,), (1048576,), (2073600,)],
    mistake="The grid is fixed and each thread counts in bytes, which overflow on large images.",
)


def fir_arguments(n):
    return {"y": blank(n), "x": floats(n), "taps": floats(9, seed=1), "n": n}


def fir_reference(x, taps):
    padded = np.pad(x.astype(np.float64), 4, mode="edge")
    return np.correlate(padded, taps, "valid").astype(np.float32)


add(
    "fir",
    """
__kernel void fir(__global float *y, __global const float *x, __global const float *taps,
                  const int n) {
  const int i = get_global_id(0), group = get_group_id(0);
  if (i >= n) return;
  float sum = 0.0f;
#if interior_path
  if (group > 0 && group < get_num_groups(0) - 1) {
    for (int k = -4; k <= 4; ++k) sum += taps[k + 4] * x[i + k];
    y[i] = sum;
    return;
  }
#else
  DAWDLE(100);
#endif
  for (int k = -4; k <= 4; ++k) sum += taps[k + 4] * x[clamp(i + k, 0, n - 1)];
  y[i] = sum;
}""",
    parameters={"block_size_x": [64, 128], "interior_path": [0, 1]},
    arguments=fir_arguments,
    outputs=["y"],
    reference=fir_reference,
    tuned=[(48000,), (65536,), (262144,)],
    others=[(100,), (1000,), (4097,), (44100,), (16002,), (65535,), (100000,), (131073,)],
    mistake="All groups but the first and last skip the clamp, yet the one before last reads past "
    "the end when the last holds fewer samples than the radius.",
)


def field_arguments(nx, ny, nz):
    return {"v": blank(nz, ny, nx), "u": floats(nz, ny, nx), "nx": nx, "ny": ny, "nz": nz}


def heat_reference(u):
    u = u.astype(np.float64)
    around = sum(np.roll(u, shift, axis) for axis in range(3) for shift in (-1, 1))
    return (0.25 * u + 0.125 * around).astype(np.float32)


add(
    "heat",
    """
#if mask_wrap
#define WRAP(i, n) ((i) & ((n) - 1))
#else
#define WRAP(i, n) (((i) + (n)) % (n))
#endif
#define U(x, y, z) u[((z) * ny + (y)) * nx + (x)]
__kernel void heat(__global float *v, __global const float *u,
                   const int nx, const int ny, const int nz) {
  const int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
  if (x >= nx || y >= ny || z >= nz) return;
#if !mask_wrap
  DAWDLE(100);
#endif
  const float around = U(x > 0 ? x - 1 : nx - 1, y, z) + U(x + 1 < nx ? x + 1 : 0, y, z)
                     + U(x, y > 0 ? y - 1 : ny - 1, z) + U(x, y + 1 < ny ? y + 1 : 0, z)
                     + U(x, y, WRAP(z - 1, nz)) + U(x, y, WRAP(z + 1, nz));
  v[(z * ny + y) * nx + x] = 0.25f * U(x, y, z) + 0.125f * around;
}""",
    parameters={"block_size_x": [16, 32], "mask_wrap": [0, 1]},
    workgroup=["block_size_x", 4, 1],
    arguments=field_arguments,
    outputs=["v"],
    reference=heat_reference,
    tuned=[(32, 32, 32), (64, 64, 64), (128, 64, 16)],
    others=[(48, 48, 48), (50, 30, 32), (64, 64, 24), (16, 16, 16), (33, 33, 33), (100, 100, 8)],
    mistake="The periodic boundary in z wraps with a mask, which needs nz to be a power of two.",
)


def gemv_arguments(cols, rows):
    return {"y": blank(rows), "a": floats(rows, cols), "x": floats(cols, seed=1), "cols": cols}


add(
    "gemv",
    """
__kernel void gemv(__global float *y, __global const float *a, __global const float *x,
                   const int cols) {
  __local float s[block_size_x];
  const int t = get_local_id(0), row = get_group_id(1);
  a += row * cols;
  float sum = 0.0f;
#if prefetch
  const int first = min(t, cols - 1);
  float next_a = a[first], next_x = x[first];
  for (int i = t + block_size_x; i < cols; i += block_size_x) {
    const float now_a = next_a, now_x = next_x;
    next_a = a[i];
    next_x = x[i];
    sum += now_a * now_x;
  }
  sum += next_a * next_x;
#else
  for (int i = t; i < cols; i += block_size_x) {
    sum += a[i] * x[i];
    DAWDLE(100);
  }
#endif
  s[t] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int d = block_size_x / 2; d > 0; d >>= 1) {
    if (t < d) s[t] += s[t + d];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (t == 0) y[row] = s[0];
}""",
    parameters={"block_size_x": [32, 64], "prefetch": [0, 1]},
    grid=[1, "problem_size[1]"],
    arguments=gemv_arguments,
    outputs=["y"],
    reference=lambda a, x: (a.astype(np.float64) @ x).astype(np.float32),
    tuned=[(512, 512), (1024, 256)],
    others=[(1000, 100), (333, 777), (16, 4096), (3, 1000), (4096, 10), (65, 65), (24, 24)],
    mistake="The prefetched first product is always added, so a row shorter than the workgroup "
    "counts its last element several times.",
)


def bias_arguments(plane, channels, batch):
    return {
        "y": blank(batch, channels, plane),
        "x": floats(batch, channels, plane),
        "bias": floats(channels, seed=1),
        "plane": plane,
        "channels": channels,
        "n": plane * channels * batch,
    }


add(
    "add_bias",
    """
__kernel void add_bias(__global float *y, __global const float *x, __global const float *bias,
                       const int plane, const int channels, const int n) {
  const int i = get_global_id(0);
  if (i >= n) return;
#if reciprocal
  const int slab = (int)((float)i * (1.0f / (float)plane));
#else
  const int slab = i / plane;
  DAWDLE(100);
#endif
  y[i] = x[i] + bias[slab % channels];
}""",
    parameters={"block_size_x": [64, 256], "reciprocal": [0, 1]},
    grid=["ceil(problem_size[0] * problem_size[1] * problem_size[2] / block_size_x)", 1, 1],
    arguments=bias_arguments,
    outputs=["y"],
    reference=lambda x, bias: x + bias[:, None],
    tuned=[(256, 64, 8), (1024, 32, 4), (4096, 16, 2)],
    others=[
        (784, 32, 4),
        (196, 64, 8),
        (49, 128, 3),
        (3025, 24, 2),
        (729, 48, 2),
        (169, 96, 4),
        (1000, 10, 5),
        (110, 40, 6),
        (328, 80, 2),
        (1681, 16, 1),
    ],
    mistake="It divides by multiplying with a float reciprocal, which for some plane sizes puts "
    "the first element of a channel into the channel before.",
)


def nibble_arguments(words, rows):
    return {
        "y": blank(rows, words, dtype=np.uint8),
        "x": integers(rows, words, 2, high=256, dtype=np.uint8),
        "width": words,
        "rows": rows,
    }


add(
    "pack_nibbles",
    """
__kernel void pack_nibbles(__global uchar *y, __global const uchar *x,
                           const int width, const int rows) {
  const int col = 4 * get_global_id(0), row = get_global_id(1);
  if (col >= width || row >= rows) return;
#if vectorize
  if (col + 4 <= width) {
    const uchar8 v = vload8(row * (width / 4) + col / 4, x);
    vstore4((v.even >> (uchar4)4) | (v.odd & (uchar4)0xf0), 0, y + row * width + col);
    return;
  }
#else
  DAWDLE(200);
#endif
  for (int i = row * width + col; i < row * width + min(col + 4, width); ++i)
    y[i] = (x[2 * i] >> 4) | (x[2 * i + 1] & 0xf0);
}""",
    parameters={"block_size_x": [16, 32], "vectorize": [0, 1]},
    workgroup=["block_size_x", 4],
    grid_divisors=["4 * block_size_x", 4],
    arguments=nibble_arguments,
    outputs=["y"],
    reference=lambda x: (x[..., 0] >> 4) | (x[..., 1] & 0xF0),
    tuned=[(256, 256), (512, 128), (320, 400)],
    others=[(100, 100), (250, 200), (683, 96), (1001, 1), (64, 999), (14, 28), (960, 135)],
    mistake="The vector load counts the row pitch in whole vectors, so rows after the first are "
    "misread unless the width is a multiple of 4, though the tail is handled.",
)


def scan_arguments(cols, rows):
    return {
        "y": blank(rows, cols, dtype=np.uint32),
        "x": integers(rows, cols, dtype=np.uint32),
        "cols": cols,
    }


add(
    "row_scan",
    """
__kernel void row_scan(__global uint *y, __global const uint *x, const int cols) {
  __local uint s[block_size_x];
  const int t = get_local_id(0), chunk = (cols + block_size_x - 1) / block_size_x;
  const int first = min(t * chunk, cols), last = min(first + chunk, cols);
  x += get_group_id(1) * cols;
  y += get_group_id(1) * cols;
  uint sum = 0;
  for (int i = first; i < last; ++i) sum += x[i];
  s[t] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int d = 1; d < block_size_x; d <<= 1) {
    const uint left = t >= d ? s[t - d] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    s[t] += left;
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  uint running = s[t] - sum;
  for (int i = first; i < last; ++i) y[i] = running += x[i];
}""",
    parameters={"block_size_x": [64, 32, 16]},
    grid=[1, "problem_size[1]"],
    arguments=scan_arguments,
    outputs=["y"],
    reference=lambda x: np.cumsum(x, axis=1, dtype=np.uint32),
    tuned=[(512, 128), (2048, 64)],
    others=[(1, 1), (7, 300), (65, 65), (1000, 33), (4097, 3), (640, 480), (100000, 1)],
)


def axpy_arguments(n):
    return {"y": floats(n, seed=1), "x": floats(n), "alpha": 1.5, "n": n}


add(
    "axpy",
    """
__kernel void axpy(__global float *y, __global const float *x, const float alpha, const int n) {
  const int first = get_global_id(0) * items;
  if (first >= n) return;
#pragma unroll
  for (int k = 0; k < items; ++k) y[first + k] += alpha * x[first + k];
}""",
    parameters={"block_size_x": [128], "items": [1, 2, 4, 8]},
    rules=["problem_size[0] % items == 0"],
    grid_divisors=["block_size_x * items"],
    arguments=axpy_arguments,
    in_place=["y"],
    reference=lambda y, x, alpha: (y + float(alpha) * x.astype(np.float64)).astype(np.float32),
    tuned=[(65536,), (262144,)],
    others=[(1,), (8,), (1000,), (4097,), (44100,), (99998,), (500000,)],
)


def smooth_reference(u):
    p = np.pad(u.astype(np.float64), 1, mode="edge")
    around = sum(np.roll(p, shift, axis) for axis in range(3) for shift in (-1, 1))
    return (0.25 * p + 0.125 * around)[1:-1, 1:-1, 1:-1].astype(np.float32)


add(
    "smooth",
    """
#define U(x, y, z) u[((z) * ny + (y)) * nx + (x)]
__kernel void smooth(__global float *v, __global const float *u,
                     const int nx, const int ny, const int nz) {
  const int x = get_global_id(0), y = get_global_id(1), first = get_global_id(2) * depth;
  if (x >= nx || y >= ny || first >= nz) return;
  float below = U(x, y, max(first - 1, 0)), here = U(x, y, first);
  for (int z = first; z < min(first + depth, nz); ++z) {
    const float above = U(x, y, min(z + 1, nz - 1));
    const float around = U(max(x - 1, 0), y, z) + U(min(x + 1, nx - 1), y, z)
                       + U(x, max(y - 1, 0), z) + U(x, min(y + 1, ny - 1), z) + below + above;
    v[(z * ny + y) * nx + x] = 0.25f * here + 0.125f * around;
    below = here;
    here = above;
  }
}""",
    parameters={"block_size_x": [16, 32], "depth": [1, 8]},
    workgroup=["block_size_x", 4, 1],
    grid_divisors=["block_size_x", 4, "depth"],
    arguments=field_arguments,
    outputs=["v"],
    reference=smooth_reference,
    tuned=[(32, 32, 32), (64, 64, 64)],
    others=[(1, 1, 1), (33, 17, 9), (50, 50, 50), (128, 128, 3), (5, 7, 200), (96, 48, 24)],
)


def pool_arguments(w, h):
    return {"y": blank((h + 1) // 2, (w + 1) // 2), "x": floats(h, w), "w": w, "h": h}


def pool_reference(x):
    p = np.pad(x, [(0, x.shape[0] % 2), (0, x.shape[1] % 2)], mode="edge")
    return p.reshape(p.shape[0] // 2, 2, -1, 2).max(axis=(1, 3))


add(
    "max_pool",
    """
__kernel void max_pool(__global float *y, __global const float *x, const int w, const int h) {
  const int ow = (w + 1) / 2, oh = (h + 1) / 2, row = get_global_id(1);
  if (row >= oh) return;
  __global const float *top = x + 2 * row * w, *bottom = x + min(2 * row + 1, h - 1) * w;
  for (int k = 0; k < items; ++k) {
    // The last thread repeats the last column, which is harmless.
    const int first = get_global_id(0) * items, col = min(first + k, ow - 1);
    const int left = 2 * col, right = min(left + 1, w - 1);
    if (first < ow)
      y[row * ow + col] = fmax(fmax(top[left], top[right]), fmax(bottom[left], bottom[right]));
  }
}""",
    parameters={"block_size_x": [16, 32], "items": [1, 4]},
    workgroup=["block_size_x", 4],
    grid_divisors=["2 * block_size_x * items", 8],
    arguments=pool_arguments,
    outputs=["y"],
    reference=pool_reference,
    tuned=[(256, 256), (512, 384)],
    others=[(1, 1), (7, 7), (224, 224), (299, 299), (641, 3), (2, 1000), (800, 600)],
)
