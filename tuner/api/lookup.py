"""`load_defaults`. It is apart from `fit_defaults` so that it imports no search code."""

import os
from pathlib import Path

from pydantic import ValidationError

from tiletune.common.errors import InputError
from tiletune.common.user_files import parse_json, read_text
from tiletune.selectors.lookup import Defaults
from tiletune.selectors.selector import (
    SCHEMA_VERSION,
    Selector,
)

_MAX_FILE_MIB = 256


def load_defaults(path: str | os.PathLike[str]) -> Defaults:
    """Reads what `export(format="json")` wrote."""
    document = parse_json(read_text(Path(path), max_mib=_MAX_FILE_MIB), Path(path))
    if not isinstance(document, dict) or document.get("format") != "tiletune":
        raise InputError(f"{path} is not a JSON export of tiletune's.")
    if document.get("schema_version") != SCHEMA_VERSION:
        version = document.get("schema_version")
        raise InputError(f"{path} has the schema {version}. Upgrade tiletune to read it.")
    try:
        return Defaults([Selector.model_validate(each) for each in document["defaults"]])
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "an entry"
        raise InputError(f"{path} is damaged: in its defaults, {place}: {first['msg']}.") from None
    except (InputError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
