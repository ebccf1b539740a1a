"""The defines and launches of a scatter.

Where indices repeat and atomics do not settle it, two small launches first elect one update as the
owner of each row, and only owners write. For an overwrite that is the last update. For an add, the
owner heads a linked list of all the row's updates, and sums them.
"""

from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.shapes import ceil_div
from tiletune.spaces.symbols import larger, smaller
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Buffer, KernelPlan, Launch


def scatter_plan(
    config: Config, target: Target, sizes: tuple[int, int, int], dtype: str, op: str, conflicts: str
) -> KernelPlan:
    """`sizes` counts the updates, the elements of a slice and the rows of the destination."""
    batch, width, rows = sizes
    pipeline, threads = str(config["pipeline"]), int(config["workgroup_size"])
    slice_tile, tile = int(config["slice_tile"]) or width, int(config["workgroup_tile"])
    panels = ceil_div(width, slice_tile)
    if pipeline == "tile_and_fuse":
        tiles = ceil_div(batch, int(config["batch_tile"])) * panels
    else:
        tiles = ceil_div(batch * panels * slice_tile, tile)
    # Past the limit of a launch, each workgroup takes several tiles.
    workgroups = smaller(tiles, target.max_workgroup_count)
    defines = {
        f"PIPELINE_{pipeline.upper()}": 1,
        f"OP_{op.upper()}": 1,
        f"CONFLICTS_{conflicts.upper()}": 1,
        "ELEMENT": dtype,
        f"ELEMENT_{dtype.upper()}": 1,
        "WIDE_OFFSETS": larger(tiles * tile, rows * width) >= 2**31,
        "BATCH": batch,
        "SLICE": width,
        "ROWS": rows,
        "SLICE_TILE": slice_tile,
        "PANELS": panels,
        "TILES": tiles,
        "WORKGROUPS": workgroups,
        "WORKGROUP_SIZE": threads,
        "VECTOR_WIDTH": config["vector_width"],
        "VECTORS_PER_THREAD": config["vectors_per_thread"],
    }
    elects = conflicts == "owner"
    scratch = (
        Buffer("owners", (rows if elects else 1,), DTYPES["i32"], "scratch"),
        Buffer("links", (batch if elects and op == "add" else 1,), DTYPES["i32"], "scratch"),
    )
    election_threads = min(256, target.max_workgroup_size)
    election = tuple(
        Launch(
            kernel=kernel,
            grid=(ceil_div(batch, election_threads),),
            workgroup=(election_threads,),
            arguments=("indices", "owners", "links"),
        )
        for kernel in ("clear_owners", "elect_owners")
        if elects
    )
    scatter = Launch(
        kernel=f"scatter_{pipeline}",
        grid=(workgroups,),
        workgroup=(threads,),
        arguments=("updates", "indices", "destination", "owners", "links"),
    )
    return KernelPlan(defines=defines, launches=(*election, scatter), scratch=scratch)
