"""Winners and selectors as JSON, each with where it was measured."""

import json
from importlib.metadata import version

from tiletune.common.hashing import canonical_json
from tiletune.db.as_json import best_json
from tiletune.exports.request import Export, ExportRequest, exportable_winners
from tiletune.exports.selectors import exportable_selectors
from tiletune.selectors.selector import SCHEMA_VERSION


def render(request: ExportRequest) -> Export:
    # Fitting comes first: it verifies winners again, and may withdraw one.
    selectors, selector_notes = exportable_selectors(request)
    # An import has defaults and no confirmed winner.
    has_import = any(each.device_kind == "imported" for each in selectors)
    winners, winner_notes = exportable_winners(request, may_be_empty=has_import)
    document = {
        "format": "tiletune",
        "schema_version": SCHEMA_VERSION,
        "tiletune_version": version("tiletune"),
        "winners": sorted(map(best_json, winners), key=canonical_json),
        "defaults": [each.model_dump() for each in selectors],
    }
    notes = tuple(dict.fromkeys([*winner_notes, *selector_notes]))
    return Export(json.dumps(document, indent=1) + "\n", len(winners) or len(selectors), notes)
