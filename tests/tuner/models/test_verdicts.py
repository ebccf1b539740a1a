"""What tuning a model says about its errors, its budget and what it left untuned."""

import re
from dataclasses import replace

import numpy as np
import pytest

import tiletune
from tests.command import call
from tests.tuner.models import small
from tiletune.backends.iree.flags import flag_choices
from tiletune.backends.iree.model.reading import read_model
from tiletune.backends.iree.program import IreeProgram
from tiletune.iree import tuning
from tiletune.iree.advice import flag_advice, quantization_advice
from tiletune.spaces.config import format_config, is_compilers_choice
from tiletune.spaces.targets import TARGETS

pytest.importorskip("iree.runtime")
pytest.importorskip("iree.compiler")
pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((48, 64), np.float32), RNG.standard_normal((64, 96), np.float32)


def test_a_refusal_has_both_errors_and_a_tolerance_that_passes(folder):
    (folder / "m.mlir").write_text(small.matmul())
    moved = X @ W
    moved[40, 7] += 20
    for name, array in (("x", X), ("w", W), ("y", moved)):
        np.save(name, array)
    tune = ("tune", "m.mlir", "--budget=1", "--input=@x.npy", "--input=@w.npy")
    tune += ("--expected-output=@y.npy",)
    refused = call(*tune).stderr
    assert "worst error 20, RMS error 0.295" in refused
    passed = call(*tune, *re.search(r"(--tolerance) (\S+) would pass", refused).groups())
    assert passed.returncode == 0
    assert "default: worst error 20, RMS error 0.295" in passed.stdout
    assert "ms; the budget was too small to try anything" in passed.stdout
    assert "untuned: 100.0%" in passed.stdout


def test_a_quantized_model_may_be_a_little_off_and_a_tuned_build_no_further(folder, monkeypatch):
    (folder / "m.mlir").write_text(small.QUANTIZING)
    weights = RNG.integers(-100, 100, W.shape, np.int8)
    check_whole, failures = tuning.check_whole, []

    def also_check_a_coarser_build(builder, runs, *arguments):
        coarser = small.QUANTIZING.replace("16.0", "8.0").replace("0.0625", "0.125").encode()
        other = replace(builder, recipe=replace(builder.recipe, module=coarser))
        failures.append(builder.failure(runs, other.default))
        return check_whole(builder, runs, *arguments)

    monkeypatch.setattr(tuning, "check_whole", also_check_a_coarser_build)
    found = tiletune.tune_model(
        "m.mlir", inputs=[X, weights], expected_outputs=[X @ weights], budget=1
    )
    (errors,) = found.whole.default_errors.values()
    apart = np.round(16 * X) / 16 @ weights - X @ weights
    assert (errors.worst, errors.rms) == pytest.approx((abs(apart).max(), apart.std()), rel=0.01)
    assert (found.whole.checked_against, found.whole.failure) == ("expected", None)
    assert failures[0].mismatch
    assert "--expected-output" in quantization_advice(read_model(folder / "m.mlir"))


def test_a_dispatch_whose_configs_fail_gets_more_trials_or_counts_as_untuned(folder, monkeypatch):
    """No config builds for 8 rows, and the first for 16 rows does not."""
    rows = (8, 16, 512)
    (folder / "m.mlir").write_text("".join(small.matmul(n, f"rows{n}") for n in rows))
    recipe, first = IreeProgram.recipe, {}

    def failing(program, config):
        made, count = recipe(program, config), program.root.sizes[0]
        if is_compilers_choice(config) or count == 512:
            return made
        is_first = first.setdefault(count, format_config(config)) == format_config(config)
        return replace(made, flags=("--iree-no-such-flag",)) if count == 8 or is_first else made

    monkeypatch.setattr(IreeProgram, "recipe", failing)
    monkeypatch.setattr("tiletune.iree.dispatch_tuning._Search.weight", property(_rows))
    found = tiletune.tune_model("m.mlir", budget=7)
    assert [len(each.result.trials) for each in found.dispatches] == [2, 3, 2]
    broken, *tuned = found.dispatches
    assert "compile_failed" in broken.not_tuned
    assert [each.not_tuned for each in tuned] == [None, None]
    assert 0 < found.untuned_share == found.shares[broken.names[0]]


def _rows(search):
    """In place of a time, which would leave the order of two short dispatches to chance."""
    return search.group.root.sizes[0]


def test_channels_first_convolutions_are_pointed_out_until_a_flag_changes_them(folder, caplog):
    path, cpu = folder / "m.mlir", TARGETS["cpu"]
    path.write_text(small.CHANNELS_FIRST + small.matmul(8, "other"))
    with pytest.raises(tiletune.InputError, match=r"too small to try anything.* at least 4\."):
        tiletune.tune_model(path, budget=1)
    assert "do 86% of this model's arithmetic" in caplog.text
    (flag,) = flag_choices(cpu, (), has_convolutions=True)["channels last"]
    assert flag in caplog.text
    assert flag_advice(read_model(path, cpu, [flag])) is None
    assert quantization_advice(read_model(path)) is None
