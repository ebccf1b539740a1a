"""How a candidate's output differs, in words that can be read back from its stored log."""

import math
import re
from dataclasses import dataclass

_WORDS = re.compile(
    r"^(.+): ([\d,]+) of ([\d,]+) elements are wrong; the first, at (.+), is (\S+) and should be "
    r"(\S+)$",
    re.MULTILINE,
)
_ALIKE = 0.05


@dataclass(frozen=True)
class Disagreement:
    argument: str
    count: int
    total: int
    position: str
    found: float
    wanted: float

    def __str__(self) -> str:
        return (
            f"{self.argument}: {self.count:,} of {self.total:,} elements are wrong; the first, at "
            f"{self.position}, is {self.found:.8g} and should be {self.wanted:.8g}"
        )

    @classmethod
    def read(cls, log: str) -> "Disagreement | None":
        if not (words := _WORDS.search(log)):
            return None
        count, total = (int(words[each].replace(",", "")) for each in (2, 3))
        return cls(words[1], count, total, words[4], float(words[5]), float(words[6]))

    def is_like(self, other: "Disagreement") -> bool:
        """Two configs that differ from a third in the same way agree with each other."""
        return (
            (self.argument, self.position) == (other.argument, other.position)
            and math.isclose(self.count, other.count, rel_tol=_ALIKE)
            and math.isclose(self.found, other.found, rel_tol=_ALIKE)
        )
