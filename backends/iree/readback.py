"""Reads configs back from the compiler's IR. It exits with 0 even if it ignored a spec."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.spec import MARKER, SpecEntry
from tiletune.spaces.config import Config
from tiletune.spaces.iree.lowerings import LoweringKind
from tiletune.spaces.outcomes import Status


@dataclass(frozen=True)
class Dispatch:
    """One function of the configured IR, printed with local scope."""

    name: str
    text: str

    @property
    def _signature(self) -> str:
        return self.text.partition("\n")[0]

    @property
    def configs(self) -> tuple[str, ...]:
        """Its name and its configs. The rest of its text changes with passes that a spec runs."""
        set_by_specs = r"(?:lowering_config|translation_info|decomposition_config) = .*?(?=\} |$)"
        return self.name, *re.findall(set_by_specs, self.text, re.MULTILINE)

    def is_matched_by(self, entry: SpecEntry) -> bool:
        return f'{MARKER} = "{entry.name}"' in self.text

    def missing_from(self, entry: SpecEntry) -> list[str]:
        """Those of the entry's attributes that this dispatch does not carry."""
        info = entry.info
        if info is None:
            return []
        on_ops = filter(None, (info.lowering_config, info.decomposition_config))
        missing = [attribute for attribute in on_ops if attribute not in self.text]
        if info.translation_info not in self._signature:
            missing.append(info.translation_info)
        return missing

    @property
    def kind(self) -> LoweringKind:
        return LoweringKind.read(self.text)

    @property
    def summary(self) -> Config:
        """The pipeline and the flat workgroup size, as far as the dispatch has them."""
        summary: Config = {}
        if pipeline := self.kind.pipeline:
            summary["pipeline"] = pipeline
        if extents := re.search(r"workgroup_size = \[([\d, ]+)\]", self._signature):
            summary["workgroup_size"] = math.prod(map(int, extents[1].split(",")))
        return summary


def read_dispatches(configured: Iterable[str]) -> list[Dispatch]:
    functions = (text for ir in configured for text in re.split(r"func\.func [a-z ]*@", ir)[1:])
    return [Dispatch(text.partition("(")[0].strip('"'), text) for text in functions]


def why_not_applied(entry: SpecEntry, dispatches: Sequence[Dispatch]) -> str | None:
    """None if the entry matched some dispatch, and every one that it matched has its config."""
    matched = [dispatch for dispatch in dispatches if dispatch.is_matched_by(entry)]
    if not matched:
        return f"The entry {entry.name} matched no op."
    for dispatch in matched:
        if missing := dispatch.missing_from(entry):
            return f"The entry {entry.name} matched {dispatch.name}, whose IR lacks {missing[0]}."
    return None


def require_applied(entries: Iterable[SpecEntry], dispatches: Sequence[Dispatch]) -> None:
    for entry in entries:
        if reason := why_not_applied(entry, dispatches):
            raise CandidateError(Status.NOT_APPLIED, reason)
