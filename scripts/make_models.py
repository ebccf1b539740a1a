# /// script
# dependencies = [
#     "iree-base-compiler==3.14.*", "iree-base-runtime==3.14.*", "iree-turbine", "onnx",
#     "onnxruntime", "onnxscript", "safetensors", "torch==2.13.0", "transformers",
# ]
# ///
"""Makes the three public models of the `models` benchmark, from huggingface.co.

    uv run --script scripts/make_models.py FOLDER [NAME...]

It runs in an environment of its own, which keeps PyTorch out of the project's.
For each model it writes the file that a user would tune, an ONNX file for ONNX Runtime, and
inputs and expected outputs as NAME.SIZE.inputN.npy and NAME.SIZE.expectedN.npy.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from iree.turbine import aot
from safetensors.torch import load_file
from torch import nn

MINILM_LENGTHS = (128, 37)
GPT2_LENGTH = 128
_TEXT = "A tuner searches the tile sizes of each kernel, checks every answer, and keeps the best. "


def _save(folder, prefix, inputs, outputs):
    for role, arrays in (("input", inputs), ("expected", outputs)):
        for place, array in enumerate(arrays):
            np.save(folder / f"{prefix}.{role}{place}.npy", np.asarray(array))


def _tokens(repository, length):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    return tokenizer(_TEXT * 20, truncation=True, max_length=length, return_tensors="np")


def make_minilm(folder):
    path = folder / "minilm.onnx"
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    session = onnxruntime.InferenceSession(path)
    for length in MINILM_LENGTHS:
        tokens = _tokens("sentence-transformers/all-MiniLM-L6-v2", length)
        inputs = {each.name: tokens[each.name].astype(np.int64) for each in session.get_inputs()}
        _save(folder, f"minilm.{length}", inputs.values(), session.run(None, inputs))


class _Block(nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        stride = filters // channels
        self.conv1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(filters), nn.BatchNorm2d(filters)
        shortcut = [nn.Conv2d(channels, filters, 1, stride, bias=False), nn.BatchNorm2d(filters)]
        self.downsample = nn.Sequential(*(shortcut if stride > 1 else []))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class _ResNet18(nn.Module):
    """With the names of timm's checkpoint. timm itself would bring in torchvision."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        for number, filters in enumerate((64, 128, 256, 512), 1):
            blocks = _Block(max(filters // 2, 64), filters), _Block(filters, filters)
            self.add_module(f"layer{number}", nn.Sequential(*blocks))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class _Logits(nn.Module):
    """The exporter cannot trace the making of the causal mask, so that is an argument."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, mask):
        return self.model(tokens, attention_mask=mask, use_cache=False).logits


class _WideNorm(nn.Module):
    """Sums in f32, as PyTorch's own kernel does.

    IREE keeps an f16 norm in f16, where GPT-2's squares overflow and the logits come out wrong.
    """

    def __init__(self, norm):
        super().__init__()
        self.norm = norm.float()

    def forward(self, x):
        return self.norm(x.float()).half()


@torch.no_grad()
def _export(folder, name, size, model, inputs):
    model.eval()
    _save(folder, f"{name}.{size}", inputs, [model(*inputs)])
    aot.export(model, *inputs).save_mlir(folder / f"{name}.mlirbc")
    torch.onnx.export(model, inputs, folder / f"{name}.onnx", external_data=False, verbose=False)


def make_resnet18(folder):
    model = _ResNet18()
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model.load_state_dict(load_file(weights))
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    _export(folder, "resnet18", 224, model, (image,))


def make_distilgpt2(folder):
    repository = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float16)
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.LayerNorm):
            model.set_submodule(name, _WideNorm(module))
    tokens = torch.from_numpy(_tokens(repository, GPT2_LENGTH)["input_ids"])
    hidden = torch.full((1, 1, GPT2_LENGTH, GPT2_LENGTH), -torch.inf, dtype=torch.float16)
    _export(folder, "distilgpt2", GPT2_LENGTH, _Logits(model), (tokens, hidden.triu(1)))


MAKERS = {"minilm": make_minilm, "resnet18": make_resnet18, "distilgpt2": make_distilgpt2}

if __name__ == "__main__":
    destination = Path(sys.argv[1])
    destination.mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[2:] or MAKERS:
        MAKERS[chosen](destination)
