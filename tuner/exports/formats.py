"""The export formats, by name."""

from importlib import import_module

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
}


def render(format: str, request: ExportRequest) -> Export:
    rendered: Export = import_module(f"{__package__}.{FORMATS[format]}").render(request)
    return rendered
