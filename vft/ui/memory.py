"""What the server keeps between requests. Nothing in it is lost for good when the server stops."""

import secrets
import threading
from collections.abc import Iterable
from typing import Annotated

from fastapi import Depends, Request

from vft.client.browsing.choice_book import ChoiceBook, Pair
from vft.client.browsing.curves import CurveIndex
from vft.client.browsing.prefix import Prefix
from vft.client.browsing.run_index import RunIndex
from vft.common.errors import Stale

_MOST_OFFERS = 200


class Offers:
    """The pairs that viewers have been shown, under random names that tell nothing of their samples."""

    def __init__(self) -> None:
        self._pairs: dict[str, Pair] = {}
        self._lock = threading.Lock()

    def add(self, pair: Pair) -> str:
        with self._lock:
            self._pairs[name := secrets.token_hex(16)] = pair
            if len(self._pairs) > _MOST_OFFERS:
                del self._pairs[next(iter(self._pairs))]
        return name

    def known(self, names: Iterable[str]) -> list[Pair]:
        return list(filter(None, map(self._pairs.get, names)))

    def __getitem__(self, name: str) -> Pair:
        if pair := self._pairs.get(name):
            return pair
        raise Stale("this pair was offered too long ago; skip it")


class Memory:
    def __init__(self, prefix: Prefix) -> None:
        self.runs = RunIndex(prefix.store)
        self.curves = CurveIndex()
        self.choices = ChoiceBook(prefix)
        self.offers = Offers()


def _memory(request: Request) -> Memory:
    memory: Memory = request.app.state.memory
    return memory


ServerMemory = Annotated[Memory, Depends(_memory)]
