"""`export` and `report`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Unpack

from tiletune.common.atomic_write import write_atomically
from tiletune.common.display import HtmlPage
from tiletune.common.errors import InputError, choose
from tiletune.common.output_files import require_safe_output
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.filters import Filters, select
from tiletune.db.queries import Selection, find_setups
from tiletune.exports.formats import FOLDER_FORMATS, FORMATS, render
from tiletune.exports.request import Export, ExportRequest
from tiletune.search.disagreement import warn_of_disagreements
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.workloads.loading import ShapeLike, WorkloadLike, load_workloads


def export(
    output: str | os.PathLike[str] | None = None,
    *,
    format: str = "json",
    workload: WorkloadLike | None = None,
    apply_to: Sequence[ShapeLike] = (),
    ranges: bool = False,
    iree_flags: Sequence[str] | None = None,
    db: Location = None,
    **filters: Unpack[Filters],
) -> Export:
    """Renders results, and writes them to `output` if given. The filters are those of `best`.

    `workload` is a name, a file that was tuned, or a Kernel. `apply_to` lists the shapes for
    which an IREE spec is to hold the fitted defaults, and `ranges` has it take whole ranges of
    shapes. `iree_flags` picks the results of a model that were tuned with those flags; by default,
    its latest. A spec's flags are written beside it.
    For `vllm` and `sglang`, `output` is a folder.
    """
    name = choose("format", format, FORMATS)
    if apply_to and name != "iree":
        raise InputError("Only the iree format is applied to a list of shapes.")
    if ranges and (apply_to or name != "iree"):
        raise InputError("Ranges are for the iree format, and take the place of a list of shapes.")
    if iree_flags is not None and name != "iree":
        raise InputError("Only the iree format takes flags for iree-compile.")
    if name in FOLDER_FORMATS:
        _require_folder(output, name)
    kernel = None
    if not isinstance(workload, str | os.PathLike | None):
        kernel = workload
        workload = load_workloads(kernel)[0].problem.workload
    selection = select(None if workload is None else os.fspath(workload), filters)
    shapes = expand_shapes(apply_to)
    with Database(db) as database:
        if output is not None:
            _require_other_file(output, database)
        request = ExportRequest(
            database=database,
            db=db,
            selection=selection,
            output=os.fspath(output or ""),
            apply_to=shapes,
            ranges=ranges,
            kernel=kernel,
            iree_flags=iree_flags,
        )
        rendered = render(name, request)
        warn_of_disagreements(database, selection)
        for path in rendered.other_files:
            _require_other_file(path, database)
    if output is not None:
        _write(rendered, os.fspath(output), name)
    return rendered


def report(
    output: str | os.PathLike[str] | None = None,
    *,
    workload: WorkloadLike | None = None,
    db: Location = None,
    **filters: Unpack[Filters],
) -> str:
    """Returns an HTML page, and writes it to `output` if given. The filters are those of `best`."""
    from tiletune.reports.page import render_page

    if not isinstance(workload, str | os.PathLike | None):
        workload = load_workloads(workload)[0].problem.workload
    selection = select(None if workload is None else os.fspath(workload), filters)
    with Database(db) as database:
        if output is not None:
            _require_other_file(output, database)
        page = render_page(database, selection)
    if output is not None:
        write_atomically(output, page)
    return HtmlPage(page)


def _write(rendered: Export, output: str, format: str) -> None:
    is_folder = format in FOLDER_FORMATS
    files = rendered.other_files if is_folder else {output: rendered.text, **rendered.other_files}
    for path, text in files.items():
        if is_folder:
            # If this fails, so does the write, which names the cause.
            with suppress(OSError):
                Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text)


def _require_folder(output: str | os.PathLike[str] | None, format: str) -> None:
    if output is None or Path(output).is_file() or Path(output).suffix == ".json":
        raise InputError(
            f"{format} finds its files by name, so the output is a folder, as in -o configs/."
        )


def _require_other_file(output: str | os.PathLike[str], database: Database) -> None:
    """Comes before the first write, so that a refused export leaves none of its files."""
    require_safe_output(output)
    tuned = find_setups(
        database, Selection(workload=str(Path(output).resolve()), include_stale=True)
    )
    if Path(output).exists() and any(e.setup.checked_against != "recording" for e in tuned):
        raise InputError(f"{output} is a file that was tuned. Choose another.")
