"""Tunes a Pallas matmul: python examples/pallas_function.py

It needs JAX. Without a GPU, Pallas interprets the kernel, and the times say nothing about one.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

import tiletune


def multiply_tile(a_ref, b_ref, out_ref):
    out_ref[...] = jnp.dot(a_ref[...], b_ref[...], precision="highest")


@partial(jax.jit, static_argnames=["rows", "columns"])
def matmul(a, b, rows, columns):
    (m, k), n = a.shape, b.shape[1]
    return pl.pallas_call(
        multiply_tile,
        out_shape=jax.ShapeDtypeStruct((m, n), a.dtype),
        grid=(m // rows, n // columns),
        in_specs=[
            pl.BlockSpec((rows, k), lambda i, j: (i, 0)),
            pl.BlockSpec((k, columns), lambda i, j: (0, j)),
        ],
        out_specs=pl.BlockSpec((rows, columns), lambda i, j: (i, j)),
        interpret=jax.default_backend() == "cpu",
    )(a, b)


def matrices(m, n, k, seed):
    left, right = jax.random.split(jax.random.key(seed))
    return {"a": jax.random.normal(left, (m, k)), "b": jax.random.normal(right, (k, n))}


function = tiletune.Function(
    matmul,
    # 128 does not divide 192. The grid then leaves rows out, and the check refuses those configs.
    parameters={"rows": [16, 64, 128], "columns": [16, 64]},
    arguments=matrices,
    size=(192, 128, 64),
    reference=lambda a, b: jnp.dot(a, b, precision="highest"),
)

if __name__ == "__main__":
    print(tiletune.tune(function))
