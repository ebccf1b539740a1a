"""Reads a file of results, in whichever of the formats it is."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from tiletune.backends.replay.recording import NO_HINTS, Recording, TableHints
from tiletune.backends.replay.tables import read_table
from tiletune.common.errors import InputError
from tiletune.common.sheets import MAX_CELLS
from tiletune.common.user_files import read_chunks, read_text
from tiletune.spaces.shapes import Shape, format_shape

MAX_FILE_MIB = 1024
# Real results pack far less than this. Any file may unpack to _SMALL_MIB, whatever its ratio.
_MAX_PACKING_RATIO, _SMALL_MIB = 200, 16
_MAX_KEPT_CHARACTERS = 32 << 20
_SUFFIXES = re.compile(r"(\.(gz|csv|tsv|txt|json|cache|t4))+$", re.IGNORECASE)


def load(path: Path, shape: Shape | None = None, hints: TableHints = NO_HINTS) -> list[Recording]:
    # A pipe can be read only once.
    if path.is_file():
        _require_modest(path)
    text = read_text(path, max_mib=MAX_FILE_MIB)
    is_kept = len(text) <= _MAX_KEPT_CHARACTERS
    found = _kept(path, text, hints, Path.cwd()) if is_kept else _parse(path, text, hints)
    found = [each for each in found if each.rows and shape in (None, each.problem.shape)]
    if not found:
        for_shape = f" for the shape {format_shape(shape)}" if shape else ""
        raise InputError(f"{path} holds no results{for_shape}.")
    return found


def _require_modest(path: Path) -> None:
    """Goes through the file without keeping it, so that a refusal takes no memory."""
    max_mib = max(_SMALL_MIB, _MAX_PACKING_RATIO * path.stat().st_size >> 20)
    values = 0
    for mib, chunk in enumerate(read_chunks(path, max_mib=MAX_FILE_MIB)):
        values += max(map(chunk.count, (b",", b";", b"|")))
        if values > MAX_CELLS:
            raise InputError(f"{path} is too large: the limit is {MAX_CELLS:,} values.")
        if mib == max_mib:
            raise InputError(
                f"{path} unpacks to more than {_MAX_PACKING_RATIO} times its size, which is the "
                "limit. If it really holds results, unpack it first."
            )


@lru_cache(maxsize=1)
def _kept(path: Path, text: str, hints: TableHints, working_folder: Path) -> Sequence[Recording]:
    """A fit or an export asks for the same file once for each of its shapes."""
    return _parse(path, text, hints)


def _parse(path: Path, text: str, hints: TableHints) -> Sequence[Recording]:
    name = _SUFFIXES.sub("", path.name) or path.name
    if re.match(r"\s*<(\?xml|TuningData)", text):
        raise InputError(f"{path} is XML. Have KTT save its results as JSON.")
    if not _is_json(path, text):
        return read_table(text, path, name, hints)
    if hints != NO_HINTS:
        raise InputError(f"{path} is JSON. Only a table takes --unit, --time-column or --decimal.")
    from tiletune.backends.replay.documents import read_document

    return read_document(text, path, name)


def _is_json(path: Path, text: str) -> bool:
    """The contents decide where they can. A table's title may start with a bracket too."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return bool(re.match(r'\s*(\{\s*"|\[\[)', text))
    has_keys = suffix == ".json" and re.search(r'"\s*:|\A\s*\Z', text)
    return bool(has_keys or re.match(r"\s*[{\[]", text))
