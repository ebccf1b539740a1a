"""Selectors as a header for C99 and C++."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tiletune.db.records import config_key
from tiletune.exports.request import Export, ExportRequest
from tiletune.exports.selectors import render_code, term_code
from tiletune.selectors.plans import PlanTerms, ValueTerms
from tiletune.selectors.selector import Option, Selector
from tiletune.spaces.config import Config, Value, format_config
from tiletune.spaces.symbols import Term

_PATTERNS = {
    "and": "({} && {})",
    "or": "({} || {})",
    "if": "(0 != {} ? {} : {})",
    **{name: f"tiletune_{name}_({{}}, {{}})" for name in ("min", "max", "gcd")},
    **{
        name: f"tiletune_{function}_({{}}, {{}}, &bad)"
        for name, function in zip(
            ("+", "-", "*", "//", "%"), ("add", "sub", "mul", "div", "mod"), strict=True
        )
    },
}


def render(request: ExportRequest) -> Export:
    return render_code(
        request,
        "defaults.h.jinja",
        code=partial(term_code, patterns=_PATTERNS),
        literal=_string,
        comment=lambda text: re.sub(r"[^ -~]|[*?\\]", "_", text),
        number=_number,
        spelled=format_config,
        json=json.dumps,
        giving=_giving,
        builds=_builds,
        listings=_listings,
        config_id=_config_id,
    )


def _string(value: Value) -> str:
    return _bytes(str(value).encode())


def _bytes(data: bytes) -> str:
    """Octal escapes, since a hexadecimal one would swallow the digits after it."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], data)
    return f'"{escaped.decode()}"'


def _number(value: Value) -> str:
    return "0, 0.0" if isinstance(value, str) else f"{int(value)}, {float(value)!r}"


def _giving(value: ValueTerms, type_name: str) -> str:
    """The statements that set a scalar. A number that its type cannot hold sets `bad`."""
    if value.number is None:
        data = bytes.fromhex(value.data)
        return f"tiletune_give_(out, {_bytes(data)}, {len(data)});"
    code = term_code(value.number, _PATTERNS)
    if type_name in ("f32", "f64"):
        c_type = "float" if type_name == "f32" else "double"
    elif type_name == "bool":
        c_type, code = "uint8_t", f"(0 != {code})"
    else:
        sign, bits = ("u", 64) if type_name == "pointer" else (type_name[0], int(type_name[1:]))
        c_type, most = f"{sign.strip('i')}int{bits}_t", min(2 ** (bits - (sign == "i")), 2**63) - 1
        least = 0 if sign == "u" else f"-{most} - 1"
        code = f"tiletune_within_({code}, {least}, {most}, &bad)"
    return f"const {c_type} value = ({c_type}){code}; tiletune_give_(out, &value, sizeof value);"


class _Build(NamedTuple):
    """The selector's config at `position`, with those of its plans that are built alike."""

    place: int
    position: int
    option: Option


def _builds(selector: Selector) -> list[_Build]:
    """A tiletune_config has one set of flags and sources, so a config may need several."""
    found: list[_Build] = []
    for position, option in enumerate(selector.configs):
        groups: dict[str, list[PlanTerms]] = {}
        for plan in option.plans:
            groups.setdefault(repr((plan.flags, plan.prelude, plan.sources)), []).append(plan)
        for plans in groups.values() or [[]]:
            rules = option.rules | ({"built_so": _any_holds(plans)} if len(groups) > 1 else {})
            part = option.model_copy(update={"plans": plans, "rules": rules})
            found.append(_Build(len(found), position, part))
    return found


def _any_holds(plans: Sequence[PlanTerms]) -> Term:
    half = len(plans) // 2
    return ["or", _any_holds(plans[:half]), _any_holds(plans[half:])] if half else plans[0].when


def _config_id(config: Config) -> int:
    return int(config_key(config)[:15], 16)


class _Listing(NamedTuple):
    """A problem's configs on all devices. `words` end the names of its macros."""

    name: str
    words: list[str]
    parameters: list[str]
    rows: list[list[str]]
    sha256: str


def _listings(selectors: Sequence[tuple[Selector, list[str]]]) -> Iterator[_Listing]:
    options: dict[str, list[Option]] = {}
    words = {}
    for selector, names in selectors:
        options.setdefault(names[0], []).extend(selector.configs)
        ends = (re.sub(r"\W+", "_", e, flags=re.ASCII) for e in (names[0], names[-1]))
        words[names[0]] = list(dict.fromkeys(ends))
    uses = Counter(word for each in words.values() for word in each)
    for name, found in options.items():
        configs = {_config_id(each.config): each.config for each in found}
        parameters = sorted({parameter for each in configs.values() for parameter in each})
        rows = [
            [str(id), *(_token(each.get(parameter, "")) for parameter in parameters)]
            for id, each in configs.items()
        ]
        hashes = {next(iter(e.sources.values()), "") for each in found for e in each.plans}
        own = [word for word in words[name] if uses[word] == 1]
        yield _Listing(name, own, parameters, rows, hashes.pop() if len(hashes) == 1 else "")


def _token(value: Value) -> str:
    """As in its #define line. Text that a macro's argument cannot hold becomes a string."""
    text = str(int(value) if isinstance(value, bool) else value)
    return text if re.fullmatch(r"[\w .:<>*+-]*", text, re.ASCII) else _string(text)
