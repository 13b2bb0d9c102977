"""The version is written in pyproject.toml. Images' tags must follow it, or nodes keep an old image."""

import importlib.metadata
import re
import subprocess
import tomllib

from ruamel.yaml import YAML

from tests.harness.stored_runs import command
from tests.harness.tools import ROOT

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_the_chart_has_the_packages_version():
    chart = YAML(typ="safe").load(ROOT / "charts/videofinetune/Chart.yaml")
    assert (chart["version"], chart["appVersion"]) == (VERSION, VERSION)


def test_the_command_knows_it_without_being_installed(monkeypatch):
    monkeypatch.delattr(importlib.metadata, "version")
    assert command("version") == f"{VERSION}\n"


def test_the_images_are_tagged_with_it():
    commands = subprocess.check_output(["make", "--dry-run", "images", "REGISTRY=team"], cwd=ROOT, text=True)
    assert re.findall(r"-t team/\S+:(\S+)", commands) == [VERSION, VERSION]


def test_the_changelog_begins_with_it():
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == VERSION
