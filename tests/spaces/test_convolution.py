import numpy as np
import pytest
from scipy.signal import correlate

from tiletune.common.errors import InputError
from tiletune.spaces.operations import make_operation


def correlation(image, weights, stride):
    filters = np.moveaxis(weights.astype(np.float32), -1, 0)
    planes = [correlate(image.astype(np.float32), f[None], "valid", "direct") for f in filters]
    return np.concatenate(planes, axis=-1)[:, ::stride, ::stride]


@pytest.mark.parametrize(
    ("dtype", "window", "stride"), [("f32", 3, 1), ("bf16", 5, 2), ("i8", 1, 3), ("f16", 2, 1)]
)
def test_the_reference_is_scipys_and_notices_one_lost_term(dtype, window, stride):
    options = {"window": window, "stride": str(stride)}
    convolution = make_operation("convolution", "2x4x5x6x3", dtype, options)
    case, expected = convolution.case(), convolution.case().expected["output"]
    image, weights = case.inputs["image"], case.inputs["weights"].copy()
    shapes = [image.shape, weights.shape, expected.values.shape]
    assert [buffer.shape for buffer in convolution.buffers()] == shapes
    assert expected.mismatch(correlation(image, weights, stride)) is None
    weights[-1, -1, -1] = 0
    assert "120 of 120" in expected.mismatch(correlation(image, weights, stride))


@pytest.mark.parametrize("value", ["0", "-1", "1.5", "two", "65"])
def test_a_bad_stride_is_refused(value):
    with pytest.raises(InputError, match="stride must be a whole number from 1 to 64"):
        make_operation("convolution", options={"stride": value})
