"""Sweeps and defaults on a table of one kernel at many shapes."""

import itertools
import math
import runpy
import subprocess

import pytest

import tiletune
from tests.command import call

SHAPES = list(itertools.product([2**power for power in range(4, 12)], (64, 512, 4096)))
TILES = [2**power for power in range(2, 9)]
DRIVER = """
#include "defaults.h"
int main(void) {
  long long m, n; tiletune_match match; const tiletune_config *configs[3];
  while (scanf("%lld %lld", &m, &n) == 2) {
    const int64_t shape[] = {m, n};
    tiletune_select("k", shape, 2, NULL, NULL, &match);
    int count = tiletune_shortlist("k", shape, 2, NULL, NULL, configs, 3);
    printf("%s", match == TILETUNE_MATCH_PREDICTION ? "prediction" : "any");
    for (int i = 0; i < count; ++i) printf(" %s", configs[i]->text);
    puts("");
  }
  return 0;
}
"""


def time_ms(shape, tile, warps):
    """The best tile grows with the first extent."""
    off = abs(math.log2(tile) - min(math.log2(shape[0]) // 2 + 1, 6))
    return math.prod(shape) * (1 + 0.3 * off) * (1 if warps == 4 else 1.2) / 1e6


def score(shape, config):
    return min(time_ms(shape, tile, 4) for tile in TILES) / time_ms(shape, **config)


@pytest.fixture
def table(folder):
    lines = ["workload,shape,tile,warps,time_ms,status"]
    for shape, tile, warps in itertools.product(SHAPES, TILES, (2, 4, 8)):
        lines.append(f"k,{shape[0]}x{shape[1]},{tile},{warps},{time_ms(shape, tile, warps)},ok")
    (folder / "t.csv").write_text("\n".join(lines))
    return folder / "t.csv"


@pytest.mark.slow
def test_a_sweep_learns_as_one_and_its_defaults_serve_other_shapes(table):
    results = tiletune.sweep(table, budget=4 * len(SHAPES))
    alone = tiletune.sweep(table, budget=4 * len(SHAPES), warm_start=False, db="alone.db")
    assert [each.setup.problem.shape for each in results] == SHAPES
    counts = sorted(len(each.trials) for each in results)
    assert (sum(counts), counts[0], counts[-1] >= 8) == (4 * len(SHAPES), 2, True)
    learnt, blind = (
        sum(score(e.setup.problem.shape, e.best.config) for e in each) / len(SHAPES)
        for each in (results, alone)
    )
    assert learnt > 0.95 > blind
    assert not any(each.measured for each in tiletune.sweep(table, budget=4 * len(SHAPES)))
    tiletune.export("defaults.json")
    choice = tiletune.load_defaults("defaults.json").select("k", (1500, 100))
    assert (choice.match, score((1500, 100), choice.config)) == ("prediction", 1)


def test_an_import_gives_defaults_without_its_file_and_all_forms_list_alike(table):
    tiletune.import_results(table)
    table.unlink()
    assert "a prediction at other shapes" in call("defaults").stdout
    for format, suffix in (("json", "json"), ("python", "py"), ("c-header", "h")):
        tiletune.export(f"defaults.{suffix}", format=format)
    (table.parent / "main.c").write_text(DRIVER)
    subprocess.run(["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "main.c"], check=True)
    shapes = [SHAPES[0], (20, 7), (300, 300), (10**6, 3)]
    typed = "".join(f"{m} {n}\n" for m, n in shapes)
    printed = subprocess.run(["./a.out"], input=typed, capture_output=True, text=True).stdout
    defaults, module = tiletune.load_defaults("defaults.json"), runpy.run_path("defaults.py")
    for shape, line in zip(shapes, printed.splitlines(), strict=True):
        listed = defaults.shortlist("k", shape)
        assert listed == module["shortlist"]("k", shape)
        assert (listed[0], len(listed)) == (defaults.select("k", shape), 3)
        assert listed[0].match == ("any" if shape in SHAPES else "prediction")
        texts = [f"tile={each.config['tile']},warps={each.config['warps']}" for each in listed]
        assert line.split() == [listed[0].match, *texts]
        assert score(shape, listed[0].config) == 1


def test_a_config_that_failed_or_is_missing_at_a_shape_serves_no_unseen_one(table):
    rows = [f"k,{m}x{n},3,4,1e-9,ok" for m, n in SHAPES[1:]]
    rows += [f"k,{m}x{n},5,4,1e-10,ok" for m, n in SHAPES[1:]] + ["k,16x64,5,4,,runtime_failed"]
    table.write_text("\n".join([table.read_text(), *rows]))
    tiletune.import_results(table)
    tiletune.export("defaults.json")
    defaults = tiletune.load_defaults("defaults.json")
    assert defaults.select("k", SHAPES[5]).config["tile"] == 3
    unseen = defaults.shortlist("k", (100, 100), 99)
    assert unseen
    assert {each.config["tile"] for each in unseen} <= set(TILES)


def test_the_table_that_was_imported_last_counts(table):
    good = table.read_text()
    best = f"k,16x64,8,4,{time_ms((16, 64), 8, 4)},ok"
    bad = good.replace(best, "k,16x64,8,4,,wrong_result")
    served = []
    for text in (bad, good, bad):
        table.write_text(text)
        tiletune.import_results(table)
        tiletune.export("defaults.json")
        listed = tiletune.load_defaults("defaults.json").shortlist("k", (16, 64), 99)
        served.append({"tile": 8, "warps": 4} in [each.config for each in listed])
    assert served == [False, True, False]


def test_a_sweep_with_no_time_still_measures_each_shape_and_heeds_an_imported_failure(table):
    table.write_text("workload,shape,tile,time_ms,status\nk,8,1,1,ok\nk,16,1,1,ok")
    assert [len(each.trials) for each in tiletune.sweep(table, time="0.001ms")] == [1, 1]
    tiletune.fit_defaults()
    (table.parent / "later.csv").write_text(
        "workload,shape,tile,time_ms,status\nk,8,1,,wrong_result\nk,8,2,3,ok"
    )
    tiletune.import_results("later.csv", device=tiletune.best()[0].setup.device)
    tiletune.export("defaults.json")
    select = tiletune.load_defaults("defaults.json").select
    assert [bool(select("k", (size,))) for size in (8, 16, 32)] == [False, True, False]
