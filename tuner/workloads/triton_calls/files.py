"""Recorded calls. Each is a zip file that holds code, as a job's script does."""

import io
import json
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import cloudpickle
import numpy as np

from tiletune.backends.triton.call import Call
from tiletune.backends.triton.contents import OnHost
from tiletune.backends.triton.packing import NotPortableError, PackedCall, pack
from tiletune.backends.triton.tensors import Layout, Region, View
from tiletune.backends.triton.workload import CallSignature, TritonWorkload
from tiletune.common.atomic_write import write_atomically
from tiletune.common.errors import InputError, StorageError
from tiletune.common.hashing import fingerprint
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.workload import Problem
from tiletune.workloads.triton_calls.choices import Offer

FORMAT = 1
# Larger regions are kept as a sample of their elements. Integers may be indices that must agree
# with one another, so more of those are kept.
_WHOLE_FLOAT_BYTES, _WHOLE_BYTES = 64 << 10, 16 << 20
_SAMPLE_ELEMENTS = 4096
_MAX_ENTRY_BYTES = 4 << 30
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
DEFAULT_FOLDER = Path("tiletune.calls")


def named_folder() -> Path | None:
    return Path(named) if (named := os.environ.get("TILETUNE_CALLS")) else None


def path_of(workload: TritonWorkload) -> Path:
    signature, problem = workload.signature, workload.problem
    # The source is left out, so that an edited kernel replaces its earlier record.
    unique = fingerprint(asdict(problem), signature.variant)[:12]
    words = [problem.workload[:100], format_shape(problem.shape)[:100], unique]
    name = re.sub(r"[^A-Za-z0-9_-]", "_", "-".join(filter(None, words)))
    return (named_folder() or DEFAULT_FOLDER) / f"{name}.call"


def _is_kept_whole(region: Region) -> bool:
    limit = _WHOLE_FLOAT_BYTES if "float" in region.dtype_name else _WHOLE_BYTES
    return region.nbytes <= limit or not region.dtype_name


def _own_elements(layout: Layout, number: int) -> bytes:
    """What lies between the elements of a slice may be anybody's, and is left out."""
    import torch

    from tiletune.backends.triton.pieces import as_bits

    region, tensors = layout.regions[number], layout.tensors(number)
    if not _is_kept_whole(region):
        tensor = max(tensors, key=lambda each: each.numel()).detach()
        drawn = np.random.default_rng(0).integers(tensor.numel(), size=_SAMPLE_ELEMENTS)
        places = tuple(map(torch.from_numpy, np.unravel_index(drawn, tuple(tensor.shape))))
        return bytes(as_bits(tensor)[places].cpu().numpy().tobytes())
    # The margin keeps each type at a multiple of its size.
    memory = torch.zeros(region.address + region.nbytes, dtype=torch.uint8)[region.address :]
    for tensor in tensors:
        view = layout.view(tensor).distinct
        as_bits(view.of_bytes(memory)).copy_(
            as_bits(tensor.detach().as_strided(view.shape, view.strides))
        )
    return bytes(memory.numpy().tobytes())


def save(workload: TritonWorkload, offer: Offer, call: Call) -> None:
    # Of a tensor that a grid or a hook has captured, only the shape is kept.
    packed, layout = pack(call, margin=0, captured_bytes=0)
    path = path_of(workload)
    try:
        rules = cloudpickle.dumps(dict(offer.rules))
    except Exception as error:
        raise NotPortableError(f"{type(error).__name__}: {error}") from None
    # Under the interpreter all tensors are on the host, and on a GPU none of them is to be.
    is_mixed = not all(each.on_host for each in packed.regions)
    document = {
        "format": FORMAT,
        "python": _PYTHON,
        "signature": asdict(workload.signature),
        "offer": asdict(replace(offer, rules={})),
        "views": [asdict(each) for each in packed.views],
        "regions": [asdict(replace(e, on_host=e.on_host and is_mixed)) for e in packed.regions],
        "arguments": packed.arguments,
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("call.json", json.dumps(document))
        archive.writestr("code.pickle", packed.code)
        archive.writestr("checking.pickle", packed.checking)
        archive.writestr("rules.pickle", rules)
        for number in range(len(packed.regions)):
            archive.writestr(f"region-{number}", _own_elements(layout, number))
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot make the folder {path.parent}: {error.strerror}.") from None
    write_atomically(path, data.getvalue(), private=True)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            if any(each.file_size > _MAX_ENTRY_BYTES for each in archive.infolist()):
                raise InputError(f"{path} holds a tensor of more than 4 GiB, which is the limit.")
            yield archive
    except InputError:
        raise
    # Damage shows as any of a dozen exceptions.
    except Exception as error:
        raise InputError(
            f"{path} is not a recorded call, or is damaged ({type(error).__name__}: {error}). "
            "Record it again."
        ) from None


def _read(path: Path) -> TritonWorkload:
    with _opened(path) as archive:
        document = json.loads(archive.read("call.json"))
        if document["format"] != FORMAT:
            raise InputError(f"{path} was recorded by a newer tiletune. Upgrade it.")
        if (python := document["python"]) != _PYTHON:
            raise InputError(
                f"{path} holds functions of Python {python}, and this is {_PYTHON}. "
                "Tune it with the Python that recorded it."
            )
        signed = document["signature"]
        problem = Problem(**signed["problem"] | {"shape": tuple(signed["problem"]["shape"])})
        offer = Offer(
            **document["offer"] | {"rules": cloudpickle.loads(archive.read("rules.pickle"))}
        )
        packed = PackedCall(
            code=archive.read("code.pickle"),
            checking=archive.read("checking.pickle"),
            views=tuple(
                View(**each | {"shape": tuple(each["shape"]), "strides": tuple(each["strides"])})
                for each in document["views"]
            ),
            regions=tuple(Region(**each) for each in document["regions"]),
            arguments=document["arguments"],
        )
        signature = CallSignature(
            **{n: signed[n] for n in signed.keys() & CallSignature.__annotations__}
        )
        signature, choices = replace(signature, problem=problem), offer.choices()

    def contents() -> list[OnHost]:
        with _opened(path) as archive:
            return [
                OnHost(np.frombuffer(archive.read(f"region-{number}"), np.uint8), region.itemsize)
                for number, region in enumerate(packed.regions)
            ]

    return TritonWorkload(
        signature=signature, choices=choices, pack=lambda: packed, contents=contents
    )


def load(path: Path, shape: Shape | None) -> list[TritonWorkload]:
    """One file, or all in a folder."""
    found = [_read(each) for each in (sorted(path.glob("*.call")) if path.is_dir() else [path])]
    wanted = [each for each in found if shape in (None, each.problem.shape)]
    if not wanted:
        which = f" of the shape {format_shape(shape)}" if shape else ""
        raise InputError(f"{path} holds no call{which}. TILETUNE_MODE=record notes them.")
    # A search of a space goes outward from the list, which the kernel's other calls then know.
    firsts = {each.signature.source_hash: each for each in reversed(wanted)}
    for each in firsts.values():
        is_whole_space = len(each.choices.listed) >= each.choices.budget
        each.starts = () if is_whole_space else each.choices.listed
    return wanted
