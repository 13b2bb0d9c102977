"""A spec is laid over the defaults that the run's first scan fixed."""

import json

import pytest

from tests.harness.specs import spec_with
from tests.harness.stored_runs import StoredRun
from vft.common.errors import UserError
from vft.runs import paths, record_files
from vft.runs.run_record import load_run
from vft.spec import Spec
from vft.spec.resolved import resolve
from vft.store import open_store


@pytest.fixture
def stored(tmp_path):
    return StoredRun(open_store(str(tmp_path)))


def test_stored_defaults_come_back_whole_and_keep_their_say(stored):
    content = json.loads(stored.output.read(paths.RUN))
    content["defaults"]["train"]["seed"] = 11
    content["defaults"]["checkpoints"]["keepLast"] = 7
    stored.output.write(paths.RUN, json.dumps(content).encode())
    run = load_run(stored.output)
    assert json.loads(record_files.to_json(run))["defaults"] == content["defaults"]
    spec = resolve(Spec.model_validate(spec_with()), run.defaults)
    assert (spec.train.seed, spec.checkpoints.keep_last) == (11, 7)


def test_a_full_fine_tune_resolves_though_the_defaults_have_a_lora(stored):
    spec = resolve(Spec.model_validate(spec_with(train={"mode": "full"})), stored.run.defaults)
    assert spec.train.mode == "full"


def test_a_rule_that_a_default_breaks_says_where_that_is(stored):
    defaults = stored.run.defaults
    with pytest.raises(UserError, match=r"^train\.globalBatchSize must .*; this run's global batch is 1$"):
        resolve(Spec.model_validate(spec_with(train={"microBatchSize": 2})), defaults)
    of_a_fork = defaults.model_validate(
        defaults.to_dict() | {"train": defaults.train.to_dict() | {"mode": "full"}}
    )
    with pytest.raises(UserError, match=r"^train: basePrecision .*other settings are in run\.json$"):
        resolve(Spec.model_validate(spec_with(train={"basePrecision": "fp8"})), of_a_fork)
