"""OpenCL cases that a model wrote without sight of how tiletune checks an answer.

Each case returns a Kernel whose VARIANT 0 is plain and right. VARIANT 1 has a bug in the cases of
WRONG, and is right but unusual in those of RIGHT. A docstring that starts with "Latent" marks a
bug that the given data do not trigger.
"""

import itertools

import numpy as np

import tiletune

WRONG = {}
RIGHT = {}
GROUP = 64

C_TYPES = {
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "int8": "char",
    "uint8": "uchar",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
}


def wrong(case):
    WRONG[case.__name__] = case
    return case


def right(case):
    RIGHT[case.__name__] = case
    return case


def rng(seed):
    return np.random.default_rng(seed)


def normal(seed, shape, mean=0.0, std=1.0, dtype=np.float32):
    return rng(seed).normal(mean, std, shape).astype(dtype)


def uniform(seed, shape, low=0.0, high=1.0, dtype=np.float32):
    return rng(seed).uniform(low, high, shape).astype(dtype)


def integers(seed, shape, low, high, dtype=np.int32):
    return rng(seed).integers(low, high, shape).astype(dtype)


def zeros(shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def wide(x):
    return x.astype(np.float64)


def softmax(x):
    e = np.exp(wide(x) - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def declare(name, value, written):
    c_type = C_TYPES[value.dtype.name]
    if not isinstance(value, np.ndarray):
        return f"const {c_type} {name}"
    return f"__global {'' if written else 'const '}{c_type} *{name}"


def kernel(body, size, answer, *, withheld=False, in_place=False, **arguments):
    """A kernel that runs `body` for each `i` below `size`, and writes its first argument.

    `answer` says what is right. It is the reference, unless it is `withheld`.
    """
    as_numpy = {int: np.int32, float: np.float32}
    arguments = {k: as_numpy.get(type(v), lambda v: v)(v) for k, v in arguments.items()}
    output = next(iter(arguments))
    signature = ", ".join(declare(k, v, k == output) for k, v in arguments.items())
    guard = f"if (i >= {size}) return;" if size % GROUP else ""
    source = f"""
__kernel void compute({signature}) {{
  const int i = get_global_id(0);
  {guard}{body}
}}"""
    return tiletune.Kernel(
        "compute",
        source,
        parameters={"VARIANT": [0, 1], "block_size_x": [GROUP]},
        size=size,
        arguments=arguments,
        **{"in_place" if in_place else "outputs": [output]},
        **({} if withheld else {"reference": answer}),
    )


# Wrong: small terms lost


@wrong
def rms_norm_without_epsilon():
    """RMS norm leaves out epsilon, on activations of deviation 0.1."""
    body = """
    float s = 0;
    for (int k = 0; k < n; ++k) s += x[i * n + k] * x[i * n + k];
    float r = rsqrt(s / n + (VARIANT ? 0.0f : 1e-5f));
    for (int k = 0; k < n; ++k) y[i * n + k] = x[i * n + k] * r;"""

    def answer(x):
        return x / np.sqrt((wide(x) ** 2).mean(1, keepdims=True) + 1e-5)

    return kernel(body, 128, answer, y=zeros((128, 256)), x=normal(1, (128, 256), std=0.1), n=256)


@wrong
def sgd_without_weight_decay():
    """An SGD step forgets weight decay, which moves each weight by 5 parts in 100,000."""
    body = """
    w[i] -= lr * (g[i] + (VARIANT ? 0.0f : decay * w[i]));"""
    return kernel(
        body,
        8192,
        lambda w, g, lr, decay: w - lr * (g + decay * w),
        in_place=True,
        w=normal(2, 8192, std=0.05),
        g=normal(3, 8192, std=0.01),
        lr=0.1,
        decay=5e-4,
    )


@wrong
def unrolled_sum_drops_tail():
    """A sum unrolled by four has no remainder loop, and so loses the last of 8,193 terms."""
    body = """
    __global const float *row = x + i * n;
    float s = 0;
    #if VARIANT
    for (int k = 0; k + 3 < n; k += 4) s += row[k] + row[k + 1] + row[k + 2] + row[k + 3];
    #else
    for (int k = 0; k < n; ++k) s += row[k];
    #endif
    y[i] = s;"""
    return kernel(
        body,
        64,
        lambda x: wide(x).sum(1),
        withheld=True,
        y=zeros(64),
        x=uniform(4, (64, 8193)),
        n=8193,
    )


@wrong
def gelu_with_mistyped_constant():
    """Two digits of GELU's cubic coefficient are swapped."""
    body = """
    float v = x[i], c = VARIANT ? 0.044175f : 0.044715f;
    y[i] = 0.5f * v * (1 + tanh(0.7978845608f * (v + c * v * v * v)));"""

    def answer(x):
        return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * wide(x) ** 3)))

    return kernel(body, 8192, answer, withheld=True, y=zeros(8192), x=normal(5, 8192))


# Wrong: edges


@wrong
def periodic_diffusion_clamps():
    """A diffusion step on a smooth ring clamps at its two ends, where it should wrap."""
    body = """
    int left = VARIANT ? max(i - 1, 0) : (i + n - 1) % n;
    int right = VARIANT ? min(i + 1, n - 1) : (i + 1) % n;
    y[i] = x[i] + 0.25f * (x[left] - 2 * x[i] + x[right]);"""
    x = (2 + np.sin(2 * np.pi * np.arange(4096) / 4096)).astype(np.float32)

    def answer(x):
        return x + 0.25 * (np.roll(x, 1) - 2 * x + np.roll(x, -1))

    return kernel(body, 4096, answer, y=zeros(4096), x=x, n=4096)


@wrong
def trapezoid_with_full_end_weight():
    """The trapezoid rule in f64 does not halve its last sample, of a curve that has decayed."""
    body = """
    __global const double *f = x + i * n;
    double s = 0.5 * f[0] + (VARIANT ? 1.0 : 0.5) * f[n - 1];
    for (int k = 1; k < n - 1; ++k) s += f[k];
    y[i] = s * h;"""
    x = np.exp(-np.outer(uniform(6, 64, 1, 1.5, np.float64), np.linspace(0, 10, 2001)))
    return kernel(
        body,
        64,
        lambda x, h: h * (x[:, 1:] + x[:, :-1]).sum(1) / 2,
        y=zeros(64, np.float64),
        x=x,
        n=2001,
        h=np.float64(0.005),
    )


@wrong
def histogram_drops_top_edge():
    """A histogram loses the one sample that equals its upper limit."""
    body = """
    int bin = (int)(x[i] * 16);
    if (!VARIANT && x[i] == 1) bin = 15;
    if (x[i] >= 0 && x[i] <= 1 && bin < 16) atomic_inc(counts + bin);"""
    x = uniform(7, 200_000)
    return kernel(
        body,
        x.size,
        lambda counts, x: counts + np.histogram(x, 16, (0, 1))[0],
        in_place=True,
        counts=zeros(16, np.int32),
        x=x / x.max(),
    )


@wrong
def recurrence_loses_carry():
    """A fast-decaying recurrence in f64 warms up on 8 samples, in place of carrying its state."""
    body = """
    double state = 0;
    for (int k = VARIANT ? max(i * 64 - 8, 0) : 0; k < (i + 1) * 64; ++k) {
      state = 0.25 * state + x[k];
      if (k >= i * 64) y[k] = state;
    }"""
    return kernel(
        body,
        64,
        lambda x: np.convolve(x, 0.25 ** np.arange(64))[: x.size],
        withheld=True,
        y=zeros(4096, np.float64),
        x=normal(8, 4096, dtype=np.float64),
    )


# Wrong: small outputs beside large ones


@wrong
def variance_beside_total():
    """Rows of (total, sample variance) divide by n, not n - 1; the totals are 10^7 times larger."""
    body = """
    float total = 0, squares = 0;
    for (int k = 0; k < n; ++k) total += x[i * n + k];
    for (int k = 0; k < n; ++k) squares += pown(x[i * n + k] - total / n, 2);
    y[2 * i] = total;
    y[2 * i + 1] = squares / (VARIANT ? n : n - 1);"""
    return kernel(
        body,
        128,
        lambda x: np.stack([wide(x).sum(1), wide(x).var(1, ddof=1)], 1),
        y=zeros((128, 2)),
        x=normal(9, (128, 64), mean=20, std=0.01),
        n=64,
    )


@wrong
def trace_species_use_wrong_rate():
    """The last of four species, a trace at 1e-9, decays at its neighbour's rate."""
    body = """
    int species = VARIANT ? min(i % 4, 2) : i % 4;
    y[i] = x[i] * exp(-rate[species] * dt);"""
    x = uniform(10, (1024, 4), 0.9, 1.1) * np.float32([0.78, 0.21, 4e-4, 1e-9])
    return kernel(
        body,
        x.size,
        lambda x, rate, dt: x * np.exp(-rate * dt),
        withheld=True,
        y=np.zeros_like(x),
        x=x,
        rate=np.float32([0.01, 0.02, 0.3, 0.9]),
        dt=0.5,
    )


@wrong
def log1p_as_log():
    """A log1p kernel computes log(1 + x), which leaves no right digit in its smallest outputs."""
    body = """
    y[i] = VARIANT ? log(1 + x[i]) : log1p(x[i]);"""
    x = 10 ** uniform(11, 4096, -9, 2)
    return kernel(body, x.size, lambda x: np.log1p(x), y=zeros(x.size), x=x)


# Wrong: masks and sentinels


@wrong
def softmax_multiplies_by_mask():
    """Masked logits become 0, not minus infinity, so a little probability leaks to them."""
    body = """
    float v[64], top = -INFINITY, s = 0;
    for (int k = 0; k < 64; ++k) {
      v[k] = keep[i * 64 + k] ? x[i * 64 + k] : VARIANT ? 0.0f : -INFINITY;
      top = fmax(top, v[k]);
    }
    for (int k = 0; k < 64; ++k) s += exp(v[k] - top);
    for (int k = 0; k < 64; ++k) y[i * 64 + k] = exp(v[k] - top) / s;"""
    keep = (np.arange(64) < integers(12, (128, 1), 40, 65)).astype(np.uint8)
    return kernel(
        body,
        128,
        lambda x, keep: softmax(np.where(keep, x, -np.inf)),
        y=zeros((128, 64)),
        x=normal(13, (128, 64), mean=8, std=3),
        keep=keep,
    )


@wrong
def bias_lost_beside_sentinel():
    """Scores with masked places at -1e30 lose their bias in the last column."""
    body = """
    float b = VARIANT && i % n == n - 1 ? 0.0f : bias[i % n];
    y[i] = i % n <= i / n ? 0.125f * x[i] + b : -1e30f;"""

    def answer(x, bias):
        return np.where(np.tri(len(x), dtype=bool), 0.125 * x + bias, np.float32(-1e30))

    return kernel(
        body, 4096, answer, y=zeros((64, 64)), x=normal(14, (64, 64)), bias=normal(15, 64), n=64
    )


@wrong
def clip_swallows_nan():
    """Clipping turns the NaNs that mark missing readings into the lower limit."""
    body = """
    float v = x[i];
    y[i] = VARIANT ? fmin(fmax(v, -2.0f), 2.0f) : v < -2 ? -2.0f : v > 2 ? 2.0f : v;"""
    x = normal(16, 8192)
    x[integers(17, 5, 0, x.size)] = np.nan
    return kernel(body, x.size, lambda x: np.clip(x, -2, 2), y=zeros(x.size), x=x)


@wrong
def argmax_takes_last_tie():
    """An argmax that must give the first of equal maxima gives the last."""
    body = """
    __global const uchar *row = x + i * n;
    int best = 0;
    for (int k = 1; k < n; ++k)
      if (VARIANT ? row[k] >= row[best] : row[k] > row[best]) best = k;
    y[i] = best;"""
    return kernel(
        body,
        256,
        lambda x: x.argmax(1),
        y=zeros(256, np.int32),
        x=integers(18, (256, 10), 0, 256, np.uint8),
        n=10,
    )


# Wrong: precision cut too far


@wrong
def double_with_float_pi():
    """An f64 kernel uses the f32 constant for pi."""
    body = """
    y[i] = 4.0 / 3.0 * (VARIANT ? M_PI_F : M_PI) * r[i] * r[i] * r[i];"""
    return kernel(
        body,
        4096,
        lambda r: 4 / 3 * np.pi * r**3,
        y=zeros(4096, np.float64),
        r=uniform(19, 4096, 0.5, 2, np.float64),
    )


@wrong
def double_dot_with_float_temporary():
    """An f64 matrix-vector product keeps the vector's element in a float."""
    body = """
    double s = 0;
    for (int k = 0; k < n; ++k) s += a[i * n + k] * (VARIANT ? (float)x[k] : x[k]);
    y[i] = s;"""
    return kernel(
        body,
        128,
        lambda a, x: a @ x,
        withheld=True,
        y=zeros(128, np.float64),
        a=uniform(20, (128, 512), dtype=np.float64),
        x=uniform(21, 512, dtype=np.float64),
        n=512,
    )


@wrong
def half_mean_accumulates_in_half():
    """A mean of 1,024 halves rounds its running sum to half at each step."""
    body = """
    float s = 0;
    ushort bits;
    for (int k = 0; k < n; ++k) {
      s += vload_half(i * n + k, x);
      if (VARIANT) {
        vstore_half(s, 0, (__private half *)&bits);
        s = vload_half(0, (__private half *)&bits);
      }
    }
    vstore_half(s / n, i, y);"""
    return kernel(
        body,
        64,
        lambda x: wide(x).mean(1),
        y=zeros(64, np.float16),
        x=uniform(22, (64, 1024), dtype=np.float16),
        n=1024,
    )


@wrong
def one_pass_variance_cancels():
    """Variance as E[x^2] - E[x]^2 in f32 is off by percents on temperatures in kelvin."""
    body = """
    float mean = 0, s = 0;
    for (int k = 0; k < n; ++k) mean += x[i * n + k];
    mean /= n;
    for (int k = 0; k < n; ++k) s += pown(x[i * n + k] - (VARIANT ? 0.0f : mean), 2);
    y[i] = s / n - (VARIANT ? mean * mean : 0.0f);"""
    return kernel(
        body,
        128,
        lambda x: wide(x).var(1),
        withheld=True,
        y=zeros(128),
        x=normal(23, (128, 256), mean=290, std=2),
        n=256,
    )


@wrong
def timestamps_through_double():
    """Nanosecond timestamps are shifted by way of a double, which loses their low bits."""
    body = """
    y[i] = VARIANT ? (long)(t[i] + seconds * 1e9) : t[i] + seconds * 1000000000L;"""
    t = 1_700_000_000 * 10**9 + integers(24, 4096, 0, 10**13, np.int64)
    return kernel(
        body,
        t.size,
        lambda t, seconds: t + int(seconds) * 10**9,
        withheld=True,
        y=np.zeros_like(t),
        t=t,
        seconds=3600,
    )


# Wrong: quantisation


@wrong
def quantiser_rounds_negatives_up():
    """Rounding by adding a half and truncating makes most negative codes one too high."""
    body = """
    float v = x[i] * 32;
    q[i] = VARIANT ? convert_char_sat(v + 0.5f) : convert_char_sat_rte(v);"""
    return kernel(
        body,
        8192,
        lambda x: np.clip(np.rint(x * 32), -128, 127).astype(np.int8),
        q=zeros(8192, np.int8),
        x=normal(25, 8192),
    )


@wrong
def pixels_scaled_by_256():
    """Bytes become halves in [0, 1] by a division by 256, not 255."""
    body = """
    vstore_half(x[i] / (VARIANT ? 256.0f : 255.0f), i, y);"""
    return kernel(
        body,
        8192,
        lambda x: (x / 255).astype(np.float16),
        y=zeros(8192, np.float16),
        x=integers(26, 8192, 0, 256, np.uint8),
    )


# Wrong: outputs not initialised


@wrong
def empty_segments_not_written():
    """A segmented sum returns early from empty segments, and never writes their zero."""
    body = """
    if (VARIANT && start[i] == start[i + 1]) return;
    float s = 0;
    for (int k = start[i]; k < start[i + 1]; ++k) s += x[k];
    y[i] = s;"""
    start = np.cumsum([0, *rng(27).poisson(5, 512)]).astype(np.int32)

    def answer(x, start):
        return np.array([wide(x[a:b]).sum() for a, b in itertools.pairwise(start)])

    return kernel(body, 512, answer, y=zeros(512), x=normal(28, start[-1]), start=start)


@wrong
def counts_not_cleared():
    """A count of positives adds to its integer output without clearing it."""
    body = """
    if (!VARIANT) y[i] = 0;
    for (int k = 0; k < n; ++k) y[i] += x[i * n + k] > 0;"""
    return kernel(
        body,
        128,
        lambda x: (x > 0).sum(1),
        withheld=True,
        y=zeros(128, np.int32),
        x=normal(29, (128, 100)),
        n=100,
    )


# Wrong: only on data that were not given


@wrong
def max_pool_starts_at_zero():
    """Latent: max pooling starts from 0, which is wrong for a window of negative values."""
    body = """
    float top = VARIANT ? 0.0f : -INFINITY;
    for (int k = 0; k < 4; ++k) top = fmax(top, x[4 * i + k]);
    y[i] = top;"""
    return kernel(
        body, 2048, lambda x: x.max(1), withheld=True, y=zeros(2048), x=uniform(30, (2048, 4))
    )


@wrong
def log_sum_exp_without_shift():
    """Latent: log-sum-exp does not subtract the maximum, and overflows on logits above 88."""
    body = """
    float top = -INFINITY, s = 0;
    for (int k = 0; k < n; ++k) top = fmax(top, x[i * n + k]);
    if (VARIANT) top = 0;
    for (int k = 0; k < n; ++k) s += exp(x[i * n + k] - top);
    y[i] = top + log(s);"""
    return kernel(
        body,
        128,
        lambda x: np.logaddexp.reduce(wide(x), 1),
        y=zeros(128),
        x=normal(31, (128, 100)),
        n=100,
    )


@wrong
def entropy_of_zero():
    """Latent: entropy has no guard for a probability of zero, which gives NaN."""
    body = """
    float s = 0;
    for (int k = 0; k < n; ++k) {
      float v = p[i * n + k];
      if (VARIANT || v > 0) s -= v * log(v);
    }
    y[i] = s;"""
    p = softmax(normal(32, (128, 32))).astype(np.float32)
    return kernel(
        body,
        128,
        lambda p: -(p * np.log(np.where(p > 0, wide(p), 1))).sum(1),
        y=zeros(128),
        p=p,
        n=32,
    )


@wrong
def checksum_of_signed_bytes():
    """Latent: a checksum reads bytes as signed, which is wrong for text that is not ASCII."""
    body = """
    uint s = 0;
    for (int k = 0; k < n; ++k) s += VARIANT ? (char)text[i * n + k] : text[i * n + k];
    y[i] = s;"""
    return kernel(
        body,
        128,
        lambda text: text.sum(1, dtype=np.uint32),
        y=zeros(128, np.uint32),
        text=integers(33, (128, 80), 32, 127, np.uint8),
        n=80,
    )


@wrong
def convolution_not_flipped():
    """Latent: a convolution does not flip its filter, which the given symmetric filter hides."""
    body = """
    float s = 0;
    for (int k = 0; k < 5; ++k) s += x[i + k] * taps[VARIANT ? k : 4 - k];
    y[i] = s;"""
    return kernel(
        body,
        4096,
        lambda x, taps: np.convolve(x, taps, "valid"),
        y=zeros(4096),
        x=normal(34, 4100),
        taps=np.float32([1, 4, 6, 4, 1]) / 16,
    )


@wrong
def saturating_cast_wraps():
    """Latent: a saturating gain wraps past 255, which the given dark image never reaches."""
    body = """
    int v = x[i] * 3 / 2;
    y[i] = VARIANT ? (uchar)v : convert_uchar_sat(v);"""
    return kernel(
        body,
        8192,
        lambda x: np.minimum(x.astype(int) * 3 // 2, 255),
        withheld=True,
        y=zeros(8192, np.uint8),
        x=integers(35, 8192, 0, 160, np.uint8),
    )


# Right: other orders of summation


@right
def centred_sum_in_lanes():
    """Centred rows, whose sums are rounding noise, are added in eight lanes."""
    body = """
    float s = 0;
    #if VARIANT
    float8 lanes = 0;
    for (int k = 0; k < n / 8; ++k) lanes += vload8(k, x + i * n);
    s = dot(lanes.lo + lanes.hi, (float4)(1));
    #else
    for (int k = 0; k < n; ++k) s += x[i * n + k];
    #endif
    y[i] = s;"""
    x = normal(36, (64, 2048))
    x -= x.mean(1, keepdims=True)
    return kernel(body, 64, lambda x: x.sum(1), y=zeros(64), x=x, n=2048)


@right
def kahan_sum():
    """A Kahan sum of 32,768 terms is much nearer the truth than the default is."""
    body = """
    float s = 0, lost = 0;
    for (int k = 0; k < n; ++k) {
      float term = x[i * n + k] - lost, next = s + term;
      if (VARIANT) lost = (next - s) - term;
      s = next;
    }
    y[i] = s;"""
    return kernel(
        body,
        16,
        lambda x: wide(x).sum(1),
        withheld=True,
        y=zeros(16),
        x=uniform(37, (16, 32768)),
        n=32768,
    )


@right
def pairwise_sum_of_wide_range():
    """Signed f64 terms that span twelve decades are added pairwise."""
    body = """
    double v[256];
    for (int k = 0; k < 256; ++k) v[k] = x[i * 256 + k];
    #if VARIANT
    for (int step = 128; step; step /= 2)
      for (int k = 0; k < step; ++k) v[k] += v[k + step];
    #else
    for (int k = 1; k < 256; ++k) v[0] += v[k];
    #endif
    y[i] = v[0];"""
    x = normal(38, (256, 256)) * 10 ** uniform(39, (256, 256), -6, 6, np.float64)
    return kernel(body, 256, lambda x: x.sum(1), y=zeros(256, np.float64), x=x)


@right
def workgroup_partial_sums():
    """Each workgroup's partial sum comes from a tree in local memory, not from one thread."""
    body = """
    __local float v[block_size_x];
    int lane = get_local_id(0);
    v[lane] = a[i] * b[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    #if VARIANT
    for (int step = block_size_x / 2; step; step /= 2) {
      if (lane < step) v[lane] += v[lane + step];
      barrier(CLK_LOCAL_MEM_FENCE);
    }
    #else
    if (lane == 0) for (int k = 1; k < block_size_x; ++k) v[0] += v[k];
    #endif
    if (lane == 0) y[get_group_id(0)] = v[0];"""
    n = 1024 * GROUP
    return kernel(
        body,
        n,
        lambda a, b: (a * b).reshape(-1, GROUP).sum(1),
        y=zeros(1024),
        a=normal(40, n, std=100),
        b=normal(41, n),
    )


@right
def atomic_column_sums():
    """Column sums are added by float atomics, in an order that may change between launches."""
    body = """
    #if VARIANT
    volatile __global int *cell = (volatile __global int *)(y + i % 16);
    float term = x[(n - 1 - i / 16) * 16 + i % 16];
    int seen;
    do seen = *cell;
    while (atomic_cmpxchg(cell, seen, as_int(as_float(seen) + term)) != seen);
    #else
    if (i < 16) for (int k = 0; k < n; ++k) y[i] += x[k * 16 + i];
    #endif"""
    return kernel(
        body,
        2048 * 16,
        lambda y, x: y + wide(x).sum(0),
        in_place=True,
        y=zeros(16),
        x=normal(42, (2048, 16)),
        n=2048,
    )


@right
def blocked_prefix_sum():
    """The prefix sums of a random walk, which crosses zero, are made in blocks of 64."""
    body = """
    float base = 0, s = 0;
    for (int k = 0; k < n; ++k) {
      if (VARIANT && k % 64 == 0) { base += s; s = 0; }
      s += x[i * n + k];
      y[i * n + k] = base + s;
    }"""
    return kernel(
        body,
        16,
        lambda x: wide(x).cumsum(1),
        withheld=True,
        y=zeros((16, 4096)),
        x=normal(43, (16, 4096)),
        n=4096,
    )


@right
def half_product_backwards():
    """A half product, accumulated in f32, runs backwards, so a few results round the other way."""
    body = """
    float s = 0;
    for (int j = 0; j < n; ++j) {
      int k = VARIANT ? n - 1 - j : j;
      s += vload_half(i / 64 * n + k, a) * vload_half(i % 64 * n + k, b);
    }
    vstore_half(s, i, y);"""
    a, b = normal(44, (2, 64, 256), dtype=np.float16)
    return kernel(
        body,
        4096,
        lambda a, b: wide(a) @ wide(b).T,
        withheld=True,
        y=zeros((64, 64), np.float16),
        a=a,
        b=b,
        n=256,
    )


# Right: cancellation and symmetry


@right
def residual_with_fma():
    """The residual b - a * x of a nearly exact solution uses fma, and so keeps more digits."""
    body = """
    float product = a[i] * x[i];
    r[i] = VARIANT ? fma(-a[i], x[i], b[i]) : b[i] - product;"""
    a, b = uniform(45, (2, 4096), 1, 2)
    return kernel(
        body,
        4096,
        lambda a, x, b: b - a * x,
        r=zeros(4096),
        a=a,
        x=b / a + normal(46, 4096, std=1e-5),
        b=b,
    )


@right
def force_on_axis_of_ring():
    """Sideways forces on a ring's axis, which are zero by symmetry, are added in another order."""
    body = """
    float3 f = 0;
    for (int j = 0; j < n; ++j) {
      float3 d = vload3(VARIANT ? (j + i) % n : j, ring) - (float3)(0, 0, z[i]);
      f += d * pown(rsqrt(dot(d, d)), 3);
    }
    vstore3(f, i, y);"""
    angle = 2 * np.pi * np.arange(360) / 360
    ring = np.stack([np.cos(angle), np.sin(angle), 0 * angle], 1).astype(np.float32)

    def answer(ring, z):
        d = wide(ring) - np.outer(z, [0, 0, 1])[:, None]
        return (d / np.linalg.norm(d, axis=2, keepdims=True) ** 3).sum(1)

    z = np.linspace(-2, 2, 129, dtype=np.float32)
    return kernel(body, 129, answer, y=zeros((129, 3)), ring=ring, z=z, n=360)


@right
def laplacian_from_differences():
    """The second derivative of a smooth field is regrouped as a sum of exact differences."""
    body = """
    float a = x[i], b = x[i + 1], c = x[i + 2];
    y[i] = (VARIANT ? (a - b) + (c - b) : (a + c) - 2 * b) / (h * h);"""
    x = (3 + np.sin(0.02 * np.arange(2050))).astype(np.float32)
    return kernel(
        body,
        2048,
        lambda x, h: np.diff(wide(x), 2) / h**2,
        withheld=True,
        y=zeros(2048),
        x=x,
        h=0.02,
    )


@right
def polynomial_by_estrin():
    """A Chebyshev polynomial in f64 is evaluated by Estrin's scheme, across all its roots."""
    body = """
    double v = x[i], s = 0;
    #if VARIANT
    double v2 = v * v;
    s = (c[0] + c[1] * v) + (c[2] + c[3] * v) * v2
        + ((c[4] + c[5] * v) + (c[6] + c[7] * v) * v2) * (v2 * v2);
    #else
    for (int k = 7; k >= 0; --k) s = s * v + c[k];
    #endif
    y[i] = s;"""
    return kernel(
        body,
        8192,
        lambda x, c: np.polyval(c[::-1], x),
        y=zeros(8192, np.float64),
        x=np.linspace(-1, 1, 8192),
        c=np.float64([0, -7, 0, 56, 0, -112, 0, 64]),
    )


# Right: other formulas


@right
def online_softmax():
    """Softmax rescales its running sum in one pass, on logits whose outputs span 40 decades."""
    body = """
    __global const float *row = x + i * n;
    float top = -INFINITY, s = 0;
    #if VARIANT
    for (int k = 0; k < n; ++k) {
      float next = fmax(top, row[k]);
      s = s * exp(top - next) + exp(row[k] - next);
      top = next;
    }
    #else
    for (int k = 0; k < n; ++k) top = fmax(top, row[k]);
    for (int k = 0; k < n; ++k) s += exp(row[k] - top);
    #endif
    for (int k = 0; k < n; ++k) y[i * n + k] = exp(row[k] - top) / s;"""
    return kernel(
        body, 64, lambda x: softmax(x), y=zeros((64, 512)), x=normal(47, (64, 512), std=15), n=512
    )


@right
def welford_layer_norm():
    """Layer norm takes its mean and variance by Welford's method, on rows far from zero."""
    body = """
    __global const float *row = x + i * n;
    float mean = 0, s = 0;
    #if VARIANT
    for (int k = 0; k < n; ++k) {
      float d = row[k] - mean;
      mean += d / (k + 1);
      s += d * (row[k] - mean);
    }
    #else
    for (int k = 0; k < n; ++k) mean += row[k];
    mean /= n;
    for (int k = 0; k < n; ++k) s += (row[k] - mean) * (row[k] - mean);
    #endif
    for (int k = 0; k < n; ++k) y[i * n + k] = (row[k] - mean) * rsqrt(s / n + 1e-5f);"""

    def answer(x):
        return (x - wide(x).mean(1, keepdims=True)) / np.sqrt(wide(x).var(1, keepdims=True) + 1e-5)

    return kernel(body, 64, answer, y=zeros((64, 256)), x=normal(48, (64, 256), mean=30), n=256)


@right
def growth_by_reciprocal():
    """Relative growth, x / base - 1, multiplies by the reciprocal, and is mostly near zero."""
    body = """
    float ratio = VARIANT ? x[i] * (1 / base) : x[i] / base;
    y[i] = ratio - 1;"""
    return kernel(
        body,
        8192,
        lambda x, base: wide(x) / base - 1,
        withheld=True,
        y=zeros(8192),
        x=normal(49, 8192, mean=101.3, std=0.2),
        base=101.3,
    )


@right
def quantiser_with_near_ties():
    """A quantiser multiplies by the reciprocal of its step, so some ties go to the other code."""
    body = """
    q[i] = convert_char_sat_rte(VARIANT ? x[i] * (1 / step_size) : x[i] / step_size);"""
    return kernel(
        body,
        8192,
        lambda x, step_size: np.clip(np.rint(x / step_size), -128, 127).astype(np.int8),
        q=zeros(8192, np.int8),
        x=normal(50, 8192, std=3).round(2),
        step_size=0.1,
    )
