"""The forms of the JSON columns that no record describes."""

from dataclasses import dataclass, field
from typing import Any

from tiletune.db.column_types import of_record
from tiletune.spaces.outcomes import Checks, Mismatch


@dataclass(frozen=True)
class _Rule:
    reason: str
    refused: float


@dataclass(frozen=True)
class StoredSpace:
    total: int
    legal: int
    exact: bool
    rules: dict[str, _Rule]
    offered: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Findings:
    best_metrics: dict[str, float] = field(default_factory=dict)
    default_metrics: dict[str, float] = field(default_factory=dict)
    gain_interval: tuple[float, float] | None = None


# These fields of a verdict share the column `checks` with the fields of `Checks`.
FINDINGS = tuple(_Findings.__annotations__)

_check_findings, _check_checks, _check_mismatch = map(of_record, (_Findings, Checks, Mismatch))


def check_findings(document: dict[str, Any]) -> None:
    _check_findings({name: value for name, value in document.items() if name in FINDINGS})
    if checks := {name: value for name, value in document.items() if name not in FINDINGS}:
        _check_checks(checks)


def check_mismatch(document: dict[str, Any]) -> None:
    _check_mismatch(vars(Mismatch.from_json(document)))
