"""A sweep's files, written without training."""

from datetime import UTC, datetime

from tests.harness.stored_runs import StoredRun
from vft.protocol.sweep_status import TrialState
from vft.runs import paths
from vft.runs.sweep_record import SweepRecord, TrialRecord


def store_sweep(output, losses, *, unscanned=0):
    """A sweep over seeds, with a trial that has paused at each loss, and some that have no files yet."""
    trials = [
        TrialRecord(name=f"trial-{seed}", parameters={"train.seed": seed}, state="Running")
        for seed in range(len(losses) + unscanned)
    ]
    for seed, loss in enumerate(losses):
        StoredRun(output.within(trials[seed].name), train={"seed": seed}).train(loss).end_attempt()
        trials[seed] = trials[seed].but(state=TrialState.PAUSED, step=1, held_out_loss=loss, gpu_hours=2)
    record = SweepRecord(
        name="rates",
        phase="Running",
        winner=trials[losses.index(min(losses))].name if losses else None,
        trials=trials,
        max_trials=20,
        gpu_hours=2 * len(losses),
        budget_gpu_hours=10,
        started_at=datetime.now(UTC),
        updated_at=datetime.now(UTC),
    )
    output.write(paths.SWEEP, record.to_json())
