"""Renders samples on this machine while the gang trains. What it leaves undone falls to the sample stage."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

from vft.common.errors import ExplainedError
from vft.protocol.stages import Outcome, Verdict, first_cause
from vft.runs import paths, record_files
from vft.runs.run_record import Run, load_run
from vft.runs.verdict import load_verdict
from vft.store import Store

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 2

RunSamplers = Callable[[Callable[[], bool]], list[Outcome]]
"""Makes one attempt at the sample stage, which it stops once the given function says so."""


@contextlib.contextmanager
def previewing(output: Store, run_samplers: RunSamplers) -> Iterator[None]:
    """While it is entered, each export that is due for samples starts an attempt, one at a time."""
    over = threading.Event()
    thread = threading.Thread(target=_follow, args=(output, run_samplers, over))
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def _follow(output: Store, run_samplers: RunSamplers, over: threading.Event) -> None:
    taken = None
    run = None
    while not over.wait(_SECONDS_BETWEEN_LOOKS):
        with contextlib.suppress(ExplainedError):  # The gang meets the same store, and says what is wrong.
            run = run or load_run(output)
            if (due := _newest_due(output, run)) == taken:
                continue
            taken = due
            outcome = first_cause(run_samplers(over.is_set))
            if outcome.verdict is Verdict.COMPLETE:
                verdict = load_verdict(output)
                advice = verdict.reason if verdict and verdict.candidates else ""
                log.info("The samples up to step %d are in %s. %s", due, output.url(paths.REPORT), advice)
            elif not over.is_set():
                log.warning("Warning: the samples of step %d are put off, because %s", due, outcome.message)


def _newest_due(output: Store, run: Run) -> int:
    steps = record_files.committed(output, paths.EXPORTS)
    return max((step for step in steps if run.spec.validation.is_due(step, run.steps_an_epoch)), default=0)
