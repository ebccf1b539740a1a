"""Index arithmetic on bounded variables: sums of multiples of variables and of their digits.

Expressions simplify as they are built, using each term's range, so that a division or remainder
is left only where the index really wraps.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tiletune.common.hashing import fingerprint


@dataclass(frozen=True, order=True)
class Atom:
    """A value from 0 to `high`: a variable, or `operand // divisor`, or `operand % divisor`.

    Operands are shared, and written out they can grow exponentially. So a variable's name or a
    hash of the division stands for the atom in comparisons.
    """

    key: str
    high: int = field(compare=False)
    variables: frozenset[str] = field(compare=False)
    operand: "Index | None" = field(default=None, compare=False, repr=False)
    operator: str = field(default="", compare=False)
    divisor: int = field(default=1, compare=False)


@dataclass(frozen=True)
class Index:
    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0

    @cached_property
    def low(self) -> int:
        return self.constant + sum(min(factor, 0) * atom.high for atom, factor in self.terms)

    @cached_property
    def high(self) -> int:
        return self.constant + sum(max(factor, 0) * atom.high for atom, factor in self.terms)

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(atom.variables for atom, _ in self.terms))

    def __add__(self, other: "Index | int") -> "Index":
        other = Index(constant=other) if isinstance(other, int) else other
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        terms = sorted((atom, factor) for atom, factor in factors.items() if factor)
        return Index(tuple(terms), self.constant + other.constant)

    def __sub__(self, other: "Index | int") -> "Index":
        return self + other * -1

    def __mul__(self, scale: int) -> "Index":
        terms = tuple((atom, factor * scale) for atom, factor in self.terms if scale)
        return Index(terms, self.constant * scale)

    def __floordiv__(self, divisor: int) -> "Index":
        whole, rest = self._split(divisor)
        if rest.high < divisor:
            return whole
        if step := rest._common_step(divisor):
            return whole + rest._split(step)[0] // (divisor // step)
        if (inner := rest._sole("/")) and inner.operand:
            return whole + inner.operand // (inner.divisor * divisor)
        if (inner := rest._sole("%")) and inner.operand and inner.divisor % divisor == 0:
            return whole + inner.operand // divisor % (inner.divisor // divisor)
        return whole + rest._digit("/", divisor, rest.high // divisor)

    def __mod__(self, divisor: int) -> "Index":
        _, rest = self._split(divisor)
        if rest.high < divisor:
            return rest
        if step := rest._common_step(divisor):
            coarse, fine = rest._split(step)
            return coarse % (divisor // step) * step + fine
        if (inner := rest._sole("%")) and inner.operand and inner.divisor % divisor == 0:
            return inner.operand % divisor
        return rest._digit("%", divisor, divisor - 1)

    def _split(self, divisor: int) -> tuple["Index", "Index"]:
        """`whole * divisor + rest`, where `rest` is never negative: C then divides as we do."""
        whole = tuple((atom, n // divisor) for atom, n in self.terms if n % divisor == 0)
        rest = Index(tuple((atom, n) for atom, n in self.terms if n % divisor), self.constant)
        carry = rest.low // divisor
        return Index(whole, carry), rest - carry * divisor

    def _common_step(self, divisor: int) -> int | None:
        """A factor of `divisor` such that the terms that are not its multiples stay below it."""
        steps = sorted({math.gcd(factor, divisor) for _, factor in self.terms} - {1}, reverse=True)
        return next((step for step in steps if self._split(step)[1].high < step), None)

    def _sole(self, operator: str) -> Atom | None:
        if len(self.terms) != 1 or self.constant:
            return None
        atom, factor = self.terms[0]
        return atom if factor == 1 and atom.operator == operator else None

    def _digit(self, operator: str, divisor: int, high: int) -> "Index":
        terms = [(atom.key, factor) for atom, factor in self.terms]
        key = fingerprint(terms, self.constant, operator, divisor)
        return Index(((Atom(key, high, self.variables, self, operator, divisor), 1),))

    def recombined(self) -> "Index":
        """Turns `x // n * n + x % n` back into `x`."""
        for atom, factor in self.terms:
            if atom.operand and atom.operator == "%":
                quotient = atom.operand // atom.divisor
                remainder = atom.operand - quotient * atom.divisor
                joined = self + (remainder - Index(((atom, 1),))) * factor
                cancels = dict(joined.terms).keys().isdisjoint(digits([quotient])[-1:])
                if cancels and len(digits([joined])) < len(digits([self])):
                    return joined.recombined()
        return self


def variable(name: str, extent: int) -> Index:
    """A value from 0 to `extent - 1`."""
    return Index(((Atom(name, extent - 1, frozenset([name])), 1),) if extent > 1 else ())


def linearize(position: Sequence[Index], shape: Sequence[int]) -> Index:
    offset = Index()
    for index, extent in zip(position, shape, strict=True):
        offset = offset * extent + index
    return offset.recombined()


def delinearize(offset: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    """The first index is not wrapped: it is out of range just where the offset is."""
    position = [offset // math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (*position[:1], *(i % n for i, n in zip(position[1:], shape[1:], strict=True)))


def digits(expressions: Iterable[Index]) -> list[Atom]:
    """Each division and remainder once, after those that it uses."""
    found: dict[Atom, None] = {}

    def visit(expression: Index) -> None:
        for atom, _ in expression.terms:
            if atom.operand and atom not in found:
                visit(atom.operand)
                found[atom] = None

    for expression in expressions:
        visit(expression)
    return list(found)
