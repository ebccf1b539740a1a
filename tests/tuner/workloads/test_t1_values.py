"""Values of a T1 file that another tool has saved as text."""

import json

import pytest
from pydantic import ValidationError

from tiletune.workloads.kernels.t1_schema import ConfigurationSpace
from tiletune.workloads.loading import load_workloads


def space_and_default(folder, **parameter):
    document = {"ConfigurationSpace": {"TuningParameters": [{"Name": "tile", **parameter}]}}
    (folder / "t1.json").write_text(json.dumps(document))
    space, default = load_workloads("t1.json")[0].standalone_space()
    return space.parameters[0].values, default["tile"]


@pytest.mark.parametrize(
    ("kind", "values", "default", "wanted"),
    [
        ("int", "[1, 4, 16]", "16", ((1, 4, 16), 16)),
        ("uint", ["1", "4", "16"], ["16"], ((1, 4, 16), 16)),
        ("float", [0.5, "2.5"], "2.50", ((0.5, 2.5), 2.5)),
        ("bool", ["false", "true"], "True", ((False, True), True)),
        ("string", ["4", "16"], 16, (("4", "16"), "16")),
    ],
)
def test_values_and_defaults_take_their_parameters_type(folder, kind, values, default, wanted):
    found = space_and_default(folder, Type=kind, Values=values, Default=default)
    assert repr(found) == repr(wanted)


def test_a_default_that_is_no_value_is_reported(folder, caplog):
    with caplog.at_level("INFO", "tiletune"):
        assert space_and_default(folder, Values=[1, 4], Default="16") == ((1, 4), 1)
    assert "The Default of tile, '16', is not among its Values" in caplog.text


def test_only_the_first_bad_item_of_a_list_is_described():
    with pytest.raises(ValidationError) as caught:
        ConfigurationSpace.model_validate({"TuningParameters": [{"Name": "a"}] * 100})
    assert caught.value.error_count() == 1
