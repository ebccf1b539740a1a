"""Reads a file of results, in whichever of the formats it is."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from tiletune.backends.replay.recording import Recording
from tiletune.backends.replay.tables import read_table
from tiletune.common.errors import InputError
from tiletune.common.user_files import read_text
from tiletune.spaces.shapes import Shape, format_shape

MAX_FILE_MIB = 1024
_MAX_KEPT_CHARACTERS = 32 << 20
_SUFFIXES = re.compile(r"(\.(gz|csv|tsv|txt|json|cache|t4))+$", re.IGNORECASE)


def load(path: Path, shape: Shape | None = None) -> list[Recording]:
    text = read_text(path, max_mib=MAX_FILE_MIB)
    found = (
        _parse(path, text) if len(text) > _MAX_KEPT_CHARACTERS else _kept(path, text, Path.cwd())
    )
    found = [each for each in found if each.rows and shape in (None, each.problem.shape)]
    if not found:
        for_shape = f" for the shape {format_shape(shape)}" if shape else ""
        raise InputError(f"{path} holds no results{for_shape}.")
    return found


@lru_cache(maxsize=1)
def _kept(path: Path, text: str, working_folder: Path) -> Sequence[Recording]:
    """A fit or an export asks for the same file once for each of its shapes."""
    return _parse(path, text)


def _parse(path: Path, text: str) -> Sequence[Recording]:
    name = _SUFFIXES.sub("", path.name) or path.name
    if re.match(r"\s*<(\?xml|TuningData)", text):
        raise InputError(f"{path} is XML. Have KTT save its results as JSON.")
    if _is_json(path, text):
        from tiletune.backends.replay.documents import read_document

        return read_document(text, path, name)
    return read_table(text, path, name)


def _is_json(path: Path, text: str) -> bool:
    """The contents decide where they can. A table's title may start with a bracket too."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return bool(re.match(r'\s*(\{\s*"|\[\[)', text))
    has_keys = suffix == ".json" and re.search(r'"\s*:|\A\s*\Z', text)
    return bool(has_keys or re.match(r"\s*[{\[]", text))
