"""Validation samples, and `vft sample`."""

import itertools

import av
import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

from tests.harness.commands import vft
from tests.harness.footage import frames_of, plain
from tests.harness.proxy import DENY
from tests.harness.reference import CPU, as_the_card_says, parts_of, prompt_for
from tests.harness.tiers import quick_only
from tests.harness.toys import ONE_OF_EACH, TOYS
from vft.protocol.stages import Stage, Verdict
from vft.runs import paths, record_files
from vft.runs.manifests import Recipe
from vft.spec.rendering import Prompt, Rendering
from vft_trainer.sampling import files
from vft_trainer.sampling.files import Sample, Sound
from vft_trainer.sampling.sampler import Sampler

pytestmark = pytest.mark.slow

QUICK = {"rendering": {"steps": 2}}
ALIKE = [{"text": "a red square " * 9 + end} for end in ("falls", "slides")]


def sample(job, step, name="000.mp4"):
    return job.output.local_path(f"{paths.samples(step)}/{name}")


def sampled(job):
    return record_files.committed(job.output, paths.SAMPLES)


@pytest.mark.parametrize(
    ("name", "mode"),
    quick_only(
        [
            *((name, "lora") for name in [*ONE_OF_EACH, "Wan A14B I2V low", "Wan 2.1 I2V"]),
            ("LTX I2V", "full"),
        ],
        [("LTX-2", "lora"), ("HunyuanVideo 1.5", "lora"), ("LTX I2V", "full")],
    ),
)
def test_a_sample_is_what_the_model_cards_lines_give(job_for, tmp_path, name, mode):
    prompt, picture = {"text": "a red disc", "seed": 7}, plain((200, 30, 30), frames=1, width=64)[0]
    if "I2V" in name:
        Image.fromarray(picture).save(tmp_path / "first.png")
        prompt["image"] = str(tmp_path / "first.png")
    train = {"steps": 1, "globalBatchSize": 1, "learningRate": 0.05, "precision": "bf16"}
    job = (
        job_for(name)
        .but(
            train=train | ({"mode": "full", "lora": None} if mode == "full" else {}),
            validation=QUICK | {"prompts": [prompt]},
        )
        .run()
    )
    pipeline, settings = as_the_card_says(job)
    settings |= {"image": Image.fromarray(picture)} if "image" in prompt else {}
    settings |= {"negative_prompt": " "} if name == "Qwen-Image" else {}
    generator = torch.Generator().manual_seed(7)
    drawn, *heard = pipeline(
        prompt="a red disc", generator=generator, num_inference_steps=2, output_type="np", **settings
    ).to_tuple()
    frames = (drawn.reshape(*TOYS[name].bucket, 3) * 255).round().astype(np.uint8)
    sound = (
        Sound(heard[0][0].float().numpy(), pipeline.vocoder.config.output_sampling_rate) if heard else None
    )
    extension, expected = files.full_size(Sample(frames, sound), 8)
    assert sample(job, 1, f"000{extension}").read_bytes() == expected
    assert sample(job, 0, f"000{extension}").read_bytes() != expected


@pytest.mark.parametrize(
    "name",
    ["Wan FLF2V", "Wan VACE", "Qwen-Image-Edit Plus", "LongCat-Image-Edit", "HunyuanVideo 1.5 I2V"],
)
@pytest.mark.release
def test_a_sample_follows_its_prompts_conditions(job_for, name):
    job = job_for(name).but(train={"steps": 1}).run()
    first, second = (prompt_for(parts_of(job), each).to_dict() | {"text": "a"} for each in job.examples())
    job = job.but(validation=QUICK | {"prompts": [first, second, first]}).run()
    extension = files.extension_for(TOYS[name].bucket[0])
    contents = [sample(job, 1, f"00{n}{extension}").read_bytes() for n in range(3)]
    assert contents[0] == contents[2] != contents[1]


def test_exports_wait_for_their_samples_and_sampling_changes_no_weight(job):
    plainly = job.elsewhere("plain").but(train={"steps": 7}).run()
    validation = QUICK | {"everySteps": 2, "prompts": [ALIKE[0], ALIKE[1] | {"seed": 1}]}
    job = job.but(
        validation=validation, train={"steps": 7}, checkpoints={"everySteps": 3}, exports={"keepLast": 1}
    )
    job.run(until=Stage.SAMPLE)
    assert record_files.committed(job.output, paths.EXPORTS) == [2, 4, 6, 7]
    assert not job.output.present([paths.RESULT])
    assert job.stage(Stage.SCAN).plan.trained
    job.run()
    assert (sampled(job), record_files.committed(job.output, paths.EXPORTS)) == ([0, 2, 4, 6, 7], [7])
    assert len({sample(job, step, f"00{n}.mp4").read_bytes() for step in sampled(job) for n in (0, 1)}) == 10
    assert (
        max(job.output.list(), key=lambda entry: entry.modified).modified
        == job.output.stat(paths.RESULT).modified
    )
    torch.testing.assert_close(job.weights(), plainly.weights(), atol=0, rtol=0)
    assert job.stage(Stage.SCAN).plan.complete


@pytest.mark.parametrize("change", [{"steps": 3}, {"guidanceScale": 1}, {"negativePrompt": "blue"}], ids=str)
@pytest.mark.release
def test_other_settings_render_a_finished_run_anew_without_training(job, change):
    job = job.but(validation=QUICK | {"prompts": ALIKE[:1]}, train={"steps": 1}).run()
    before = sample(job, 1).read_bytes()
    job.but(validation={"rendering": change}).run()
    assert sample(job, 1).read_bytes() != before
    assert len(list(job.output.list(paths.ATTEMPTS))) == 1


def test_a_sample_that_fails_is_a_warning(job_for, tmp_path, caplog):
    for name in "ab":
        Image.new("RGB", (64, 32)).save(tmp_path / f"{name}.png")
    prompts = [{"text": "a disc", "image": str(tmp_path / f"{name}.png")} for name in "ab"]
    job = (
        job_for("LTX I2V")
        .but(validation=QUICK | {"prompts": prompts}, train={"steps": 1})
        .run(until=Stage.SAMPLE)
    )
    (tmp_path / "a.png").write_text("no longer")
    job.output.write(f"{paths.export(1)}/{paths.LORA_WEIGHTS}", b"spoiled")
    job.stage(Stage.SAMPLE)
    job.stage(Stage.FINISH)
    assert "a sample of step 0 failed: the first frame" in caplog.text
    assert (sample(job, 0).exists(), sample(job, 0, "001.mp4").exists()) == (False, True)
    assert b"does not match the checksum" in job.output.read(paths.REPORT)
    assert job.json(paths.RESULT)["step"] == 1


def test_a_sample_that_cannot_be_written_costs_only_itself(s3_job, proxy, monkeypatch):
    prompts = [{"text": text} for text in "abc"]
    job = s3_job.but(validation=QUICK | {"prompts": prompts}, train={"steps": 1}).run(until=Stage.SAMPLE)
    full_size, calls = files.full_size, itertools.count()
    monkeypatch.setattr(  # libx264 refuses an odd width.
        files,
        "full_size",
        lambda each, fps: full_size(each if next(calls) else Sample(each.frames[:, :, 1:]), fps),
    )
    proxy.rule = lambda request: DENY if request.path.endswith("00000000/001.mp4") else None
    assert job.but(storage={"endpoint": proxy.endpoint}).stage(Stage.SAMPLE).verdict is Verdict.COMPLETE
    written = [
        ["file" in each for each in job.json(f"{paths.samples(step)}/{paths.MANIFEST}")["samples"]]
        for step in (0, 1)
    ]
    assert written == [[False, False, True], [True, True, True]]


@pytest.mark.parametrize(("tiling", "is_tiled"), [("auto", False), ("always", True)])
def test_a_picture_is_tiled_as_in_training_and_frames_only_for_lack_of_memory(
    job_for, monkeypatch, tiling, is_tiled
):
    run, seen = parts_of(job_for("LTX I2V").but(data={"vaeTiling": tiling}).prepare()), []
    kind = diffusers.AutoencoderKLLTXVideo

    def noting(name, method):
        def noted(vae, *args, **kwargs):
            seen.append((name, vae.use_tiling))
            if len(seen) == 4:
                raise torch.OutOfMemoryError
            return method(vae, *args, **kwargs)

        return noted

    for name in ("encode", "decode"):
        monkeypatch.setattr(kind, name, noting(name, getattr(kind, name)))
    sampler = Sampler(run.family, run.pod.model.folder, Recipe.of(run.pod.run), None, CPU)
    for _ in range(3):
        sampler.render(Prompt(text="a"), {"image": Image.new("RGB", (64, 32))}, Rendering(steps=2))
    assert [tiled for name, tiled in seen if name == "encode"] == [is_tiled] * 3
    assert [tiled for name, tiled in seen if name == "decode"] == [False, False, True, False]


@pytest.mark.parametrize(
    ("name", "image", "words"),
    [
        ("LTX I2V", None, "needs an image"),
        ("LTX I2V", "/no/such.png", "/no/such.png does not exist"),
        ("LTX I2V", __file__, "test_samples.py is damaged or not a"),
        ("LTX", __file__, "cannot have an image"),
    ],
    ids=["none", "missing", "no picture", "needless"],
)
def test_the_scan_refuses_a_prompt_that_cannot_be_rendered(job_for, name, image, words):
    assert words in job_for(name).but(validation={"prompts": [{"text": "a", "image": image}]}).refusal()


@pytest.mark.release
def test_the_command_renders_what_the_run_did(job, clips, tmp_path):
    prompts = [{"text": text, "seed": 3} for text in ("a disc", "a [trigger]")]
    validation = {"prompts": prompts, "rendering": {"steps": 2, "negativePrompt": "a red [trigger]"}}
    job = job.but(data={"triggerWord": "disc"}, validation=validation, train={"steps": 1}).run()
    assert sample(job, 1, "001.mp4").read_bytes() == sample(job, 1).read_bytes()
    assert vft("fetch", job.output.url(), tmp_path / "lora").returncode == 0
    options = ("--seed", 3, "--steps", 2, "--negative-prompt", "a red [trigger]")
    done = vft("sample", "lora", "a [trigger]", *options, cwd=tmp_path)
    assert done.stdout == "sample.mp4\n", done.stderr
    assert (tmp_path / "sample.mp4").read_bytes() == sample(job, 1).read_bytes()
    clip = min(clips.glob("*.mp4"))
    assert "is not one of our samples" in vft("sample", tmp_path / "lora", "a disc", "-f", clip).stderr


@pytest.mark.parametrize("encode", [files.full_size, files.preview])
def test_a_video_keeps_its_colours_and_its_rate(tmp_path, encode):
    (tmp_path / "a.mp4").write_bytes(encode(Sample(plain((220, 40, 90))), 23.976)[1])
    assert np.abs(frames_of(tmp_path / "a.mp4") - np.array([220, 40, 90])).max() < 5
    with av.open(tmp_path / "a.mp4") as container:
        assert float(container.streams.video[0].average_rate) == pytest.approx(23.976, abs=0.001)
