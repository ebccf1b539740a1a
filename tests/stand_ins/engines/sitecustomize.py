"""With this folder on PYTHONPATH, vLLM's and SGLang's MoE layers run with no GPU.

Their Python and their Triton kernels are the real ones. Their few CUDA kernels are replaced, once
the engine has been imported. STAND_IN_GPU is the name that it then gives its device.
To compile, STAND_IN_TARGET makes vLLM take the paths that it takes on sm_90 or gfx942.
"""

import os
import sys
from functools import partial
from importlib.machinery import PathFinder


def device_name(device_id=0):
    return os.environ.get("STAND_IN_GPU", "Triton interpreter")


def align(ids, experts, block, slots, owners, total):
    """Groups the places of `ids` by expert, and pads each group to whole blocks."""
    if ids.is_cuda:
        # It is a fake tensor, and the kernels are only being compiled.
        return
    slots.fill_(ids.numel())
    owners.fill_(-1)
    at = 0
    for expert in experts:
        places = (ids.flatten() == expert).nonzero().flatten()
        blocks = -(-len(places) // block)
        slots[at * block : at * block + len(places)] = places
        owners[at : at + blocks] = expert
        at += blocks
    total.fill_(at * block)


def quantize(x, group, **_):
    """The engines' Triton version will not do, since the interpreter rounds to fp8 wrongly."""
    import torch

    groups = x.float().unflatten(-1, (-1, group))
    scales = groups.abs().amax(-1).clamp(min=1e-10) / 448
    is_amd = os.environ.get("STAND_IN_TARGET") == "gfx942"
    fp8 = torch.float8_e4m3fnuz if is_amd else torch.float8_e4m3fn
    return (groups / scales.unsqueeze(-1)).flatten(-2).to(fp8), scales


def complete_vllm(module):
    import torch

    def vllm_align(ids, experts, block, slots, owners, total, local_ids, _):
        ids = ids if local_ids is None else local_ids[ids]
        align(ids, range(experts), block, slots, owners, total)

    def silu_and_mul(out, x):
        gate, values = x.float().chunk(2, -1)
        out.copy_(torch.nn.functional.silu(gate) * values)

    def moe_sum(x, out, *_):
        out.copy_(x.float().sum(1))

    for name, arguments, function in (
        (
            "_moe_C::moe_align_block_size",
            "Tensor ids, int experts, int block, Tensor(a!) slots, Tensor(b!) owners, "
            "Tensor(c!) total, Tensor? map, Tensor(d!)? scatter",
            vllm_align,
        ),
        ("_C::silu_and_mul", "Tensor(a!) out, Tensor x", silu_and_mul),
        ("_moe_C::moe_sum", "Tensor x, Tensor(a!) out, Tensor? ids, Tensor? map", moe_sum),
    ):
        torch.library.define(name, f"({arguments}) -> ()")
        torch.library.impl(name, "cpu", function)
    platform, target = module.current_platform, os.environ.get("STAND_IN_TARGET")
    platform.get_device_name = device_name
    if target == "sm_90":
        platform.is_cuda = lambda: True
        platform.is_device_capability = platform.is_device_capability_family = lambda n: n == 90
    elif target == "gfx942":
        platform.fp8_dtype = lambda: torch.float8_e4m3fnuz
    sys.modules[f"{module.__package__}.utils"].per_token_group_quant_fp8 = quantize


def complete_sglang(module):
    from unittest.mock import MagicMock

    import torch
    from transformers.utils import is_torchvision_available

    # Its first group is for tokens whose expert is on another GPU.
    def sglang_align(ids, groups, block, slots, owners, total, *_):
        align(ids, range(-1, groups - 1), block, slots, owners, total)

    sys.modules[f"{module.__name__}.moe_align_block_size"].sgl_moe_align_block_size = sglang_align
    module.fused_moe_triton_config.get_device_name = device_name
    sys.modules[
        "sglang.kernels.ops.moe.fused_moe_triton_kernels"
    ].per_token_group_quant_fp8 = quantize
    # The entry point is Python, but is registered for CUDA alone.
    entry = torch.ops.sglang.outplace_fused_experts.default
    cuda = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    torch.library.impl(entry.name(), "cpu", partial(entry.redispatch, cuda))
    # It would look for vLLM's CUDA kernels before it uses PyTorch's.
    module.fused_moe._has_vllm_ops = False
    # Its settings import every model's, and a few of those import torchvision, whose published
    # build needs a PyTorch with CUDA. Transformers remembers that there was none.
    is_torchvision_available()
    for name in ("", ".transforms", ".transforms.functional"):
        sys.modules[f"torchvision{name}"] = MagicMock()


COMPLETIONS = {
    "vllm.model_executor.layers.fused_moe.fused_moe": complete_vllm,
    "sglang.srt.layers.moe.moe_runner.triton_utils": complete_sglang,
}


class AfterImport:
    @staticmethod
    def find_spec(name, path, target=None):
        if name == "vllm":
            # Otherwise it turns Triton off when it finds no driver.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if name not in COMPLETIONS:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), COMPLETIONS[name](module))
        return spec


sys.meta_path.insert(0, AfterImport)
