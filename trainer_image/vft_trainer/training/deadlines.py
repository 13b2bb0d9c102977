"""Tells the supervisor when a step is long past due, so that a hang is found within a few steps' time."""

import contextlib
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.callback import callback_handler

from vft_trainer.engine.batch import MicroBatch
from vft_trainer.engine.method import Phase
from vft_trainer.runtime.periodic import repeating
from vft_trainer.supervisor.mailbox import LEAST_HANG_SECONDS, Pace

_STEPS_OF_PATIENCE = 5


class Deadlines:
    """Outside `step` a rank has none: it waits for data, saves or validates, and its peers wait for it.

    It uses two of torch's internals, checked against torch 2.13: dynamo's callbacks, and the groups' counts.
    """

    def __init__(self, post: Callable[[Pace], None]) -> None:
        self._post = post
        self._seconds: dict[Hashable, float] = {}
        self._deadline: float | None = None

    def posting(self) -> contextlib.AbstractContextManager[None]:
        return repeating(self._post_pace, seconds=1)

    def waiting_for_peers(self) -> contextlib.AbstractContextManager[None]:
        """A peer with a reason to be slow says so itself."""
        return self._within(max(self._seconds.values(), default=None))

    @contextlib.contextmanager
    def step(self, phases: Sequence[Phase], batches: Sequence[MicroBatch]) -> Iterator[None]:
        """A step has a deadline if one of the same work has been timed, and until anything is compiled."""
        work = (
            *(phase.model for phase in phases),
            *((batch.bucket, len(batch.weights)) for batch in batches),
        )
        since = time.monotonic()
        callback_handler.register_start_callback(self._lift)
        try:
            with self._within(self._seconds.get(work)):
                yield
        finally:
            if self._lift in callback_handler.start_callbacks:  # Falling back from compilation clears them.
                callback_handler.remove_start_callback(self._lift)
        self._seconds[work] = time.monotonic() - since

    @contextlib.contextmanager
    def _within(self, usual: float | None) -> Iterator[None]:
        self._deadline = usual and time.time() + max(_STEPS_OF_PATIENCE * usual, LEAST_HANG_SECONDS)
        try:
            yield
        finally:
            self._lift()

    def _lift(self, *_: object) -> None:
        self._deadline = None

    def _post_pace(self) -> None:
        groups: list[Any] = list(torch.distributed.distributed_c10d._world.pg_map)
        count = sum(group._get_sequence_number_for_group() for group in groups)
        with contextlib.suppress(OSError):  # The main thread finds a full disk too, and says so.
            self._post(Pace(collectives=count, deadline=self._deadline, posted_at=time.time()))
