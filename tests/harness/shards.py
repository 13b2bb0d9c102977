"""A pytest plugin that divides the tests among machines, and goes on with a run that was interrupted."""

import functools
import hashlib
import subprocess
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--shard", type=shard, default=(1, 1), metavar="K/N", help="run the Kth of N shares of the test files"
    )
    parser.addoption(
        "--passed",
        type=Path,
        metavar="FILE",
        help="note each test that passes in FILE, and leave out those that have passed on this very source",
    )


def shard(text):
    number, count = map(int, text.split("/"))
    if not 1 <= number <= count:
        raise ValueError(text)
    return number, count


def pytest_configure(config):
    if file := config.getoption("passed"):
        config.pluginmanager.register(PassedTests(config, file))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Whole files are dealt out, after `-m` has chosen, since a file's tests share costly fixtures."""
    yield
    number, count = config.getoption("shard")
    share = sorted({item.path for item in items})[number - 1 :: count]
    deselect(config, items, lambda item: item.path not in share)


def pytest_sessionfinish(session, exitstatus):
    is_partial = session.config.getoption("passed") or session.config.getoption("shard") != (1, 1)
    if is_partial and exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK


def deselect(config, items, is_left_out):
    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]


class PassedTests:
    """A pass counts for as long as no file changes on which the test may depend.

    A test depends on every file that git does not ignore, except for other test modules, which it never
    imports. It depends on the Markdown pages only if its module names one.
    """

    def __init__(self, config, file):
        self.config, self.file, self.passing = config, file, set()
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        names = subprocess.check_output(listing, cwd=config.rootpath, text=True).split("\0")
        files = {name: config.rootpath / name for name in sorted(names)}
        self.contents = {name: path.read_bytes() for name, path in files.items() if path.is_file()}
        self.fingerprint = functools.cache(self._fingerprint)

    def _fingerprint(self, module):
        reads_pages = b".md" in self.contents[module]
        digest = hashlib.sha256()
        for name, content in self.contents.items():
            is_other_module = Path(name).match("test_*.py") and name != module
            if not is_other_module and (reads_pages or not name.endswith(".md")):
                digest.update(name.encode() + hashlib.sha256(content).digest())
        return digest.hexdigest()[:16]

    def line(self, test):
        return f"{self.fingerprint(test.partition('::')[0])} {test}"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items):
        """This comes after the files have been dealt out, so that a shard keeps its files as they pass."""
        yield
        noted = set(self.file.read_text().split("\n")) if self.file.exists() else set()
        deselect(self.config, items, lambda item: self.line(item.nodeid) in noted)

    def pytest_runtest_logreport(self, report):
        if hasattr(self.config, "workerinput"):  # xdist's controller gets each report too.
            return
        if report.passed and report.when == "call":
            self.passing.add(report.nodeid)
        elif report.passed and report.when == "teardown" and report.nodeid in self.passing:
            with self.file.open("a") as file:
                print(self.line(report.nodeid), file=file)
