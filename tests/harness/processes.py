"""Starting, awaiting and ending the tests' own servers."""

import contextlib
import subprocess
import time


def eventually(check, *, seconds=60, explain=lambda: ""):
    """Polls until `check` gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (answer := check()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s\n{explain()}"
        time.sleep(0.1)
    return answer


@contextlib.contextmanager
def running(command, log, **options):
    with log.open("ab") as sink:
        process = subprocess.Popen(list(map(str, command)), stdout=sink, stderr=sink, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
