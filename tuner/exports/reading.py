"""Asks an export what it chooses, through the code that a library would ship."""

import json
import os
import runpy
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tiletune.common.errors import InputError, UnavailableError
from tiletune.exports.selectors import CODE_VERSION, render_template
from tiletune.selectors.lookup import Defaults
from tiletune.selectors.plans import ExportedPlan, PlanTerms
from tiletune.selectors.selector import lookup_names
from tiletune.spaces.config import Value
from tiletune.spaces.shapes import Shape
from tiletune.workloads.kernels.user_functions import reported

HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".cuh")


class Question(NamedTuple):
    """`most` is how many configs of the short list are wanted."""

    problem: str
    shape: Shape
    device: str
    target: str
    most: int
    or_default: bool


class ExportedChoice(NamedTuple):
    """A header gives each of the config's values as text."""

    config: Mapping[str, Value]
    match: str
    plan: ExportedPlan | None


class Shipped(NamedTuple):
    """`problems` has each selector's full name, with what `Selector.about` says of it."""

    problems: Sequence[tuple[str, dict[str, Any]]]
    ask: Callable[[Question], list[ExportedChoice]]


def from_json(defaults: Defaults) -> Shipped:
    named = zip(lookup_names(defaults.selectors), defaults.selectors, strict=True)
    problems = [(names[0], selector.about) for names, selector in named]
    return Shipped(problems, partial(_ask, defaults.shortlist, defaults.plan))


def from_module(path: Path) -> Shipped:
    with reported(str(path), ""):
        module = runpy.run_path(str(path))
    if module.get("CODE_VERSION") != CODE_VERSION:
        raise InputError(f"{path} is no module of this version of tiletune. Export it again.")

    def ask(question: Question) -> list[ExportedChoice]:
        with reported(str(path), ""):
            return _ask(module["shortlist"], module["plan"], question)

    return Shipped([(each["names"][0], each["about"]) for each in module["SELECTORS"]], ask)


def _ask(
    shortlist: Callable[..., Any], plan: Callable[..., Any], asked: Question
) -> list[ExportedChoice]:
    where = {"device": asked.device, "target": asked.target, "or_default": asked.or_default}
    return [
        ExportedChoice(config, match, plan(asked.problem, asked.shape, place=place, **where))
        for place, (config, match) in enumerate(
            shortlist(asked.problem, asked.shape, asked.most, **where)
        )
    ]


@contextmanager
def from_header(path: Path) -> Iterator[Shipped]:
    """Builds it with CC, or else cc, into a program that prints its answers."""
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    with tempfile.TemporaryDirectory() as folder:
        source, reader = Path(folder, "reader.c"), Path(folder, "reader")
        source.write_text(render_template("reader.c.jinja", {"code_version": CODE_VERSION}))
        command = [*compiler, "-std=c99", "-include", path.resolve(), source, "-o", reader]
        try:
            _run(command, f"{path} does not build")
        except OSError as error:
            raise UnavailableError(
                f"Verifying a header needs a C compiler. Install one, or set CC. ({error})"
            ) from None

        def printed(*words: object) -> Any:
            return json.loads(_run([reader, *words], f"The code of {path} fails"))

        def ask(asked: Question) -> list[ExportedChoice]:
            where = (asked.device, asked.target, asked.most, int(asked.or_default))
            answers = []
            for each in printed(asked.problem, *where, *asked.shape):
                plan = PlanTerms(**each["plan"]).at(asked.shape)
                answers.append(
                    ExportedChoice(each["config"], each["match"], plan if plan.launches else None)
                )
            return answers

        yield Shipped(printed(), ask)


def _run(command: Sequence[object], failure: str) -> str:
    words = list(map(str, command))
    finished = subprocess.run(words, capture_output=True, encoding="utf-8", errors="replace")
    if finished.returncode:
        errors = "\n".join(finished.stderr.splitlines()[:5])
        raise InputError(f"{failure} (status {finished.returncode}).\n{errors}".rstrip())
    return finished.stdout
