"""Seeded chains of every kind of step, each with its result by plain NumPy."""

import numpy as np


def _listed(numbers, separator=","):
    return separator.join(map(str, numbers))


def _reshape(rng, array, padding):
    shape, left = [], array.size
    for _ in range(rng.integers(0, 4)):
        shape.append(int(rng.choice([n for n in range(1, 33) if left % n == 0])))
        left //= shape[-1]
    shape.insert(rng.integers(0, len(shape) + 1), left)
    return f"reshape {_listed(shape, 'x')}", array.reshape(shape)


def _transpose(rng, array, padding):
    order = rng.permutation(array.ndim)
    return f"transpose {_listed(order)}", array.transpose(order)


def _pad(rng, array, padding):
    widths = rng.choice([0, 0, 0, 1, 3, 4], (array.ndim, 2))
    text = _listed(f"{before}:{after}" for before, after in widths)
    return f"pad {text}", np.pad(array, widths, constant_values=padding)


def _slice(rng, array, padding):
    slices = []
    for extent in array.shape:
        start = int(rng.integers(0, extent // 3 + 1))
        stop = extent - int(rng.integers(0, extent // 3 + 1))
        choices = [(0, extent, 1), (start, stop, 1), (start, stop, 2), (stop - 1, None, -1)]
        slices.append(slice(*choices[rng.choice(4, p=[0.5, 0.3, 0.1, 0.1])]))
    text = _listed(f"{s.start}:{'' if s.stop is None else s.stop}:{s.step}" for s in slices)
    return f"slice {text}", array[tuple(slices)]


def _packed_positions(shape, tiles, dims, outer):
    """Where each element of `shape` lies when packed, straight from the definition."""
    position = list(np.indices(shape))
    inner = []
    for dim, tile in zip(dims, tiles, strict=True):
        position[dim], within = np.divmod(position[dim], tile)
        inner.append(within)
    return (*(position[axis] for axis in outer), *inner)


def _pack(rng, array, padding):
    dims = rng.permutation(array.ndim)[: rng.integers(1, 3)]
    tiles, outer = rng.choice([1, 2, 3, 4, 8], len(dims)), rng.permutation(array.ndim)
    positions = _packed_positions(array.shape, tiles, dims, outer)
    shape = (*(each.max() + 1 for each in positions[: array.ndim]), *tiles)
    packed = np.full(shape, padding, array.dtype)
    packed[positions] = array
    return f"pack {_listed(tiles, 'x')} dims {_listed(dims)} outer {_listed(outer)}", packed


def _unpack(rng, array, padding):
    if array.ndim == 1:
        return _pack(rng, array, padding)
    rank = array.ndim - rng.integers(1, array.ndim // 2 + 1)
    tiles = array.shape[rank:]
    dims, outer = rng.permutation(rank)[: len(tiles)], rng.permutation(rank)
    shape = [array.shape[place] for place in np.argsort(outer)]
    for dim, tile in zip(dims, tiles, strict=True):
        shape[dim] = shape[dim] * tile - rng.integers(0, tile) * rng.integers(0, 2)
    clauses = f"dims {_listed(dims)} outer {_listed(outer)} to {_listed(shape, 'x')}"
    unpacked = array[_packed_positions(shape, tiles, dims, outer)]
    return f"unpack {_listed(tiles, 'x')} {clauses}", unpacked


def random_chain(seed, padding=-1):
    """The input's shape, the chain, and what it makes of 0, 1, 2 and so on."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 3, 4, 6, 8, 13, 16, 32], rng.integers(1, 4)).tolist())
    array, texts = np.arange(np.prod(shape)).reshape(shape), []
    for _ in range(rng.integers(1, 6)):
        step = rng.choice([_reshape, _transpose, _pad, _slice, _pack, _unpack])
        text, array = step(rng, array, padding)
        texts.append(text)
        if array.size > 5000 or array.ndim > 5:
            break
    return shape, "; ".join(texts), array
