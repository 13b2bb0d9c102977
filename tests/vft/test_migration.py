"""Older formats at the reading border. tests/compatibility runs what the releases themselves wrote."""

import json
import tarfile

import pytest

from tests.compatibility import release
from vft.common.errors import UserError
from vft.runs import migration, paths, record_files
from vft.runs.record_files import Damaged
from vft.runs.run_record import Run, load_run
from vft.store import open_store


@pytest.fixture(scope="module")
def first_release():
    with tarfile.open(release.FIRST.fixtures) as tar:
        members = (member for member in tar if member.name.endswith("/output/run.json"))
        return {member.name.split("/")[-3]: tar.extractfile(member).read() for member in members}


def load(tmp_path, stored):
    output = open_store(str(tmp_path))
    output.write(paths.RUN, json.dumps(stored).encode())
    return load_run(output)


@pytest.mark.parametrize(
    ("name", "model_shift", "own_shift", "is_corrected"),
    [("ltx", None, None, True), ("ltx", None, 2, False), ("wan", 3, None, False), ("wan", 5, None, True)],
)
def test_a_run_is_told_of_a_corrected_shift_only_if_it_had_the_wrong_one(
    first_release, tmp_path, name, model_shift, own_shift, is_corrected
):
    stored = json.loads(first_release[name])
    stored["model"]["configs"]["scheduler"]["flow_shift"] = model_shift
    stored["spec"]["train"]["timesteps"]["shift"] = own_shift
    assert any("shift" in note for note in load(tmp_path, stored).corrections) == is_corrected


def test_an_ltx_run_gets_the_makers_noise_levels_and_keeps_its_targets(first_release, tmp_path):
    run = load(tmp_path, json.loads(first_release["ltx"]))
    assert run.defaults.to_dict()["train"]["timesteps"]["distribution"] == "stretchedLogitNormal"
    assert any("low noise levels are trained too" in note for note in run.corrections)
    wan = load(tmp_path, json.loads(first_release["wan"])).defaults.to_dict()["train"]
    assert (wan["timesteps"]["distribution"], len(wan["lora"]["targets"])) == ("logitNormal", 4)


def test_corrections_are_noted_once_at_the_first_step_that_has_them(first_release, tmp_path):
    run = load(tmp_path, json.loads(first_release["ltx"]))
    resumed = Run.model_validate_json(record_files.to_json(run.with_spec_used_after(20)))
    assert (resumed.corrections, resumed.model.has_plain_captions) == ([], True)
    for step, noted_at in [(30, 21), (10, 11)]:  # The second has lost its newest checkpoint.
        history = resumed.with_spec_used_after(step).history
        assert [(entry.from_step, entry.corrections) for entry in history] == [
            (1, []),
            (noted_at, run.corrections),
        ]


def test_an_epoch_of_the_first_release_filled_each_buckets_last_batch():
    assert migration.draws_an_epoch("aaaaab", 4) == 12


@pytest.mark.parametrize(
    ("setting", "named"), [({"warp": 9}, "spec.train.warp"), ({"mode": "dream"}, "spec.train.mode: dream")]
)
def test_an_unknown_setting_is_newer_and_not_damaged(first_release, tmp_path, setting, named):
    stored = load(tmp_path, json.loads(first_release["wan"])).to_dict()
    stored["spec"]["train"] |= setting
    with pytest.raises(
        UserError, match=f"from a newer release, since this one does not know {named};"
    ) as raised:
        load(tmp_path, stored)
    assert not isinstance(raised.value, Damaged)


@pytest.mark.parametrize(
    "stored", [{"formatVersion": 1}, {"formatVersion": 2, "spec": []}, {"formatVersion": {}}, []]
)
def test_a_file_that_only_claims_an_older_version_is_damaged(tmp_path, stored):
    with pytest.raises(Damaged):
        load(tmp_path, stored)
