"""HTML pages that need no other file. They are rendered from `templates/`, with text escaped."""

from base64 import b64encode
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rp2f.errors import counted


def render(template: str, **values: Any) -> str:
    loader = PackageLoader("rp2f.reports")
    jinja = Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    jinja.filters["base64"] = lambda content: b64encode(content).decode()
    jinja.filters["thousands"] = "{:,}".format
    jinja.filters["percent"] = lambda value: "\N{EN DASH}" if value is None else f"{value:.1f}%"
    return jinja.get_template(template).render(values, counted=counted)
