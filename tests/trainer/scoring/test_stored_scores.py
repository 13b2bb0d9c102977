"""What is scored when, what is kept, and what a failure costs."""

import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch

from tests.harness.commands import in_new_process, vft
from tests.harness.footage import write_clip
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.scoring import film, frozen, save_toy_feature_model, score, store_samples
from vft import client
from vft.common.errors import UserError
from vft.protocol.stages import Stage
from vft.runs import paths
from vft.runs.cache import measure_usage
from vft.runs.run_record import load_run
from vft.runs.scores import Scores, is_scored, load_scores
from vft.spec.scoring import DEFAULT_FEATURE_MODEL, DEFAULT_PROMPT_MODEL
from vft_trainer.models.image_model import ImageModel
from vft_trainer.scoring.footage import Footage
from vft_trainer.scoring.pixel_scorer import PixelScorer
from vft_trainer.scoring.triggers import without_triggers

pytestmark = pytest.mark.slow

CLIPS = {"a": film(0), "b": film(1)}
PROMPTS = {"prompts": [{"text": "a landscape"}]}


def is_done(job, manifest):
    return is_scored(job.output, load_run(job.output), manifest)


def counting(kind, method):
    return mock.patch.object(kind, method, autospec=True, side_effect=getattr(kind, method))


def test_only_what_lacks_scores_is_scored(job_on, feature_model, tmp_path):
    with_model = job_on(CLIPS)
    job = with_model.but(validation={"scoring": None}).prepare()
    manifest = store_samples(job.output, 1, {"one": film(0)})
    assert not is_done(job, manifest)
    (plain,) = score(job.output.url(), 1).samples.values()
    assert is_done(job, manifest)
    assert (plain.likeness, plain.faults) == (None, [])

    with_model.prepare()
    assert not is_done(job, manifest)
    with counting(PixelScorer, "score") as pixels:
        (first,) = score(job.output.url(), 1).samples.values()
    assert (pixels.call_count, first.motion, first.faults) == (0, plain.motion, ["copy"])

    manifest = store_samples(job.output, 1, {"one": film(0), "two": film(2)})
    store_samples(job.output, 2, {"one": film(3)})
    with (
        counting(ImageModel, "__init__") as loads,
        counting(ImageModel, "of_frames") as passes,
        counting(Footage, "decode") as decodes,
    ):
        assert score(job.output.url(), 2, 1).samples["000.mp4"] == first
    assert (loads.call_count, passes.call_count, decodes.call_count) == (1, 2, 0)

    other = str(save_toy_feature_model(tmp_path / "other", seed=1))
    with_model.but(validation={"scoring": {"featureModel": other}}).prepare()
    assert not is_done(job, manifest)
    assert score(job.output.url(), 1).samples["000.mp4"].likeness != first.likeness

    job.prepare()
    assert not is_done(job, manifest)
    assert score(job.output.url(), 1).samples["000.mp4"] == plain.but(nearest=first.nearest, faults=["copy"])
    assert is_done(job, manifest)


def test_a_scorer_that_fails_costs_its_scores_until_the_next_scan(job_on, prompt_model):
    job = job_on(CLIPS, promptModel=prompt_model).prepare()
    manifest = store_samples(job.output, 1, {"one": film(0), "lost": film(2)})
    with (
        mock.patch.object(ImageModel, "of_frames", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        score(job.output.url(), 1)
    assert load_scores(job.output, manifest).samples["000.mp4"].motion > 0
    assert not is_done(job, manifest)

    with mock.patch.object(Footage, "overlap", side_effect=MemoryError("no room")):
        found = score(job.output.url(), 1)
    assert found.problems == ["scoring likeness and copies failed: MemoryError: no room"]
    assert all(
        sample.motion and sample.adherence and not sample.likeness for sample in found.samples.values()
    )
    assert is_done(job, manifest)

    job.stage(Stage.SCAN)
    assert not is_done(job, manifest)
    job.output.delete(f"{paths.samples(1)}/001.mp4")
    found = score(job.output.url(), 1)
    assert [sample.faults for sample in found.samples.values()] == [["copy"], []]
    assert "001.mp4" in found.problems[0]
    assert is_done(job, manifest)


def test_the_footages_features_outlast_the_footage_and_a_collection(job_on, tmp_path):
    job = job_on(CLIPS).prepare()
    for step in (1, 2, 3):
        store_samples(job.output, step, {"one": film(0)})
    first = score(job.output.url(), 1)
    (tmp_path / "footage/a.mp4").unlink()
    entries = [Path(job.cache.url(entry.key)) for entry in job.cache.list("v1/analyses")]
    for entry in entries:
        os.utime(entry, (0, 0))
    usage = measure_usage(job.cache, days=1, collect=True)
    assert (usage.stored["analyses"].files, usage.unused["analyses"].files) == (4, 0)
    assert score(job.output.url(), 2) == first

    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    found = score(job.output.url(), 3)
    assert found.samples["000.mp4"].nearest == "b.mp4"
    (problem,) = found.problems
    assert problem.startswith("the scores leave out 1 window of the footage: ")


def test_max_windows_bounds_the_footage_that_the_model_sees(job_on):
    job = job_on({name: film(seed) for seed, name in enumerate("abc")}, maxWindows=2).prepare()
    store_samples(job.output, 1, [("a", film(seed)) for seed in range(3)])
    assert sum("copy" in sample.faults for sample in score(job.output.url(), 1).samples.values()) == 2


def test_default_models_are_mirrored_and_one_that_cannot_be_had_costs_only_its_scores(
    job_on, hub, feature_model, prompt_model, caplog
):
    hub.push(DEFAULT_FEATURE_MODEL, Path(feature_model))
    job = job_on(CLIPS, featureModel=None, promptModel=None, validation=PROMPTS)
    with caplog.at_level(logging.WARNING):
        job.prepare()
    assert "samples are not scored for adherence, since the default model cannot be had" in caplog.text
    manifest = store_samples(job.output, 1, {"one": film(0)})
    hub.downloads.clear()
    found = score(job.output.url(), 1)
    assert (found.samples["000.mp4"].faults, hub.downloads) == (["copy"], [])
    assert found.problems == [
        "scoring adherence failed: the scan could not get the default validation.scoring.promptModel"
    ]
    job.stage(Stage.SCAN)
    assert is_done(job, manifest)

    hub.push(DEFAULT_PROMPT_MODEL, Path(prompt_model))
    job.prepare()
    found = score(job.output.url(), 1)
    assert (found.problems, found.samples["000.mp4"].adherence > 0) == ([], True)


def test_a_named_model_that_cannot_be_used_is_refused(job_on, feature_model, toy_captioner, tmp_path):
    job = job_on(CLIPS)
    for field, source, cause in (
        ("featureModel", toy_captioner, "does not make features of single pictures"),
        ("featureModel", tmp_path / "footage", "needs a config.json and weights"),
        ("promptModel", feature_model, "a dinov2 does not read text"),
    ):
        refusal = job.but(validation={"scoring": {field: str(source)}}).refusal()
        assert refusal.startswith(f"validation.scoring.{field} {source}")
        assert cause in refusal


def test_the_prompt_model_reads_the_class_word(job_on, toy_captioner, scores_of):
    settings = {"featureModel": "none", "promptModel": str(toy_captioner), "classWord": "a hill"}
    job = job_on(CLIPS, data={"triggerWord": "zqx"}, **settings).prepare()
    scores = scores_of(job, dict.fromkeys(["zqx at dusk", "a hill at dusk", "at dusk"], film(0)))
    triggered, spelt_out, other = (sample.adherence for sample in scores)
    assert triggered == spelt_out != other


@pytest.mark.parametrize(
    ("text", "class_word", "plain"),
    [
        ("zqx, a dog runs", None, "a dog runs"),
        ("A  ZQX dog and a zqxylophone", None, "A dog and a zqxylophone"),
        ("zqx two runs", r"a \1", r"a \1 runs"),
        ("zqxが走る", "犬", "犬が走る"),
    ],
)
def test_a_trigger_is_replaced_as_a_whole_word(text, class_word, plain):
    assert without_triggers(text, ["zqx", "zqx two"], class_word) == plain


def test_a_models_word_on_a_leak_replaces_that_of_the_colours():
    by_colours = Scores(drift=0.2, faults=["leak", "frozen"])
    assert Scores.joined([by_colours, Scores()]).faults == ["frozen", "leak"]
    assert Scores.joined([by_colours, Scores(likeness=0.1)]).faults == ["frozen"]


def test_the_client_gives_a_sample_the_runs_own_figures_from_any_folder(
    job_on, prompt_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    job = job_on(CLIPS, data={"source": "./footage"}, promptModel=prompt_model)
    job.but(storage={"output": "runs/one"}).prepare()
    output = client.open_run("runs/one").output
    monkeypatch.chdir(tmp_path / "footage")
    store_samples(output, 1, {"a landscape": film(1)})
    sample = output.url(f"{paths.samples(1)}/000.mp4")
    scored = client.score("../runs/one", [sample], prompt="a landscape")
    monkeypatch.chdir(tmp_path)
    stored = score(output.url(), 1)
    assert Scores.model_validate(scored.videos[0].to_dict()) == stored.samples["000.mp4"]
    assert (scored.videos[0].is_copy, scored.footage, scored.problems) == (True, stored.footage, [])
    for file, cause in (("footage/a.txt", "is damaged or not a video"), ("footage/c.mp4", "is not a file")):
        with pytest.raises(UserError, match=cause):
            client.score("runs/one", [sample, file])


def test_the_command_scores_any_videos_in_the_order_given(job_on, feature_model, tmp_path):
    job = job_on(CLIPS).but(validation={"scoring": None}).prepare()
    still = write_clip(tmp_path / "still.mp4", frozen(film(2)), caption=None)
    brief = write_clip(tmp_path / "brief.mp4", film(2, 3).repeat(3, axis=2), rate=30, caption=None)
    files = list(map(str, [still, tmp_path / "footage/b.mp4", brief, still]))
    videos = json.loads(vft("score", job.output.url(), *files, "--json", check=True).stdout)["videos"]
    assert [video["file"] for video in videos] == files
    assert [video["motion"] > 0 for video in videos] == [False, True, True, False]
    assert {(video["likeness"], video["isCopy"]) for video in videos} == {(None, None)}
    scored = client.score(job.output.url(), files, feature_model=feature_model)
    assert [video.is_copy for video in scored.videos] == [False, True, False, False]


@pytest.mark.release
def test_a_finished_run_without_prompts_takes_on_a_model_for_the_command(job_on, tmp_path):
    job = job_on(CLIPS).but(train={"steps": 1})
    job.but(validation={"scoring": None}).run()
    assert job.stage(Stage.SCAN).plan.complete
    assert client.score(job.output.url(), tmp_path / "footage/a.mp4").videos[0].is_copy


@pytest.mark.release
def test_pods_that_score_at_once_leave_the_scores_that_one_would(job_on):
    job = job_on(CLIPS).prepare()
    manifests = [store_samples(job.output, step, {"one": film(0), "two": film(2)}) for step in (1, 2, 3)]
    with ThreadPoolExecutor() as pods:
        list(pods.map(lambda steps: in_new_process(score, job.output.url(), *steps), [(1, 2), (2, 1)]))
    alone = score(job.output.url(), 3)
    assert all(
        is_done(job, manifest) and load_scores(job.output, manifest) == alone for manifest in manifests
    )


@pytest.mark.cuda
@pytest.mark.release
def test_a_gpu_gives_the_scores_of_a_cpu(job_on, prompt_model):
    job = job_on(CLIPS, promptModel=prompt_model).prepare()
    for step in (1, 2):
        store_samples(job.output, step, {"one": film(0)})
    env = None if torch.cuda.is_available() else Machine().environment()
    on_a_gpu = in_new_process(partial(score, device="cuda"), job.output.url(), 1, env=env)
    assert on_a_gpu.problems == []
    on_a_cpu = score(job.output.url(), 2).samples["000.mp4"]
    for name, value in on_a_gpu.samples["000.mp4"]:
        assert value == pytest.approx(getattr(on_a_cpu, name), abs=1e-3)
