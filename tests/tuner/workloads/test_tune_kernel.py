"""Runs each row of docs/coming-from-kernel-tuner.md that is not marked as unsupported."""

import json
import logging
import re

import numpy as np
import pytest

import tiletune
from tests.backends.test_cuda import FEATURES
from tests.conftest import ROOT

# Those of Kernel Tuner 1.5.
ARGUMENTS = """kernel_name kernel_source problem_size arguments tune_params grid_div_x grid_div_y
grid_div_z restrictions answer atol verify verbose lang device platform smem_args cmem_args
texmem_args compiler compiler_options defines log iterations block_size_names quiet strategy
strategy_options cache metrics simulation_mode parallel observers objective
objective_higher_is_better objectives seed"""
SOURCE = """
__kernel void sums(__global float *partial, __global const float *x, const int n) {
  if (get_local_id(0)) return;
  float total = 0;
  for (int i = get_group_id(0); i < n - LOST; i += grid_size_x) total += SCALE * x[i];
  partial[get_group_id(0)] = total;
}"""
X = np.arange(64, dtype=np.float32)


def verify_partial_reduce(cpu_result, gpu_result, atol=None):
    return np.isclose(cpu_result[0], np.sum(gpu_result[0]), atol=atol, rtol=0)


# By the arguments of `tune_kernel` that they stand for.
FIELDS = {
    "kernel_name kernel_source lang": {"name": "sums", "source": SOURCE, "language": "OpenCL"},
    "problem_size": {"size": "num_blocks"},
    "arguments": {"arguments": [np.zeros(16, np.float32), X, np.int32(64)]},
    "tune_params": {"parameters": {"threads": [2], "num_blocks": [2, 4, 8, 16]}},
    "block_size_names": {"workgroup": ["threads"]},
    "grid_div_x grid_div_y grid_div_z": {"grid_divisors": [[], None, None]},
    "restrictions": {"rules": ["num_blocks != 4"]},
    "answer atol": {"expected": [2 * X.sum(), None, None], "atol": 0.5},
    "verify": {"verify": verify_partial_reduce},
    "compiler_options": {"flags": lambda p: [f"-DLOST={int(p['num_blocks'] == 16)}"]},
    "defines": {"defines": {"SCALE": 2}},
}
SETTINGS = {
    "device platform": {"device": "opencl:0"},
    "parallel": {"jobs": 2},
    "strategy seed": {"sampler": "exhaustive", "seed": 3},
    "strategy_options": {"budget": 3, "time": "10m"},
    "cache": {"db": "cache.db"},
    "metrics": {"metrics": {"blocks": lambda p: p["num_blocks"], "rate": lambda p: 1 / p["time"]}},
    "objective objective_higher_is_better": {"objective": "max blocks"},
}
ELSEWHERE = "verbose quiet log simulation_mode smem_args cmem_args"


def merged(table):
    return {name: value for each in table.values() for name, value in each.items()}


def test_every_argument_has_a_row_and_is_run_unless_it_is_marked():
    page = (ROOT / "docs/coming-from-kernel-tuner.md").read_text()
    rows = re.findall(r"(?m)^\| (`.*?) \| (.*) \|$", page)[1:]
    named = {name: text for names, text in rows for name in re.findall(r"`(\w+)`", names)}
    assert sorted(named) == sorted(ARGUMENTS.split())
    supported = {name for name, text in named.items() if not text.startswith("Not supported")}
    assert supported == set(" ".join([*FIELDS, *SETTINGS, ELSEWHERE]).split())
    # These two are CUDA's, and test_cuda.py runs them.
    assert "shared_bytes=" in FEATURES
    assert "constants=" in FEATURES


@pytest.mark.slow
def test_a_reduction_as_kernel_tuners_users_write_it(folder, caplog, capsys):
    seen = []
    with caplog.at_level(logging.INFO, "tiletune"):
        kernel = tiletune.Kernel(**merged(FIELDS))
        result = tiletune.tune(kernel, **merged(SETTINGS), progress=seen.append)
    statuses = {each.config["num_blocks"]: each.status for each in result.trials}
    assert statuses == {2: "ok", 8: "ok", 16: "wrong_result"}
    assert result.best.metrics["blocks"] == 8
    assert result.best.metrics["rate"] == pytest.approx(1 / result.best.time_ms, rel=0.5)
    assert [each.trials for each in seen] == [1, 2, 3]
    assert "Using opencl:0" in caplog.text
    assert capsys.readouterr().out == ""
    assert len(tiletune.trials(db="cache.db")) == 3


def test_simulation_mode(folder):
    cache = {str(n): {"n": n, "time": 1.0 + abs(n - 2)} for n in (1, 2, 3)}
    head = {"device_name": "GPU", "kernel_name": "k", "tune_params_keys": ["n"]}
    document = head | {"tune_params": {"n": [1, 2, 3]}, "cache": cache}
    (folder / "cache.json").write_text(json.dumps(document))
    assert tiletune.tune("cache.json", backend="replay").best.config == {"n": 2}
