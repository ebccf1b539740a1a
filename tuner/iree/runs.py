"""Plans the runs of a whole model: which functions, on which inputs, against which outputs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tiletune.backends.iree.calls import FunctionCall, FunctionSignature
from tiletune.backends.iree.flags import read_flags
from tiletune.backends.iree.model.arguments import Tensor, TensorLike, input_sets, read_tensor
from tiletune.backends.iree.model.functions import BOUNDARY_DTYPES, Function
from tiletune.backends.iree.model.isolated import seeded
from tiletune.backends.iree.model.reading import Lowered, Model, lower_model, read_model
from tiletune.backends.iree.model.sizes import Sized, SizeSet, size_function
from tiletune.common.errors import InputError
from tiletune.iree.tolerances import ModelTolerance
from tiletune.spaces.deviations import Deviation
from tiletune.spaces.dtypes import is_float
from tiletune.spaces.shapes import Shape
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import Buffer

log = logging.getLogger("tiletune")

NEEDS_SIZES = "it has dynamic shapes, and no --input gives their sizes"


@dataclass(frozen=True, kw_only=True)
class GivenData:
    """The sets of `inputs` are for `function`. `expected` has the outputs of each in turn."""

    function: str | None
    inputs: Sequence[Sequence[Tensor]]
    expected: Sequence[Tensor]
    tolerance: ModelTolerance

    @property
    def sizes(self) -> dict[str, list[list[Shape]]]:
        sets = [[tensor.shape for tensor in each] for each in self.inputs]
        return {self.function: sets} if self.function else {}


@dataclass(frozen=True, kw_only=True)
class ModelRun:
    """The first of `calls` is timed, and the others only checked. With none, `not_run` says why.

    `default_errors` says, by output, how far the default build is from the expected ones.
    """

    function: str
    inputs: str = ""
    calls: tuple[FunctionCall, ...] = ()
    not_run: str | None = None
    default_errors: Mapping[str, Deviation] = field(default_factory=dict)

    @property
    def has_expected_outputs(self) -> bool:
        return bool(self.calls and self.calls[0].case.expected)


def read_for_target(
    path: Path,
    target: Target,
    flags: Sequence[str],
    function: str | None = None,
    inputs: Sequence[TensorLike] = (),
    expected: Sequence[TensorLike] = (),
    tolerance: float | None = None,
) -> tuple[Model, GivenData]:
    """Checks what the user gave against the model, which is then read at the inputs' sizes."""
    checked = read_flags(flags, target)
    tensors, answers = list(map(read_tensor, inputs)), list(map(read_tensor, expected))
    given = _given_data(lower_model(path, target, checked), function, tensors, answers, tolerance)
    return read_model(path, target, checked, function=function, sizes=given.sizes), given


def _given_data(
    lowered: Lowered,
    function: str | None,
    inputs: Sequence[Tensor],
    expected: Sequence[Tensor],
    share: float | None,
) -> GivenData:
    tolerance = ModelTolerance(
        precision=lowered.precision, quantizes=lowered.quantizes, share=share
    )
    if not inputs and not expected:
        return GivenData(function=None, inputs=(), expected=(), tolerance=tolerance)
    names = [each.name for each in lowered.functions]
    if not function and len(names) != 1 and "main" not in names:
        raise InputError(f"Say with --function which one the inputs are for: {', '.join(names)}.")
    chosen = lowered.function(function or (names[0] if len(names) == 1 else "main"))
    if chosen.problem:
        raise InputError(f"{chosen.name} cannot be run on inputs, as {chosen.problem}.")
    sets = input_sets(chosen, inputs) or [()]
    if expected and len(expected) != len(sets) * chosen.result_count:
        raise InputError(
            f"{chosen.name} has {chosen.result_count} outputs, so {len(sets)} sets of inputs need "
            f"{len(sets) * chosen.result_count} expected outputs, and not {len(expected)}."
        )
    has_values = len(inputs) >= len(chosen.arguments) and all(e.values is not None for e in inputs)
    if expected and not (has_values and all(each.values is not None for each in expected)):
        raise InputError(
            "To compare with expected outputs, every input and output needs values, as in "
            "@file.npy or 4xf32=0. An input without them is seeded."
        )
    return GivenData(function=chosen.name, inputs=sets, expected=expected, tolerance=tolerance)


def plan_runs(
    model: Model, given: GivenData, parameters: Sequence[tuple[str, str]]
) -> list[ModelRun]:
    """Functions that have something to tune come first. None runs without the weights."""
    not_run = None
    if lacking := sorted(set(model.lowered.parameters) - {scope for scope, _ in parameters}):
        not_run = f"it needs --parameters {lacking[0]}{'=' if lacking[0] else ''}FILE.irpa"
        log.warning("The whole model cannot be checked, as %s.", not_run)
    symbols = {each.symbol for group in model.groups for each in group.executables}
    runs = []
    for function in sorted(model.functions, key=lambda each: symbols.isdisjoint(each.calls)):
        is_given = function.name == given.function
        reason = not_run or function.problem
        if reason or (function.is_dynamic and not is_given):
            runs.append(ModelRun(function=function.name, not_run=reason or NEEDS_SIZES))
            continue
        for number, tensors in enumerate(given.inputs if is_given else [()]):
            count = function.result_count
            expected = given.expected[number * count : (number + 1) * count] if is_given else ()
            runs.append(_run(model, function, number, tensors, expected, given.tolerance))
    return runs


def _run(
    model: Model,
    function: Function,
    number: int,
    tensors: Sequence[Tensor],
    expected: Sequence[Tensor],
    tolerance: ModelTolerance,
) -> ModelRun:
    sets, sizes = model.sized.get(function.name, {}), SizeSet.given(number + 1)
    static = [tuple(e or 1 for e in each.extents) if each else () for each in function.arguments]
    sized = sets.get(sizes) or size_function(model.lowered.flow, function, static)
    listed = ", ".join(map(str, tensors))
    if isinstance(sized.results, str):
        return ModelRun(function=function.name, inputs=listed, not_run=sized.results)
    timed = _call(function, sizes, sized, tensors, tolerance)
    checked = (
        _call(function, other, each, (), tolerance)
        for other, each in sets.items()
        if not (number or other.is_given or isinstance(each.results, str))
    )
    calls = (_expecting(timed, expected) if expected else timed, *checked)
    return ModelRun(function=function.name, inputs=listed, calls=calls)


def _call(
    function: Function,
    sizes: SizeSet,
    sized: Sized,
    tensors: Sequence[Tensor],
    tolerance: ModelTolerance,
) -> FunctionCall:
    assert not isinstance(sized.results, str)
    buffers, inputs = [], {}
    for place, (argument, shape) in enumerate(zip(function.arguments, sized.inputs, strict=True)):
        dtype = BOUNDARY_DTYPES[argument.dtype if argument else "f32"]
        buffer = Buffer(f"input{place}", shape, dtype, "input")
        values = tensors[place].values if tensors and argument else None
        rows = argument.rows if argument else None
        inputs[buffer.name] = seeded(buffer, below=rows) if values is None else values.view(dtype)
        buffers.append(buffer)
    compared = {each.name: tolerance.of(each) for each in sized.results}
    signature = FunctionSignature((*buffers, *sized.results), function.name, outputs_in_place=False)
    case, name = Case(inputs, {}, compared), f"{function.name} {sizes.name}"
    return FunctionCall(signature, case, name, timed=sizes.is_given, sizes=sizes.name)


def _expecting(call: FunctionCall, expected: Sequence[Tensor]) -> FunctionCall:
    answers = {}
    for place, (buffer, tensor) in enumerate(zip(call.signature.results, expected, strict=True)):
        # A reference often has more precision than the model.
        is_comparable = tensor.has_type(buffer.dtype) or (
            is_float(tensor.dtype) and is_float(buffer.dtype)
        )
        if tensor.shape != buffer.shape or not is_comparable or tensor.values is None:
            raise InputError(
                f"Expected output {place + 1} is {tensor}, where {call.signature.function} returns "
                f"{Tensor(buffer.shape, buffer.dtype)}."
            )
        values = tensor.values if is_float(tensor.dtype) else tensor.values.view(buffer.dtype)
        answers[buffer.name] = call.case.compared[buffer.name].around(values)
    return replace(call, case=Case(call.case.inputs, answers))
