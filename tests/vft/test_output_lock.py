"""Only one `vft run` uses an output at a time."""

import contextlib
import os
import subprocess
import sys
import time

import pytest

from tests.harness.processes import eventually
from vft.common.errors import UserError
from vft.launch import output_lock
from vft.launch.output_lock import locked
from vft.launch.stop_request import StopRequest
from vft.runs import paths
from vft.store import open_store

HOLD = """
import sys
from vft import store
from vft.launch import output_lock, stop_request
with output_lock.locked(store.open_store(sys.argv[1]), stop_request.StopRequest(None)):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def output(tmp_path):
    return open_store(str(tmp_path / "output"))


@contextlib.contextmanager
def another_process_on(output):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, output.url()], **pipes) as process:
        assert process.stdout.readline()
        yield process


def never_waiting():
    stop = StopRequest(None)
    stop.wait = lambda seconds: pytest.fail("it waited")
    return stop


@pytest.fixture
def from_another_machine(output, monkeypatch):
    """The file of a holder that was killed, as a machine sees it that does not share its kernel."""
    with another_process_on(output) as process:
        process.kill()
    monkeypatch.setattr(output_lock, "_machine", lambda: "another machine")
    return output.read(paths.LOCK)


def test_on_one_machine_the_second_is_refused_and_a_killed_one_is_replaced_at_once(output, tmp_path):
    with another_process_on(output) as first:
        (tmp_path / "link").symlink_to(output.url())
        refusal = f"in use by another vft run .process {first.pid} "
        with (
            pytest.raises(UserError, match=refusal),
            locked(open_store(str(tmp_path / "link")), never_waiting()),
        ):
            pass
        first.kill()
    with locked(output, never_waiting()):
        assert str(os.getpid()) in output.read(paths.LOCK).decode()
    assert not list(output.list())


def test_from_another_machine_one_that_still_writes_is_left_alone(output, from_another_machine):
    beat = from_another_machine.replace(b'"beats": 0', b'"beats": 1')
    stop = StopRequest(None)
    stop.wait = lambda seconds: output.write(paths.LOCK, beat)
    with pytest.raises(UserError, match="in use by another vft run"), locked(output, stop):
        pass
    assert output.read(paths.LOCK) == beat


@pytest.mark.parametrize(("seconds_left", "waits"), [(0.5, True), (-1, False)])
def test_from_another_machine_a_silent_one_is_waited_out(output, from_another_machine, seconds_left, waits):
    written = time.time() - output_lock.SILENT_SECONDS + seconds_left
    os.utime(output.local_path(paths.LOCK), (written, written))
    with locked(output, StopRequest(None) if waits else never_waiting()):
        assert time.time() >= written + output_lock.SILENT_SECONDS
        assert output.read(paths.LOCK) != from_another_machine


def test_a_holder_beats_and_stops_once_it_has_been_replaced(output, from_another_machine, monkeypatch):
    output.delete(paths.LOCK)
    monkeypatch.setattr(output_lock, "SECONDS_BETWEEN_BEATS", 0.01)
    with locked(output, stop := StopRequest(None)):
        eventually(lambda: b'"beats": 0' not in output.read(paths.LOCK))
        eventually(lambda: stop.is_set() or output.write(paths.LOCK, from_another_machine))
    assert "has taken over" in str(stop.error("stopped"))
    assert output.read(paths.LOCK) == from_another_machine
