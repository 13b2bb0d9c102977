"""Who gets an answer from `vft ui`, and what a browser is told about it."""

import importlib.util
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import urllib3

from tests.harness.stored_runs import command


@pytest.fixture
def served(serve, tmp_path):
    return serve(tmp_path)


def test_nothing_is_served_without_the_token(served):
    origin, root = served.server.origin, served.server.access.root
    for path in ("/", "/?token=", "/?token=%C3%A9", "/static/ui.css", "/plotly.js", f"{root}/", "/nowhere"):
        answer = urllib3.request("GET", origin + path)
        assert (answer.status, answer.headers.get("Set-Cookie")) == (403, None)
        assert root.encode() not in answer.data
    assert served.get("/").status == served.get("/static/ui.css").status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "studio.example"},
        {"Host": "localhost.studio.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_host_or_origin_is_refused_even_with_the_token(served, headers):
    assert served.get("/", headers=headers).status == 403


def test_a_tunnel_may_end_at_another_port(served):
    assert served.get("/", headers={"Host": "localhost:9", "Origin": "http://localhost:9"}).status == 200


def test_a_wrong_address_is_a_message_for_browsers_and_for_scripts(served):
    assert served.get("/nowhere").json() == {"message": "There is no such page."}
    answer = served.get("/nowhere", headers={"Accept": "text/html"})
    assert b'<p id="error">There is no such page.' in answer.data
    assert "script-src 'self';" in answer.headers["Content-Security-Policy"]


def test_the_token_leaves_the_address_and_never_reaches_another_port(served, tab):
    heard = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_error(404)

    tab.open(served.url())
    assert "token" not in tab.driver.current_url
    tab.driver.refresh()
    assert tab.texts("nav [aria-current]") == ["Runs"]
    assert tab.errors() == []
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever, args=[0.01], daemon=True).start()
        tab.run("location = arguments[0]", f"http://127.0.0.1:{neighbour.server_port}/")
        tab.until(lambda: heard)
        neighbour.shutdown()
    assert served.server.access.token not in str(heard)
    assert served.server.access.root not in str(heard)


def test_the_command_says_what_keeps_it_from_starting(served, tmp_path, monkeypatch):
    port = served.server.origin.rpartition(":")[2]
    assert f"cannot listen on port {port}" in command("ui", tmp_path, "--port", port)
    assert "typo is not a folder" in command("ui", tmp_path / "typo")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "[ui] extra" in command("ui", tmp_path)
