import tomllib

import pytest

import tiletune
from tests.command import call
from tests.conftest import ROOT
from tests.tuner.explanations.bench import kernel


def advice_after_tuning(given, **settings):
    tiletune.tune(given, **{"sampler": "exhaustive", **settings})
    return tiletune.explain(given)[0].advice


@pytest.mark.slow
def test_the_stencil_is_pointed_to_the_end_of_tile_x(bench):
    job = ROOT / "examples/stencil/job.toml"
    largest = max(tomllib.loads(job.read_text())["parameters"]["tile_x"])
    bench.time_of = lambda tile_x, tile_y: (1 + 16 / tile_x) * (1 + abs(tile_y - 2) / 10)
    tiletune.tune(job, shape="2048x16", start={"tile_x": largest, "tile_y": 2}, budget=1)
    printed = call("explain", job).stdout
    assert "Most of the gain comes from tile_x." in printed
    advice, search = (line for line in printed.splitlines() if line.startswith("next:"))
    assert "has not converged" in search
    assert f"tile_x={largest} is the largest value in its list, and is still gaining: 1.6" in advice


@pytest.mark.parametrize(
    ("values", "times", "further"),
    [
        ([1, 2, 4], [3, 2, 1], "8"),
        ([3, 6, 9], [3, 2, 1], "12"),
        ([64, 32, 128], [2, 1, 3], "16"),
        ([0.75, 0.5], [2, 1], "0.25"),
        ([-8, -4, -2], [1, 2, 4], "-16"),
        ([-1, 4, 8], [1, 2, 4], None),
        ([1, 2, 4], [3, 1.001, 1], None),
        ([1, 2, 4], [3, 1, 2], None),
        ([4, 2, 1], [3, 2, 1], None),
        ([False, True], [2, 1], None),
        ([0, 1, 2], [3, 2, 1], None),
        (["a", "b"], [2, 1], None),
    ],
)
def test_a_list_is_extended_only_where_it_gains_and_can_go_on(bench, values, times, further):
    bench.time_of = lambda v: times[values.index(v)]
    found = advice_after_tuning(kernel({"v": values}))
    assert [(each.kind, each.parameter) for each in found] == [("list_end", "v")] * bool(further)
    assert all(f"as with {further}," in each.text for each in found)


def test_a_gain_within_the_noise_is_called_that(bench):
    bench.time_of = lambda v: {1: 9, 2: 1.3, 4: 1}[v] * 100
    given = kernel({"v": [1, 2, 4]})
    tiletune.tune(given, start="v=4", budget=1)
    bench.noise = 0.4
    (found,) = tiletune.explain(given)[0].advice
    assert "may still be gaining" in found.text
    assert not found.is_proven


@pytest.mark.parametrize("values", [[3, 7], [3, 5, 7]])
def test_trials_count_for_nothing_once_the_configs_took_turns(bench, values):
    bench.time_of = lambda unused: 1 if unused == 7 else 4.8
    given = kernel({"unused": values})
    tiletune.tune(given, sampler="exhaustive")
    bench.time_of, bench.noise = lambda unused: 0.92 if unused == 7 else 1, 0.6
    (found,) = tiletune.explain(given)
    assert found.interval[0] < 1 < 1.05 < found.interval[1]
    assert not found.advice


def test_a_failure_that_holds_a_winner_back_is_named(folder):
    (folder / "t.csv").write_text("tile,time_ms\n4,8\n8,4\n16,2\n32,compile_error\n")
    (found,) = advice_after_tuning("t.csv")
    assert found.kind == "failure"
    assert found.text.endswith("2.00x over 8. But with 32 it ends in compile_failed.")
    with pytest.raises(tiletune.InputError, match=r"which ends in compile_failed(\.|: \w.*)$"):
        tiletune.explain(start="tile=32")


def test_a_refused_value_may_fit_beside_another(bench):
    bench.time_of = lambda v, w: 64 / v / w**2
    given = kernel({"v": [4, 16, 64], "w": [1, 2, 8]}, rules={"fits": "v * w <= 128"})
    found = {each.parameter: each.text for each in advice_after_tuning(given)}
    assert "64, the end of the list, would fit with a smaller w, such as 2." in found["v"]


def test_a_stored_walk_does_not_quote_a_rule_that_has_changed(bench):
    bench.time_of = lambda v: 8 / v
    strict, relaxed = (kernel({"v": [1, 2, 4, 8]}, rules={"cap": f"v <= {e}"}) for e in (4, 8))
    assert [each.kind for each in advice_after_tuning(strict)] == ["rule"]
    for given, kind in ((strict, "rule"), (relaxed, "changed_space")):
        (found,) = tiletune.explain(given, measure=False)
        assert (found.source, [each.kind for each in found.advice]) == ("earlier", [kind])


@pytest.mark.parametrize(("budget", "kinds"), [(4, ["not_converged"]), (35, [])])
def test_a_search_goes_on_until_it_has_converged(folder, budget, kinds):
    (folder / "t.csv").write_text("v,time_ms\n" + "".join(f"{v},{1 + v}\n" for v in range(40)))
    tiletune.tune("t.csv", start="v=0", budget=budget, sampler="random")
    (found,) = tiletune.explain()
    assert [each.kind for each in found.advice] == kinds
    assert f"tried:    {budget} of 40 configs" in str(found)
    assert ("Nothing further" in str(found)) == (not kinds)


@pytest.mark.parametrize(("limit", "kind"), [(4, "rule"), (8, "list_end")])
def test_the_rule_that_holds_a_winner_back_is_named(bench, limit, kind):
    bench.time_of = lambda v, w: w + 8 / v
    rules = {"harmless": "w < 3", "fits": f"v * w <= {limit}"}
    (found,) = advice_after_tuning(kernel({"v": [1, 2, 4, 8], "w": [1, 2]}, rules=rules))
    assert (found.kind, found.parameter, found.rule) == (kind, "v", "fits")
    assert f"The rule fits refuses {2 * limit} beside the winner's other values" in found.text
    assert ("Extend the list" in found.text) == (kind == "list_end")


def test_a_list_is_not_extended_with_a_value_that_is_always_refused(bench):
    bench.time_of = lambda v: 8 / v
    (found,) = advice_after_tuning(kernel({"v": [1, 2, 4]}, rules={"small": "v <= 4"}))
    assert found.text.endswith("over 2. The rule small refuses 8: v <= 4")


def test_a_rule_on_the_losing_side_is_not_blamed(bench):
    bench.time_of = lambda v: 1 + abs(v - 2)
    assert not advice_after_tuning(kernel({"v": [1, 2, 4, 8]}, rules=["v < 8"]))


@pytest.mark.parametrize(("best", "legal", "advised"), [(11, 40, 1), (3, 40, 0), (11, 12, 0)])
def test_a_search_goes_on_if_it_gained_late_and_has_more_to_try(bench, best, legal, advised):
    bench.time_of = lambda v: 1 if v == best else 2
    starts = [{"v": each} for each in range(12)]
    found = advice_after_tuning(kernel({"v": range(legal)}), start=starts, budget=12)
    assert len(found) == (legal > 12)
    found = [each for each in found if each.kind != "not_converged"]
    assert [each.kind for each in found] == ["still_gaining"] * advised
    assert all("last 3 of its 12 trials" in e.text and "--budget 24" in e.text for e in found)


def test_a_better_config_on_the_way_is_left_to_the_finals(bench):
    bench.time_of = lambda a, b: 4 / (1 + 3 * a) * (1 + b)
    given = kernel({"a": [0, 1], "b": [0, 1]})
    (found,) = advice_after_tuning(given, start="a=1,b=1", budget=1)
    assert (found.kind, found.text[:21]) == ("better_config", "With b=0, the winner ")
    assert tiletune.best()[0].verdict.best_config == {"a": 1, "b": 1}
    assert tiletune.tune(given, budget=1).best.config == {"a": 1, "b": 0}


@pytest.mark.parametrize(
    ("copy", "megabytes", "kind"),
    [(1050, 1000, "bandwidth"), (2000, 1000, "list_end"), (1050, 1, "list_end")],
)
def test_near_the_bandwidth_it_is_time_to_stop_unless_the_cache_served(
    bench, copy, megabytes, kind
):
    bench.time_of, bench.copy_bandwidth = lambda v: megabytes / 1000 * 4 / v, copy
    given = kernel({"v": [1, 2, 4]}, metrics={"GB/s": f"{megabytes} / time_ms"})
    (found,) = advice_after_tuning(given, start="v=4", budget=1, cache="warm")
    assert found.kind == kind
    assert ("95% of what a copy does" in found.text) == (kind == "bandwidth")


def test_without_a_neighbour_the_leaders_must_agree(folder):
    def advice(*rows):
        lines = ["v,w,time_ms", "1,a,9", "2,b,5", *rows]
        (folder / "t.csv").write_text("\n".join(lines))
        tiletune.import_results("t.csv")
        return [each.text for each in tiletune.explain()[0].advice]

    assert not advice("4,c,1")
    (found,) = advice("4,c,1", "4,d,2", "4,e,3")
    assert "largest value that was tried, and is still gaining: 5.00x over the best trial" in found
