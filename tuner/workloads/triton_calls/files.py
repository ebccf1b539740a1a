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

from tiletune.backends.triton.packing import NotPortableError, PackedCall
from tiletune.backends.triton.tensors import Layout, Region, View
from tiletune.backends.triton.workload import Signature, TritonWorkload
from tiletune.common.atomic_write import write_atomically
from tiletune.common.errors import InputError, StorageError
from tiletune.common.hashing import fingerprint
from tiletune.spaces.dtypes import Array
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.workload import Problem
from tiletune.workloads.triton_calls.choices import Offer

FORMAT = 1
# Larger regions are kept as a sample of their elements. Integers may be indices that must agree
# with one another, so more of those are kept.
_WHOLE_FLOAT_BYTES, _WHOLE_BYTES = 64 << 10, 16 << 20
_MAX_ENTRY_BYTES = 4 << 30
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def calls_folder() -> Path:
    return Path(os.environ.get("TILETUNE_CALLS") or "tiletune.calls")


def path_of(workload: TritonWorkload) -> Path:
    signature, problem = workload.signature, workload.problem
    # The source is left out, so that an edited kernel replaces its earlier record.
    unique = fingerprint(asdict(problem), signature.variant)[:12]
    words = [problem.workload[:100], format_shape(problem.shape)[:100], unique]
    return calls_folder() / f"{re.sub(r'[^A-Za-z0-9_-]', '_', '-'.join(filter(None, words)))}.call"


def _is_kept_whole(region: Region) -> bool:
    limit = _WHOLE_FLOAT_BYTES if "float" in region.dtype_name else _WHOLE_BYTES
    return region.nbytes <= limit or not region.dtype_name


def save(workload: TritonWorkload, offer: Offer, layout: Layout) -> None:
    packed, path = workload.packed, path_of(workload)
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
        for number, region in enumerate(packed.regions):
            contents = layout.contents(number, sampled=not _is_kept_whole(region))
            archive.writestr(f"region-{number}", contents.tobytes())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot make the folder {path.parent}: {error.strerror}.") from None
    write_atomically(path, data.getvalue())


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
        signature, choices = Signature(**signed | {"problem": problem}), offer.choices()

    def contents() -> list[Array]:
        with _opened(path) as archive:
            entries = (archive.read(f"region-{number}") for number in range(len(packed.regions)))
            return [np.frombuffer(each, np.uint8) for each in entries]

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
