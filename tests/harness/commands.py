"""Runs `vft` as a user does, but without waiting for its stages to import their libraries."""

import atexit
import functools
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness.pretend_cuda import settings
from tests.harness.tools import ROOT

VFT = [sys.executable, "-m", "vft"]

_STARTUP = Path(__file__).with_name("startup")
_SOCKETS = tempfile.TemporaryDirectory()


def vft(*args, env=None, **options):
    """`env` is added to this process's."""
    command, env = [*VFT, *map(str, args)], os.environ | warm_start(env)
    return subprocess.run(command, env=env, capture_output=True, text=True, **options)


def in_new_process(function, *args, env=None):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(pickle.dumps(functools.partial(function, *args)))
        command = [sys.executable, "-m", "tests.harness.call", file.name]
        subprocess.run(command, env=os.environ | warm_start(env), cwd=ROOT, check=True)
        return pickle.load(file)


def warm_start(env=None):
    """`env`, with what makes the processes that need torch fork from one that has it.

    They are then no children of their launchers, so tests of process trees must do without.
    """
    env = env or {}
    path = os.pathsep.join(filter(None, [str(_STARTUP), env.get("PYTHONPATH")]))
    is_pretend = settings.VARIABLE in env
    if not is_pretend and env.get("DS_ACCELERATOR") == "cuda":  # CUDA does not survive a fork.
        return env
    return env | {"PYTHONPATH": path, "VFT_TEST_FORK_SERVER": _fork_server(is_pretend)}


@functools.cache
def _fork_server(is_pretend):
    address = f"{_SOCKETS.name}/{'pretend-cuda' if is_pretend else 'cpu'}"
    env = os.environ | (settings.Machine().environment() | {"DS_ACCELERATOR": "cuda"} if is_pretend else {})
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        command = [sys.executable, "-m", "tests.harness.fork_server", str(listener.fileno())]
        server = subprocess.Popen(command, cwd=ROOT, env=env, pass_fds=[listener.fileno()])
    atexit.register(server.kill)
    return address
