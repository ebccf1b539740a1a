"""What a relayout may try, and what it starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiletune.spaces import target_rules
from tiletune.spaces.config import Config
from tiletune.spaces.operations.relayout.walk import MAX_VECTOR_WIDTH, Walk
from tiletune.spaces.shapes import ceil_div, next_power_of_two, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space, hidden_values
from tiletune.spaces.targets import Target

# A staged tile holds one word for each element, and CUDA allows 48 KiB of static shared memory.
_WORD_BYTES = 4
_MAX_STAGED_ELEMENTS = 8192
_UNIVERSAL_TILE = 32
_MAX_TILE_EXTENT = 4096


@dataclass(frozen=True, kw_only=True)
class RelayoutSpace:
    target: Target
    input_bytes: int
    output_bytes: int
    collapsed: Walk
    expanded: Walk
    staged: Walk

    @property
    def _threads(self) -> int:
        return min(256, 1 << self.target.max_workgroup_size.bit_length() - 1)

    @property
    def _max_thread_elements(self) -> int:
        """A 1024-thread workgroup leaves each thread 64 registers, and its loads need half."""
        return 256 if self.target.family == "cpu" else 32

    def _widest_load(self, walk: Walk) -> int:
        return min(walk.load_width, self.target.max_vector_bytes // self.input_bytes)

    def _widest_store(self, walk: Walk) -> int:
        return min(walk.store_width, self.target.max_vector_bytes // self.output_bytes)

    def _of_walk(self, name: str, read: Callable[[Walk], Any]) -> Derived:
        staged, expanded, collapsed = map(read, (self.staged, self.expanded, self.collapsed))
        return Derived(
            name,
            lambda scope, reshape_expansion: np.where(
                scope == "workgroup", staged, np.where(reshape_expansion, expanded, collapsed)
            ),
            hidden=True,
        )

    def space(self) -> Space:
        parameters = (
            Parameter("scope", ("dispatch", "workgroup")),
            Parameter("reshape_expansion", (False, True)),
            Parameter("vector_width", powers_of_two(1, MAX_VECTOR_WIDTH)),
            Parameter("tile_rows", powers_of_two(1, _MAX_TILE_EXTENT)),
            Parameter("tile_columns", powers_of_two(1, _MAX_TILE_EXTENT)),
            target_rules.subgroup_count(),
        )
        derived = (
            target_rules.flat_workgroup_size(self.target),
            self._of_walk("rows", lambda walk: walk.sizes["row"]),
            self._of_walk("columns", lambda walk: walk.sizes["column"]),
            self._of_walk("loads_along_rows", lambda walk: walk.loads_along == "row"),
            self._of_walk("widest_load", self._widest_load),
            self._of_walk("widest_store", self._widest_store),
            Derived(
                "load_width",
                lambda vector_width, widest_load: np.minimum(vector_width, widest_load),
            ),
            Derived(
                "store_width",
                lambda vector_width, widest_store: np.minimum(vector_width, widest_store),
            ),
            *hidden_values(
                tile=lambda tile_rows, tile_columns: tile_rows * tile_columns,
                shared_bytes=lambda scope, tile: (
                    np.where(scope == "workgroup", tile, 0) * _WORD_BYTES
                ),
            ),
        )
        return Space(parameters, (*self._expansion_rules(), *self._tiling_rules()), derived)

    def _expansion_rules(self) -> tuple[Rule, ...]:
        expands = self.expanded != self.collapsed
        return (
            Rule(
                "expansion_needs_dispatch_scope",
                "Reshapes expand the elementwise op only at dispatch scope: at workgroup scope it "
                "keeps its rank, so that its result can be written in place.",
                lambda scope, reshape_expansion: (scope == "dispatch") | (reshape_expansion == 0),
            ),
            Rule(
                "expansion_has_effect",
                "This chain has no reshape to expand: its iteration space would stay as it is.",
                lambda reshape_expansion: (reshape_expansion == 0) | expands,
            ),
        )

    def _tiling_rules(self) -> tuple[Rule, ...]:
        most = self._max_thread_elements
        return (
            target_rules.max_threads(self.target),
            Rule(
                "vector_is_contiguous",
                "The loads or the stores move a whole vector: contiguous, aligned, and at most "
                f"{self.target.max_vector_bytes} bytes.",
                lambda vector_width, widest_load, widest_store: (
                    (vector_width <= widest_load) | (vector_width <= widest_store)
                ),
            ),
            Rule(
                "tile_holds_vectors",
                "A tile is at least as long as the vectors that run along it.",
                lambda tile_rows, tile_columns, load_width, store_width, loads_along_rows: (
                    (store_width <= tile_columns)
                    & (load_width <= np.where(loads_along_rows, tile_rows, tile_columns))
                ),
            ),
            Rule(
                "tile_divisibility",
                "A tile is a whole number of vectors for each thread.",
                lambda tile, workgroup_size, vector_width: (
                    tile % (workgroup_size * vector_width) == 0
                ),
            ),
            Rule(
                "max_thread_elements",
                f"A thread holds at most {most} elements, or they spill.",
                lambda tile, workgroup_size: tile <= most * workgroup_size,
            ),
            Rule(
                "max_staged_tile",
                f"A tile in shared memory has at most {_MAX_STAGED_ELEMENTS:,} elements.",
                lambda shared_bytes: shared_bytes <= _MAX_STAGED_ELEMENTS * _WORD_BYTES,
            ),
            target_rules.max_shared_memory(self.target),
            Rule(
                "tile_fits_problem",
                "No tile is twice the problem's size, but for the two scalar ones that suit every "
                f"shape: {_UNIVERSAL_TILE}x{_UNIVERSAL_TILE} staged, and one row of threads.",
                _fits_or_is_universal,
            ),
        )

    def universal(self, *, transposes: bool) -> Config:
        tile = (_UNIVERSAL_TILE, _UNIVERSAL_TILE) if transposes else (1, self._threads)
        return self._config(transposes, 1, tile, self._threads)

    def default(self) -> Config:
        """Staged where that coalesces both sides, with the widest vectors, four for each thread."""
        transposes = self.staged.loads_along == "row"
        staged = self._widest_config(self.staged) if transposes else None
        return staged or self._widest_config(self.collapsed) or self.universal(transposes=False)

    def _widest_config(self, walk: Walk) -> Config | None:
        """None where the problem is too small to give a subgroup a tile."""
        staged, lanes = walk.loads_along == "row", self.target.subgroup_size
        batches, rows, columns = walk.sizes.values()
        vector = max(self._widest_load(walk), self._widest_store(walk))
        per_thread = min(max(4 * vector, 8), self._max_thread_elements)
        most = min(self._threads * per_thread, _MAX_TILE_EXTENT)
        if staged:
            most = min(most, self.target.max_shared_bytes // _WORD_BYTES)
        # Smaller tiles, while there are too few to fill the device.
        share = next_power_of_two(ceil_div(batches * rows * columns, 2 * self.target.compute_units))
        elements = min(1 << most.bit_length() - 1, max(share, 1024))
        # A staged tile is as square as it can be, and any other as wide.
        wanted_rows = 1 << (elements.bit_length() - 1) // 2 if staged else 1
        tile_columns = min(
            next_power_of_two(columns), elements // min(wanted_rows, next_power_of_two(rows))
        )
        tile_rows = min(next_power_of_two(rows), elements // tile_columns)
        tile = tile_rows * tile_columns
        if tile < lanes * (4 if staged else 1):
            return None
        threads = min(max(tile // per_thread, lanes), self._threads)
        return self._config(
            staged, min(vector, tile // threads), (tile_rows, tile_columns), threads
        )

    def _config(self, staged: bool, vector: int, tile: tuple[int, int], threads: int) -> Config:
        return {
            "scope": "workgroup" if staged else "dispatch",
            "reshape_expansion": False,
            "vector_width": vector,
            "tile_rows": tile[0],
            "tile_columns": tile[1],
            "subgroup_count": threads // self.target.subgroup_size,
        }


def _fits_or_is_universal(
    scope: Any,
    vector_width: Any,
    tile_rows: Any,
    tile_columns: Any,
    workgroup_size: Any,
    rows: Any,
    columns: Any,
) -> Any:
    square = (scope == "workgroup") & (tile_rows == _UNIVERSAL_TILE) & (tile_columns == tile_rows)
    line = (scope == "dispatch") & (tile_rows == 1) & (tile_columns == workgroup_size)
    # Halving the tile, since twice a dimension may not fit in 64 bits.
    fits = (tile_rows // 2 < rows) & (tile_columns // 2 < columns)
    return fits | ((vector_width == 1) & (square | line))
