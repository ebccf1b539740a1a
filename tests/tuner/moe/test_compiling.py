"""Configs of real models' layers, compiled through the engines' own launches, with no GPU."""

import json
import os
import random

import pytest

from tests.tuner.moe.test_engines import interpreted
from tests.tuner.moe.test_layers import DEEPSEEK, MIXTRAL
from tiletune.backends import load_backend
from tiletune.backends.interface import CandidateError
from tiletune.execution.child import Child
from tiletune.spaces.targets import TARGETS
from tiletune.workloads.loading import load_workloads

pytestmark = pytest.mark.slow

# For each layer and target. More take a few seconds each.
SAMPLES = int(os.environ.get("TILETUNE_MOE_SAMPLES", "1"))
ENGINE = os.environ.get("TILETUNE_MOE_ENGINE", "vllm")


def build_samples(target, options, tokens, count):
    """The first start, and then random legal configs."""
    (workload,) = load_workloads("moe", tokens, None, options)
    program, rng = load_backend("python").program(workload, TARGETS[target], None), random.Random(0)
    configs = [*program.starts[:1]]
    while len(configs) <= count:
        config = {each.name: rng.choice(each.values) for each in program.space.parameters}
        configs += [config] * (config in program.space)
    built = []
    for config in configs:
        try:
            artifact = program.recipe(config).build()
        except CandidateError as error:
            built.append((config, error.log, {}))
        else:
            built.append((config, artifact.log, artifact.files))
    return built


@pytest.mark.parametrize(
    ("target", "binary", "assembly", "instruction"),
    [("sm_90", ".cubin", ".ptx", b"mma"), ("gfx942", ".hsaco", ".amdgcn", b"v_mfma")],
)
def test_sampled_configs_compile(folder, target, binary, assembly, instruction):
    variables = {"STAND_IN_TARGET": target, "TRITON_CACHE_DIR": str(folder / "triton")}
    with Child(interpreted(TRITON_INTERPRET="0", **variables)) as child:
        for model, tp, tokens in ((MIXTRAL, 2, 512), (DEEPSEEK, 8, 1)):
            (folder / "config.json").write_text(json.dumps(model))
            options = {"engine": ENGINE, "model": str(folder), "tp": tp}
            built = child.call(build_samples, target, options, tokens, SAMPLES, timeout=None)
            # Only the compiler knows exactly how much shared memory a config takes.
            fitting = [each for each in built if "bytes of shared memory" not in each[1]]
            print(f"{target} {model['model_type']}: {len(fitting)} of {len(built)} fit")
            assert len(fitting) > len(built) / 2
            for config, log, files in fitting:
                assert not log, f"{config}\n{log}"
                kernels = [text for name, text in files.items() if name.endswith(assembly)]
                assert sum(instruction in each for each in kernels) >= 2
                assert sum(name.endswith(binary) for name in files) == len(kernels)
