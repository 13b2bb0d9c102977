import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from tests.harness import browser, tools
from tests.harness.ui import Tab, serving
from vft.spec import Storage
from vft.store import Store, open_store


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


@dataclass
class Place:
    """A prefix, and the server that is started on it when it is first needed."""

    store: Store
    start: Callable
    endpoint: str | None = None

    @functools.cached_property
    def served(self):
        return self.start()


@pytest.fixture
def folder(serve, tmp_path):
    (tmp_path / "runs").mkdir()
    return Place(open_store(str(tmp_path / "runs")), lambda: serve(tmp_path / "runs"))


@pytest.fixture
def bucket(serve, s3):
    url = f"{s3.new_bucket()}/runs"
    store = open_store(url, Storage(output=url, endpoint=s3.endpoint))
    return Place(store, lambda: serve(url, endpoint=s3.endpoint), s3.endpoint)


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.release)])
def place(request):
    return request.getfixturevalue(request.param)
