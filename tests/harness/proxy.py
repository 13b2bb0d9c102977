"""Stands between the product and a real S3 server, and misbehaves on request."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from vft.store import open_store

HANG_UP, CUT_SHORT, LOSE_ANSWER = "hang up", "cut short", "lose the answer"
THROTTLE, DENY, UNSUPPORTED = (503, "SlowDown"), (403, "AccessDenied"), (400, "InvalidArgument")


class Proxy:
    """`rule` sees each request, and returns None, a misdeed above, or a function of the body."""

    endpoint = ""
    rule = staticmethod(lambda request: None)


def ignoring_conditions(storage):
    """A rule. It deletes what is in the way, since the header is signed and must stay."""

    def overwrite(request):
        if request.headers["If-None-Match"]:
            bucket, _, key = request.path[1:].partition("/")
            open_store(f"s3://{bucket}", storage).delete(key)

    return overwrite


@contextlib.contextmanager
def proxy_to(endpoint):
    proxy, failures = Proxy(), []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                misdeed = proxy.rule(self)
            except Exception as error:  # To the client it is only a hang-up, which it would ride out.
                failures.append(error)
                raise
            self.close_connection = misdeed in {HANG_UP, CUT_SHORT, LOSE_ANSWER}
            if misdeed == HANG_UP:
                return
            if isinstance(misdeed, tuple):
                status, body = misdeed[0], f"<Error><Code>{misdeed[1]}</Code></Error>".encode()
                headers = {}
            else:
                with contextlib.closing(
                    http.client.HTTPConnection(endpoint.removeprefix("http://"))
                ) as upstream:
                    sent = {name: value for name, value in self.headers.items() if name != "Expect"}
                    upstream.request(self.command, self.path, content, sent)
                    response = upstream.getresponse()
                    status, headers, body = response.status, dict(response.getheaders()), response.read()
            if misdeed == LOSE_ANSWER:
                return
            if callable(misdeed):
                body = misdeed(body)
                headers["Content-Length"] = len(body)
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                if name not in {"Transfer-Encoding", "Connection"}:
                    self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body[: len(body) // 2] if misdeed == CUT_SHORT else body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

        def handle_error(self, *_):
            """Clients are killed on purpose."""

    with Server(("127.0.0.1", 0), Handler) as server:
        proxy.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield proxy
        server.shutdown()
    if failures:
        raise failures[0]
