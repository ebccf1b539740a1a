"""The report, as one HTML page."""

from importlib.metadata import version

import jinja2

from tiletune.common.errors import NoResultError
from tiletune.common.speedups import rounded_outwards
from tiletune.db import queries
from tiletune.db.database import Database
from tiletune.reports import wording
from tiletune.reports.ranking import value_of
from tiletune.reports.results import find_results
from tiletune.reports.sections import Section
from tiletune.reports.shapes import sweeps_among
from tiletune.selectors.weak_spots import weak_spots
from tiletune.spaces.objective import LEAST_TIME, TIME_METRIC
from tiletune.spaces.outcomes import TIME_LABELS

# Every problem is in the table of winners. The ones used last also get charts.
MAX_CHARTED = 40


def render_page(database: Database, selection: queries.Selection) -> str:
    results = find_results(database, selection)
    if not results:
        raise NoResultError("No result matches.")
    latest = sorted((each.stored for each in results), key=lambda each: each.used_at)
    charted = {each.id for each in latest[-MAX_CHARTED:]}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tiletune.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        rounded_outwards=rounded_outwards,
        number=wording.number,
        heading=wording.metric_title,
        parts=wording.name_parts,
        goal=wording.goal,
        value=value_of,
        count="{:,}".format,
    )
    return environment.get_template("report.html.jinja").render(
        results=results,
        has_objectives=any(each.objective != LEAST_TIME for each in results),
        weak_spots=weak_spots(each.best for each in results if each.best),
        sweeps=sweeps_among(results),
        sections=[Section(database, each) for each in results if each.stored.id in charted],
        charted=charted,
        labels=TIME_LABELS,
        time=TIME_METRIC,
        version=version("tiletune"),
    )
