"""What every screen uses: the prefix that is served, and templates that escape all that they are given."""

from typing import Annotated
from urllib.parse import urlencode

import jinja2
from fastapi import Depends, Query, Request
from fastapi.responses import HTMLResponse

from vft.client.browsing.prefix import Prefix
from vft.common.formatting import counted, duration, size

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("vft.ui"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"counted": counted, "duration": duration, "number": "{:,}".format, "size": size}


def _prefix(request: Request) -> Prefix:
    prefix: Prefix = request.app.state.prefix
    return prefix


ServedPrefix = Annotated[Prefix, Depends(_prefix)]
RunNames = Annotated[list[str], Query(default_factory=list)]


def link(request: Request, path: str, **query: object) -> str:
    """The address of a route. A list in the query repeats its name, and None is left out."""
    given = {name: value for name, value in query.items() if value is not None}
    encoded = urlencode(given, doseq=True, errors="replace")
    return f"{request.app.state.access.root}{path}{'?' if encoded else ''}{encoded}"


def page(request: Request, template: str, *, status: int = 200, **context: object) -> HTMLResponse:
    """Renders a template, which also gets `link(path, **query)`, the `prefix` and the chosen `runs`."""
    shared = {
        "link": lambda path, **query: link(request, path, **query),
        "prefix": _prefix(request),
        "path": request.scope["path"].removeprefix(request.app.state.access.root),
        "runs": list(dict.fromkeys(request.query_params.getlist("run"))),
    }
    text = _TEMPLATES.get_template(template).render(shared | context)
    return HTMLResponse(text.encode(errors="replace"), status)  # A file's name may not be UTF-8.
