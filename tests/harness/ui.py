"""`vft ui` on a thread of the test's own process, and a Chromium that looks at it."""

import contextlib
import threading
from urllib.parse import urlencode

import urllib3

from tests.harness.processes import eventually
from vft.client.browsing.prefix import Prefix
from vft.ui.server import Server


class Served:
    def __init__(self, server):
        self.server = server

    def url(self, path="/", **query):
        """A route's address, with the token."""
        query["token"] = self.server.access.token
        return f"{self.server.origin}{path}?{urlencode(query, doseq=True)}"

    def get(self, path="/", *, headers=None, **query):
        return urllib3.request("GET", self.url(path, **query), headers=headers, retries=False, timeout=60)

    def post(self, path, body, *, headers=None, **query):
        url = self.url(path, **query)
        return urllib3.request("POST", url, json=body, headers=headers, retries=False, timeout=60)


@contextlib.contextmanager
def serving(location, *, endpoint=None):
    server = Server(Prefix(location, endpoint=endpoint))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield Served(server)
    finally:
        server.stop()
        thread.join()


class Tab:
    """Selenium's driver, with CSS selectors and waiting."""

    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get(url)
        return self

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def find(self, selector):
        return self.until(lambda: self.all(selector))[0]

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((found) => found.innerText.trim())"
        return self.run(script, selector)

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def until(self, check):
        return eventually(check, seconds=30, explain=lambda: f"{self.texts('body')}\n{self.errors()}")

    def errors(self):
        """What the console has got since the last call. A breach of the page's policy is among it."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]
