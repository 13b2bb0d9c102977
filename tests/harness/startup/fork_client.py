"""Has the fork server run this process's command, and stands in for the process that it forks."""

import contextlib
import ctypes
import json
import os
import signal
import socket
import sys

_PR_SET_PDEATHSIG = 1


def run_remotely(address, *, ends_with_parent):
    """Never returns. If this process is killed, the other one follows."""
    if ends_with_parent:  # The other one asks for this too, but its parent is the server.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.connect(address)
    command = {"argv": sys.orig_argv, "path": sys.path, "cwd": os.getcwd(), "env": dict(os.environ)}  # noqa: PTH109
    socket.send_fds(server, [json.dumps(command).encode()], [0, 1, 2])
    pid = int(server.recv(32))

    def forward(number, _):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, forward)
    os._exit(int(server.recv(32) or 1))
