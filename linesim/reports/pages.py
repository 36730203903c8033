"""Renders the Jinja templates, with HTML escaping of all values."""

import jinja2

from linesim.domain.causes import format_cause
from linesim.reports import formatting
from linesim.util.number_formats import format_number
from linesim.util.writing import replace_unprintable

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("linesim.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(
    format_cause=format_cause,
    format_cause_lengths=formatting.format_cause_lengths,
    format_comparison=formatting.format_comparison,
    format_distance=formatting.format_distance,
    format_duration=formatting.format_duration,
    format_number=format_number,
    format_quantity=formatting.format_quantity,
    format_reel_ranges=formatting.format_reel_ranges,
    format_utc_time=formatting.format_utc_time,
    replace_unprintable=replace_unprintable,
)


def render_page(template_name: str, **context: object) -> str:
    return _ENVIRONMENT.get_template(template_name).render(context)
