"""Writing a pod's log into the output within bounds, and choosing and reading one there."""

import shutil
from datetime import UTC, datetime

import pytest

from tests.harness.kept_logs import keep_log, minutes_ago
from tests.harness.proxy import DENY
from tests.harness.specs import spec_with
from tests.harness.stored_runs import StoredRun, command, contents
from vft.common.errors import UserError
from vft.protocol.stages import Outcome, Stage, StageRequest, Verdict
from vft.runs import kept_logs, log_writer, paths
from vft.runs.kept_logs import files_by_log, read_lines
from vft.runs.log_writer import LogWriter
from vft.spec import Storage
from vft.store import open_store

DONE = Outcome(verdict=Verdict.COMPLETE)


@pytest.fixture
def output(tmp_path):
    return StoredRun(open_store(str(tmp_path / "run"))).output


def writer_for(output, *, stage=Stage.TRAIN, started_at=None, **storage):
    spec = spec_with(storage={"output": output.url(), **storage})
    request = StageRequest.model_validate({"stage": stage, "spec": spec, "scratch": "-"})
    return LogWriter(request, 0, started_at or datetime.now(UTC))


def shown(output, *options):
    return command("logs", output.url(), *options).splitlines()


def test_a_long_log_keeps_its_start_and_its_end(output, monkeypatch):
    monkeypatch.setattr(log_writer, "PART_BYTES", 8)
    monkeypatch.setattr(log_writer, "PARTS_KEPT", 3)
    writer = writer_for(output)
    for first in range(100, 130, 3):
        writer.add(map(str, range(first, first + 3)))
        writer.write()
    lines = shown(output)
    assert (lines[:2], lines[3:]) == (["100", "101"], ["126", "127", "128", "129"])
    assert "Lines are left out" in lines[2]
    assert len(list(output.list(paths.LOGS))) == 4


def test_only_the_newest_logs_of_a_pod_stay_with_all_of_a_users_files(output):
    old = [keep_log(output, "train-1", 0, start=100 - number, end=50) for number in range(12)]
    others = {
        keep_log(output, "train-1", 1, start=200, end=50),
        keep_log(output, "scan-1", 0, start=200, end=50),
    }
    output.write(mine := f"{old[0].folder}/notes.txt", b"mine")
    writer_for(output).write(DONE)
    assert set(sorted(files_by_log(output))[:-1]) == {*others, *old[3:]}
    assert output.read(mine) == b"mine"


def test_a_restart_in_place_is_a_later_failure_than_an_earlier_attempts_end(output):
    earlier = writer_for(output, stage=Stage.SCAN, started_at=minutes_ago(9))
    earlier.add(["refused"])
    earlier.write(Outcome(verdict=Verdict.REFUSED))
    writer = writer_for(output)
    writer.add(["rank 0 was killed"])
    writer.write()
    assert shown(output, "--failed") == ["refused"]
    writer.write(caused_restart_at=datetime.now(UTC))
    assert shown(output, "--failed") == ["rank 0 was killed"]


def test_a_quiet_pod_makes_no_request_and_a_failed_write_loses_nothing(s3, proxy):
    output = open_store(s3.new_bucket(), Storage(output="-", endpoint=s3.endpoint))
    output.write(paths.RUN, b"{}")
    writer, requests = writer_for(output, endpoint=proxy.endpoint), []
    writer.add(["one"])
    writer.write()
    proxy.rule = lambda request: requests.append(request) or (DENY if request.command == "PUT" else None)
    writer.write()
    assert not requests
    writer.add(["two"])
    with pytest.raises(UserError):
        writer.write()
    proxy.rule = lambda request: None
    writer.add(["three"])
    writer.write(DONE)
    assert shown(output, "--endpoint", s3.endpoint) == ["one", "two", "three"]


def test_nothing_is_written_after_the_run_is_deleted_or_through_a_link(output, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "run/logs").symlink_to(tmp_path / "other")
    with pytest.raises(UserError, match="logs is a link"):
        writer_for(output).write(DONE)
    shutil.rmtree(tmp_path / "run")
    writer_for(output).write(DONE)
    assert list(tmp_path.rglob("*")) == [tmp_path / "other"]


def test_following_gives_each_line_once_and_ends_with_the_pod(output, monkeypatch):
    monkeypatch.setattr(log_writer, "PART_BYTES", 6)
    writer, later = writer_for(output), [(["b"], None), ([], None), (["ccc", "d\x1b"], None), (["e"], DONE)]

    def write_more(_):
        lines, outcome = later.pop(0)
        writer.add(lines)
        writer.write(outcome)

    monkeypatch.setattr(kept_logs.time, "sleep", write_more)
    writer.add(["a"])
    writer.write()
    assert shown(output, "--follow") == ["a", "b", "ccc", r"d\x1b", "e"]


def test_following_a_pod_that_was_killed_ends(output):
    log = keep_log(output, "train-1", 0, start=9, end=4)
    first, last = read_lines(output, log, follow=True)
    assert (first, "its pod was killed" in last) == ("train-1-0", True)


SCAN = ("scan-1", 0, 90, 89, Verdict.COMPLETE)
CRASH = [
    ("train-2", 0, 80, 59, Verdict.PEER_LOST),
    ("train-2", 1, 79, 60, Verdict.CRASHED),
    ("train-2", 2, 78, 61, Verdict.CRASHED),
    ("train-2", 3, 77, 62, None),
]
DEAD_NODE = [("train-2", 0, 80, 3, Verdict.PEER_LOST), ("train-2", 1, 81, 3.5, None)]
RUNNING = [("train-3", 1, 50, 0, None), ("train-3", 0, 51, 0, None)]
PREVIEW = ("sample-1", 0, 30, 29, Verdict.CRASHED)
CHOICES = {
    "the first pod": ([*CRASH, *RUNNING, PREVIEW], [], "train-3-0"),
    "an earlier failure": ([*CRASH, *RUNNING, PREVIEW], ["--failed"], "train-2-2"),
    "the failure that ended it": (CRASH, [], "train-2-2"),
    "a pod of the failed attempt": ([*CRASH, *RUNNING], ["--failed", "--pod", 0], "train-2-0"),
    "a pod that said nothing": (DEAD_NODE, [], "train-2-1"),
    "a smaller gang after a dead node": ([*DEAD_NODE, ("train-3", 0, 2, 0, None)], [], "train-3-0"),
    "a Job that was resumed": ([*CRASH, ("train-2", 0, 9, 0, None)], [], "train-2-0"),
    "a preview": ([*RUNNING, PREVIEW], ["--stage", "sample"], "sample-1-0"),
    "the last samples": ([("train-2", 0, 80, 40, Verdict.COMPLETE), PREVIEW], [], "sample-1-0"),
    "an earlier stage": (RUNNING, ["--stage", "scan"], "scan-1-0"),
    "no failure": ([("train-2", 0, 80, 40, Verdict.INTERRUPTED)], ["--failed"], "no log of a failed pod"),
    "no such stage": (RUNNING, ["--stage", "encode"], "has logs of scan, train"),
    "no such pod": ([*CRASH, *RUNNING], ["--pod", 2], "no log of pod 2, only of 0, 1"),
}


@pytest.mark.parametrize(("pods", "options", "expected"), CHOICES.values(), ids=CHOICES)
def test_which_log_is_shown(output, pods, options, expected):
    for attempt, index, start, end, verdict in [SCAN, *pods]:
        keep_log(output, attempt, index, start=start, end=end, verdict=verdict)
    assert expected in shown(output, *options)[0]


def test_a_users_files_are_no_logs_and_a_newer_format_is_refused(output):
    output.write("logs/train/pod-000/99999999T999999.999999Z/pod.state", b"mine")
    assert "has no logs" in shown(output)[0]
    output.write(keep_log(output, "scan-1", 0, start=1, end=0).state_key, b'{"formatVersion": 2}')
    assert "format version 2" in shown(output)[0]


def test_logs_are_deleted_with_their_run(tmp_path):
    output = StoredRun(open_store(str(tmp_path))).train(0.1).finish().output
    writer_for(output).write(DONE)
    output.write("logs/mine.log", b"mine")
    command("delete", tmp_path, "--yes")
    assert list(contents(tmp_path)) == ["logs/mine.log"]


def test_the_logs_of_a_first_scan_are_deleted_once_it_has_ended(tmp_path):
    output = open_store(str(tmp_path))
    output.write("metrics.jsonl", b"mine")
    writer = writer_for(output, stage=Stage.SCAN, started_at=minutes_ago(1))
    writer.write()
    assert "seems to be live" in command("delete", tmp_path, "--yes")
    writer.write(Outcome(verdict=Verdict.REFUSED))
    command("delete", tmp_path, "--yes")
    assert list(contents(tmp_path)) == ["metrics.jsonl"]
    assert "holds no run" in command("delete", tmp_path, "--yes")
