"""A real supervisor keeps all of its pod's output, and the store cannot hold it up."""

import contextlib
import os
import pty
import socket
import subprocess
import sys

import pytest

from tests.harness.environment import CREDENTIALS
from tests.harness.processes import eventually
from tests.harness.specs import spec_with
from tests.harness.stored_runs import StoredRun, command, contents
from vft.common import pod_environment
from vft.protocol import stages
from vft.protocol.stages import Stage, StageRequest, Verdict
from vft.runs import paths
from vft.runs.kept_logs import files_by_log
from vft.store import open_store
from vft_trainer.supervisor import log_keeper
from vft_trainer.supervisor.log_keeper import LogKeeper
from vft_trainer.supervisor.log_text import LogText
from vft_trainer.supervisor.output_tap import LONGEST_LINE

SIGNING_KEY = "0b6f2c1e-the-resources-uid"
_SUPERVISOR = """
import runpy, subprocess, sys
from vft_trainer.supervisor import log_keeper, supervisor

log_keeper.SECONDS_BETWEEN_WRITES = 0.05
log_keeper.SECONDS_TO_FINISH = float(sys.argv.pop())
script = sys.argv.pop()
supervisor.launch = lambda *_: subprocess.Popen(["sh", "-c", script], stdin=sys.stdin)
runpy.run_module("vft_trainer.supervisor", run_name="__main__")
"""


def request_for(folder, output, **storage):
    spec = spec_with(storage={"output": output, **storage})
    details = {"stage": Stage.ENCODE, "spec": spec, "scratch": folder, "signingKey": SIGNING_KEY}
    return StageRequest.model_validate(details)


@contextlib.contextmanager
def supervisor(request, script, *, seconds_to_finish=60, **streams):
    """Its worker is a shell script, which posts no outcome and so counts as crashed."""
    (file := request.scratch / "task.json").write_text(request.model_dump_json())
    arguments = [file, request.scratch / "outcome", script, str(seconds_to_finish)]
    env = os.environ | {pod_environment.INDEX_VARIABLE: "0"}
    with subprocess.Popen([sys.executable, "-c", _SUPERVISOR, *arguments], env=env, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def output(tmp_path):
    return StoredRun(open_store(str(tmp_path / "run"))).output


def test_all_of_a_pods_output_is_kept_without_secrets_and_still_shown(output, tmp_path):
    script = (
        f"echo out; echo key {SIGNING_KEY} $AWS_SECRET_ACCESS_KEY >&2;"
        f" echo native https://me:hunter2@host/ >{tmp_path}/pod-0/mailbox/stderr-0; printf unfinished"
    )
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with supervisor(request_for(tmp_path, output.url()), script, **streams) as process:
        out, err = process.communicate()
    assert (process.returncode, out, "native https" in err) == (1, "out\nunfinished", True)
    kept = command("logs", output.url(), "--failed").splitlines()
    assert {"out", "key *** ***", "native https://***@host/", "unfinished"} < set(kept)
    assert any("encode[0] Crashed: the stage could not start" in line for line in kept)
    stored = b"".join(contents(tmp_path / "run/logs").values()).decode()
    assert not any(secret in stored for secret in (SIGNING_KEY, "hunter2", *CREDENTIALS.values()))


def test_a_pod_on_a_terminal_keeps_it_and_when_killed_has_stored_its_lines(output, tmp_path):
    screen, terminal = pty.openpty()
    script = r"test -t 2 && printf '1/3 steps\r2/3 steps\r\033[Kon a terminal\n' >&2; read stop"
    streams = {"stdin": subprocess.PIPE, "stdout": terminal, "stderr": terminal}
    with supervisor(request_for(tmp_path, output.url()), script, **streams):
        eventually(lambda: "terminal" in command("logs", output.url()).partition(output.url())[0])
    assert command("logs", output.url()) == "on a terminal\n"
    assert os.read(screen, 100) == b"1/3 steps\r2/3 steps\r\x1b[Kon a terminal\r\n"
    os.close(screen)
    os.close(terminal)


def test_a_store_that_never_answers_holds_up_neither_a_flood_nor_the_exit(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        request = request_for(tmp_path, "s3://runs/a", endpoint=f"http://127.0.0.1:{silent.getsockname()[1]}")
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        script = "read go; yes | head -c 4000000"
        with supervisor(request, script, seconds_to_finish=0.1, **streams) as process, silent.accept()[0]:
            out, err = process.communicate(b"go\n", timeout=25)  # A request waits for 30 s.
    assert (process.returncode, len(out), b"Waiting for the store" in err) == (1, 4_000_000, False)


def test_of_a_flood_the_end_is_kept(output, tmp_path, monkeypatch):
    monkeypatch.setattr(log_keeper, "MOST_BYTES_HELD", 10)
    monkeypatch.setattr(log_keeper, "SECONDS_TO_FINISH", 60)
    keeper = LogKeeper(request_for(tmp_path, output.url()), 0)
    for number in range(100, 200):
        keeper.hold(b"%d\n" % number)
    keeper.start()
    keeper.finish(stages.Outcome(verdict=Verdict.CRASHED, message=f"with {SIGNING_KEY}"))
    note, *lines = command("logs", output.url()).splitlines()
    assert (note.startswith("[392 B are left out"), lines) == (True, ["198", "199"])
    (log,) = files_by_log(output)
    assert b"with ***" in output.read(f"{log.folder}/{paths.POD_STATE}")


def test_a_line_that_is_cut_shows_no_part_of_a_secret():
    written = b"x" * (LONGEST_LINE - 10) + b" " + SIGNING_KEY.encode() + b"\n\xff\tb\r\n"
    cut, odd = LogText(SIGNING_KEY).lines(written)
    assert (cut.lstrip("x"), odd) == (" [The line is cut here.]", "\ufffd       b")
