"""The export formats, by name."""

from dataclasses import replace
from importlib import import_module

from tiletune.db.queries import find_best
from tiletune.exports.request import Export, ExportRequest

# Each module has `render(request) -> Export`.
FORMATS = {
    "json": "json_format",
    "c-header": "c_header_format",
    "python": "python_format",
    "iree": "iree_format",
    "triton": "triton_format",
    "t4": "t4_format",
    "csv": "csv_format",
    "vllm": "vllm_format",
    "sglang": "sglang_format",
}
# Their output is a folder, and `Export.other_files` has all of its files.
FOLDER_FORMATS = ("vllm", "sglang")


def render(format: str, request: ExportRequest) -> Export:
    rendered: Export = import_module(f"{__package__}.{FORMATS[format]}").render(request)
    return replace(rendered, notes=(*_caveats(format, request), *rendered.notes))


def _caveats(format: str, request: ExportRequest) -> list[str]:
    """What the file says too, and a user who only writes it would miss."""
    notes = []
    for best in find_best(request.database, request.selection):
        setup, verdict = best.setup, best.verdict
        if format in ("iree", "triton") and setup.backend != format:
            continue
        name = setup.problem.workload
        if setup.is_unchecked:
            notes.append(f"{name} is unchecked: no output was compared, so a config may be wrong.")
        elif best.unchecked:
            notes.append(f"{name} is unchecked, so a config may be wrong. {best.unchecked}")
        if not (verdict.is_by_time or request.selection.objective or format in ("csv", "t4")):
            objective = verdict.objective
            notes.append(f"{name} was last tuned for {objective}. --objective picks another.")
    return list(dict.fromkeys(notes))
