"""A real Chromium, which can reach nothing but this machine."""

import contextlib
from pathlib import Path

from selenium import webdriver

from tests.harness.tools import install_from_debian

_PACKAGES = {"chromium": "/usr/bin/chromium", "chromium-driver": "/usr/bin/chromedriver"}
_FLAGS = [
    "--headless",
    "--no-sandbox",  # Chromium has no sandbox for root, and opens only our own pages here.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--window-size=1200,1400",
]


def is_installed():
    return all(Path(file).exists() for file in _PACKAGES.values())


@contextlib.contextmanager
def chromium():
    install_from_debian(_PACKAGES)
    options = webdriver.ChromeOptions()
    options.binary_location = _PACKAGES["chromium"]
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in _FLAGS:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(_PACKAGES["chromium-driver"])) as driver:
        yield driver
