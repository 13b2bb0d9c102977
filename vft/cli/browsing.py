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
    prefix: Annotated[str, typer.Argument(help="An s3:// prefix or a folder, with runs or footage in it.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: any that is free.")] = 0,
    endpoint: Endpoint = None,
) -> None:
    """Look at runs, samples and footage in a browser, and choose between samples.

    It prints the address to open. Only this machine can reach it, and only with the token in that address.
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
