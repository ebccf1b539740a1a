"""Reading an objective, comparing its values, and the rates that operations define."""

import pytest

from tiletune.common.errors import InputError
from tiletune.spaces.objective import Objective, parse_objective
from tiletune.spaces.operations import make_operation
from tiletune.workloads.kernels.expressions import Expression


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("time", "min time_ms"),
        (" energy ", "min energy"),
        ("GB/s", "max GB/s"),
        ("GFLOP/J", "max GFLOP/J"),
        ("J per GFLOP", "min J per GFLOP"),
        ("nvml_power", "min nvml_power"),
        ("Maximize % of copy", "max % of copy"),
        ("max power", "max power"),
    ],
)
def test_a_direction_is_given_or_plain(text, meaning):
    assert str(parse_objective(text)) == meaning
    assert str(parse_objective(meaning)) == meaning


@pytest.mark.parametrize("text", ["score", "energy saved", "inverse time", "errors_caught", "edp"])
def test_any_other_direction_is_asked_for(text):
    with pytest.raises(InputError, match=f"'min {text}' or 'max {text}'"):
        parse_objective(text)


def test_a_metric_may_begin_with_max():
    assert parse_objective("max error", ["max error"]) == Objective("max error", maximize=False)


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("values", [[1, 2, 8], [0, 1e-7, 1e-3], [-5, -1, 3], [0]])
def test_losses_are_positive_and_keep_the_order(values, maximize):
    loss = Objective("x", maximize).loss_among(values)
    losses = [loss(each) for each in sorted([-100, *values, 100], reverse=maximize)]
    assert (losses[0] > 0, losses[1]) == (True, 1)
    assert losses == sorted(set(losses))


@pytest.mark.parametrize(
    ("operation", "shape", "dtype", "options", "name", "work"),
    [
        ("reduction", "10x100", "f16", {}, "GB/s", 2000 + 40 + 40),
        ("relayout", "10x100", "f32", {"to": "f16"}, "GB/s", 4000 + 2000),
        ("scatter", "10x100", "f32", {}, "GB/s", 2 * 4000 + 40),
        ("scatter", "10x100", "f32", {"op": "add"}, "GB/s", 3 * 4000 + 40),
        ("matmul", "2x3x5x7", "f16", {}, "GFLOP/s", 2 * 210),
        ("matmul", "3x5x7", "i8", {}, "GOP/s", 2 * 105),
        ("convolution", "1x2x3x5x7", "f32", {}, "GFLOP/s", 2 * 210 * 9),
        ("attention", "2x3x5x7", "f16", {}, "GFLOP/s", 4 * 210),
    ],
)
def test_operations_count_their_work(operation, shape, dtype, options, name, work):
    metrics = make_operation(operation, shape, dtype, options).metrics
    values = {"time_ms": 1e-6, "copy_bandwidth": 2 * work}
    found = {key: Expression(text, values).evaluate(values) for key, text in metrics.items()}
    assert found == pytest.approx({name: work} | ({"% of copy": 50} if name == "GB/s" else {}))
