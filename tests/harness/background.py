"""Keeps a stand-in for a controller at work while a test goes on."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor


@contextlib.contextmanager
def repeating(work, seconds):
    """Calls `work` at once, and again after each pause. If it fails, so does the test."""
    over = threading.Event()

    def repeat():
        work()
        while not over.wait(seconds):
            work()

    with ThreadPoolExecutor(1) as thread:
        repeated = thread.submit(repeat)
        try:
            yield
        finally:
            over.set()
            repeated.result()
