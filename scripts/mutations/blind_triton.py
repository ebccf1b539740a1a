"""Triton cases for TRITON_INTERPRET=1, written without sight of how tiletune checks an answer.

Each case takes an `autotune` decorator, and calls one kernel once. Configs with VARIANT 0 are plain
and right. Those with VARIANT 1 have a bug in the cases of WRONG, and are right but unusual in those
of RIGHT. A docstring that starts with "Latent" marks a bug that the given data do not trigger.
"""

import torch
import triton
import triton.language as tl

WRONG = []
RIGHT = []


def wrong(case):
    WRONG.append(case)
    return case


def right(case):
    RIGHT.append(case)
    return case


def normal(seed, *shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def uniform(seed, *shape, dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def tuned(autotune, answer, *, withheld=False, variant_first=False, blocks=(64, 128)):
    """Tunes over two plain configs and one variant.

    `answer` says what is right. It is the reference, unless it is `withheld`.
    """
    plain = [triton.Config({"BLOCK": block, "VARIANT": 0}) for block in blocks]
    variant = [triton.Config({"BLOCK": blocks[0], "VARIANT": 1})]
    configs = variant + plain if variant_first else plain + variant
    return autotune(configs, ["n"], **({} if withheld else {"reference": answer}))


def tiles(n):
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)


@wrong
def variance_counts_padding(autotune):
    """A variance does not mask its padding again after it subtracts the small mean."""

    @tuned(autotune, lambda x: x.var(1, correction=0), blocks=(256, 512))
    @triton.jit
    def kernel(y, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        row, k = tl.program_id(0), tl.arange(0, BLOCK)
        v = tl.load(x + row * n + k, k < n, other=0.0)
        d = v - tl.sum(v) / n
        if not VARIANT:
            d = tl.where(k < n, d, 0.0)
        tl.store(y + row, tl.sum(d * d) / n)

    kernel[(8,)](torch.empty(8), normal(1, 8, 250), 250)


@wrong
def softmax_pads_with_zero(autotune):
    """Softmax pads its row with 0, not minus infinity, beside logits that reach about 8."""

    @tuned(autotune, lambda x: x.softmax(1), withheld=True, variant_first=True, blocks=(128, 256))
    @triton.jit
    def kernel(y, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        row, k = tl.program_id(0), tl.arange(0, BLOCK)
        v = tl.load(x + row * n + k, k < n, other=0.0 if VARIANT else -float("inf"))
        e = tl.exp(v - tl.max(v))
        tl.store(y + row * n + k, e / tl.sum(e), k < n)

    kernel[(8,)](torch.empty(8, 127), 3 * normal(2, 8, 127), 127)


@wrong
def half_sum_drops_last_block(autotune):
    """A sum of halves rounds its count of blocks down, and so loses 5 of 1,029 terms."""

    @tuned(autotune, lambda x: x.float().sum(1).half())
    @triton.jit
    def kernel(y, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        row = tl.program_id(0)
        total = tl.zeros([BLOCK], tl.float32)
        for block in range(n // BLOCK if VARIANT else tl.cdiv(n, BLOCK)):
            k = block * BLOCK + tl.arange(0, BLOCK)
            total += tl.load(x + row * n + k, k < n, other=0.0).to(tl.float32)
        tl.store(y + row, tl.sum(total))

    kernel[(4,)](torch.empty(4).half(), uniform(3, 4, 1029).half(), 1029)


@wrong
def float_product_through_half(autotune):
    """An f32 elementwise product casts one of its factors to half."""

    @tuned(autotune, lambda a, b: a * b, withheld=True)
    @triton.jit
    def kernel(y, a, b, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        v = tl.load(a + k, k < n)
        if VARIANT:
            v = v.to(tl.float16)
        tl.store(y + k, v * tl.load(b + k, k < n), k < n)

    kernel[tiles(500)](torch.empty(500), normal(4, 500), normal(5, 500), 500)


@wrong
def adam_moment_stale(autotune):
    """Adam's second moment, about 1e-8 and updated in place, is not decayed."""

    def answer(w, v, g):
        v = 0.999 * v + 0.001 * g * g
        return w - 1e-3 * g / (v.sqrt() + 1e-8), v

    @tuned(autotune, answer)
    @triton.jit
    def kernel(w, v, g, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        grad = tl.load(g + k, k < n)
        moment = (1.0 if VARIANT else 0.999) * tl.load(v + k, k < n) + 0.001 * grad * grad
        tl.store(v + k, moment, k < n)
        tl.store(w + k, tl.load(w + k, k < n) - 1e-3 * grad / (tl.sqrt(moment) + 1e-8), k < n)

    kernel[tiles(500)](normal(6, 500), 1e-8 * (1 + uniform(7, 500)), 1e-4 * normal(8, 500), 500)


@wrong
def ignored_label_has_loss(autotune):
    """Latent: cross entropy never writes the 0 of an ignored label, which a zeroed output hides."""

    def answer(x, labels):
        return torch.nn.functional.cross_entropy(x, labels, reduction="none")

    @tuned(autotune, answer, withheld=True, variant_first=True)
    @triton.jit
    def kernel(y, x, labels, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        row, k = tl.program_id(0), tl.arange(0, BLOCK)
        label = tl.load(labels + row)
        if label == -100:
            if not VARIANT:
                tl.store(y + row, 0.0)
            return
        v = tl.load(x + row * n + k, k < n, other=-float("inf"))
        v -= tl.max(v)
        tl.store(y + row, tl.log(tl.sum(tl.exp(v))) - tl.sum(tl.where(k == label, v, 0.0)))

    kernel[(6,)](torch.zeros(6), normal(9, 6, 50), torch.tensor([3, 41, -100, 7, 0, 19]), 50)


@wrong
def quantiser_truncates(autotune):
    """A quantiser to bytes truncates, where it should round."""

    @tuned(autotune, lambda x: (x.clamp(0, 1) * 255 + 0.5).to(torch.uint8))
    @triton.jit
    def kernel(q, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        v = tl.minimum(tl.maximum(tl.load(x + k, k < n), 0.0), 1.0) * 255
        tl.store(q + k, (v + (0.0 if VARIANT else 0.5)).to(tl.uint8), k < n)

    kernel[tiles(500)](torch.empty(500, dtype=torch.uint8), uniform(10, 500), 500)


@wrong
def abs_max_without_abs(autotune):
    """Latent: a row's largest magnitude forgets abs, which the given positive data hide."""

    @tuned(autotune, lambda x: x.abs().amax(1), withheld=True)
    @triton.jit
    def kernel(y, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        row, k = tl.program_id(0), tl.arange(0, BLOCK)
        v = tl.load(x + row * n + k, k < n, other=0.0)
        tl.store(y + row, tl.max(v if VARIANT else tl.abs(v)))

    kernel[(8,)](torch.empty(8), uniform(11, 8, 60), 60)


@wrong
def half_squares_overflow(autotune):
    """Latent: a norm squares halves before it widens them, and overflows from 256 up."""

    @tuned(autotune, lambda x: x.float().norm(dim=1).half())
    @triton.jit
    def kernel(y, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        row, k = tl.program_id(0), tl.arange(0, BLOCK)
        v = tl.load(x + row * n + k, k < n, other=0.0)
        if not VARIANT:
            v = v.to(tl.float32)
        tl.store(y + row, tl.sqrt(tl.sum((v * v).to(tl.float32))))

    kernel[(8,)](torch.empty(8).half(), normal(12, 8, 60).half(), 60)


@wrong
def gradient_overwritten(autotune):
    """Latent: a gradient is stored, not accumulated, which the given zeroed buffer hides."""

    @tuned(autotune, lambda grad, x: grad + 2 * x)
    @triton.jit
    def kernel(grad, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        v = 2 * tl.load(x + k, k < n)
        if not VARIANT:
            v += tl.load(grad + k, k < n)
        tl.store(grad + k, v, k < n)

    kernel[tiles(500)](torch.zeros(500), normal(13, 500), 500)


@wrong
def window_one_too_wide(autotune):
    """Attention with a decaying position bias sees one key beyond its window of 16."""

    def answer(scores, values):
        age = torch.arange(len(values))[:, None] - torch.arange(len(values))
        return (scores - 0.75 * age).masked_fill((age < 0) | (age >= 16), -1e30).softmax(1) @ values

    @tuned(autotune, answer, withheld=True, variant_first=True, blocks=(16, 32))
    @triton.jit
    def kernel(y, scores, values, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        rows, k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, 64)
        age = rows[:, None] - k[None, :]
        s = tl.load(scores + rows[:, None] * n + k[None, :]) - 0.75 * age
        s = tl.where((age >= 0) & (age < 16 + VARIANT), s, -float("inf"))
        p = tl.exp(s - tl.max(s, 1)[:, None])
        tl.store(y + rows, tl.sum(p * tl.load(values + k)[None, :], 1) / tl.sum(p, 1))

    kernel[tiles(64)](torch.empty(64), 2 * normal(14, 64, 64), normal(15, 64), 64)


@wrong
def double_sum_in_float(autotune):
    """An f64 sum narrows its terms to f32."""

    @tuned(autotune, lambda x: x.sum(1), withheld=True)
    @triton.jit
    def kernel(y, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        row, k = tl.program_id(0), tl.arange(0, BLOCK)
        v = tl.load(x + row * n + k, k < n, other=0.0)
        if VARIANT:
            v = v.to(tl.float32)
        tl.store(y + row, tl.sum(v))

    kernel[(8,)](torch.empty(8).double(), uniform(16, 8, 60, dtype=torch.float64), 60)


@right
def centred_sum_by_blocks(autotune):
    """Centred rows, whose sums are rounding noise, are reduced block by block."""

    @tuned(autotune, lambda x: x.sum(1))
    @triton.jit
    def kernel(y, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        row = tl.program_id(0)
        total = tl.zeros([1 if VARIANT else BLOCK], tl.float32)
        for start in range(0, n, BLOCK):
            k = start + tl.arange(0, BLOCK)
            v = tl.load(x + row * n + k, k < n, other=0.0)
            total += tl.sum(v) if VARIANT else v
        tl.store(y + row, tl.sum(total))

    x = normal(17, 4, 1000)
    kernel[(4,)](torch.empty(4), x - x.mean(1, keepdim=True), 1000)


@right
def softmax_in_base_two(autotune):
    """Softmax uses exp2 and a reciprocal, on logits whose outputs span 25 decades."""

    @tuned(autotune, lambda x: x.softmax(1), blocks=(128, 256))
    @triton.jit
    def kernel(y, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        row, k = tl.program_id(0), tl.arange(0, BLOCK)
        v = tl.load(x + row * n + k, k < n, other=-float("inf"))
        v -= tl.max(v)
        if VARIANT:
            e = tl.exp2(v * 1.4426950408889634)
            p = e * (1 / tl.sum(e))
        else:
            p = tl.exp(v) / tl.sum(tl.exp(v))
        tl.store(y + row * n + k, p, k < n)

    kernel[(8,)](torch.empty(8, 100), 12 * normal(18, 8, 100), 100)


@right
def split_dot_with_atomics(autotune):
    """A dot product of orthogonal vectors is split among programs, which add atomically."""

    @tuned(autotune, lambda y, a, b: y + a @ b, withheld=True)
    @triton.jit
    def kernel(y, a, b, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        if VARIANT:
            k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.atomic_add(y, tl.sum(tl.load(a + k) * tl.load(b + k)))
        elif tl.program_id(0) == 0:
            k = tl.arange(0, 1024)
            tl.store(y, tl.load(y) + tl.sum(tl.load(a + k) * tl.load(b + k)))

    a, b = normal(19, 2, 1024)
    kernel[tiles(1024)](torch.zeros(1), a, b - a * (a @ b) / (a @ a), 1024)


@right
def half_product_scaled_first(autotune):
    """A half matrix product scales an operand before the dot, as attention kernels do."""

    @tuned(autotune, lambda a, b: (0.18 * (a.float() @ b.float())).half(), blocks=(16, 32))
    @triton.jit
    def kernel(y, a, b, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        rows, k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, 32)
        tile = rows[:, None] * n + k[None, :]
        u, v = tl.load(a + tile), tl.load(b + k[:, None] * n + k[None, :])
        if VARIANT:
            product = tl.dot((u.to(tl.float32) * 0.18).to(tl.float16), v)
        else:
            product = tl.dot(u, v) * 0.18
        tl.store(y + tile, product)

    a, b = normal(20, 64, 32).half(), normal(21, 32, 32).half()
    kernel[tiles(64)](torch.empty_like(a), a, b, 32)


@right
def kahan_sum_first(autotune):
    """The first config is a Kahan sum, of signed terms that span six decades."""

    @tuned(autotune, lambda x: x.double().sum(1).float(), withheld=True, variant_first=True)
    @triton.jit
    def kernel(y, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        row = tl.program_id(0)
        total, lost = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
        for start in range(0, n, BLOCK):
            k = start + tl.arange(0, BLOCK)
            term = tl.load(x + row * n + k, k < n, other=0.0) - lost
            grown = total + term
            if VARIANT:
                lost = (grown - total) - term
            total = grown
        tl.store(y + row, tl.sum(total))

    kernel[(4,)](torch.empty(4), normal(22, 4, 1000) * 10 ** (6 * uniform(23, 4, 1000)), 1000)


@right
def difference_of_squares_factored(autotune):
    """a^2 - b^2 of close values is factored, which is more accurate than the default."""

    @tuned(autotune, lambda a, b: (a.double() ** 2 - b.double() ** 2).float(), withheld=True)
    @triton.jit
    def kernel(y, a, b, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        u, v = tl.load(a + k, k < n), tl.load(b + k, k < n)
        tl.store(y + k, (u - v) * (u + v) if VARIANT else u * u - v * v, k < n)

    a = 1 + uniform(24, 500)
    kernel[tiles(500)](torch.empty(500), a, a + 1e-3 * normal(25, 500), 500)


@right
def quantiser_with_near_ties(autotune):
    """A quantiser multiplies by the reciprocal of its step, so some ties go to the other code."""

    @tuned(autotune, lambda x, step: (x / step + 0.5).floor().int())
    @triton.jit
    def kernel(q, x, step, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        v, size = tl.load(x + k, k < n), tl.load(step)
        v = v * (1 / size) if VARIANT else v / size
        tl.store(q + k, tl.floor(v + 0.5).to(tl.int32), k < n)

    x = (3 * normal(26, 1000)).round(decimals=2)
    kernel[tiles(1000)](torch.empty(1000, dtype=torch.int32), x, torch.tensor([0.1]), 1000)


@right
def log_sum_exp_online(autotune):
    """An online log-sum-exp runs on log-probabilities, whose answer is zero but for rounding."""

    @tuned(autotune, lambda x: x.logsumexp(1), withheld=True)
    @triton.jit
    def kernel(y, x, n, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
        row = tl.program_id(0)
        if VARIANT:
            top, total = -float("inf"), 0.0
            for start in range(0, n, BLOCK):
                v = tl.load(x + row * n + start + tl.arange(0, BLOCK))
                higher = tl.maximum(top, tl.max(v))
                total = total * tl.exp(top - higher) + tl.sum(tl.exp(v - higher))
                top = higher
        else:
            v = tl.load(x + row * n + tl.arange(0, 512))
            top = tl.max(v)
            total = tl.sum(tl.exp(v - top))
        tl.store(y + row, top + tl.log(total))

    kernel[(16,)](torch.empty(16), (3 * normal(27, 16, 512)).log_softmax(1), 512)
