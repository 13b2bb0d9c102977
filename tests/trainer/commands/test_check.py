"""`vft check`, as a user runs it."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.harness.commands import vft
from tests.harness.footage import plain, write_clip
from tests.harness.specs import spec_with
from tests.harness.stored_runs import command
from vft.runs import cache
from vft.spec import Spec
from vft_trainer.cache.analyses import FileToAnalyze
from vft_trainer.commands import contact_sheet
from vft_trainer.commands.check import on_usual_nodes
from vft_trainer.commands.doctor import slowest_speeds
from vft_trainer.commands.doctor_checks.check import passed
from vft_trainer.commands.review import some_files
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo
from vft_trainer.planning.estimates import Size

pytestmark = pytest.mark.slow


def test_it_reports_draws_and_claims_nothing(job, clips, tmp_path):
    frames = plain((0, 0, 250), width=96)
    frames[:, :, 24:72] = (250, 0, 0)
    write_clip(clips / "0.mp4", frames)
    (clips / "broken\x1b.mp4").touch()
    answer = vft("check", job.but(data={"source": "clips"}).file(), cwd=clips)
    assert answer.returncode == 1
    for words in [
        "3 used, 0 missing, 1 rejected",
        "9x32x32: 3",
        "has 0 of 3 latents",
        r"broken\x1b.mp4 is empty",
    ]:
        assert words in answer.stdout
    assert "more than data.maxRejectedPercent (5)" in answer.stderr
    drawn = np.asarray(Image.open(clips / "contact-sheet.png")).astype(int)
    first_frame = drawn[contact_sheet.HEADING :, contact_sheet.MARGIN :][:240, :240]
    assert np.abs(first_frame - (250, 0, 0)).max() < 10, "the blue sides are cropped"
    assert not list(job.output.list())
    assert not list(tmp_path.glob("vft-cache/v1/latents"))


def test_it_counts_hits_and_foresees_the_storage(s3_job, tmp_path):
    stored = cache.measure_usage(s3_job.prepare().cache, days=1).stored
    unreachable = s3_job.but(storage={"endpoint": "http://127.0.0.1:1"}).file()
    endpoint = s3_job.spec.storage.endpoint
    answer = vft("check", unreachable, "--json", "--endpoint", endpoint, "--sheet", tmp_path / "sheet.jpg")
    use = json.loads(answer.stdout)["cache"]
    assert (answer.returncode, use["latentsCached"], use["textsCached"], use["bytesToAdd"]) == (0, 2, 2, 0)
    assert 0 < stored["latents"].bytes + stored["texts"].bytes - use["bytes"] < 4 * 300, "only headers differ"
    assert Image.open(tmp_path / "sheet.jpg").format == "JPEG"


def test_it_estimates_for_the_gpus_of_the_job(job, clips):
    Image.new("RGB", (32, 32)).save(clips / "still.png")
    (clips / "still.txt").write_text("a black square")
    job = job.but(
        compute={"gpusPerNode": None, "nodes": 2, "gpuType": "L40S"}, train={"zero": {"stage": None}}
    )
    answer = vft("check", job.file(), cwd=job.folder)
    for words in [
        "Estimates for 16 x L40S",
        "4 GPUs work on each example",
        "12 at 9x32x32",
        "4 at 1x32x32",
        "a GPU, with zero.stage 0 and recompute none",
        "Fastest   train.zero: {stage: 0, offload: none}, train.recompute: none",
        "of memory a node",
        "Estimates for the same 6 steps and global batch on other sizes",
        "GPUs  Hours               GPU-hours",
        "  16  0.0 to 0.0          0.0 to 0.0          contextParallel 4, zero.stage 0",
        "  64  cannot share a global batch of 4",
    ]:
        assert words in answer.stdout, answer.stderr + answer.stdout


def test_a_nodes_measured_speeds_set_the_hours(job):
    file = job.but(compute={"gpusPerNode": 1}, train={"precision": "bf16"}).file()
    doctors = slowest_speeds([passed("", "", teraflops=rate) for rate in (300, 0.41 * 989 / 2)])
    plain_report, report = (
        json.loads(vft("check", file, "--json", *options, cwd=job.folder).stdout)
        for options in ([], ["--measured", doctors, "--price", 2.5])
    )
    assumed, measured = (checked["estimates"]["trainingHours"] for checked in (plain_report, report))
    assert measured == pytest.approx([2 * assumed[0], 2.5 * assumed[0]], rel=1e-3)
    assert (plain_report["cost"], report["cost"]["currency"]) == (None, None)
    assert report["cost"]["training"] == pytest.approx([2.5 * hours for hours in measured], rel=1e-9, abs=0)


def test_the_charts_values_give_the_gpus_the_store_and_the_price(s3_job, tmp_path):
    pool = {"gpuType": "B200", "gpusPerNode": 2, "storage": {"endpoint": s3_job.spec.storage.endpoint}}
    pool["price"] = {"perGpuHour": 1e12, "currency": "EUR"}  # A toy takes nanoseconds.
    (values := tmp_path / "values.json").write_text(json.dumps({"defaultPool": "a", "pools": {"a": pool}}))
    file = s3_job.but(compute={"gpusPerNode": None}, storage={"endpoint": None}).file()
    arguments = ["check", file, "--sheet", tmp_path / "sheet.png", "--values", values]
    report = json.loads(command(*arguments, "--json"))
    estimates, cost = report["estimates"], report["cost"]
    assert (estimates["gpus"], estimates["gpuType"]) == (2, "B200")
    hours = np.add(estimates["encodingHours"], estimates["trainingHours"])
    assert cost["total"] == pytest.approx(2 * 1e12 * hours)
    assert cost["sizes"][1]["training"] == pytest.approx(
        8e12 * np.array(estimates["sizes"][1]["trainingHours"])
    )
    assert "Total     {:,.2f} to {:,.2f} EUR".format(*cost["total"]) in command(*arguments)


def test_it_assumes_smaller_nodes_for_a_model_whose_ranks_cannot_share(job_for):
    job = job_for("ModelScope").but(compute={"gpusPerNode": None})
    assert "Estimates for 4 x H100" in vft("check", job.file(), cwd=job.folder).stdout


@pytest.mark.parametrize(("output", "gpus"), [("/runs/harbour", 2), ("s3://runs/harbour", 8)])
def test_a_job_for_this_machine_is_estimated_for_its_gpus(monkeypatch, output, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    spec = Spec.model_validate(spec_with(storage={"output": output}, compute={"gpusPerNode": None}))
    assert on_usual_nodes(spec, lambda placed: placed.compute.gpus_per_node) == gpus


def test_a_long_film_does_not_keep_the_short_ones_from_being_analyzed():
    def file(name, seconds):
        return FileToAnalyze(set_index=0, media=Media.blank(name), info=MediaInfo(64, 64, seconds))

    short = [file(f"short-{number}.mp4", 60) for number in range(10)]
    long = [file(f"long-{number}.mp4", 7200) for number in range(10)]
    assert sorted(some_files(long + short), key=short.index) == short


def test_the_columns_of_a_long_runs_sizes_stay_apart():
    size = Size(gpus=16, training_hours=(10_000, 20_000), settings="contextParallel 2")
    assert size.line() == "  16  10,000.0 to 20,000.0 160,000.0 to 320,000.0 contextParallel 2"
