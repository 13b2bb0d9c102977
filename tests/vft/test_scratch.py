import signal
import subprocess
import sys

import pytest

WAITS_IN_A_SCRATCH_FOLDER = """
import sys, tempfile
from vft.common import scratch
scratch.remove_when_signalled()
with tempfile.TemporaryDirectory(dir=sys.argv[1]):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("number", "before", "status"),
    [
        (signal.SIGHUP, "--default-signal", 129),
        (signal.SIGTERM, "--default-signal", 143),
        (signal.SIGHUP, "--ignore-signal=HUP", 0),
    ],
)
def test_a_signal_leaves_no_scratch_folder_and_nohup_still_holds(tmp_path, number, before, status):
    command = ["env", before, sys.executable, "-c", WAITS_IN_A_SCRATCH_FOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert list(tmp_path.iterdir())
        process.send_signal(number)
        if status:
            process.wait()
    assert (process.returncode, list(tmp_path.iterdir())) == (status, [])
