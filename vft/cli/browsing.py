"""The command that serves the web application."""

import contextlib
import importlib.util
import logging
from typing import Annotated

import typer

from vft.cli.options import Endpoint
from vft.client.browsing.prefix import Prefix
from vft.common.errors import UserError

log = logging.getLogger(__name__)


def ui(
    prefix: Annotated[
        str, typer.Argument(help="The s3:// prefix or folder whose runs and footage are shown.")
    ],
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. With 0, any free port is used.")
    ] = 0,
    endpoint: Endpoint = None,
) -> None:
    """Browse runs, samples and footage in a web page.

    The command prints the address to open. Only this machine can reach the page, and only with the token in
    that address. The page also records your choices between samples.
    """
    if not all(map(importlib.util.find_spec, ("fastapi", "plotly", "uvicorn"))):
        raise UserError("vft ui needs the package installed with its [ui] extra: pip install '.[ui]'")
    from vft.ui.server import Server

    served = Prefix(prefix, endpoint=endpoint)
    server = Server(served, port=port)
    typer.echo(server.url)
    log.info("Serving %s at that address. Press Ctrl-C to stop.", served.store.url())
    with contextlib.suppress(KeyboardInterrupt):
        server.run()
