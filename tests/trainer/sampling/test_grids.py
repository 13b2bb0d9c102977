"""Grids of samples: each is rendered once, whatever happens to the prompts and the pods."""

import itertools
import json

import pytest
from PIL import Image

from vft.protocol.stages import Stage, Verdict
from vft.runs import cache, paths, record_files
from vft.runs.delete import Deletion
from vft.runs.evidence import evidence_for
from vft.store.folder import FolderStore
from vft_trainer.sampling.sampler import Sampler

pytestmark = pytest.mark.slow


@pytest.fixture
def rendered(monkeypatch):
    """The prompts that have really been rendered, as (text, seed, strength)."""
    calls, render = [], Sampler.render

    def noted(sampler, prompt, *others):
        sample = render(sampler, prompt, *others)
        calls.append((prompt.text, prompt.seed, prompt.strength))
        return sample

    monkeypatch.setattr(Sampler, "render", noted)
    return calls


def asking(job, *texts, **rendering):
    validation = {"prompts": [{"text": text} for text in texts], "rendering": {"steps": 1} | rendering}
    return job.but(validation=validation, train={"steps": 1})


def listed(job, step=1):
    """The content of each sample in a step's manifest, by its text, seed and strength."""
    folder = paths.samples(step)
    return {
        (prompt["text"], prompt["seed"], prompt["strength"]): job.output.read(f"{folder}/{file['path']}")
        for sample in job.json(f"{folder}/{paths.MANIFEST}")["samples"]
        for prompt, file in [(sample["prompt"], sample["file"])]
    }


def videos(job, step):
    return sorted(path.name for path in job.output.local_path(paths.samples(step)).glob("*.mp4"))


def test_each_prompt_gets_each_seed_and_strength_unless_it_has_its_own(job, rendered):
    prompts = [{"text": "a"}, {"text": "red", "seed": 9}, {"text": "disc", "strength": 2}]
    job = asking(job, seeds=[3, 4, 3], strengths=[0.5, 1]).but(validation={"prompts": prompts}).run()
    samples = listed(job)
    assert set(samples) == {
        *itertools.product(["a"], [3, 4], [0.5, 1]),
        *itertools.product(["red"], [9], [0.5, 1]),
        *itertools.product(["disc"], [3, 4], [2]),
    }
    assert len(set(samples.values())) == 8
    assert videos(job, 0) == ["000-seed-4.mp4", "000.mp4", "001.mp4", "002-seed-4.mp4", "002.mp4"]
    assert "000-seed-4-strength-0.5.mp4" in videos(job, 1)
    assert len(rendered) == 5 + 8
    assert [(one["step"], one["strength"]) for one in job.json(paths.VERDICT)["candidates"]] == [
        (1, 0.5),
        (1, 1),
    ]
    assert Deletion.of(job.output).others == []


@pytest.mark.release
def test_only_what_is_new_is_rendered_wherever_it_is_put(job, rendered):
    job = asking(job, "a", "red").run()
    before = listed(job)
    stamp = job.output.stat(f"{paths.samples(1)}/000.mp4").stamp
    rendered.clear()
    asking(job, "a", "red", "disc").run()
    assert rendered == [("disc", 0, 1)] * 2
    assert job.output.stat(f"{paths.samples(1)}/000.mp4").stamp == stamp
    rendered.clear()
    job = asking(job, "blue", "a", "disc", "red", seeds=[1, 0]).run()
    new = [*((text, 1, 1) for text in ("blue", "a", "disc", "red")), ("blue", 0, 1)]
    assert sorted(rendered) == sorted(new * 2)
    assert listed(job).items() >= before.items()
    assert len(videos(job, 1)) == 8
    assert job.stage(Stage.SCAN).plan.complete


def test_runs_on_one_base_share_its_samples_while_they_need_them(job, rendered):
    first = asking(job, "a", "red").run()
    assert cache.measure_usage(first.cache, days=1).stored["samples"].files == 6
    needed = record_files.load_all(first.cache, cache.LISTS, cache.CacheReferences)[0]
    assert all(entry.key in needed for entry in first.cache.list(cache.SAMPLES))
    rendered.clear()
    second = asking(job.elsewhere("2").but(train={"learningRate": 0.1}), "red").run()
    assert rendered == [("red", 0, 1)]
    assert listed(second, 0).items() < listed(first, 0).items()
    assert listed(second)["red", 0, 1] != listed(first)["red", 0, 1]
    rendered.clear()
    asking(job.elsewhere("3"), "red", guidanceScale=2).run()
    assert len(rendered) == 2


def test_pods_divide_the_grid_and_the_last_one_commits_it(job, rendered):
    job = asking(job, "a", "red", seeds=[0, 1]).but(compute={"samplePods": 9}).run(until=Stage.SAMPLE)
    assert job.stage(Stage.SCAN).plan.sample_pods == 4
    for index in (2, 0, 3):
        assert job.stage(Stage.SAMPLE, index=index, pods=4).verdict is Verdict.COMPLETE
    assert (len(rendered), record_files.committed(job.output, paths.SAMPLES)) == (6, [])
    job.stage(Stage.SAMPLE, index=1, pods=4)
    assert (len(rendered), len(listed(job)), job.json(paths.VERDICT)["recommended"]) == (8, 4, 1)


class Killed(BaseException):
    pass


def test_a_pod_that_is_killed_at_any_write_loses_at_most_the_sample_in_hand(job, rendered, monkeypatch):
    """The prompts also change places, so samples are being moved when it dies."""
    job = asking(job, "a", "red").run()
    before = listed(job)
    job = asking(job, "disc", "a", "red").run(until=Stage.SAMPLE)
    rendered.clear()
    write, writes, whole = FolderStore.write, itertools.count(), set()

    def dying(store, key, data):
        if key.startswith(paths.samples(1)) and next(writes) == limit:
            raise Killed
        write(store, key, data)
        if key == f"{paths.samples(1)}/000.mp4":
            whole.add(len(rendered))

    monkeypatch.setattr(FolderStore, "write", dying)
    for limit in itertools.count():  # noqa: B007
        writes = itertools.count()
        try:
            assert job.stage(Stage.SAMPLE).verdict is Verdict.COMPLETE
            break
        except Killed:
            continue
    assert limit > 3
    assert {text for text, _, _ in rendered} == {"disc"}
    assert whole == {len(rendered)}
    assert listed(job).items() > before.items()
    assert videos(job, 1) == ["000.mp4", "001.mp4", "002.mp4"]


def test_a_picture_that_has_changed_is_rendered_from_anew(job_for, tmp_path, rendered):
    Image.new("RGB", (64, 32), "red").save(picture := tmp_path / "first.png")
    job = asking(job_for("LTX I2V"), steps=2).but(
        validation={"prompts": [{"text": "a", "image": str(picture)}]}
    )
    job.run(until=Stage.SAMPLE)
    Image.new("RGB", (64, 32), "green").save(picture)
    assert job.stage(Stage.SAMPLE).verdict is Verdict.STALE
    before = listed(job.run())
    Image.new("RGB", (64, 32), "blue").save(picture)
    assert listed(job.run()) != before
    assert len(rendered) == 4


def test_samples_that_have_only_a_manifest_of_version_1_are_kept(job, rendered):
    job = asking(job, "a").run()
    for store, folder in ((job.output, paths.SAMPLES), (job.cache, cache.SAMPLES)):
        for entry in list(store.list(folder)):
            if "/records/" in entry.key or entry.key.endswith(paths.SCORES):
                store.delete(entry.key)
    for step in (0, 1):
        manifest = job.json(key := f"{paths.samples(step)}/{paths.MANIFEST}") | {"formatVersion": 1}
        del manifest["samples"][0]["key"], manifest["samples"][0]["prompt"]["strength"]
        job.output.write(key, json.dumps(manifest).encode())
    rendered.clear()
    job.run()
    assert rendered == []
    asking(job, "red", "a").run()
    assert rendered == [("red", 0, 1)] * 2


def test_a_sample_that_has_been_deleted_is_rendered_again(job, rendered):
    job = asking(job, "a", "red").run()
    before = listed(job)
    job.output.delete(f"{paths.samples(1)}/001.mp4")
    rendered.clear()
    assert (listed(job.run()), rendered) == (before, [("red", 0, 1)])


def test_a_sample_that_has_moved_leaves_no_copy_under_another_prompts_number(job):
    job = asking(job, "a", "red", seeds=[0, 1]).run()
    asking(job, "red", "a", seeds=[1, 0]).run()
    assert videos(job, 0) == ["000-seed-0.mp4", "000.mp4", "001-seed-0.mp4", "001.mp4"]


def test_the_former_last_step_of_an_extended_run_gets_the_new_prompts(job):
    """It is a candidate, and would else escape whatever they show."""
    job = asking(job, "a").run()
    job = asking(job, "a", "red").but(train={"steps": 2}).run()
    assert set(listed(job, 1)) == set(listed(job, 2)) == {("a", 0, 1), ("red", 0, 1)}


def test_strength_0_is_rendered_and_is_neither_a_candidate_nor_on_the_card(job):
    job = asking(job, "a", strengths=[0, 1]).run()
    assert ("a", 0, 0) in listed(job)
    assert [candidate["strength"] for candidate in job.json(paths.VERDICT)["candidates"]] == [1]
    assert [sample.strength for sample in evidence_for(job.output, 1)[0].samples] == [1]
