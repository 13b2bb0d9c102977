"""In-context video, keyframes, extension and inpainting, against the stock pipelines that sample them."""

import re
import shutil

import numpy as np
import pytest
import safetensors
import torch
from PIL import Image

from tests.harness.commands import vft
from tests.harness.footage import frames_of, write_clip
from tests.harness.reference import as_the_card_says, parts_of, stock_pipeline, untrained, view_of
from tests.harness.tiers import quick_only
from tests.harness.video_tasks import (
    CASES,
    FRAMES,
    GIVEN_FRAMES,
    SIDE,
    TASKS,
    VideoTasks,
    sampled_latent,
    unguided_settings,
)
from vft.runs import history, paths
from vft_trainer.cache.entries import read_entry
from vft_trainer.families.tasks.base import Inputs
from vft_trainer.scoring.footage import Footage

pytestmark = pytest.mark.slow

CELLS = (3, 4, 4)
TOKENS = 3 * 4 * 4
BY_HEART = {"mode": "full", "lora": None, "globalBatchSize": 8, "microBatchSize": 8, "zero": {"stage": 0}}
BY_HEART |= {"learningRate": 5e-3, "warmupSteps": 10, "schedule": {"shape": "linear", "finalFraction": 0}}


@pytest.fixture
def tasks(job_for, clips):
    return VideoTasks(job_for, clips)


def cached(job, example):
    """The example's latent, and its conditions."""
    conditions = {role: read_entry(job.cache, own.key)[0] for role, own in example.conditions.items()}
    return read_entry(job.cache, example.target.key)[0]["mean"], conditions


def given_cells(task):
    is_given = torch.zeros(CELLS, dtype=torch.bool)
    if task == "inpainting":  # Every cell that the box touches is made anew.
        is_given[:] = True
        is_given[:2, 1:3, :2] = is_given[2, 1:3, 2:] = False
    is_given[: {"keyframes": 1, "extension": 2}.get(task, 0)] = True
    return is_given


def batched(tensors):
    return {name: tensor[None] for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("toy", "task"),
    quick_only(
        CASES, [("LTX 0.9.5", "inpainting"), ("LTX-2.5", "keyframes"), ("LTX-2.5", "in context, halved")]
    ),
)
@torch.no_grad()
def test_parity_with_the_stock_pipeline(tasks, toy, task):
    job = tasks.job(toy, task).prepare()
    run, example = parts_of(job), job.examples()[0]
    pipeline, calls = stock_pipeline(run), []
    pipeline.transformer.register_forward_hook(lambda *call: calls.append(call[2:]), with_kwargs=True)
    settings = unguided_settings(run, pipeline, tasks.prompt(task, example.path))
    pipeline(**settings, num_inference_steps=3, output_type="latent")
    theirs, (prediction, *sound) = calls[1]
    if toy == "LTX 0.9.5":  # Its pipeline puts further tokens first, and training puts them last.
        further = prediction.shape[1] - TOKENS
        prediction = prediction.roll(-further, 1)
        for name, axis in {"hidden_states": 1, "timestep": 1, "video_coords": 2}.items():
            theirs[name] = theirs[name].roll(-further, axis)

    clean, conditions = cached(job, example)
    conditions = run.family.task.completed(conditions, clean)
    timestep = pipeline.scheduler.timesteps[1:2]
    if sound:
        conditions["audio"] |= {"noisy": theirs["audio_hidden_states"][0], "timestep": timestep}
    noisy = theirs["hidden_states"][:, :TOKENS].transpose(1, 2).reshape(1, -1, *CELLS)
    noisy = noisy.masked_fill(given_cells(task), torch.nan)  # The task must put those in place by itself.
    text = batched(read_entry(job.cache, example.text_key)[0])
    inputs = Inputs(noisy, timestep, text, {role: batched(entry) for role, entry in conditions.items()})
    model = untrained(run)
    model.module.eval()
    ours = model.arguments(inputs)
    assert (ours["timestep"][0, :TOKENS] == 0).equal(given_cells(task).flatten())
    for name, value in ours.items():
        torch.testing.assert_close(value, theirs[name], atol=2e-4, rtol=0, check_dtype=False, msg=name)
    found = model.predict(inputs)
    expected = prediction[:, :TOKENS].transpose(1, 2).reshape(noisy.shape)
    torch.testing.assert_close([found.target, *found.others], [expected, *sound], atol=2e-4, rtol=0)

    is_given = given_cells(task)
    losses = [
        run.family.task.target_loss(
            error.float().expand_as(noisy), inputs.conditions, mask_floor=floor
        ).item()
        for error in (is_given, ~is_given)
        for floor in (0, 1)
    ]
    assert losses == pytest.approx([0, 0, 1, 1])


@pytest.mark.release
@pytest.mark.parametrize(
    ("task", "place", "expected"),
    [
        ("keyframes", 0, [[2, 2.125], [0, 8], [0, 8]]),
        ("in context", -1, [[1.125, 2.125], [24, 32], [24, 32]]),
        ("in context, halved", -1, [[1.125, 2.125], [16, 32], [16, 32]]),
    ],
)
def test_further_tokens_have_the_makers_places_and_no_keyframe_mark(tasks, task, place, expected):
    """As ltx_core's conditionings give them at 400fd31. The last frame is the 17th, at 8 frames a second."""
    run = parts_of(tasks.job("LTX-2.5", task).prepare())
    arguments = untrained(run).arguments(view_of(next(run.batches.after(0))[0]).inputs)
    assert arguments["video_coords"][0, :, TOKENS:][:, place].tolist() == expected
    assert arguments["video_keyframes_mask"].flatten().nonzero().flatten().tolist() == list(range(16))


@pytest.mark.release
@pytest.mark.parametrize(("toy", "task"), CASES[:8])
def test_the_export_recalls_each_clip_from_its_conditions_alone(tasks, toy, task):
    job = tasks.job(toy, task).but(train=BY_HEART | {"steps": 200}).run()
    (pipeline, _), run = as_the_card_says(job), parts_of(job)
    is_new = ~given_cells(task)
    latents = {example.path: cached(job, example)[0] for example in job.examples()}
    apart = torch.dist(*(latent[:, is_new] for latent in latents.values())) ** 2
    for name, latent in latents.items():
        drawn = sampled_latent(run, pipeline, tasks.prompt(task, name))
        assert torch.dist(drawn[:, is_new], latent[:, is_new]) ** 2 < 0.1 * apart
        torch.testing.assert_close(drawn[:, ~is_new], latent[:, ~is_new], atol=1e-3, rtol=0)


@pytest.mark.release
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_change_is_applied_to_an_unseen_reference_unless_the_references_were_shuffled(
    job_for, clips, is_shuffled
):
    """Each picture is one random mixture of red and blue, and the change swaps the two."""
    job = job_for("LTX-2.3")
    shutil.rmtree(clips)
    mixtures = np.random.default_rng(0).integers(0, 256, (100, 2)).tolist()
    colours = [(red, 40, blue) for red, blue in mixtures if abs(red - blue) > 16]
    for folder, own in ((clips, colours[:64]), (clips.with_name("unseen"), colours[64:72])):
        (folder / "control").mkdir(parents=True)
        for number, colour in enumerate(own):
            Image.new("RGB", (SIDE, SIDE), colour[::-1]).save(folder / f"{number}.png")
            reference = own[number - 1] if is_shuffled and folder == clips else colour
            Image.new("RGB", (SIDE, SIDE), reference).save(folder / f"control/{number}.png")
    job = job.but(
        model={"task": "videoToVideo"},
        data={"buckets": [{"frames": 1, "height": SIDE, "width": SIDE}], "fallbackCaption": "a shape"},
        train=BY_HEART | {"steps": 400, "timesteps": {"distribution": "logitNormal"}},
    )
    (pipeline, _), run = as_the_card_says(job.run()), parts_of(job)
    # Pictures are trained without sound, so the toy's layers that listen to it are still random.
    pipeline.transformer.register_forward_pre_hook(
        lambda _, arguments, keywords: (arguments, keywords | {"isolate_modalities": True}), with_kwargs=True
    )

    unseen = job.elsewhere("unseen").but(data={"source": str(clips.with_name("unseen"))}).prepare()
    wanted = torch.stack([cached(unseen, example)[0] for example in unseen.examples()])
    files = (f"{unseen.spec.data.source}/control/{example.path}" for example in unseen.examples())
    drawn = torch.stack(
        [sampled_latent(run, pipeline, {"text": "a shape", "controlVideo": file}) for file in files]
    )
    copies = torch.stack(
        [cached(unseen, example)[1]["controlVideo"]["picture"] for example in unseen.examples()]
    )
    spread = (wanted - wanted.mean(dim=0)).square().mean()
    error, of_copying = ((found - wanted).square().mean() / spread for found in (drawn, copies))
    assert of_copying > 1
    assert error > 0.9 if is_shuffled else error < 0.4, f"the error is {error:.2f} of the targets' variance"


@pytest.mark.parametrize(("toy", "task"), quick_only(CASES[:8], [("LTX-2.5", "extension")]))
def test_samples_have_their_conditions_and_the_cards_own_call_renders(tasks, toy, task, monkeypatch):
    scored, read = [], Footage.read_like_a_window
    monkeypatch.setattr(Footage, "read_like_a_window", lambda *args: scored.append(read(*args)) or scored[-1])
    job, prompt = tasks.job(toy, task), tasks.prompt(task)
    rendering = {"steps": 2, "shift": 3}
    job = job.but(train={"steps": 1}, validation={"prompts": [prompt], "rendering": rendering}).run()
    for step in (0, 1):
        assert len(frames_of(job.output.local_path(f"{paths.samples(step)}/000.mp4"))) == FRAMES
    assert {len(frames.pixels) for frames in scored} == {FRAMES - GIVEN_FRAMES * (task == "extension")}

    card = job.output.read(f"{paths.FINAL_EXPORT}/{paths.MODEL_CARD}").decode()
    (call,) = re.findall(r'pipeline\.to\("cuda"\)\(.*\*\*settings\)', card)
    names = {}
    monkeypatch.chdir(job.output.local_path(paths.FINAL_EXPORT))
    exec(re.findall(r"```python\n(.*?)\n```", card, re.DOTALL)[0], names)
    pictures = [Image.fromarray(frame) for frame in frames_of(min(tasks.clips.glob("*.mp4")))]
    names |= dict.fromkeys(("video", "control_video", "control_mask"), pictures)
    names |= {"first_frame": pictures[0], "last_frame": pictures[-1]}
    names["settings"]["num_inference_steps"] = 2
    assert len(eval(call.replace('.to("cuda")', ""), names).frames[0]) == FRAMES


@pytest.mark.release
def test_an_export_records_the_size_of_its_reference_and_is_sampled_at_that(tasks, tmp_path):
    job = tasks.job("LTX-2.3", "in context, halved").but(train={"steps": 1}).run()
    export = job.output.local_path(paths.FINAL_EXPORT)
    files = sorted(export.rglob("*.safetensors"))
    assert len(files) == 2, "diffusers' and ComfyUI's"
    for file in files:
        with safetensors.safe_open(file, "pt") as weights:
            assert weights.metadata()["reference_downscale_factor"] == "2"
    assert job.json(f"{paths.FINAL_EXPORT}/{paths.MANIFEST}")["recipe"]["model"]["referenceDownscale"] == 2
    assert as_the_card_says(job)[1]["reference_downscale_factor"] == 2

    command = [
        "sample",
        export,
        "a shape",
        "--steps=2",
        "--control-video",
        tasks.prompt("in context")["controlVideo"],
    ]
    done = vft(*command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "the nearest that it can is 17x32x32" in vft(*command, "--width=40", cwd=tmp_path).stderr

    whole = job.but(model={"referenceDownscale": None})
    assert "referenceDownscale" in whole.refusal()
    onward = whole.elsewhere("onward").but(train={"lora": {"initial": str(export)}})
    assert "was trained with model.referenceDownscale: 2" in onward.refusal()
    ours, theirs = (run.examples()[0] for run in (job, whole.elsewhere("whole").prepare()))
    assert ours.target.key == theirs.target.key
    assert ours.conditions["controlVideo"].key != theirs.conditions["controlVideo"].key


def losses(job):
    return [step.loss for step in history.load_metrics(job.output) if step.loss is not None]


@pytest.mark.release
@pytest.mark.parametrize("task", ["keyframes", "extension", "inpainting"])
def test_three_ranks_that_share_each_example_end_with_one_ranks_weights(tasks, task):
    train = {"steps": 2, "globalBatchSize": 2, "microBatchSize": 2, "optimizer": {"epsilon": 1e-2}}
    job = tasks.job("LTX 0.9.5", task).but(train=train).run()
    shared = job.elsewhere("shared").but(compute={"nodes": 3, "contextParallel": 3}).run()
    assert losses(shared) == pytest.approx(losses(job), rel=1e-4)
    torch.testing.assert_close(shared.weights(), job.weights(), atol=1e-6, rtol=0)


METHODS = {
    "preservation": {"preservation": {"classWord": "shape"}},
    "guidedTarget": {"guidedTarget": {"scale": 3}},
    "distillation": {"distillation": {"steps": 2}},
    "preference": {"preference": {}},
}


@pytest.mark.release
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("task", [task for task in TASKS if task != "in context"])
def test_each_method_trains_with_mirroring_and_loss_masks(tasks, clips, task, method):
    job = tasks.job("LTX-2.5", task).but(
        train=METHODS[method] | {"steps": 2, "globalBatchSize": 2, "microBatchSize": 2, "precision": "bf16"},
        data={"mirror": True, "triggerWord": "zqx"},
    )
    first, second = (clip.name for clip in sorted(clips.glob("*.mp4")))
    Image.fromarray(np.tril(np.full((SIDE, SIDE), 255, np.uint8))).save(
        clips / first.replace(".mp4", "_mask.png")
    )
    if method == "preference":
        (clips / "metadata.csv").write_text(f"chosen,rejected,caption\n{first},{second},a shape\n")
    if (task, method) == ("inpainting", "distillation"):
        assert "cannot leave out the cells that videoInpainting keeps" in job.refusal()
        return
    job.run()
    assert all(np.isfinite(losses(job)))
    assert max(weight.abs().max() for name, weight in job.weights().items() if "lora_B" in name) > 0


@pytest.mark.release
def test_a_mirror_image_has_its_mask_mirrored_and_a_loss_mask_counts_only_in_what_is_made_anew(tasks, clips):
    job = tasks.job("LTX 0.9.5", "inpainting").but(data={"mirror": True}).prepare()
    plain, mirrored = (cached(job, side)[1]["controlMask"]["new_mask"] for side in job.examples()[0].sides)
    assert plain.flip(-1).equal(mirrored)
    assert not plain.equal(mirrored)
    left = (torch.arange(4) < 1).float().expand(1, 1, *CELLS)
    conditions = {"controlMask": {"new_mask": plain[None]}, "lossMask": {"weights": left}}
    assert parts_of(job).family.task.loss_weights(conditions, 0).equal(left * plain)


@pytest.mark.parametrize(
    ("toy", "task", "changes", "words"),
    [
        ("LTX 0.9.5", "extension", {"model": {"givenFrames": 12}}, "a multiple of 8, such as 9"),
        ("LTX 0.9.5", "extension", {"model": {"givenFrames": None}}, "65x32x32, since a clip must be longer"),
        ("LTX-2", "in context", {"model": {"referenceDownscale": 3}}, "sides that are multiples of 24"),
        ("LTX-2", "in context", {"compute": {"nodes": 2, "contextParallel": 2}}, "ranks cannot share"),
        ("LTX 0.9.5", "in context", {}, "can be trained for textToVideo or imageToVideo or firstLast"),
        ("LTX-2", "keyframes", {"validation": {"rendering": {"sampler": "lcm"}}}, "would add noise"),
        ("LTX", "extension", {}, "can be trained for textToVideo or imageToVideo"),
    ],
)
def test_what_cannot_be_trained_is_refused_by_the_scan(tasks, toy, task, changes, words):
    assert words in tasks.job(toy, task).but(**changes).refusal()


@pytest.mark.release
def test_a_prompt_whose_mask_leaves_nothing_to_paint_is_refused(tasks, tmp_path):
    job = tasks.job("LTX 0.9.5", "inpainting")
    Image.new("L", (32, 32)).save(black := tmp_path / "black.png")
    prompt = tasks.prompt("inpainting") | {"text": "a", "controlMask": str(black)}
    assert "has nothing white" in job.but(validation={"prompts": [prompt]}).refusal()


@pytest.mark.release
def test_a_prompt_needs_a_video_that_is_long_enough_and_so_does_a_student(tasks, clips, tmp_path):
    job = tasks.job("LTX 0.9.5", "extension")
    short = tmp_path / "short.mp4"
    write_clip(short, frames_of(min(clips.glob("*.mp4")))[:5], caption=None)
    for prompt, words in (
        ({}, "needs a video"),
        ({"video": str(short)}, "gives 5 frames at 8 fps; 9 frames need"),
    ):
        assert words in job.but(validation={"prompts": [{"text": "a"} | prompt]}).refusal()
    (tmp_path / "prompts.txt").write_text("a shape\n")
    student = job.but(train=METHODS["distillation"], data={"source": str(tmp_path / "prompts.txt")})
    assert "has no video to continue" in student.refusal()
