import ctypes
import signal

_PR_SET_PDEATHSIG = 1


def end_with_parent(how: signal.Signals = signal.SIGKILL) -> None:
    """Outside a container nothing else clears up after a killed parent, and orphans would train on."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, how)
