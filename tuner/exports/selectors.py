"""What the formats that hold selectors share: finding them, and writing their terms as code."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import jinja2

from tiletune.backends import find_backend
from tiletune.common.errors import InputError, NoResultError, UnavailableError
from tiletune.common.hashing import fingerprint
from tiletune.exports.request import Export, ExportRequest
from tiletune.search.settings import Settings
from tiletune.selectors.families import Family
from tiletune.selectors.fitting import Fitter
from tiletune.selectors.guards import Guards
from tiletune.selectors.plans import FORMATS
from tiletune.selectors.selector import MAX_ELEMENTS, Selector, lookup_names
from tiletune.spaces.config import COMPILERS_CHOICE, is_compilers_choice
from tiletune.spaces.symbols import Term
from tiletune.workloads.loading import rebuild_workload

# Of the header and the Python module. Headers go together only if they share it.
CODE_VERSION = 4
# A header leaves a larger struct to its caller.
_MAX_SCALAR_BYTES = 64


def fitter_for(request: ExportRequest) -> Fitter:
    stale = request.selection.include_stale
    return Fitter(request.detector, Settings(db=request.db), include_stale=stale)


def exportable_selectors(request: ExportRequest) -> tuple[list[Selector], list[str]]:
    """Fits those that were not fitted to today's winners. Notes say what is left out."""
    fitter = fitter_for(request)
    families, notes = fitter.families(request.selection)
    selectors = []
    for family in families:
        try:
            selector, objections = fitter.exportable(family)
        except (InputError, NoResultError, UnavailableError) as error:
            notes.append(f"No defaults for {family}. {error}")
        else:
            selectors.append(_with_default(selector, family))
            notes += [*objections, *_missing_plans(selector)]
    return selectors, notes + _notes_on_variants(selectors)


def _with_default(selector: Selector, family: Family) -> Selector:
    """An operation's default changes with the shape, so its fallback stands in for that."""
    setup = family.setup
    if setup.is_recorded:
        return selector
    default = next(e.verdict.default_config for e in family.winners if e.setup == setup)
    if default and is_compilers_choice(default):
        default = COMPILERS_CHOICE
    elif not (setup.variant or setup.origin):
        with suppress(InputError, UnavailableError):
            default = Guards(rebuild_workload(setup), setup).last_resort
    places = (place for place, each in enumerate(selector.configs) if each.config == default)
    return selector.model_copy(update={"default": next(places, None)})


def _missing_plans(selector: Selector) -> Iterator[str]:
    plans = [plan for each in selector.configs for plan in each.plans]
    is_users_kernel = selector.variant and selector.checked_against != "recording"
    # A function makes its own launches.
    backend = find_backend(selector.backend)
    if (
        is_users_kernel
        and selector.configs
        and not (plans or (backend and backend.calls_users_code))
    ):
        yield (
            f"{selector.title} is exported without its launch. For that, the export needs the "
            "Kernel or the job file, exactly as it was tuned."
        )
    elif any(plan.when != 1 for plan in plans):
        yield (
            f"The launch of {selector.title} cannot be written as arithmetic on the shape, so it "
            "is exported only for the shapes that were tuned."
        )


def _notes_on_variants(selectors: Sequence[Selector]) -> list[str]:
    titles: dict[str, set[str]] = {}
    for selector in selectors:
        titles.setdefault(selector.problem, set()).add(selector.title)
    return [
        f"{problem} has {len(names)} variants. Select one by its whole name, or export only one "
        f"with --variant: {', '.join(map(repr, sorted(names)))}."
        for problem, names in titles.items()
        if len(names) > 1
    ]


def render_code(request: ExportRequest, template: str, **filters: Callable[..., Any]) -> Export:
    selectors, notes = exportable_selectors(request)
    if not selectors:
        raise NoResultError("\n".join(notes or ["There is no confirmed winner to export."]))
    values = {
        "selectors": list(zip(selectors, lookup_names(selectors), strict=True)),
        "version": version("tiletune"),
        "max_elements": MAX_ELEMENTS,
        "code_version": CODE_VERSION,
        "formats": FORMATS,
        "max_scalar_bytes": _MAX_SCALAR_BYTES,
        "digest": fingerprint([each.model_dump() for each in selectors])[:12],
    }
    return Export(render_template(template, values, **filters), len(selectors), tuple(notes))


def render_template(name: str, values: Mapping[str, Any], **filters: Callable[..., Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tiletune.exports"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(filters)
    return environment.get_template(name).render(values)


def term_code(term: Term, patterns: Mapping[str, str]) -> str:
    """`patterns` has those operators that are not written between their operands."""
    if isinstance(term, int):
        return str(term) if term >= 0 else f"({term})"
    name, *operands = term
    if name == "dim":
        return f"shape[{int(operands[0])}]"
    parts: list[Any] = [term_code(each, patterns) for each in operands]
    return patterns.get(name, f"({{}} {name} {{}})").format(*parts)
