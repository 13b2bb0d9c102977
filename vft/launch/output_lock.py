"""Lets only one `vft run` use an output at a time. Two would take its lease in turn, and mix their settings.

On one machine the kernel holds the lock, and frees it the moment that its holder dies. Other machines see a
file in the output, which the holder rewrites while it lives.
"""

import contextlib
import errno
import hashlib
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from vft.common.errors import ExplainedError, UserError
from vft.common.formatting import duration
from vft.common.records import Versioned
from vft.launch.stop_request import StopRequest
from vft.runs import paths, record_files
from vft.store import Missing, Store

log = logging.getLogger(__name__)

SECONDS_BETWEEN_BEATS = 10.0
SILENT_SECONDS = 90.0
"""A holder that has not written for this long is taken for dead."""


class _Holder(Versioned):
    id: str
    host: str
    pid: int
    kernel_lock: str
    """Names the lock that it holds, and the machine on which that name is valid."""
    beats: int = 0
    """Makes each write differ, since an ETag follows the content."""


@contextlib.contextmanager
def locked(output: Store, stop: StopRequest, *, endpoint: str | None = None) -> Iterator[None]:
    """Holds the output, or raises if another `vft run` does. If one takes it over, this one is stopped."""
    place = os.path.realpath(folder) if (folder := output.local_path("")) else f"{endpoint} {output.url()}"
    name = f"vft-{hashlib.sha256(os.fsencode(place)).hexdigest()}"
    holder = _Holder(
        id=uuid.uuid4().hex, host=socket.gethostname(), pid=os.getpid(), kernel_lock=f"{_machine()} {name}"
    )
    with socket.socket(socket.AF_UNIX) as lock:
        try:
            lock.bind(f"\0{name}")  # An abstract address needs no file, so any user and any TMPDIR meet it.
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            raise _in_use(output, _holder_of(output)) from None
        _take(output, holder, stop)
        released = threading.Event()
        heart = threading.Thread(target=_beat, args=(output, holder, stop, released))
        heart.start()
        try:
            yield
        finally:
            released.set()
            heart.join()
            with contextlib.suppress(ExplainedError):  # A file that is left only delays another machine.
                if (last := _holder_of(output)) and last.id == holder.id:
                    output.delete(paths.LOCK)


def _machine() -> str:
    """Abstract addresses are those of one network namespace of one running kernel."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {Path('/proc/self/ns/net').readlink()}"


def _holder_of(output: Store) -> _Holder | None:
    return record_files.find(output, paths.LOCK, _Holder)


def _take(output: Store, holder: _Holder, stop: StopRequest) -> None:
    while not output.create(paths.LOCK, record_files.to_json(holder)):
        other = _holder_of(output)
        if other and other.id == holder.id:  # The answer to the write was lost.
            return
        if other and (other.kernel_lock == holder.kernel_lock or _stays_silent(output, other, stop)):
            output.delete(paths.LOCK)


def _stays_silent(output: Store, other: _Holder, stop: StopRequest) -> bool:
    """Waits to see whether a holder is dead. Raises if it proves alive, and gives False if it lets go."""
    try:
        age = max(time.time() - output.stat(paths.LOCK).modified, 0)
    except Missing:
        return False
    deadline = time.monotonic() + SILENT_SECONDS - age
    if age < SILENT_SECONDS:
        left = duration(SILENT_SECONDS - age)
        log.warning("Waiting up to %s to see whether the vft run on %r has died", left, other.host)
    while time.monotonic() < deadline:
        stop.wait(min(SECONDS_BETWEEN_BEATS / 4, deadline - time.monotonic()))
        if stop.is_set():
            raise stop.error("stopped on request")
        if (now := _holder_of(output)) is None:
            return False
        if now != other:
            raise _in_use(output, now)
    return True


def _beat(output: Store, holder: _Holder, stop: StopRequest, released: threading.Event) -> None:
    while not released.wait(SECONDS_BETWEEN_BEATS):
        with contextlib.suppress(ExplainedError):  # The stages wait out an outage, and so does this.
            if (other := _holder_of(output)) and other.id != holder.id:
                stop.abandon(f"the vft run on {other.host} has taken over {output.url()}")
                return
            holder = holder.but(beats=holder.beats + 1)
            output.write(paths.LOCK, record_files.to_json(holder))


def _in_use(output: Store, holder: _Holder | None) -> UserError:
    who = f" (process {holder.pid} on {holder.host})" if holder else ""
    return UserError(
        f"{output.url()} is in use by another vft run{who}; stop that one, or choose another storage.output"
    )
