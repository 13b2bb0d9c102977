from tests.harness.stored_runs import StoredRun
from vft.store import open_store
from vft_trainer.training.early_stopping import stops_early


def test_patience_starts_anew_with_another_measure(tmp_path):
    validation = {"everySteps": 1, "holdoutClips": 1, "earlyStopping": {"patience": 2}}
    stored = StoredRun(open_store(str(tmp_path)), validation=validation).train(0.1, 0.2, measure=None)
    decisions = [stops_early(stored.run, stored.train(loss).steps) for loss in (0.6, 0.5, 0.7, 0.7)]
    assert decisions == [False, False, False, True]
