"""`make test-release` in shares, and continued after an interruption."""

import re
import subprocess
import sys

import pytest

from tests.harness.tools import ROOT

MODULES = {
    "test_a.py": "def test_a(): pass",
    "test_b.py": "def test_b(): pass\ndef test_failing(): assert False",
    "test_c.py": "def test_page(): open('guide.md').close()",
    "test_d.py": "import pytest\n"
    "@pytest.fixture\ndef leak():\n    yield\n    assert False\n"
    "def test_leaking(leak): pass\n"
    "def test_skipped(): pytest.skip()",
}
NEVER_PASSING = {"failing", "leaking", "skipped"}


@pytest.fixture
def run(tmp_path):
    """Runs pytest in a small repository, and gives its exit code and the tests that it ran."""
    others = {"product.py": "", "guide.md": "", ".gitignore": "passed\n__pycache__\n"}
    for name, text in (MODULES | others).items():
        (tmp_path / name).write_text(text)
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)

    def run(*arguments):
        plugins = ["--disable-plugin-autoload", "-p", "no:cacheprovider", "-p", "tests.harness.shards"]
        command = [sys.executable, "-m", "pytest", *plugins, "-o", f"pythonpath={ROOT}", "-v", *arguments]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return ended.returncode, set(re.findall(r"::test_(\w+)", ended.stdout))

    return run


def test_each_file_is_in_one_shard_and_stays_there_as_others_pass(run):
    assert run("--shard=1/2", "--passed=passed") == (0, {"a", "page"})
    assert run("--shard=2/2", "--passed=passed") == (1, {"b"} | NEVER_PASSING)
    assert run("--shard=1/2", "--passed=passed") == (0, set())
    assert run("--shard=3/2") == (pytest.ExitCode.USAGE_ERROR, set())


def test_only_a_pass_on_the_same_source_spares_a_test(run, tmp_path):
    assert run("--passed=passed", "-p", "xdist", "-n2") == (1, {"a", "b", "page"} | NEVER_PASSING)
    assert run("--passed=passed") == (1, NEVER_PASSING)
    for name, affected in {"guide.md": {"page"}, "test_a.py": {"a"}, "new.py": {"a", "b", "page"}}.items():
        with (tmp_path / name).open("a") as file:
            file.write("\n")
        assert run("--passed=passed") == (1, affected | NEVER_PASSING)


def test_no_test_module_imports_another():
    """A pass outlasts a change to another module, so what two of them share must be in the harness."""
    importing = re.compile(r"(?m)^\s*(from|import) tests\b.*\btest_")
    assert [file.name for file in ROOT.glob("tests/**/*.py") if importing.search(file.read_text())] == []
