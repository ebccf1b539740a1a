# /// script
# dependencies = [
#     "iree-base-compiler==3.14.*", "iree-base-runtime==3.14.*", "iree-turbine", "onnx",
#     "onnxruntime", "onnxscript", "safetensors", "torch==2.13.0", "transformers",
# ]
# ///
"""Makes the public models of the benchmarks, from huggingface.co.

    uv run --script scripts/make_models.py FOLDER [NAME...]

It runs in an environment of its own, which keeps PyTorch out of the project's.
For each model it writes the file that a user would tune, an ONNX file for ONNX Runtime, and
inputs and expected outputs as NAME.SIZE.inputN.npy and NAME.SIZE.expectedN.npy.
"""

import shutil
import sys
from functools import partial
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
GPT2_LENGTH = ENCODER_LENGTH = 128
_TEXT = "A tuner searches the tile sizes of each kernel, checks every answer, and keeps the best. "


def _save(folder, prefix, inputs, outputs):
    for role, arrays in (("input", inputs), ("expected", outputs)):
        for place, array in enumerate(arrays):
            np.save(folder / f"{prefix}.{role}{place}.npy", np.asarray(array))


def _tokens(repository, length):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    return tokenizer(_TEXT * 20, truncation=True, max_length=length, return_tensors="np")


def make_minilm(folder, name="minilm", file="model.onnx"):
    """As it is published, with dynamic shapes."""
    path = folder / f"{name}.onnx"
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), path)
    session = onnxruntime.InferenceSession(path)
    for length in MINILM_LENGTHS:
        tokens = _tokens("sentence-transformers/all-MiniLM-L6-v2", length)
        inputs = {each.name: tokens[each.name].astype(np.int64) for each in session.get_inputs()}
        _save(folder, f"{name}.{length}", inputs.values(), session.run(None, inputs))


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


class _FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[0]


@torch.no_grad()
def _export_onnx(folder, name, size, model, inputs):
    """With static shapes, and PyTorch's output as the expected one."""
    model.eval()
    _save(folder, f"{name}.{size}", inputs, [model(*inputs)])
    torch.onnx.export(model, inputs, folder / f"{name}.onnx", external_data=False, verbose=False)


@torch.no_grad()
def _export(folder, name, size, model, inputs):
    _export_onnx(folder, name, size, model, inputs)
    aot.export(model, *inputs).save_mlir(folder / f"{name}.mlirbc")


def _noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def make_resnet50(folder):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    _export_onnx(folder, "resnet50", 224, _FirstOutput(model), (_noise(1, 3, 224, 224),))


def make_encoder(folder, name, repository):
    """It takes tokens and their mask, and returns the last hidden state."""
    tokens = _tokens(repository, ENCODER_LENGTH)
    inputs = tuple(torch.from_numpy(tokens[each]) for each in ("input_ids", "attention_mask"))
    model = transformers.AutoModel.from_pretrained(repository, dtype=torch.float32)
    _export_onnx(folder, name, ENCODER_LENGTH, _FirstOutput(model), inputs)


def make_whisper(folder):
    """Only its encoder."""
    model = transformers.AutoModel.from_pretrained("openai/whisper-tiny", dtype=torch.float32)
    _export_onnx(folder, "whisper", 3000, _FirstOutput(model.encoder), (_noise(1, 80, 3000),))


def make_resnet18(folder):
    model = _ResNet18()
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model.load_state_dict(load_file(weights))
    _export(folder, "resnet18", 224, model, (_noise(1, 3, 224, 224),))


def make_distilgpt2(folder):
    repository = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float16)
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.LayerNorm):
            model.set_submodule(name, _WideNorm(module))
    tokens = torch.from_numpy(_tokens(repository, GPT2_LENGTH)["input_ids"])
    hidden = torch.full((1, 1, GPT2_LENGTH, GPT2_LENGTH), -torch.inf, dtype=torch.float16)
    _export(folder, "distilgpt2", GPT2_LENGTH, _Logits(model), (tokens, hidden.triu(1)))


MAKERS = {
    "minilm": make_minilm,
    "minilm_quantized": partial(make_minilm, name="minilm_quantized", file="model_quantized.onnx"),
    "minilm_static": partial(
        make_encoder, name="minilm_static", repository="sentence-transformers/all-MiniLM-L6-v2"
    ),
    "distilbert": partial(
        make_encoder, name="distilbert", repository="distilbert/distilbert-base-uncased"
    ),
    "distilgpt2": make_distilgpt2,
    "resnet18": make_resnet18,
    "resnet50": make_resnet50,
    "whisper": make_whisper,
}

if __name__ == "__main__":
    destination = Path(sys.argv[1])
    destination.mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[2:] or MAKERS:
        MAKERS[chosen](destination)
