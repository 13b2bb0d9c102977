import contextlib

import pytest

from tests.harness import browser, tools
from tests.harness.ui import Tab, serving


@pytest.fixture(scope="session")
def chromium():
    if not (browser.is_installed() or tools.can_install()):
        pytest.skip("needs Debian's chromium and chromium-driver, or root to install them")
    with browser.chromium() as driver:
        yield driver


@pytest.fixture
def tab(chromium, serve):
    """It leaves its page before the server stops, so that no request of it fails in the next test."""
    tab = Tab(chromium)
    tab.errors()
    yield tab
    tab.open("about:blank")


@pytest.fixture
def serve():
    """Starts `vft ui` on a folder or a prefix, until the test ends."""
    with contextlib.ExitStack() as servers:
        yield lambda location, **options: servers.enter_context(serving(location, **options))
