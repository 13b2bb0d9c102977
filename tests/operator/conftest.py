import http.server
import json
import os
import sys
import threading

import pytest

from tests.harness.pools import config_with
from tests.harness.processes import running
from vft_operator.config import ObjectName


@pytest.fixture
def operator(kube, tmp_path):
    def start(*options, settings=None, env=None, **pool):
        config = tmp_path / "config.json"
        excluded = ObjectName(namespace=kube.namespace, name="excluded")
        usual = config_with(**pool).but(namespaces=[kube.namespace], excluded_nodes=excluded)
        config.write_text(json.dumps(usual.model_dump(mode="json") | (settings or {})))
        own = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
        env = own | (env or {})
        command = [sys.executable, "-m", "vft_operator", config, *options]
        return running(command, tmp_path / "log", env=env | {"KUBECONFIG": str(kube.config)})

    yield start
    print((tmp_path / "log").read_text())


@pytest.fixture
def webhook():
    """A webhook's URL, and the posts that it has got. It fails the first time."""
    posts = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204 if len(posts) > 1 else 503)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/secret-token", posts
        server.shutdown()
