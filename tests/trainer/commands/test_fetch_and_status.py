"""The commands that read a run's files, as a user runs them."""

import json

import pytest

from tests.harness.commands import vft
from vft.common.errors import Unavailable, UserError
from vft.runs import fetch, history, paths

pytestmark = pytest.mark.slow


@pytest.mark.release
def test_fetch_takes_the_final_the_best_or_any_step(job, tmp_path):
    def fetched(*options):
        done = vft("fetch", job.output.url(), tmp_path / "lora", "--json", *options)
        return json.loads(done.stdout)["step"] if done.returncode == 0 else done.stderr

    job = job.but(validation={"holdoutClips": 1}, checkpoints={"everySteps": 1}, exports={"keepLast": 9})
    job = job.but(train={"steps": 3}).run()
    job = job.but(train={"learningRate": 10, "steps": 4}).run()
    best = min(history.load_metrics(job.output)[1:], key=lambda step: step.held_out.loss).step
    assert [fetched(), fetched("--step", "best"), fetched("--step", 2)] == [4, best, 2]
    assert best != 4, "the case must overshoot"
    stored = job.output.read(f"{paths.export(2)}/{paths.LORA_WEIGHTS}")
    assert (tmp_path / "lora" / paths.LORA_WEIGHTS).read_bytes() == stored
    assert "no such export; --step takes 1, 2, 3, 4" in fetched("--step", 7)
    assert "must be final, best, recommended or a number" in fetched("--step", "last")

    job.output.write(f"{paths.export(3)}/{paths.LORA_WEIGHTS}", stored)
    assert "does not match the checksum" in fetched("--step", 3)
    assert not list(tmp_path.glob("lora/*.part"))
    job.output.delete(paths.RESULT)
    assert "holds no finished run" in fetched()


@pytest.mark.parametrize("name", [paths.MODEL_CARD, paths.MANIFEST, paths.LORA_WEIGHTS])
def test_a_fetch_overwrites_none_of_the_users_own_files(job, tmp_path, name):
    output, folder = job.but(train={"steps": 1}).run().output, tmp_path / "project"
    folder.mkdir()
    (folder / name).write_text("mine")
    with pytest.raises(UserError, match=f"would overwrite {folder / name}"):
        fetch.download(output, *fetch.choose_export(output, "final"), folder)
    assert {file.name: file.read_text() for file in folder.iterdir()} == {name: "mine"}


def test_a_fetch_that_broke_off_continues(s3_job, tmp_path, monkeypatch):
    output, offsets, folder = s3_job.run().output, [], tmp_path / "lora"
    read_range, chosen = output.read_range, fetch.choose_export(output, "final")

    def breaking(key, stamp, offset, length):
        if offset >= 5000:
            raise Unavailable("away")
        return read_range(key, stamp, offset, length)

    monkeypatch.setattr(fetch, "_PIECE_BYTES", 1000)
    output.read_range = breaking
    with pytest.raises(Unavailable):
        fetch.download(output, *chosen, folder)
    assert not (folder / paths.LORA_WEIGHTS).exists()
    output.read_range = lambda key, *rest: offsets.append((key, rest[1])) or read_range(key, *rest)
    fetch.download(output, *chosen, folder)
    key = f"{paths.FINAL_EXPORT}/{paths.LORA_WEIGHTS}"
    assert min(offset for each, offset in offsets if each == key) == 5000
    assert (folder / paths.LORA_WEIGHTS).read_bytes() == output.read(key)


def test_status_needs_no_cluster(job):
    assert "holds no run" in vft("status", job.file()).stderr
    result = job.run().json(paths.RESULT)
    assert f"Held-out    {result['heldOut']['loss']:.4g} (train)" in vft("status", job.file()).stdout
    done = vft("status", job.output.url(), "--watch", "--json")
    assert (done.returncode, json.loads(done.stdout)["progress"]) == (0, "6/6")
    diverged = job.elsewhere("diverged").but(train={"learningRate": 1e30})
    diverged.attempt()
    done = vft("status", diverged.file(), "--watch")
    assert (done.returncode, done.stdout.split()[0]) == (1, "Failed")
