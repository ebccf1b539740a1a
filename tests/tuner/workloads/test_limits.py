"""Spaces at the stated limits. Work is counted, or timed by a clock that the test turns."""

import itertools
import json
from types import SimpleNamespace

import pytest

import tiletune
from tests.command import call
from tiletune.common.errors import InputError
from tiletune.spaces import binding, deadline, enumeration
from tiletune.spaces.enumeration import enumerate_legal, sample_legal
from tiletune.spaces.space import Parameter, Rule, Space
from tiletune.workloads.kernels import search_space
from tiletune.workloads.kernels.search_space import make_parameters


def write_space(folder, values, *conditions):
    parameters = [{"Name": f"p{n}", "Values": each} for n, each in enumerate(values)]
    space = {"TuningParameters": parameters, "Conditions": [{"Expression": c} for c in conditions]}
    (folder / "space.json").write_text(json.dumps({"ConfigurationSpace": space}))
    return "space.json"


@pytest.fixture
def short_listing(monkeypatch):
    monkeypatch.setattr(enumeration, "MAX_LISTING_SECONDS", 0.1)
    monkeypatch.setattr(enumeration, "MAX_SAMPLING_SECONDS", 600)
    monkeypatch.setattr(enumeration, "_MAX_DRAWS", 8)


def test_a_long_comprehension_is_a_list_of_values(folder):
    assert tiletune.space(write_space(folder, ["[i for i in range(20000)]"])).legal == 20_000


@pytest.mark.parametrize(
    ("values", "condition", "holds"),
    [
        (
            ["range(1, 65)"] * 8,
            "+".join(f"p{n}" for n in range(8)) + " == 12",
            lambda v: sum(v) == 12,
        ),
        (["range(1, 100001)"] * 2, "p0 * p1 == 4096", lambda v: v[0] * v[1] == 4096),
    ],
    ids=["sum", "product"],
)
def test_rare_legal_configs_are_found(folder, short_listing, values, condition, holds):
    found = tiletune.space(write_space(folder, values, condition), sample=400)
    assert 0 < found.legal == len(found.sample)
    assert all(holds(list(config.values())) for config in [found.default, *found.sample])
    assert not found.exact


def test_the_count_of_rare_configs_is_a_lower_bound(folder, short_listing):
    total = "+".join(f"p{n}" for n in range(8))
    assert (
        ": at least "
        in call("space", write_space(folder, ["range(64)"] * 8, f"{total} < 7")).stdout
    )


def test_sampling_does_not_claim_that_no_config_is_legal(folder, short_listing):
    total = "+".join(f"p{n}" for n in range(8))
    finished = call("space", write_space(folder, ["range(64)"] * 8, f"{total} == 504"))
    assert finished.returncode == 1
    assert "no legal one was found by sampling" in finished.stdout
    assert "no legal config was found by sampling. There may be some" in finished.stderr


def test_parameters_that_no_rule_reads_are_not_listed_first(folder, monkeypatch):
    extend, built = binding.BindingStep.extend, []

    def counting(step, codes, refused):
        built.append((extended := extend(step, codes, refused)).size)
        return extended

    monkeypatch.setattr(binding.BindingStep, "extend", counting)
    found = tiletune.space(write_space(folder, ["[1, 2]"] * 200, "p0 + p1 > 2"), sample=5)
    assert found.legal == 3 * 2**198
    assert all(config["p0"] + config["p1"] > 2 for config in found.sample)
    assert sum(built) < 1_000_000


def slow_space(monkeypatch, seconds_a_row, size):
    """Its rule turns the clock, whose reading is returned with it."""
    clock = SimpleNamespace(now=0.0)
    turned = SimpleNamespace(monotonic=lambda: clock.now, thread_time=lambda: clock.now)
    monkeypatch.setattr(deadline, "time", turned)

    def slow(a, b):
        clock.now += seconds_a_row * len(a)
        return a <= b

    values = tuple(range(size))
    return Space((Parameter("a", values), Parameter("b", values)), (Rule("slow", "", slow),)), clock


def test_a_slow_rule_is_listed_if_it_ends_in_time(monkeypatch):
    legal = enumerate_legal(slow_space(monkeypatch, 1e-3, 100)[0])
    assert (legal.exact, legal.count) == (True, 5050)


def test_a_slower_rule_gets_a_smaller_sample(monkeypatch):
    space, clock = slow_space(monkeypatch, 1e-3, 1000)
    legal = enumerate_legal(space)
    assert clock.now < 10
    assert legal.count == pytest.approx(500_500, rel=0.1)
    assert (legal.codes[:, 0] <= legal.codes[:, 1]).all()


def test_a_rule_that_is_too_slow_to_sample_is_refused(monkeypatch):
    space, clock = slow_space(monkeypatch, 1.0, 1000)
    with pytest.raises(InputError, match="The rule slow is too slow"):
        enumerate_legal(space)
    assert clock.now < 10


def test_a_wide_space_is_sampled_in_bounded_memory():
    parameters = tuple(Parameter(f"p{n}", tuple(range(1000))) for n in range(200))
    assert sample_legal(Space(parameters)).codes.nbytes <= 8 << 20


@pytest.mark.parametrize("values", [[1] * 100_001, itertools.count()], ids=["repeats", "endless"])
def test_too_many_values_are_refused_and_never_cut_off(values):
    with pytest.raises(InputError, match="1 to 100,000 values"):
        make_parameters({"a": values})


def test_parameters_share_their_limits(monkeypatch):
    monkeypatch.setattr(search_space, "MAX_VALUES", 100)
    monkeypatch.setattr(search_space, "MAX_STEPS", 1000)
    assert len(make_parameters(dict.fromkeys("ab", "range(50)"))) == 2
    for values in ("range(50)", "[sum(range(900))]"):
        with pytest.raises(InputError, match="all parameters together have at most 100 values"):
            make_parameters(dict.fromkeys("abc", values) | {"never_read": "1 // 0"})


def test_too_many_rules_are_refused(folder):
    with pytest.raises(InputError, match="at most 1,000 rules"):
        tiletune.space(write_space(folder, ["[1]"], *["p0 > 0"] * 1001))
