"""A copy with changes is checked: by mypy in the source, and by its names when it runs."""

import re

import pytest
from mypy import api

from tests.harness.tools import ROOT
from vft.spec import Bucket

USES = """
from vft.spec import Bucket
from vft.spec.resolved_data import Data

def change(bucket: Bucket, data: Data) -> None:
    bucket.but(frames=1, height=2).but(width=3)
    bucket.but(frame=1)
    bucket.but(frames="1")
    data.but(trigger_word=None)
    data.but(fps=None)
"""


def test_a_copy_refuses_a_field_that_does_not_exist():
    with pytest.raises(TypeError, match="Bucket has no field frame"):
        Bucket(frames=9, height=32, width=32).but(frame=1)


@pytest.mark.slow
def test_mypy_finds_a_wrong_name_and_a_wrong_type(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    (tmp_path / "uses.py").write_text(USES)
    report, *_ = api.run([str(tmp_path / "uses.py")])
    errors = re.findall(r"uses.py:(\d+): error: .*\[([a-z-]+)\]", report)
    assert errors == [("7", "call-arg"), ("8", "arg-type"), ("10", "arg-type")], report
