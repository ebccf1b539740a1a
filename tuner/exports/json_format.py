"""Winners as JSON, each with where it was measured."""

import json

from tiletune.exports.request import Export, ExportRequest, exportable_winners
from tiletune.plain import best_json
from tiletune.spaces.hashing import canonical_json

SCHEMA_VERSION = 1


def render(request: ExportRequest) -> Export:
    winners, notes = exportable_winners(request)
    entries = sorted(map(best_json, winners), key=canonical_json)
    document = {"format": "tiletune", "schema_version": SCHEMA_VERSION, "winners": entries}
    return Export(json.dumps(document, indent=2) + "\n", len(entries), tuple(notes))
