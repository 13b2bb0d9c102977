"""Reading ahead on threads."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def prefetched(
    work: Callable[[T], R], items: Iterable[T], *, ahead: int, initializer: Callable[[], None] | None = None
) -> Iterator[R]:
    """`map` on threads, in order, starting now. Unlike `Executor.map`, it stays `ahead` of its reader."""
    pool = ThreadPoolExecutor(ahead, initializer=initializer)
    rest = iter(items)
    pending = collections.deque(pool.submit(work, item) for item in itertools.islice(rest, ahead))

    def results() -> Iterator[R]:
        try:
            while pending:
                pending.extend(pool.submit(work, item) for item in itertools.islice(rest, 1))
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    return results()
