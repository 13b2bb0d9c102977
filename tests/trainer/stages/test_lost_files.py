"""A run whose files were deleted, cut or damaged after it wrote them, and one whose disk is full."""

import os
import shutil
import subprocess

import pytest
import safetensors.torch
import torch

from tests.harness.commands import VFT
from tests.harness.deaths import attempt_until_killed
from tests.harness.footage import plain, write_clip
from tests.harness.tiers import quick_only
from vft.protocol.stages import Stage, Verdict
from vft.runs import paths

pytestmark = pytest.mark.slow

FINAL_WEIGHTS = f"{paths.FINAL_EXPORT}/{paths.LORA_WEIGHTS}"


def stored(job):
    return {entry.key: entry.stamp for entry in job.output.list()}


def without_checkpoints(job):
    shutil.rmtree(job.output.local_path(paths.CHECKPOINTS))
    return job


def test_a_run_without_its_checkpoints_is_not_trained_again_and_the_advice_works(job):
    before = stored(without_checkpoints(job.run()))
    assert job.stage(Stage.SCAN).plan.complete
    _, advice, export = job.but(train={"steps": 9}).refusal().partition("train.lora.initial: ")
    assert (bool(advice), stored(job)) == (True, before)
    anew = job.elsewhere("anew").but(train={"lora": {"initial": export}, "learningRate": 1e-9}).run()
    torch.testing.assert_close(anew.weights(), job.weights())


def test_a_gang_that_restarts_without_checkpoints_does_not_start_over(job):
    job = job.but(checkpoints={"everySteps": 2}).run().but(train={"steps": 9}).prepare()
    assert "has no checkpoint to continue from" in without_checkpoints(job).refusal(Stage.TRAIN)


def test_new_prompts_need_no_checkpoint(job):
    result = without_checkpoints(job.run()).json(paths.RESULT)
    job = job.but(validation={"prompts": [{"text": "a disc"}], "rendering": {"steps": 1}}).run()
    assert job.json(paths.RESULT) == result


LOSSES = {
    "gone": lambda output: shutil.rmtree(output.local_path(paths.FINAL_EXPORT)),
    "cut": lambda output: output.write(FINAL_WEIGHTS, output.read(FINAL_WEIGHTS)[:100]),
    "its manifest is empty": lambda output: output.write(f"{paths.FINAL_EXPORT}/{paths.MANIFEST}", b""),
    "the result is empty": lambda output: output.write(paths.RESULT, b""),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_the_final_export_is_made_again_from_the_checkpoint(job, loss):
    weights, result = job.run().weights(), job.json(paths.RESULT)
    LOSSES[loss](job.output)
    torch.testing.assert_close(job.run().weights(), weights, atol=0, rtol=0)
    assert job.json(paths.RESULT) == result


def test_damaged_bookkeeping_does_not_fail_a_run(job):
    job.prepare()
    for key in ("attempts/a.json", "dataset/encoded/a.json", paths.DATASET_REPORT, paths.METRICS):
        job.output.write(key, b"{" if key == paths.METRICS else b"")
    assert job.run().json(paths.RESULT)["step"] == 6


def test_many_damaged_cache_entries_cost_at_most_two_restarts(job, clips):
    for number in range(22):
        write_clip(clips / f"{number}.mp4", plain((10 * number, 9, 9)))
    job = job.but(train={"steps": 24, "globalBatchSize": 1}).prepare()
    for example in job.examples():
        job.cache.write(example.target.key, b"")
    verdicts = [job.attempt().verdict for _ in range(3)]
    assert (verdicts[0], verdicts[-1]) == (Verdict.STALE, Verdict.COMPLETE)
    assert job.json(paths.RESULT)["latentsEncoded"] == 2 * 24


def test_a_cache_entry_of_a_newer_format_is_neither_called_damaged_nor_deleted(job):
    key = job.prepare().examples()[0].target.key
    job.cache.write(key, newer := safetensors.torch.save({"x": torch.ones(1)}, {"formatVersion": "2"}))
    assert "has format version 2 and this release reads 1" in job.refusal(Stage.TRAIN)
    assert job.cache.read(key) == newer


@pytest.mark.parametrize("kilobytes", quick_only([8, 24, 44, 400], []))
def test_a_full_scratch_disk_ends_in_one_sentence(s3_job, tmp_path, kilobytes):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.call([*private, "true"]):
        pytest.skip("needs a mount namespace")
    (small := tmp_path / "small").mkdir()
    script = f'mount -t tmpfs -o size={kilobytes}k tmpfs "$TMPDIR" && exec "$@"'
    command = [*private, "sh", "-c", script, "sh", *VFT, "run", s3_job.file()]
    done = subprocess.run(command, env=os.environ | {"TMPDIR": str(small)}, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert "is full; free some space, or set TMPDIR" in done.stderr.splitlines()[-1]


def test_a_kill_while_the_final_export_is_replaced_leaves_no_manifest_that_lies(job):
    job = job.but(train={"steps": 1}).run().but(train={"steps": 2})
    first = job.output.read(FINAL_WEIGHTS)
    attempt_until_killed(job, under=job.output.url(FINAL_WEIGHTS), writes=2)  # The first is conditional.
    assert job.output.read(FINAL_WEIGHTS) != first
    assert not job.output.present([f"{paths.FINAL_EXPORT}/{paths.MANIFEST}"])
    assert job.run().json(f"{paths.FINAL_EXPORT}/{paths.MANIFEST}")["step"] == 2
