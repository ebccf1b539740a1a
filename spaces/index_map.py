"""One map from each element of a relayout's result to the input element that it holds."""

from collections.abc import Mapping
from dataclasses import dataclass

from tiletune.spaces.index_expressions import Atom, Index, digits


@dataclass(frozen=True)
class Bound:
    """Holds where `0 <= index < extent`. Elsewhere the element is padding."""

    index: Index
    extent: int

    @property
    def always_holds(self) -> bool:
        return self.index.low >= 0 and self.index.high < self.extent


@dataclass(frozen=True)
class IndexMap:
    """`source` and `target` are offsets into the input and the result."""

    source: Index
    target: Index
    bounds: tuple[Bound, ...] = ()

    @property
    def _expressions(self) -> tuple[Index, ...]:
        return (self.source, self.target, *(bound.index for bound in self.bounds))

    @property
    def digits(self) -> list[Atom]:
        return digits(self._expressions)

    @property
    def magnitude(self) -> int:
        """No value that is divided, compared or used as an offset is further from zero."""
        values = (*self._expressions, *(digit.operand for digit in self.digits if digit.operand))
        extents = (bound.extent for bound in self.bounds)
        return max([*extents, *(max(-value.low, value.high) for value in values)])

    def as_c(self, suffix: str) -> list[str]:
        """Declares `source`, `target` and `inside`, in the unsigned type `Offset`.

        `suffix` gives a literal that type. A negative index wraps, and so fails its one comparison.
        """
        names: dict[Atom, str] = {}
        lines = []
        for digit in self.digits:
            operand = _c_sum(digit.operand or Index(), names, suffix)
            names[digit] = f"digit{len(names)}"
            value = f"{_grouped(operand)} {digit.operator} {digit.divisor}{suffix}"
            lines.append(f"const Offset {names[digit]} = {value};")
        checks = [
            f"{_c_sum(bound.index, names, suffix)} < {bound.extent}{suffix}"
            for bound in self.bounds
        ]
        return [
            *lines,
            f"const Offset source = {_c_sum(self.source, names, suffix)};",
            f"const Offset target = {_c_sum(self.target, names, suffix)};",
            f"const bool inside = {' && '.join(checks) or 'true'};",
        ]


def _c_sum(index: Index, names: Mapping[Atom, str], suffix: str) -> str:
    # Digits are ordered by their hashes, which would read as no order at all.
    terms = sorted(index.terms, key=lambda term: -term[1])
    parts = [
        (factor, names.get(atom, atom.key) + f" * {abs(factor)}{suffix}" * (abs(factor) != 1))
        for atom, factor in terms
    ]
    if index.constant or not parts:
        parts.append((index.constant, f"{abs(index.constant)}{suffix}"))
    return " ".join(f"{'-' if sign < 0 else '+'} {text}" for sign, text in parts).removeprefix("+ ")


def _grouped(text: str) -> str:
    return f"({text})" if " " in text else text
