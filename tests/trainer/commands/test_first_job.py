"""The jobs that `vft init` writes after a look at the model and the clips."""

import json
from pathlib import Path

import pytest
from PIL import Image

from tests.harness.commands import vft
from tests.harness.footage import plain, write_clip
from vft import __version__, client
from vft.client.trainer.drafts import suggest
from vft.launch.first_draft import first_draft
from vft.launch.job_template import write_job
from vft_trainer.commands import glance
from vft_trainer.commands.suggest import steps_for


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder


def write_stills(folder, count, caption="[trigger] smiles"):
    Path(folder).mkdir(parents=True)
    for number in range(count):
        Image.effect_noise((4, 4), 90).resize((32, 32)).save(f"{folder}/{number}.png")
        if caption:
            Path(f"{folder}/{number}.txt").write_text(f"{caption} {number}")


def write_videos(folder, count, frames, caption="[trigger] walks"):
    for number in range(count):
        pixels = plain((0, 40 * number, frames), frames=frames)
        write_clip(Path(f"{folder}/{number}.mp4"), pixels, rate=16, caption=f"{caption} {number}")


def checked_job(model, **given):
    """The spec, the remarks, and the report of a check that it has passed."""
    draft = write_job(Path("job.yaml"), "job", first_draft(name="job", model=str(model), **given), suggest)
    job = client.load_job(Path("job.yaml"))
    result = client.check(job, sheet="sheet.png")
    assert not result.refusal
    return job.spec, " ".join(draft.notes), result.report.dataset


def test_folders_of_stills_clips_and_takes_become_sets(toy_folder):
    write_stills("data/stills", 12)
    write_videos("data/clips", 3, frames=9)
    write_videos("data/takes", 2, frames=200, caption="a crowd")
    write_stills("data/posters", 1, caption=None)
    spec, notes, report = checked_job(toy_folder("Wan 2.1"), data="data")
    assert [(Path(own.source).name, own.frames, own.windows, own.trigger_word) for own in spec.data.sets] == [
        ("clips", [9], None, None),
        ("stills", None, None, None),
        ("takes", [81], "random", ""),
    ]
    assert (spec.data.trigger_word, spec.train.steps, spec.validation.holdout_clips) == ("ohwx", 750, 1)
    assert [prompt.text[:-2] for prompt in spec.validation.prompts] == [
        f"[trigger] {verb}" for verb in ("walks", "smiles", "walks")
    ]
    assert (report.rejected, "does not use posters" in notes) == (0, True)
    assert "cannot be used" not in notes


@pytest.mark.parametrize(
    ("source", "named"), [("data", "clips/1.mp4"), ("data/index.csv", "clips/1.mp4, clips/gone.mp4")]
)
def test_clips_that_are_missing_or_broken_are_named(toy_folder, source, named):
    write_stills("data/stills", 1)
    write_videos("data/clips", 2, frames=9)
    Path("data/clips/1.mp4").write_bytes(b"half a download")
    if source.endswith(".csv"):
        rows = (f"clips/{name}.mp4,a ferry" for name in (0, 1, "gone"))
        Path(source).write_text("\n".join(["video,caption", *rows]))
    draft = suggest(first_draft(name="job", model=str(toy_folder("Wan 2.1")), data=source))
    (note,) = (note for note in draft.notes if "cannot be used" in note)
    assert f": {named}. The scan fails" in note


def test_stills_share_the_rows_of_the_contact_sheet(toy_folder):
    write_stills("stills", 8)
    checked_job(toy_folder("Wan 2.1"), data="stills")
    with Image.open("sheet.png") as sheet:
        assert 2 * 240 < sheet.height < 3 * 240


def test_a_folder_of_masks_keeps_the_source_whole(toy_folder):
    write_stills("data/a", 2)
    write_videos("data/b", 1, frames=9)
    write_stills("data/masks/a", 2, caption=None)
    spec, _, report = checked_job(toy_folder("Wan 2.1"), data="data", trigger="zqx")
    assert (spec.data.sets, spec.data.trigger_word, report.masked) == (None, "zqx", 2)


def test_a_model_with_two_experts_and_a_first_frame_gets_what_it_needs(toy_folder, here):
    write_videos("clips", 1, frames=9, caption="a ferry")
    spec, _, _ = checked_job(toy_folder("Wan A14B I2V low"), data="clips", trigger="zqx")
    (prompt,) = spec.validation.prompts
    assert (spec.model.expert, prompt.text, prompt.image) == (
        "both",
        "[trigger] a ferry 0",
        f"{here}/clips/0.mp4",
    )


def test_another_trainers_shapes_are_fitted_to_the_model_and_the_clips(toy_folder):
    write_videos("clips", 2, frames=14)
    write_videos("clips/old", 1, frames=40)
    Path("clips/0.txt").unlink()
    text = '[[datasets]]\nvideo_directory = "clips"\nresolution = [70, 30]\ntarget_frames = [36]'
    (config := Path("dataset.toml")).write_text(text)
    spec, notes, report = checked_job(toy_folder("Wan 2.1"), config=config)
    assert list(map(str, spec.data.sets[0].buckets)) == ["33x32x64", "13x32x64"]
    assert (report.used, report.rejected) == (2, 1)
    assert "The clips in old under" in notes


def test_ai_toolkits_edits_keep_their_controls_and_the_prompts_that_can_be_rendered(toy_folder):
    write_stills("edits/after", 2)
    write_stills("edits/before", 2, caption=None)
    process = {
        "type": "diffusion_trainer",
        "network": {"linear": 2},
        "datasets": [{"folder_path": "edits/after", "control_path": "edits/before", "resolution": 32}],
        "sample": {"width": 33, "prompts": ["at night --ctrl_img edits/before/0.png", "of nothing"]},
    }
    (config := Path("a.yml")).write_text(json.dumps({"job": "extension", "config": {"process": [process]}}))
    spec, notes, report = checked_job(toy_folder("Qwen-Image-Edit"), config=config)
    assert [(prompt.text, prompt.width) for prompt in spec.validation.prompts] == [("at night", 32)]
    assert (report.used, "'of nothing' needs" in notes) == (2, True)


def test_only_the_start_of_a_huge_source_is_listed(toy_folder, monkeypatch):
    monkeypatch.setattr(glance, "MOST_FILES", 6)
    write_stills("data/a", 4, caption="early")
    write_stills("data/b", 4, caption="late")
    spec = suggest(first_draft(name="job", model=str(toy_folder("Wan 2.1")), data="data")).spec
    assert (spec.data.sets, spec.data.resolutions) == (None, [32])
    assert len({prompt.text.split()[0] for prompt in spec.validation.prompts}) == 1


def test_a_small_table_is_read_however_many_files_lie_beside_it(toy_folder, monkeypatch):
    monkeypatch.setattr(glance, "MOST_FILES", 2)
    write_stills("data", 4)
    Path("data/chosen.csv").write_text("image,caption\n3.png,the only one")
    spec = suggest(first_draft(name="job", model=str(toy_folder("Wan 2.1")), data="data/chosen.csv")).spec
    assert [prompt.text for prompt in spec.validation.prompts] == ["the only one"]


def test_steps_grow_with_the_examples_within_their_range():
    assert list(map(steps_for, (1, 17, 40, 3000))) == [500, 750, 2000, 4000]


def test_the_version_is_an_option_too():
    assert vft("--version").stdout == f"{__version__}\n"


@pytest.mark.release
@pytest.mark.parametrize(
    ("folder", "task"), [("control", "videoToVideo"), ("control_masks", "videoInpainting")]
)
def test_the_task_follows_from_the_files_beside_the_clips(toy_folder, folder, task):
    write_videos("data", 3, frames=30, caption="a walk")
    for number in range(3):
        write_clip(Path(f"data/{folder}/{number}.mp4"), plain((255,) * 3, frames=30), rate=16, caption=None)
    spec, notes, report = checked_job(toy_folder("LTX-2"), data="data")
    assert (spec.model.task, report.used, report.rejected) == (task, 3, 0)
    assert f"so the task is {task}" in notes
    assert all(prompt.control_video or prompt.control_mask for prompt in spec.validation.prompts)
