"""What `moe` does before it imports an engine. An empty package stands for one."""

import json

import pytest

import tiletune
from tests.command import call
from tiletune.search.planning import read_request

OPTIONS = {"experts": 8, "hidden": 64, "intermediate": 64, "top_k": 2}
FLAGS = [each for name, value in OPTIONS.items() for each in ("--option", f"{name}={value}")]


@pytest.fixture
def installed(folder, monkeypatch):
    def install(name):
        (folder / "site" / name).mkdir(parents=True)
        (folder / "site" / name / "__init__.py").touch()
        monkeypatch.syspath_prepend(folder / "site")

    return install


def test_the_engine_is_the_one_that_is_installed(installed):
    assert "Neither vLLM nor SGLang" in call("tune", "moe", *FLAGS).stderr
    installed("sglang")
    assert "vLLM is not installed" in call("tune", "moe", *FLAGS, "--option", "engine=vllm").stderr
    (workload,), _ = read_request("moe", [4], None, OPTIONS, {})
    assert workload.problem.options["engine"] == "sglang"
    installed("vllm")
    assert "Choose an engine" in call("tune", "moe", *FLAGS).stderr


@pytest.mark.parametrize(
    ("shapes", "given", "count", "budget"),
    [
        ([], {}, 18, 600),
        ([], {"budget": 90}, 18, 90),
        ([], {"time": "5m"}, 18, None),
        ([64], {}, 1, None),
    ],
)
def test_the_usual_counts_share_600_trials(installed, shapes, given, count, budget):
    installed("vllm")
    workloads, settings = read_request("moe", shapes, None, OPTIONS, given)
    assert (len(workloads), settings.budget) == (count, budget)


def test_the_space_is_the_targets(installed):
    installed("vllm")
    listed = call("space", "moe", *FLAGS, "--shape", 64, "--target", "gfx942")
    assert "waves_per_eu" in listed.stdout, listed.stderr
    assert "count of tokens" in call("space", "moe", *FLAGS, "--shape", "64x64").stderr


def test_the_users_own_file_for_this_layer_is_part_of_the_baseline(installed, folder, monkeypatch):
    def compiler():
        return read_request("moe", [4], None, OPTIONS, {})[0][0].compiler

    installed("vllm")
    shipped = compiler()
    assert "triton" in shipped
    monkeypatch.setenv("VLLM_TUNED_CONFIG_FOLDER", str(folder))
    (folder / "E=8,N=128,device_name=A.json").write_text("{}")
    assert compiler() == shipped
    (folder / "E=8,N=64,device_name=A.json").write_text("{}")
    first = compiler()
    (folder / "E=8,N=64,device_name=A.json").write_text(json.dumps({"1": {}}))
    assert len({shipped, first, compiler()}) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("interpret", "dtype", "message"),
    [
        ("0", "f16", "needs a GPU"),
        ("1", "bf16", "--dtype f16"),
        ("1", "f16", "cannot call this vLLM"),
    ],
)
def test_a_search_that_cannot_work_ends_at_once(installed, monkeypatch, interpret, dtype, message):
    installed("vllm")
    monkeypatch.setenv("TRITON_INTERPRET", interpret)
    with pytest.raises(tiletune.TiletuneError, match=message):
        tiletune.tune("moe", shape=4, dtype=dtype, options=OPTIONS, target="cpu")
    assert not tiletune.trials()


@pytest.mark.parametrize("output", [[], ["-o", "configs.json"]])
def test_an_export_needs_a_folder(folder, output):
    assert "the output is a folder" in call("export", "--format", "vllm", *output).stderr
