"""The ranges of one form, as the database keeps them, and as entries of a spec."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from pydantic import BaseModel, PositiveInt

from tiletune.backends.iree.spec import SpecEntry
from tiletune.iree.examples import Example
from tiletune.iree.ranges.boxes import Box, Span
from tiletune.iree.ranges.forms import Forms, Setting
from tiletune.spaces.config import Config, format_config


class Range(BaseModel):
    """It was the first to match at the shapes `examples`. `speedups` are those of all its races."""

    config: Config
    ragged: bool
    spans: tuple[Span, ...]
    examples: list[tuple[PositiveInt, ...]]
    speedups: list[float]

    def __str__(self) -> str:
        shapes = str(Box(self.spans))
        if not self.speedups:
            return shapes
        mean, count = statistics.geometric_mean(self.speedups), len(self.speedups)
        return f"{shapes}: {mean:.2f}x at {count} shapes, and at least {min(self.speedups):.2f}x"


class FittedRanges(BaseModel):
    """`scores` has the speed-up at shapes that the fit had not seen; None where no range applies.

    `narrowed` of those shapes lost at first. `failures` are why configs were given up.
    """

    ranges: list[Range]
    scores: list[float | None] = []
    narrowed: int = 0
    failures: list[str] = []
    is_noisy: bool = False

    def entries(self, forms: Forms, source: str) -> Iterator[tuple[SpecEntry, Example]]:
        """Each with an example that it must apply to."""
        for each in self.ranges:
            entries = forms.entries(Setting(each.config, each.ragged), Box(each.spans))
            for batch, entry in zip(forms.batches, entries, strict=True):
                kinds = [kind for kind in forms.kinds if bool(kind[0]) == bool(batch)]
                examples = [
                    forms.example(shape, *kinds[number % len(kinds)])
                    for number, shape in enumerate(each.examples)
                ]
                title = f"{forms}{f' in batches of {batch}' if batch else ''}, {each}"
                comments = (
                    title,
                    source,
                    format_config(each.config),
                    *(e.comment for e in examples),
                )
                yield replace(entry, comments=comments), examples[0]

    @property
    def score(self) -> str:
        speedups = [each or 1.0 for each in self.scores]
        if not speedups:
            return ""
        taken = sum(each is not None for each in self.scores)
        narrowed = f" At first it lost at {self.narrowed}, which it now leaves out." * bool(
            self.narrowed
        )
        return (
            f"At {len(speedups)} fresh shapes within the sweep's bounds, it takes {taken}, and is "
            f"{statistics.geometric_mean(speedups):.2f}x as fast as no spec (geometric mean of "
            f"all; the worst is {min(speedups):.2f}x).{narrowed}"
        )
