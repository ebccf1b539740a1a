"""Nested layouts: which thread of a workgroup holds which elements of a dimension."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class NestedLayout:
    """Splits a dimension into subgroup, batch, outer, thread and element tiles, outermost first.

    The strides say how a thread's id selects its subgroup tile and its thread tile; 0 means that
    the level is not distributed. They are strides in ids, never in elements.
    """

    subgroup_tile: int = 1
    batch_tile: int = 1
    outer_tile: int = 1
    thread_tile: int = 1
    element_tile: int = 1
    subgroup_stride: int = 1
    thread_stride: int = 1

    @property
    def _outer_step(self) -> int:
        return self.thread_tile * self.element_tile

    @property
    def _subgroup_step(self) -> int:
        return self.batch_tile * self.outer_tile * self._outer_step

    @property
    def size(self) -> int:
        return self.subgroup_tile * self._subgroup_step

    def constant_indices(self) -> list[int]:
        """The part of the index vector that all threads share."""
        return [
            vector * self._outer_step + element
            for vector in range(self.batch_tile * self.outer_tile)
            for element in range(self.element_tile)
        ]

    def _offset_terms(self, subgroup_size: int) -> list[tuple[int, int, int]]:
        """For each distributed level: the divisor of the thread id, the tile and its step."""
        levels = [
            (subgroup_size * self.subgroup_stride, self.subgroup_tile, self._subgroup_step),
            (self.thread_stride, self.thread_tile, self.element_tile),
        ]
        return [(divisor, tile, step) for divisor, tile, step in levels if divisor and tile > 1]

    def offset(self, thread_id: int, subgroup_size: int) -> int:
        terms = self._offset_terms(subgroup_size)
        return sum(thread_id // divisor % tile * step for divisor, tile, step in terms)

    def indices(self, thread_id: int, subgroup_size: int) -> list[int]:
        """The elements of 0..size-1 that a thread holds."""
        offset = self.offset(thread_id, subgroup_size)
        return [offset + index for index in self.constant_indices()]

    def offset_expression(self, thread_id: str, subgroup_size: int) -> str:
        """`offset` as C."""
        terms = self._offset_terms(subgroup_size)
        parts = [f"({thread_id}) / {divisor} % {tile} * {step}" for divisor, tile, step in terms]
        return f"({' + '.join(parts) or 0})"

    def constant_expression(self, vector: str, element: str) -> str:
        """One of `constant_indices` as C, given which vector of the thread and which element."""
        return f"(({vector}) * {self._outer_step} + ({element}))"

    def describe(self, thread_id: int, subgroup_size: int) -> str:
        """A thread's elements as ranges, such as `8-11 136-139`."""
        starts = self.indices(thread_id, subgroup_size)[:: self.element_tile]
        last = self.element_tile - 1
        return " ".join(f"{start}-{start + last}" if last else str(start) for start in starts)
