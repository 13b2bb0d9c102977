"""What `vft init --from` makes of other trainers' files, before it looks at any clip."""

import json
from pathlib import Path

import pytest

from vft.common.errors import UserError
from vft.launch.first_draft import first_draft
from vft.launch.job_template import write_job
from vft.protocol.job_file import load_manifest

SECRET = "hf_0123456789secret"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(name, text=""):
    (file := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def converted(text, name="config.toml"):
    """The spec as its file gives it back, and the names of what is left out."""
    draft = first_draft(name="job", model="owner/model", config=write(name, text))
    write_job(job := Path("job.yaml"), "job", draft, lambda draft: draft)
    assert all(name in job.read_text() for name in draft.origin.left_out)
    assert SECRET not in job.read_text()
    return load_manifest(job).spec, set(draft.origin.left_out)


def toolkit(**process):
    process = {"type": "sd_trainer", "datasets": [{"folder_path": "/d"}]} | process
    return converted(
        json.dumps({"job": "extension", "config": {"name": "me", "process": [process]}}), "a.yaml"
    )


def test_musubi_sets_inherit_and_give_the_width_first():
    spec, left_out = converted("""
        [general]
        resolution = [832, 480]
        num_repeats = 3
        batch_size = 2
        [[datasets]]
        video_directory = "/a"
        target_frames = [1, 45, 25]
        frame_extraction = "uniform"
        frame_sample = 4
        frame_stride = 9
        [[datasets]]
        image_directory = "/b"
        enable_bucket = true
        num_repeats = 1
        caption_extension = ".tags"
    """)
    videos, stills = spec.data.sets
    assert list(map(str, videos.buckets)) == ["25x480x832", "45x480x832"]
    assert (videos.repeats, videos.windows, videos.max_windows) == (3, "all", 4)
    assert (stills.resolutions, stills.frames, stills.repeats) == ([632], [1], 1)
    assert spec.train.micro_batch_size == 2
    assert left_out == {"datasets[0].frame_stride", "datasets[1].caption_extension"}


@pytest.mark.parametrize(("start", "prefix"), [("", "media"), ("./", "./media"), (None, None)])
def test_the_rows_of_a_musubi_index_are_found_where_they_lie(here, start, prefix):
    paths = [write(f"media/{name}") for name in ("a/1.mp4", "b/2.mp4")]
    rows = ({"video_path": str(here / path) if start is None else f"{start}{path}"} for path in paths)
    write("lists/rows.jsonl", "\n".join(map(json.dumps, rows)))
    (rows,) = converted('[[datasets]]\nvideo_jsonl_file = "lists/rows.jsonl"')[0].data.sets
    assert (rows.video_root, rows.strip_prefix) == (str(here / "media"), prefix)


def test_a_source_grows_to_hold_its_controls_only_if_that_lets_no_other_footage_in(here):
    for name in ("edit/after/1.png", "edit/before/1.png", "mixed/after/1.png", "mixed/holiday/1.png"):
        write(name)
    entry = '[[datasets]]\nimage_directory = "{0}/after"\ncontrol_directory = "{0}/before"\n'
    spec, left_out = converted(entry.format("edit") + entry.format("mixed"))
    assert [(own.source, own.control_folder) for own in spec.data.sets] == [
        (str(here / "edit"), "before"),
        (str(here / "mixed/after"), None),
    ]
    assert left_out == {"datasets[1].control_directory"}


def test_the_main_file_of_diffusion_pipe_leads_to_its_datasets(here):
    write("pipe/data/1.png")
    write(
        "pipe/examples/dataset.toml",
        """
        resolutions = [512, [1280, 720]]
        enable_ar_bucket = true
        min_ar = 0.5
        frame_buckets = [1, 33]
        num_repeats = 2
        [[directory]]
        path = 'data'
        mask_path = '/masks'
        [[directory]]
        path = '/fixed'
        size_buckets = [[960, 704, 1]]
        [[directory]]
        path = '/unused'
        num_repeats = 0
        """,
    )
    spec, left_out = converted(
        f"""
        dataset = 'examples/dataset.toml'
        epochs = 40
        gradient_accumulation_steps = 4
        save_every_n_epochs = 2
        model = {{type = 'wan', min_t = 0.875, transformer_dtype = 'float8'}}
        adapter = {{type = 'lora', rank = 16}}
        optimizer = {{type = 'AdamW8bitKahan', lr = 2e-5, betas = [0.9, 0.99]}}
        monitoring = {{wandb_api_key = '{SECRET}'}}
        """,
        "pipe/examples/main.toml",
    )
    small, large, fixed = spec.data.sets
    assert [(own.source, own.resolutions, own.frames, own.mask_folder) for own in (small, large)] == [
        (str(here / "pipe/data"), [side], [33], "/masks") for side in (512, 960)
    ]
    assert (str(*fixed.buckets), fixed.repeats) == ("1x704x960", 2)
    train = spec.train
    assert (train.epochs, train.global_batch_size, train.lora.rank, train.learning_rate) == (40, 4, 16, 2e-5)
    assert (train.optimizer.name, train.optimizer.beta2, train.base_precision) == ("adamw8bit", 0.99, "fp8")
    assert (spec.model.expert, spec.checkpoints.every_epochs) == ("highNoise", 2)
    unused = {"directory[2].path", "directory[2].num_repeats"}
    assert left_out == {"model.type", "monitoring.wandb_api_key", "min_ar", *unused}


def test_diffusion_pipe_without_an_adapter_trains_all_weights():
    write("d.toml", "resolutions = [256]\n[[directory]]\npath = '/a'")
    spec, left_out = converted("dataset = 'd.toml'\nepochs = 1000\n[optimizer]\ntype = 'lion'\nlr = 3e-6")
    assert (spec.train.mode, spec.train.epochs, spec.train.learning_rate) == ("full", None, None)
    assert str(*spec.data.sets[0].buckets) == "1x256x256"
    assert left_out == {"epochs", "optimizer.type", "optimizer.lr"}


def test_ai_toolkit_sets_keep_their_words_and_weights():
    spec, left_out = toolkit(
        trigger_word="zqx",
        network={"linear": 16, "linear_alpha": 8},
        train={"steps": 300, "lr": "1e-4", "reg_weight": 0.5, "hf_token": SECRET},
        model={"arch": "wan22_14b", "model_kwargs": {"train_high_noise": False}},
        datasets=[
            {"folder_path": "/me", "resolution": [512, 768], "caption_dropout_rate": 0.05, "flip_y": True},
            {"folder_path": "/people", "is_reg": True, "num_frames": 33, "default_caption": "a person"},
        ],
    )
    small, large, people = spec.data.sets
    assert (small.resolutions, large.resolutions, large.caption_dropout) == ([512], [768], 0.05)
    assert (spec.data.trigger_word, small.trigger_word, people.trigger_word) == ("zqx", None, "")
    assert (people.loss_weight, people.frames, people.fallback_caption) == (0.5, [33], "a person")
    assert (spec.train.lora.rank, spec.train.lora.alpha, spec.train.learning_rate) == (16, None, 1e-4)
    assert spec.model.expert == "lowNoise"
    assert left_out == {
        "config.name",
        "model.arch",
        "network.linear_alpha",
        "train.hf_token",
        "datasets[0].flip_y",
    }


def test_ai_toolkit_prompts_lose_their_flags_to_fields():
    prompts = [
        "[trigger] waves --w 832 --h 480 --frames 33 --m 0.5 --n blur",
        "[name] sits --seed 7",
        *"a" * 15,
    ]
    sample = {"prompts": prompts, "width": 512, "seed": 42, "walk_seed": True, "neg": "", "guidance_scale": 4}
    spec, left_out = toolkit(trigger_word="zqx", network={}, sample=sample)
    assert [prompt.as_written() for prompt in spec.validation.prompts[:3]] == [
        {"text": "zqx waves", "seed": 42, "frames": 33, "height": 480, "width": 832, "strength": 0.5},
        {"text": "me sits", "seed": 7, "frames": 1, "width": 512},
        {"text": "a", "seed": 44, "frames": 1, "width": 512},
    ]
    assert spec.validation.rendering.as_written() == {"guidanceScale": 4}
    assert left_out == {"config.name", "sample.prompts[0].neg", "sample.prompts[16].prompt"}


def test_an_inverted_mask_is_not_taken_for_a_plain_one():
    spec, left_out = toolkit(datasets=[{"folder_path": "/d", "mask_path": "/m", "invert_mask": True}])
    assert (spec.data.sets[0].mask_folder, "datasets[0].mask_path" in left_out) == (None, True)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.toml", "[project]", "is none of these"),
        ("a.toml", f"key = {SECRET}", "is not TOML.*line 1"),
        ("a.toml", "dataset_config = 'd.toml'", "give the file in its dataset_config"),
        ("a.toml", "dataset = 'gone.toml'", "gone.toml, which is not a file"),
        ("a.toml", "datasets = []", "names no dataset"),
        ("a.toml", "[[datasets]]\n[[datasets.subsets]]", r"datasets\[0\] has none of image_directory"),
        (
            "a.toml",
            f"general.num_repeats = '{SECRET}'\n[[datasets]]\nimage_directory = 'a'",
            "general.num_repeats",
        ),
        ("a.toml", f"[[datasets]]\nimage_directory = 'https://h/{SECRET}'", "must be a path"),
        ("a.toml", "[[datasets]]\nimage_directory = 'a'\nnum_repeats = 5000", "repeats.*1000"),
        ("a.yaml", f"job: x\nconfig: {{token: {SECRET}", "line 2"),
        ("a.yaml", "job: extract\nconfig: {process: [{type: lora}]}", "no process that fine-tunes"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_without_quoting_it(name, text, words):
    with pytest.raises(UserError, match=words) as refusal:
        converted(text, name)
    assert SECRET not in str(refusal.value)
    assert not Path("job.yaml").exists()
