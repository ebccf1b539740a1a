"""Reads a file that a user names, within a limit of size."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tiletune.common.errors import InputError

MODEL_SUFFIXES = (".mlir", ".mlirbc", ".onnx")


def read_text(path: Path, *, max_mib: int) -> str:
    """UTF-8, with or without a byte-order mark."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save its sheet as CSV, in UTF-8.")
    try:
        return read_bytes(path, max_mib=max_mib).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None


def read_bytes(path: Path, *, max_mib: int) -> bytes:
    data = io.BytesIO()
    data.writelines(read_chunks(path, max_mib=max_mib))
    return data.getvalue()


def read_chunks(path: Path, *, max_mib: int) -> Iterator[bytes]:
    """A MiB at a time. A name that ends in .gz is unpacked."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            for count, chunk in enumerate(iter(lambda: file.read(1 << 20), b"")):
                if count == max_mib:
                    raise InputError(f"{path} is too large: the limit is {max_mib:,} MiB of text.")
                yield chunk
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}.") from None


def _with_distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if found[key] != value:
                raise InputError(f"the key {key!r} is given twice, with different values")
    return found


def parse_json(text: str, path: Path, *, last_key_wins: bool = False) -> Any:
    try:
        return json.loads(text, object_pairs_hook=None if last_key_wins else _with_distinct_keys)
    except InputError as error:
        raise InputError(f"{path}: {error}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.") from None
