"""The defines and the launch of a relayout."""

from tiletune.spaces.config import Config, Value
from tiletune.spaces.dtypes import DTYPES, is_float
from tiletune.spaces.operations.relayout.case import Elementwise
from tiletune.spaces.operations.relayout.swizzle import lane_bits, slot_expression
from tiletune.spaces.operations.relayout.walk import Walk
from tiletune.spaces.shapes import ceil_div
from tiletune.spaces.symbols import sizes_in
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import KernelPlan, Language, Launch


def relayout_plan(
    config: Config, target: Target, language: Language, walk: Walk, elementwise: Elementwise
) -> KernelPlan:
    sizes = sizes_in(config)
    batches, rows, columns = walk.sizes.values()
    row_tiles = ceil_div(rows, sizes["tile_rows"])
    column_tiles = ceil_div(columns, sizes["tile_columns"])
    tiles = batches * row_tiles * column_tiles
    # Past the limit of a launch, each workgroup takes several tiles.
    workgroups = min(tiles, target.max_workgroup_count)
    wide = max(walk.index_map.magnitude, tiles) >= 2**31
    statements = walk.index_map.as_c({"cuda": "ull", "opencl": "ul"}[language] if wide else "u")
    defines = {
        f"SCOPE_{str(config['scope']).upper()}": 1,
        **_elementwise_defines(elementwise),
        "WIDE_OFFSETS": wide,
        "ROWS": rows,
        "COLUMNS": columns,
        "TILE_ROWS": sizes["tile_rows"],
        "TILE_COLUMNS": sizes["tile_columns"],
        "ROW_TILES": row_tiles,
        "COLUMN_TILES": column_tiles,
        "TILES": tiles,
        "WORKGROUPS": workgroups,
        "WORKGROUP_SIZE": sizes["workgroup_size"],
        "VECTOR_WIDTH": sizes["vector_width"],
        "LOAD_WIDTH": sizes["load_width"],
        "STORE_WIDTH": sizes["store_width"],
        "LOADS_ALONG_ROWS": walk.loads_along == "row",
        "HAS_PADDING": bool(walk.index_map.bounds),
        "INDEX_MAP": " ".join(statements),
    }
    if config["scope"] == "workgroup":
        # A CPU has no banks.
        slot = "(position)" if target.family == "cpu" else _slot(sizes, walk)
        defines["SLOT(position)"] = slot
    launch = Launch(
        kernel=f"relayout_{config['scope']}",
        grid=(workgroups,),
        workgroup=(sizes["workgroup_size"],),
        arguments=("input", "output"),
    )
    heading = f"The folded chain, over {batches} batches of {rows} rows x {columns} columns.\n\n"
    notes = {"index_map.txt": heading + "\n".join(statements) + "\n"}
    return KernelPlan(defines=defines, launches=(launch,), notes=notes)


def _elementwise_defines(elementwise: Elementwise) -> dict[str, Value]:
    source, result = DTYPES[elementwise.dtype], DTYPES[elementwise.result]
    factor = elementwise.factor
    return {
        f"OP_{elementwise.op.upper()}": 1,
        "INPUT": elementwise.dtype,
        "OUTPUT": elementwise.result,
        "FLOAT_INPUT": is_float(source),
        "FLOAT_OUTPUT": is_float(result),
        "INPUT_BYTES": source.itemsize,
        "OUTPUT_BYTES": result.itemsize,
        "MOVES_BITS": elementwise.op == "copy" and source == result,
        "FACTOR": f"({float(factor)!r}f)" if is_float(source) else f"{int(factor) % 2**32}u",
        "PAD_BITS": f"{int(elementwise.padding.view(f'u{result.itemsize}')):#x}u",
    }


def _slot(sizes: dict[str, int], walk: Walk) -> str:
    """A position in the tile is `row * tile_columns + column`."""
    column_bits = sizes["tile_columns"].bit_length() - 1
    by_column = list(range(column_bits + sizes["tile_rows"].bit_length() - 1))
    by_row = by_column[column_bits:] + by_column[:column_bits]
    written = lane_bits(by_row if walk.loads_along == "row" else by_column, sizes["load_width"])
    read = lane_bits(by_column, sizes["store_width"])
    return slot_expression("position", len(by_column), written, read)
