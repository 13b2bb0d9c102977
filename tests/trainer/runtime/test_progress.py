"""Progress, as the supervisor and a person get it."""

import contextlib
import os
import pty
import re
import subprocess

import pytest

from tests.harness.commands import VFT
from vft.protocol.stages import Progress
from vft_trainer.runtime import progress
from vft_trainer.runtime.progress import ProgressDisplay, ProgressReporter


def test_the_time_left_follows_the_recent_pace_and_a_log_gets_few_lines(monkeypatch, caplog):
    now, posted = 0, []
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: now}))
    reporter = ProgressReporter(post=posted.append, display=ProgressDisplay())
    with caplog.at_level("INFO"):
        for done in (*range(90, 101), 100):
            now += 2
            reporter.report(Progress(done=done, total=100, loss=0.5), "steps")
    assert [each.seconds_left for each in posted[:3]] == [None, 18, 16]
    assert caplog.messages == ["95/100 steps, loss 0.5000, 10s left", "100/100 steps, loss 0.5000"]


@pytest.mark.slow
@pytest.mark.release
def test_a_terminal_gets_a_progress_bar(job):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*VFT, "run", job.but(train={"steps": 30}).prepare().file()], stderr=theirs
    ) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert re.search(r"\r +\d+%\|[^|]+\| \d+/30 \[[^]]+, loss \d", shown.decode())
