"""Convolution as `linalg.conv_2d_nhwc_hwcf`."""

from tiletune.backends.iree.matchers import (
    contraction_matcher,
    convolution_matcher,
    indexing_maps,
    of_any_size,
)
from tiletune.backends.iree.operations.description import Description, NamedLoops, product
from tiletune.common.errors import InputError
from tiletune.spaces.iree.root_ops import ContractionRoot, ConvolutionRoot
from tiletune.spaces.operations.convolution import Convolution
from tiletune.spaces.targets import Target


def describe_convolution(convolution: Convolution, target: Target) -> Description:
    op = (
        "linalg.conv_2d_nhwc_hwcf {dilations = dense<1> : tensor<2xi64>, "
        f"strides = dense<{convolution.stride}> : tensor<2xi64>}}"
    )
    body = product(op, *convolution.buffers())
    if convolution.window == 1:
        return _as_contraction(convolution, body)
    batch, height, width, channels, filters = convolution.shape
    if min(height, width) == 1:
        raise InputError(
            "The iree backend tunes convolutions whose output is at least 2 high and 2 wide: "
            "the compiler turns any other into a different op."
        )
    window = {"kh": convolution.window, "kw": convolution.window}
    loops = NamedLoops({"b": batch, "h": height, "w": width, "f": filters, **window, "c": channels})
    # For the CPU, the compiler restores a batch loop of 1 if both channel loops are longer than 1.
    keeps_batch = target.family == "cpu" and min(channels, filters) > 1
    loops = loops.without_unit_dims(keep=["b"] if keeps_batch else [])
    rows, columns = (f"{axis} * {convolution.stride} + k{axis}" for axis in "hw")
    operands = (
        [*loops.among("b"), rows, columns, *loops.among("c")],
        loops.among("kh", "kw", "c", "f"),
        loops.among("b", "h", "w", "f"),
    )
    root = ConvolutionRoot(
        sizes=loops.sizes,
        batch=loops.positions("b"),
        image=loops.positions("h", "w"),
        output_channel=loops.positions("f"),
        window=loops.positions("kh", "kw"),
        input_channel=loops.positions("c"),
        has_unit_strides=convolution.stride == 1,
        input_dtype=convolution.dtype,
        result_dtype=convolution.accumulator_dtype,
    )
    maps = indexing_maps(loops.extents, operands)
    exact, any_size = (convolution_matcher(each, maps) for each in (root, of_any_size(root)))
    return Description(body, root, exact, any_size, loops.indexing(operands))


def _as_contraction(convolution: Convolution, body: str) -> Description:
    """A 1x1 convolution is a matmul. With a stride of 1, its pixels collapse into one loop."""
    batch, height, width, channels, filters = convolution.shape
    if channels == 1:
        raise InputError("A window of one pixel on one channel sums nothing, so IREE has no tiles.")
    pixels = {"b": batch, "h": height, "w": width}
    if convolution.stride == 1:
        pixels = {"w": batch * height * width}
    loops = NamedLoops({**pixels, "f": filters, "c": channels}).without_unit_dims()
    root = ContractionRoot(
        sizes=loops.sizes,
        m=loops.positions(*pixels),
        n=loops.positions("f"),
        k=loops.positions("c"),
        input_dtype=convolution.dtype,
        result_dtype=convolution.accumulator_dtype,
    )
    operands = [loops.among(*each) for each in ("bhwc", "cf", "bhwf")]
    maps = indexing_maps(loops.extents, operands)
    exact, any_size = (contraction_matcher(each, maps) for each in (root, of_any_size(root)))
    return Description(body, root, exact, any_size, loops.indexing(operands))
