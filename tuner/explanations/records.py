"""What `explain` returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from tiletune.common.display import Tabular, html_table, html_text, keyed, printable, text_table
from tiletune.common.speedups import describe_interval, rounded_outwards
from tiletune.db.as_json import Json, setup_json
from tiletune.db.records import Setup
from tiletune.spaces.config import Config, Value, format_config
from tiletune.spaces.objective import TIME_METRIC, format_number, parse_objective

Interval = tuple[float, float]

# A few scattered launches give ends that are further apart than this, and say nothing.
_WIDEST_INTERVAL = 25
_TOO_NOISY = "too noisy to tell"


def is_informative(interval: Interval) -> bool:
    return interval[1] < _WIDEST_INTERVAL * interval[0]


@dataclass(frozen=True, kw_only=True)
class WalkStep:
    """One config on the way to the winner. The first step is the start, and changes nothing.

    `changes` has each parameter's old and new value. `value` is the objective's, and `gain` says
    how many times better that is than the step before. `undone` says how many times worse the
    winner gets if only these changes are taken back, which does not depend on the steps' order.
    Each is None where it was not measured, or where values that are not positive have no ratio.
    An interval is None where the times are recorded or the objective has no noise.
    `note` says what the start is, or why several parameters move together.
    """

    config: Config
    time_ms: float
    value: float
    changes: Mapping[str, tuple[Value | None, Value | None]] = field(default_factory=dict)
    gain: float | None = None
    interval: Interval | None = None
    undone: float | None = None
    undone_interval: Interval | None = None
    resources: Mapping[str, int] = field(default_factory=dict)
    occupancy: float | None = None
    note: str = ""
    is_start: bool = False

    @property
    def moves(self) -> list[str]:
        """From a compiler's own choice, a step names all of its values."""
        if not self.changes:
            return ["start"] if self.is_start else [f"{n}={e}" for n, e in self.config.items()]
        return [
            f"{name} {'unset' if old is None else old} -> {'unset' if new is None else new}"
            for name, (old, new) in self.changes.items()
        ]

    @property
    def figures(self) -> dict[str, str]:
        share = {} if self.occupancy is None else {"occupancy": f"{self.occupancy:.0%}"}
        return {name: f"{amount:.0f}" for name, amount in self.resources.items()} | share


@dataclass(frozen=True)
class Advice:
    kind: Literal[
        "list_end",
        "rule",
        "failure",
        "still_gaining",
        "not_converged",
        "changed_space",
        "bandwidth",
        "better_config",
    ]
    text: str
    parameter: str | None = None
    rule: str | None = None
    is_proven: bool = True


@dataclass(frozen=True, kw_only=True)
class Walk:
    """`gain` is the whole walk's. `causes` are the parameters that bring most of it, if any do.

    `timed_at` says when the steps were timed together, in UTC. It is empty if they never were.
    `tried` counts the configs with trials, and `legal` those of the last search, if there was one.
    """

    objective: str
    steps: tuple[WalkStep, ...]
    gain: float | None
    interval: Interval | None
    causes: tuple[str, ...]
    why: str
    advice: tuple[Advice, ...]
    timed_at: str = ""
    tried: int = 0
    legal: int = 0


@dataclass(frozen=True, kw_only=True)
class Explanation(Walk, Tabular):
    """`source` is `measured`, `earlier` for a walk that an earlier call measured, or `trials`.

    A walk that looked its steps up in a recording is `recorded`.
    `reason` says why nothing was measured, where that was asked for.
    """

    setup: Setup
    source: Literal["measured", "earlier", "recorded", "trials"]
    reason: str = ""

    @property
    def provenance(self) -> str:
        if self.setup.is_recorded:
            said = "From the recording." if self.timed_at else "From the stored trials."
        elif self.source == "trials":
            said = "From the stored trials, which were not timed side by side."
        else:
            when = f"on {self.timed_at[:10]}" if self.source == "earlier" else "just now"
            said = f"Checked and timed {when}, interleaved."
        return f"{said} Nothing was run: {self.reason}" if self.reason else said

    @property
    def whole_gain(self) -> str:
        if self.gain is None:
            return ""
        interval = ""
        if self.interval:
            said = describe_interval(self.interval) if is_informative(self.interval) else _TOO_NOISY
            interval = f" ({said})"
        metric = parse_objective(self.objective).metric
        return f"{self.gain:.2f}x{'' if metric == TIME_METRIC else f' in {metric}'}{interval}"

    @property
    def constant_figures(self) -> dict[str, str]:
        """The resources that are the same at every step."""
        first, *others = (each.figures for each in self.steps)
        return {n: text for n, text in first.items() if all(e.get(n) == text for e in others)}

    @property
    def table(self) -> tuple[list[str], list[list[str]]]:
        """The headings, and a row for each step. A column that would be empty is left out."""
        metric, constant = parse_objective(self.objective).metric, self.constant_figures
        columns = [
            ("step", [", ".join(each.moves) for each in self.steps]),
            (metric, [format_number(e.value) * (metric != TIME_METRIC) for e in self.steps]),
            ("time (ms)", [format_number(each.time_ms) for each in self.steps]),
            ("gain", [_ratio(each.gain) for each in self.steps]),
            ("95% interval", [_ends(each.interval) for each in self.steps]),
            ("loss if undone", [_ratio(each.undone) for each in self.steps]),
        ]
        columns += [
            (name, [each.figures.get(name, "") for each in self.steps])
            for name in {name: None for each in self.steps for name in each.figures}
            if name not in constant
        ]
        shown = [(heading, cells) for heading, cells in columns if any(cells)]
        rows = zip(*(cells for _, cells in shown), strict=True)
        return [heading for heading, _ in shown], [list(row) for row in rows]

    @property
    def missing_gains(self) -> str:
        if all(each.gain for each in self.steps[1:]):
            return ""
        metric = parse_objective(self.objective).metric
        return f"A gain is a ratio, so there is none where {metric} is zero or negative."

    @property
    def notes(self) -> list[str]:
        noted = (each for each in self.steps[1:] if each.note)
        return [f"{', '.join(each.changes) or 'First step'}: {each.note}" for each in noted]

    def _above(self) -> list[str]:
        start = self.steps[0]
        lines = [str(self.setup), self.provenance]
        return [*lines, f"start:    {format_config(start.config)} ({start.note})"]

    def _below(self) -> list[str]:
        labelled = [
            ("gain:", self.whole_gain),
            ("constant:", ", ".join(f"{n}={e}" for n, e in self.constant_figures.items())),
            ("tried:", f"{self.tried:,} of {self.legal:,} configs" * bool(self.legal)),
            *(("note:", each) for each in (*self.notes, self.missing_gains)),
            ("why:", self.why),
            *(("next:", each.text) for each in self.advice),
            ("next:", "Nothing further stands out in these measurements." * (not self.advice)),
        ]
        return [f"{label:<9} {text}" for label, text in labelled if text]

    def __str__(self) -> str:
        above, below = ("\n".join(map(printable, e)) for e in (self._above(), self._below()))
        return "\n\n".join([above, text_table(*self.table), below])

    def __repr__(self) -> str:
        lines = [f"Explanation of {self.setup}", self.why, *(each.text for each in self.advice[:3])]
        return "\n  ".join(map(printable, lines))

    def _repr_html_(self) -> str:
        return html_text(self._above()) + html_table(*self.table) + html_text(self._below())

    def _row(self) -> Mapping[str, object]:
        advice = " ".join(each.text for each in self.advice)
        return self.setup.cells | {"gain": self.gain, "why": self.why, "next": advice or None}

    def _records(self) -> list[dict[tuple[str, str], Any]]:
        """A row for each step."""

        def row(step: WalkStep) -> dict[str, Any]:
            low, high = step.interval or (None, None)
            return {
                **self.setup.columns,
                "step": ", ".join(step.moves),
                "time_ms": step.time_ms,
                "value": step.value,
                "gain": step.gain,
                "gain_low": low,
                "gain_high": high,
                "undone": step.undone,
                "occupancy": step.occupancy,
                "source": self.source,
            }

        return [
            keyed(row(each)) | keyed(each.config, "config") | keyed(each.resources, "resources")
            for each in self.steps
        ]


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def _ends(interval: Interval | None) -> str:
    if interval and not is_informative(interval):
        return _TOO_NOISY
    return "{:.2f} to {:.2f}".format(*rounded_outwards(interval)) if interval else ""


def explanation_json(explanation: Explanation) -> Json:
    own = asdict(explanation)
    return setup_json(explanation.setup) | {
        each.name: own[each.name] for each in fields(explanation) if each.name != "setup"
    }
