"""The configs of SGLang's fused MoE kernel, as a folder that it reads."""

from tiletune.exports.moe_files import render_files
from tiletune.exports.request import Export, ExportRequest


def render(request: ExportRequest) -> Export:
    return render_files("sglang", request)
