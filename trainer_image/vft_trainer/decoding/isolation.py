"""Runs decoders in processes of their own, so that one which crashes or hangs costs only its clip.

A decoder reads its file through the caller, who holds the credentials and rides out the store's outages.
"""

import contextlib
import multiprocessing
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, BinaryIO, TypeVar

from vft.common import pod_environment
from vft.common.errors import ExplainedError
from vft.common.ranges import Fetch, ranged_file
from vft_trainer.decoding.media_info import Rejected

T = TypeVar("T")

_SECONDS_TO_START = 120
_CRASHES = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP}
"""Any other signal comes from outside."""


class DecoderFailed(Rejected):
    """A crash or a hang. It says less about the clip than other rejections: the machine may be to blame."""


class LostDecoderError(ExplainedError):
    """A decoder was killed from outside, which must not be remembered against the clip."""


class _Decoder:
    def __init__(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            # A session of its own, so that Ctrl-C is not taken for a crash.
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True)

    def call(self, work: Callable[[BinaryIO], Any], fetch: Fetch, size: int, seconds: float) -> Any:
        self._pipe.send((work, size))
        if not self._pipe.poll(_SECONDS_TO_START):
            raise LostDecoderError(f"did not start within {_SECONDS_TO_START} s")
        self._pipe.recv()
        while True:
            since = time.monotonic()
            if seconds < 0 or not self._pipe.poll(seconds):
                raise TimeoutError
            done, message = self._pipe.recv()
            if done:
                return message
            seconds -= time.monotonic() - since
            self._pipe.send_bytes(fetch(*message))

    def end(self) -> int:
        self._process.kill()
        self._pipe.close()
        return self._process.wait()


_idle: queue.SimpleQueue[_Decoder] = queue.SimpleQueue()
_cores = threading.Semaphore(pod_environment.cpu_count() + 1)


def isolated(work: Callable[[BinaryIO], T], fetch: Fetch, size: int, *, seconds: float) -> T:
    """Runs `work` on a file in a decoder's process. A crash gets a second try, in a new one."""
    with _cores:
        try:
            decoder = _idle.get_nowait()
        except queue.Empty:
            decoder = _Decoder()
        for last_try in (False, True):
            try:
                answer: T | Rejected = decoder.call(work, fetch, size, seconds)
                break
            except TimeoutError:
                decoder.end()
                raise DecoderFailed(
                    f"kept its decoder busy for more than data.decodeTimeoutSeconds ({seconds:g})"
                ) from None
            except (EOFError, ConnectionError):
                code = decoder.end()
                if last_try:
                    raise _why_it_ended(code) from None
                decoder = _Decoder()
            except BaseException:
                decoder.end()
                raise
        _idle.put(decoder)
    if isinstance(answer, Rejected):
        raise answer
    return answer


def _why_it_ended(code: int) -> Exception:
    cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
    if -code in _CRASHES:
        return DecoderFailed(f"crashed its decoder ({cause}); re-encode it")
    return LostDecoderError(f"was ended twice ({cause}), perhaps for lack of memory")


def _serve(pipe: Connection) -> None:
    def fetch(offset: int, length: int) -> bytes:
        pipe.send((False, (offset, length)))
        return pipe.recv_bytes()

    while True:
        work, size = pipe.recv()
        pipe.send("ready")  # Receiving the work has imported its libraries, and the clock may start.
        try:
            answer = work(ranged_file(fetch, size))
        except Rejected as rejection:
            answer = rejection
        except MemoryError:  # No fault of the clip's.
            sys.exit(1)
        except Exception as error:
            answer = Rejected(f"cannot be decoded ({type(error).__name__}: {error})")
        pipe.send((True, answer))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
