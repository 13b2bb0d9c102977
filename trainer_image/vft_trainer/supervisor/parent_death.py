"""Linux's parent-death signal."""

import ctypes
import signal

_PR_SET_PDEATHSIG = 1


def end_with_parent(how: signal.Signals = signal.SIGKILL) -> None:
    """Has this process signalled when its parent dies. Outside a container, orphans would train on."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, how)
