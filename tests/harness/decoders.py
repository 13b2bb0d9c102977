"""Decoders that misbehave on files that ask for it. They run in the decoders' own processes."""

import ctypes
import os
import signal
import time
from pathlib import Path

from vft_trainer.decoding.video import decode, probe


def _misbehave(file):
    order = file.read()[-200:].rpartition(b"ORDER ")[2]
    file.seek(0)
    if order == b"crash":
        ctypes.string_at(0)
    if order == b"killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if order == b"no memory":
        raise MemoryError
    if order == b"hang":
        time.sleep(60)
    if order.startswith(b"once ") and (flag := Path(order[5:].decode())).exists():
        flag.unlink()
        os.abort()


def treacherous_probe(file):
    _misbehave(file)
    return probe(file)


def treacherous_decode(file, **settings):
    _misbehave(file)
    return decode(file, **settings)
