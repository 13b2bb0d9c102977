"""Work that repeats on a thread while a block runs."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def repeating(work: Callable[[], None], *, seconds: float) -> Iterator[None]:
    """Calls `work` at once and then at that interval. A call that is under way is not awaited at the end."""
    over = threading.Event()

    def repeat() -> None:
        work()
        while not over.wait(seconds):
            work()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        over.set()
