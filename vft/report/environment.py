"""Renders the pages. All that they are given is escaped."""

import jinja2

from vft.common.formatting import duration
from vft.runs import summary

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("vft"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"duration": duration, "moment": summary.moment, "number": "{:,}".format}
