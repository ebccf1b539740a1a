import numpy as np
import pytest
from scipy.special import softmax

from tiletune.spaces.operations import make_operation


def as_a_kernel_would(attention, query, key, value):
    """Rounds the scaled queries, the weights and the output to the element type."""

    def rounded(array):
        return array.astype(attention.element).astype(np.float32)

    scores = rounded(rounded(query) * attention.scale) @ rounded(key).mT
    return (rounded(softmax(scores, axis=-1)) @ rounded(value)).astype(attention.element)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("shape", ["2x48x32x16", "1x256x2048x80"])
def test_rounding_passes_and_a_lost_tile_of_keys_fails(shape, dtype):
    attention = make_operation("attention", shape, dtype)
    case = attention.case()
    query, key, value = (case.inputs[name] for name in ("query", "key", "value"))
    expected = case.expected["output"]
    assert expected.mismatch(as_a_kernel_would(attention, query, key, value)) is None
    assert expected.mismatch(as_a_kernel_would(attention, query, key[:, 16:], value[:, 16:]))
