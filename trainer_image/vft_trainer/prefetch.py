import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def prefetched(work: Callable[[T], R], items: Iterable[T], *, ahead: int) -> Iterator[R]:
    """`map` on threads, in order. Unlike `Executor.map`, it runs only `ahead` items ahead of its reader."""
    pending: collections.deque[Future[R]] = collections.deque()
    pool = ThreadPoolExecutor(ahead)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
