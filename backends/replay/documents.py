"""Reads results in JSON, by the reader of the tool that wrote them."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from tiletune.backends.replay.entries import cause_of
from tiletune.backends.replay.kernel_tuner_cache import read_cache
from tiletune.backends.replay.ktt_results import read_ktt
from tiletune.backends.replay.recording import MAX_RESULTS, Recording, require_few_results
from tiletune.backends.replay.t4_results import read_t4
from tiletune.common.errors import InputError, located
from tiletune.common.user_files import parse_json

# Each format is known by a key of its own.
_READERS = {"cache": read_cache, "results": read_t4, "Results": read_ktt}
_OTHER_FILES = {
    "ConfigurationSpace": "a T1 job, which holds no results",
    "winners": "an export of winners, which holds no trials. Export with --format csv or t4",
}


def read_document(text: str, path: Path, name: str) -> list[Recording]:
    """`name` stands in for a workload or a device that the file does not give."""
    # Twice the limit leaves room for metadata. Each reader then counts its results exactly.
    if text.count(",") > 2 * MAX_RESULTS:
        with located(str(path)):
            require_few_results(_outer_items(text) // 2)
    document = _parse(text, path)
    keys = document if isinstance(document, dict) else ()
    for key, read in _READERS.items():
        if key in keys:
            try:
                return read(document, path, name)
            except (InputError, ValidationError) as error:
                raise InputError(f"{path}: {cause_of(error)}.") from None
    kinds = (kind for key, kind in _OTHER_FILES.items() if key in keys)
    unknown = "neither a Kernel Tuner cache, a T4 file nor KTT's results"
    raise InputError(f"{path} is {next(kinds, unknown)}.")


def _outer_items(text: str) -> int:
    """Counts the items of the two outer levels, without the memory that parsing them takes."""
    unescaped = text.replace("\\\\", "").replace('\\"', "").encode()
    others = bytes(set(range(256)) - set(b'[]{},"'))
    marks = np.frombuffer(unescaped.translate(bytes.maketrans(b"{}", b"[]"), others), np.uint8)
    marks = marks[~np.logical_xor.accumulate(marks == ord('"'))]
    depths = np.cumsum((marks == ord("[")).astype(np.int8) - (marks == ord("]")), dtype=np.int16)
    return int(np.count_nonzero((marks == ord(",")) & (depths <= 2)))


def _parse(text: str, path: Path) -> Any:
    """Kernel Tuner closes a cache only when its run ends well, and may write an entry twice."""
    if '"tune_params_keys"' not in text:
        return parse_json(text, path)
    try:
        return parse_json(text, path, last_key_wins=True)
    except InputError:
        with contextlib.suppress(InputError):
            return parse_json(text.rstrip().removesuffix(",") + "}}", path, last_key_wins=True)
        raise
