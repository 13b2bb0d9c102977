"""Which of a run's exports stay."""

from collections.abc import Collection, Sequence

from vft.runs import paths, record_files
from vft.runs.history import StepMetrics
from vft.runs.run_record import Run
from vft.runs.verdict import load_verdict
from vft.store import Store
from vft_trainer.judging.evidence import current_verdict
from vft_trainer.sampling.backlog import backlog

_USUAL_NEWEST = 5
_MOST_SAMPLED_LORAS = 20


def exports_to_keep(
    output: Store, run: Run, steps: Sequence[StepMetrics], exported: Sequence[int], *, best: Collection[int]
) -> set[int]:
    """`steps` are the run's metrics, and `best` the steps that stay for their held-out loss."""
    spec = run.spec
    kept = {*best, *exported[-(spec.exports.keep_last or _USUAL_NEWEST) :]}
    if not spec.validation.prompts:
        return kept
    # The backlog is read first, so a step that is scored meanwhile is either in it or in the new verdict.
    waiting = set(backlog(output, run))
    verdicts = (current_verdict(output, run, steps), load_verdict(output))
    kept |= {verdict.recommended for verdict in verdicts if verdict and verdict.recommended}
    if spec.exports.keep_last is None and spec.train.mode == "lora":
        sampled = set(record_files.committed(output, paths.SAMPLES)).intersection(exported)
        kept |= thinned(sampled, _MOST_SAMPLED_LORAS, staying=kept)
    return kept | waiting


def thinned(steps: Collection[int], most: int, *, staying: Collection[int]) -> set[int]:
    """Drops the step whose going leaves the smallest gap, until `most` are left or all must stay.

    Steps that are gone cannot come back, so this keeps the gaps even however long the run grows.
    """
    left = sorted(steps)
    while len(left) > most:
        neighbours = zip([0, *left], left, left[1:], strict=False)
        gaps = [(after - before, step) for before, step, after in neighbours if step not in staying]
        if not gaps:
            break
        left.remove(min(gaps)[1])
    return set(left)
