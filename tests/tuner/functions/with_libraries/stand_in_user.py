"""A user's program for the stand-in GPU. It prints what became of each config, as JSON."""

import json
import os
from pathlib import Path

import numpy as np
import torch
import triton
import triton.language as tl

import tiletune
from tiletune.triton import autotune

TRACE = Path(os.environ["TILETUNE_EMULATOR_TRACE"])


@triton.jit
def double(x, out, n, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)


def double_in_op(x: torch.Tensor, block: int) -> torch.Tensor:
    out = torch.empty_like(x)
    double[(triton.cdiv(len(x), block),)](x, out, len(x), block)
    return out


def fn(x, way):
    if way == "on the host":
        return torch.from_numpy(4 * x.numpy())
    if way == "half on the host":
        return 2 * torch.from_numpy(2 * x.numpy())
    if way == "needs memory" and isinstance(x, torch._subclasses.FakeTensor):
        os.abort()
    # Triton refuses a block that is no power of two.
    y = torch.ops.example.double(x[:96], 48 if way == "refused" else 64)
    if way == "waits":
        y[0].item()
    return double_in_op(y[1:] if way == "wrong" else y, 32)


def arguments(device):
    is_runner = not isinstance(torch.empty(0), torch._subclasses.FakeTensor)
    if is_runner:
        import torch_cuda

        assert (device, os.environ["CUDA_VISIBLE_DEVICES"]) == ("cuda", "0")
        torch_cuda.take_the_place_of_torch_cuda()
        triton.knobs.compilation.listener = lambda cache_hit, **_: cache_hit or os.abort()
    if not hasattr(torch.ops.example, "double"):
        op = torch.library.custom_op("example::double", double_in_op, mutates_args=())
        op.register_fake(lambda x, block: torch.empty_like(x))
    return [torch.randn(96, device="cpu" if is_runner else device)]


def tune_function():
    ways = ["plain", "waits", "on the host", "refused", "wrong", "needs memory", "half on the host"]
    given = {"arguments": arguments, "reference": lambda x: 4 * x}
    result = tiletune.tune(
        tiletune.Function(fn, parameters={"way": ways}, **given), jobs=1, sampler="exhaustive"
    )
    trials = {e.config["way"]: [e.status, e.resources, e.log] for e in result.trials}
    return {"trials": trials, "kind": result.setup.device_kind}


def replays_of_the_drop_in(use_cuda_graph):
    TRACE.write_text("")
    configs = [triton.Config({"block": each}) for each in (32, 64)]
    x, out = torch.randn(96), torch.empty(96)
    kernel = autotune(configs, ["n"], use_cuda_graph=use_cuda_graph)(double)
    kernel[lambda config: (triton.cdiv(96, config["block"]),)](x, out, 96)
    assert torch.equal(out, 2 * x)
    return TRACE.read_text().count("replay of 1 steps")


on_host = tiletune.Function(lambda x, way: x + 1, parameters={"way": [1]}, arguments=[np.ones(3)])
found = tune_function() | {"replays": TRACE.read_text().count("replay of")}
found["kind_of_numpy"] = tiletune.tune(on_host, jobs=1).setup.device_kind
found["drop_in"] = [replays_of_the_drop_in(False), replays_of_the_drop_in(True)]
print(json.dumps(found))
