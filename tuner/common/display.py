"""How records look in a terminal and in a notebook. Users' text stays text in both."""

import dataclasses
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import islice
from typing import Any, TypeVar, cast

Item = TypeVar("Item", bound="Shown")
Record = dict[str, Any]

_WIDTH, _MAX_FIELD, _MAX_LINES = 100, 140, 8
_ROWS_IN_TEXT, _MAX_CELL = 5, 300
ROWS_IN_HTML = 20
_CELL_STYLE = 'style="text-align: left; padding: 0.2em 0.5em"'
# tiletune's own columns in the rows that have configs, of whichever kind.
_OWN_COLUMNS = frozenset(
    {"problem", "workload", "shape", "backend", "device", "device_kind", "id", "run", "stale"}
    | {"status", "time_ms", "log", "error", "is_best", "is_default", "objective", "confirmed"}
    | {"step", "value", "gain", "gain_low", "gain_high", "undone", "occupancy", "source"}
)


def printable(value: object) -> str:
    if value is None:
        return "-"
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    # Names come from users' files, and must not reach the terminal as control codes.
    return text if text.isprintable() else repr(text)[1:-1]


def shortened(value: object, length: int = _MAX_CELL) -> str:
    text = printable(value)
    return text if len(text) <= length else f"{text[: length - 3]}..."


def text_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Never wraps or cuts a cell, so that a config can be copied and a row can be grepped."""
    lines = [[printable(value) for value in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def html_text(lines: Iterable[str]) -> str:
    text = "\n".join(escape(printable(line)) for line in lines)
    return f'<pre style="white-space: pre-wrap">{text}</pre>'


def html_table(headings: Sequence[str], rows: Sequence[Sequence[object]], total: int = 0) -> str:
    """`total` counts the rows that there are, if these are only the first."""

    def row(tag: str, cells: Sequence[object]) -> str:
        # Notebooks would set the text between two dollar signs as a formula.
        start = f'<{tag} class="tex2jax_ignore mathjax_ignore" {_CELL_STYLE}>'
        return "<tr>" + "".join(f"{start}{escape(shortened(e))}</{tag}>" for e in cells) + "</tr>"

    body = "".join(row("td", each) for each in rows)
    rest = f"<p>and {total - len(rows):,} more</p>" if total > len(rows) else ""
    return f"<table><thead>{row('th', headings)}</thead><tbody>{body}</tbody></table>{rest}"


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlist, self.maxtuple, self.maxdict = 3, 6, 3, 8
        self.maxstring, self.maxother = 60, 160

    def repr_float(self, value: float, level: int) -> str:
        return f"{value:.6g}"

    def repr_function(self, value: Any, level: int) -> str:
        return f"<function {value.__name__}>"

    def repr_dict(self, value: dict[Any, Any], level: int) -> str:
        """In its own order, which is that of a config's parameters."""
        items = islice(value.items(), self.maxdict if level > 0 else 0)
        shown = [f"{self.repr1(key, 0)}: {self.repr1(each, level - 1)}" for key, each in items]
        return "{" + ", ".join([*shown, *["..."] * (len(shown) < len(value))]) + "}"

    def repr_instance(self, value: Any, level: int) -> str:
        # The arrays of NumPy, PyTorch and JAX share no class.
        if getattr(value, "ndim", 0) and hasattr(value, "dtype"):
            return f"<{value.dtype} array {'x'.join(map(str, value.shape))}>"
        if isinstance(value, _Rows):
            return f"<{len(cast(Sequence[object], value)):,} items>"
        return " ".join(super().repr_instance(value, level).split())


brief = _Brief().repr


class Shown:
    """A dataclass with a `repr` of a few lines, whatever it holds, and a view for notebooks."""

    def __init_subclass__(cls) -> None:
        # A dataclass gets a generated repr unless the class itself has one.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def _fields(self) -> dict[str, str]:
        """Leaves out those that are empty, or as by default."""
        values = ((each, getattr(self, each.name)) for each in dataclasses.fields(cast(Any, self)))
        return {
            each.name: text
            for each, value in values
            if (text := brief(value)) not in ("{}", "()", "''", brief(each.default))
        }

    def _row(self) -> Mapping[str, object]:
        """Its cells in a list of its kind."""
        values = (
            (each.name, getattr(self, each.name)) for each in dataclasses.fields(cast(Any, self))
        )
        return {n: e if isinstance(e, str | int | float | None) else brief(e) for n, e in values}

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}("]
        for field in (
            shortened(f"{name}={text}", _MAX_FIELD) for name, text in self._fields().items()
        ):
            if len(lines[-1] + field) > _WIDTH and not lines[-1].endswith("("):
                lines.append("  ")
            lines[-1] += f"{field}, "
        shown = [*lines[:_MAX_LINES], *["  ..."] * (len(lines) > _MAX_LINES)]
        return "\n".join(map(str.rstrip, shown)).removesuffix(",") + ")"

    def _repr_html_(self) -> str:
        return html_table([type(self).__name__, ""], list(self._fields().items()))


class Tabular(Shown):
    """A record that stands for rows of data."""

    def _records(self) -> list[dict[tuple[str, str], Any]]:
        """Each key is a group and a name. The group is empty for a column of tiletune's own."""
        raise NotImplementedError

    def to_records(self) -> list[Record]:
        """Flat rows with the same keys, which `json.dumps` and `pandas.DataFrame` take."""
        return flat_records(self._records())


def flat_records(rows: Sequence[Mapping[tuple[str, str], Any]]) -> list[Record]:
    """A name that is taken gets its group before it, as in `config.status`.

    What one kind of record takes is taken in all, so that their rows can be joined.
    """
    keys = dict.fromkeys(key for row in rows for key in row)
    groups = list(dict.fromkeys(["", *(group for group, _ in keys)]))
    columns: dict[str, tuple[str, str]] = {}
    for key in sorted(keys, key=lambda key: groups.index(key[0])):
        group, name = key
        while name in columns or (group and name in _OWN_COLUMNS):
            name = f"{group}.{name}"
        columns[name] = key
    return [{name: _plain(row.get(key)) for name, key in columns.items()} for row in rows]


def _plain(value: Any) -> Any:
    """JSON has neither NaN nor infinity, and refuses NumPy's scalars."""
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, float):
        return float(value) if abs(value) < float("inf") else None
    return _plain(value.item()) if hasattr(value, "item") else str(value)


class _Rows:
    """A sequence of records that shows its first few."""

    def _table(self, most: int) -> tuple[list[str], list[list[object]], int]:
        items = cast(Sequence[Shown], self)
        rows = [each._row() for each in items[:most]]
        headings = list(dict.fromkeys(name for row in rows for name in row))
        return headings, [[row.get(name) for name in headings] for row in rows], len(items)

    def __repr__(self) -> str:
        headings, rows, total = self._table(_ROWS_IN_TEXT)
        if not rows:
            return "()" if isinstance(self, tuple) else "[]"
        table = text_table(headings, ([shortened(each, 80) for each in row] for row in rows))
        return table + f"\n... and {total - len(rows):,} more" * (total > len(rows))

    def __str__(self) -> str:
        """Records that have a text of their own are printed in full."""
        items = cast(Sequence[Shown], self)
        has_text = items and type(items[0]).__str__ is not object.__str__
        return "\n\n".join(map(str, items)) if has_text else repr(self)

    def _repr_html_(self) -> str | None:
        return html_table(*self._table(ROWS_IN_HTML)) if self else None

    def to_records(self) -> list[Record]:
        """The rows of all its items, with the same keys."""
        return flat_records(
            [
                row
                for each in cast(Sequence[Shown], self)
                for row in (each._records() if isinstance(each, Tabular) else [keyed(each._row())])
            ]
        )


def keyed(columns: Mapping[str, Any], group: str = "") -> dict[tuple[str, str], Any]:
    return {(group, name): value for name, value in columns.items()}


class Listing(_Rows, list[Item]):
    pass


class FrozenListing(_Rows, tuple[Item, ...]):
    pass


class HtmlPage(str):
    """A whole page. A notebook shows it in a frame, which keeps its styles to itself."""

    def __repr__(self) -> str:
        return f"<HTML page of {len(self):,} characters>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 40rem; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{escape(self)}"></iframe>'
