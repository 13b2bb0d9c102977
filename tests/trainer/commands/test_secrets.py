"""Passwords, signatures and escape characters in what users give us reach no log, error or report."""

import pytest

from tests.harness.commands import vft
from vft.common.formatting import redacted
from vft.report.page import Reporter
from vft.runs import paths


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://me:p@ss@example.com/a.mp4.", "at https://***@example.com/a.mp4."),
        ("(https://token@example.com)", "(https://***@example.com)"),
        ("s3://KEY:se/cret@bucket/a", "s3://***@bucket/a"),
        ("a.mp4?X-Amz-Signature=abc&b=%2F, which", "a.mp4?***, which"),
        *((same, same) for same in ["s3://bucket/me@home.mp4", "is it http://host:9000? a=b", "why?.mp4"]),
    ],
)
def test_redaction(text, shown):
    assert redacted(text) == shown


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "run"])
def test_a_tables_urls_and_odd_file_names_are_shown_safely(job, clips, tmp_path, command):
    listed = ["https://me:hunter2@example.com/a.mp4", "https://cdn.example.com/b.mp4?Signature=hunter2"]
    listed += ["\x1b[2Jbroken.mp4", min(clips.glob("*.mp4")).name]
    (clips / listed[2]).write_text("no video")
    (clips / "\x1b]0;title\a.dat").touch()
    (clips / "index.csv").write_text("video,caption\n" + "".join(f"{path},a disc\n" for path in listed))
    job = job.but(data={"source": str(clips / "index.csv"), "stripPrefix": "https://cdn.example.com"})
    strict = vft(command, job.file(), cwd=tmp_path)
    said = strict.stdout + strict.stderr
    assert (strict.returncode, "b.mp4?***" in said, "hunter2" in said, "\x1b" in said) == (
        1,
        True,
        False,
        False,
    )

    job = job.but(data={"maxRejectedPercent": 100, "maxMissingPercent": 100}).prepare()
    for content in (job.output.read(paths.DATASET_REPORT), Reporter(job.output).page()):
        assert (b"***@example.com/a.mp4" in content, b"hunter2" in content) == (True, False)


@pytest.mark.slow
def test_a_file_name_in_an_error_cannot_steer_the_terminal(job, clips):
    (clips / "\x1b[2Jbroken.mp4").touch()
    said = vft("run", job.file()).stderr
    assert (said.count(r"\x1b[2Jbroken.mp4 is empty"), "\x1b" in said) == (2, False), (
        "in the log and the error"
    )
