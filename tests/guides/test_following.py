"""The harness that follows the guides fails where a reader would be misled."""

import pytest
from ruamel.yaml import YAML

from tests.harness import guides
from tests.harness.guides import Guide, first_missing_line

PRINTED = "Clips     17 used, 0 missing\nThe weights are in /tmp/a/runs/zqx\nand its\n  loss is 0.25\n"


@pytest.fixture
def guide_of(tmp_path, monkeypatch):
    monkeypatch.setattr(guides, "warm_start", lambda env: {})

    def written(*blocks, **options):
        (page := tmp_path / "page.md").write_text("".join(f"```{block}\n```\n" for block in blocks))
        return Guide(page, tmp_path, **options)

    return written


@pytest.mark.parametrize(
    ("shown", "any_numbers", "missing"),
    [
        ("Clips 17 used, 0 missing\n...\nand its loss is 0.25", False, None),
        ("The weights are in .../runs/zqx", False, None),
        ("7 used,", False, "7 used,"),
        ("1,700 used,\nloss is 1e-05", True, None),
        ("17 rejected,", True, "17 rejected,"),
        ("and its\nClips", False, "Clips"),
        ("Clips...zqx", False, "Clips...zqx"),
    ],
)
def test_the_lines_that_are_shown_must_be_printed_in_their_order(shown, any_numbers, missing):
    assert first_missing_line(shown, PRINTED, any_numbers=any_numbers) == missing


def test_files_are_written_and_added_to_before_the_commands_read_them(guide_of, tmp_path):
    blocks = "yaml\n# a.yaml\na: {b: 100}", "yaml\n# Merge into a.yaml\na: {c: 2}", "sh\ncp a.yaml b.yaml"
    with guide_of(*blocks, replacements={"100": 1}) as guide:
        guide.follow()
    assert YAML(typ="safe").load(tmp_path / "b.yaml") == {"a": {"b": 1, "c": 2}}


@pytest.mark.parametrize(
    ("blocks", "complaint"),
    [
        (["sh\nfalse\ntrue"], "exited with 1"),
        (["sh\necho one", "text\ntwo"], "did not print"),
        (["console\n$ true"], "neither a command nor a named file"),
    ],
)
def test_a_block_that_would_mislead_fails(guide_of, blocks, complaint):
    with pytest.raises(AssertionError, match=complaint):
        guide_of(*blocks).follow()


def test_no_block_is_left_out_in_silence(guide_of):
    with (
        pytest.raises(AssertionError, match="not followed:\necho"),
        guide_of("sh\ntrue", "sh\necho") as guide,
    ):
        guide.follow(until="echo")
