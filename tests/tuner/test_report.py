import base64
import itertools
import json
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import tiletune
from tests.command import call
from tests.samples import bowl_time, write_table
from tiletune.backends.replay.recording import UNKNOWN_TARGET
from tiletune.db.database import Database
from tiletune.db.records import Setup, Trial, Verdict
from tiletune.db.run_writer import RunWriter
from tiletune.reports.ranking import PlottedTrials
from tiletune.spaces.objective import LEAST_TIME, Objective
from tiletune.spaces.outcomes import Checks, Status
from tiletune.spaces.workload import Problem

HOSTILE = "<script>alert('$x^$')</script>"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.images, self.rows, self._in_cell = {}, [], False
        self.feed(text)
        self.rows = [[" ".join(cell.split()) for cell in row] for row in self.rows]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]
        if tag == "img":
            self.images[dict(attributes)["alt"]] = dict(attributes)["src"]
        elif tag == "tr":
            self.rows.append([])
            self._in_cell = False
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag != "table"

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data


def chart_text(address):
    image = ElementTree.fromstring(base64.b64decode(address.partition(",")[2]))
    return " ".join(each.text for each in image.iterfind(".//{*}text"))


@pytest.mark.slow
def test_the_page_is_whole_offline_and_keeps_text_as_text(folder):
    def result(x, y):
        time = [{"name": "time", "value": bowl_time(x, y)}]
        outcome = {"invalidity": "compile" if x == 1 else "correct", "log": f"log {HOSTILE}"}
        return {
            "configuration": {HOSTILE: x, "y": y, "idle": x % 2 * 0},
            "measurements": time,
        } | outcome

    results = [result(x, y) for x in (1, 2, 4, 8, 16) for y in range(8)]
    (folder / "t4.json").write_text(
        json.dumps({"metadata": {"device": HOSTILE}, "results": results})
    )
    tiletune.import_results("t4.json")
    tiletune.tune(write_table(folder / "bowl.csv"), budget=20)
    tiletune.tune(write_table(folder / "failing.csv", ys=[7]))
    assert call("report", "-o", "report.html").returncode == 0
    text = (folder / "report.html").read_text()
    page = Page(text)
    assert "script" not in page.tags
    for words in (
        f"log {HOSTILE}",
        "Refusals by rule",
        "No config passed",
        "replayed from a recording",
        "x=8, y=3",
    ):
        assert words in page.text
    assert all(re.match("#|data:image/svg", each) for each in page.addresses)
    images = [each for each in page.addresses if each[0] != "#"]
    assert len(images) == 6
    assert "<script>alert" in chart_text(images[3])
    assert tiletune.report() == text
    assert call("report", "-o", "tiletune.db").returncode == 2


def report_of(*results):
    """The page, and the text of each chart by its title. Each result is a setup with its run."""
    with Database(create=True) as database:
        for setup, trials, objective, verdict in results:
            writer = RunWriter(
                database, setup, sampler="grid", seed=0, budget=1, objective=objective
            )
            for trial in trials:
                writer.add_trial(trial)
            if verdict:
                writer.add_verdict(verdict)
            writer.end("finished")
    page = Page(tiletune.report())
    assert "script" not in page.tags
    return page, {title: chart_text(address) for title, address in page.images.items()}


def setup_of(shape=(), **changes):
    usual = {"backend": "opencl", "device": "dev", "device_kind": "cpu", "timing": "warm"}
    versions = {"driver": "", "compiler": "", "source_hash": "", "target": UNKNOWN_TARGET}
    return Setup(problem=Problem("k", shape), parameters=("x", "y"), **usual | versions | changes)


def trial(x, time_ms, metrics=None, **fields):
    config = {"x": x, "y": x % 2, "fixed": 7}
    return Trial(config=config, status=Status.OK, time_ms=time_ms, metrics=metrics or {}, **fields)


@pytest.mark.slow
def test_configs_are_ranked_and_charted_by_the_objective(folder):
    trials = [
        trial(x, x, {HOSTILE: x * x, "GB/s": 60 / x}, resources={"registers": 8 * x, "spills": 0})
        for x in range(1, 13)
    ]
    winner, default = trials[10], trials[0]
    verdict = Verdict(
        best_config=winner.config,
        best_ms=11,
        best_metrics={HOSTILE: 120},
        default_config=default.config,
        default_ms=1,
        default_metrics={HOSTILE: 2},
        gain_interval=(58, 62),
    )
    page, charts = report_of((setup_of(), trials, Objective(HOSTILE, maximize=True), verdict))
    heading, *rows = itertools.dropwhile(lambda row: row[0] != "rank", page.rows)
    assert heading == ["rank", HOSTILE, "time (ms)", "GB/s", "registers", "config"]
    assert rows[0] == ["1", "144", "12", "5", "96", "x=12, y=0"]
    assert [row[0] for row in (rows[1], *rows[9:])] == ["2 winner", "10", "12 default"]
    for words in (f"ranked by highest {HOSTILE}", "60.00\xd7", "58.00 to 62.00", "spills=0"):
        assert words in page.text
    assert list(charts) == ["Convergence", f"Distribution of {HOSTILE}", f"Time against {HOSTILE}"]
    assert HOSTILE in charts[f"Time against {HOSTILE}"]
    assert "it takes 30 trials that passed, and there are 12" in page.text
    assert "unchecked" not in page.text


@pytest.mark.slow
def test_importance_follows_an_objective_that_is_negative_or_huge(folder):
    losses = [(n % 2 - 0.5) * 100 + n % 7 for n in range(39)] + [sys.float_info.max]
    trials = [trial(n, 1 + n // 2, {"loss": loss}) for n, loss in enumerate(losses)]
    trials = [
        replace(each, config={"x": n // 2 % 4, "y": n % 2, "n": n}) for n, each in enumerate(trials)
    ]
    _, charts = report_of((setup_of(), trials, Objective("loss"), None))
    # The bars are drawn from the bottom up.
    assert charts["Parameter importance (PED-ANOVA)"].split()[-2:] == ["x", "y"]
    assert "best loss" in charts["The two parameters that matter most"]


@pytest.mark.slow
def test_winners_are_charted_across_the_shapes_of_one_device(folder):
    setups = [setup_of((512, 512)), setup_of((64, 64)), setup_of((8, 8), device="other")]
    page, charts = report_of(
        *((each, [trial(n, 1 + n, {"GB/s": 5})], LEAST_TIME, None) for n, each in enumerate(setups))
    )
    assert list(charts) == ["Winners by shape: time (ms)", "Winners by shape: GB/s"]
    assert re.findall(r"\d+x\d+", charts["Winners by shape: GB/s"]) == ["64x64", "512x512"]
    assert "2 shapes, 2 different winners" in page.text


def test_unchecked_results_say_so(folder):
    unchecked = setup_of(device="a", checked_against="unchecked")
    page, _ = report_of(*((e, [trial(1, 1)], LEAST_TIME, None) for e in (unchecked, setup_of())))
    assert ["unchecked" in row[0] for row in page.rows[1:3]] == [True, False]
    assert page.text.count("These results are unchecked") == 1


def test_a_rate_is_plotted_against_time_only_if_nothing_else_varies():
    def second(**metrics):
        trials = [trial(x, x, {n: of(x) for n, of in metrics.items()}) for x in (1, 2, 4)]
        return PlottedTrials(trials, LEAST_TIME).second_metric()

    assert (
        second(rate=lambda x: 8 / x, hits=lambda x: x, nvml_energy=lambda x: 9 - x) == "nvml_energy"
    )
    assert second(rate=lambda x: 8 / x, hits=lambda x: x) == "hits"
    assert second(rate=lambda x: 8 / x, energy=lambda x: 1) == "rate"
    assert second(energy=lambda x: 1) is None


def test_the_winners_checks_and_walk_are_listed(folder):
    trials = [trial(1, 8), trial(2, 2)]
    checks = Checks(
        launches=60,
        bitwise_identical=False,
        other_inputs=("negative", "wide-range"),
        skipped_inputs={"high-poison": HOSTILE},
    )
    ends = {"best_config": trials[1].config, "default_config": trials[0].config}
    verdict = Verdict(**ends, best_ms=2, default_ms=8, checks=checks)
    page, _ = report_of((setup_of(), trials, LEAST_TIME, verdict))
    for words in (
        "agreed with the reference in 60 checked launches",
        "did not all give the same bits",
        "these inputs: negative, wide-range.",
        f"Not checked on the high-poison inputs. {HOSTILE}",
        "From the stored trials, which were not timed side by side",
    ):
        assert words in page.text
    assert page.rows[2][1:3] == ["2", "4.00x"]


@pytest.mark.slow
@pytest.mark.parametrize(("default_y", "is_said"), [(0, True), (1, False)])
def test_a_kept_parameter_that_ranks_first_is_explained(folder, default_y, is_said):
    configs = [{"x": x, "y": y} for y in range(4) for x in range(10)]
    trials = [replace(trial(0, 1 + 10 * e["y"] + e["x"]), config=e) for e in configs]
    ends = {"best_config": configs[0], "default_config": {"x": 5, "y": default_y}}
    page, charts = report_of((setup_of(), trials, LEAST_TIME, Verdict(**ends, best_ms=1)))
    assert ("y ranks first, yet brings none of the gain" in page.text) == is_said
    assert ("y=0 is in 10 of the best 10, and in 0 of the other 30." in page.text) == is_said
    assert ("x brings most of the gain, yet does not rank first" in page.text) == is_said
    assert ("as default" in charts["Parameter importance (PED-ANOVA)"]) == is_said
