"""Listens on this machine's loopback address, and on no other."""

import socket

import uvicorn

from vft.client.browsing.prefix import Prefix
from vft.common.errors import UserError
from vft.ui.app import create_app
from vft.ui.guard import Access

_HOST = "127.0.0.1"


class Server:
    """It has its port from the start, so its `url` can be opened as soon as it is known."""

    def __init__(self, prefix: Prefix, *, port: int = 0) -> None:
        try:
            self._socket = socket.create_server((_HOST, port))
        except OSError as error:
            raise UserError(f"cannot listen on port {port}: {error.strerror}; give another --port") from error
        # Connections inherit this. Without it, each small answer would wait 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.access = Access()
        self.origin = f"http://{_HOST}:{self._socket.getsockname()[1]}"
        self.url = f"{self.origin}/?token={self.access.token}"
        config = uvicorn.Config(
            create_app(prefix, self.access),
            access_log=False,  # It would have the token.
            log_config=None,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serves until `stop` is called, or the process is interrupted."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
