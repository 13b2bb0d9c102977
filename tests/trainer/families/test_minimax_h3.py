"""MiniMax-H3 against its stock pipeline, from the cache's entries to samples and exports."""

import copy
import os
import re
import shutil
from unittest import mock

import av
import diffusers
import numpy as np
import pytest
import safetensors.torch
import torch
from diffusers.loaders.single_file_utils import convert_minimax_h3_transformer_checkpoint_to_diffusers
from PIL import Image

from tests.harness import minimax_h3
from tests.harness.commands import in_new_process, vft
from tests.harness.context_parallel import REVEALING, assert_alike, shared_by
from tests.harness.footage import add_sound, frames_of, tone, write_clip
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.reference import CPU, as_the_card_says, parts_of, prompt_for, untrained, view_of
from tests.harness.released import H3, RELEASED
from tests.harness.samplers import saved
from tests.harness.specs import ZERO_LAYOUTS
from tests.harness.tiers import quick_only
from tests.harness.toys import with_sound
from vft.protocol.stages import Stage, Verdict
from vft.runs import history, paths
from vft.runs.manifests import Recipe
from vft.spec.rendering import Prompt, Rendering
from vft_trainer.cache.entries import read_entry
from vft_trainer.encoding.encoders import Encoders
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.engine.batch import View
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.families import family_of
from vft_trainer.families.objectives import Noised
from vft_trainer.models import placement
from vft_trainer.models.denoiser import build_stock
from vft_trainer.runtime.devices import claim_gpu
from vft_trainer.sampling.prompts import prompt_conditions
from vft_trainer.sampling.sampler import Sampler
from vft_trainer.stages.pod import Pod

pytestmark = pytest.mark.slow

TASKS = ["textToVideo", "imageToVideo"]
SIZE = {"num_frames": 22, "height": 32, "width": 64}
FULL = {"mode": "full", "lora": None}


@pytest.fixture(scope="session")
def h3_folder(tmp_path_factory):
    return minimax_h3.save_model(tmp_path_factory.mktemp("h3"))


@pytest.fixture
def h3(job, h3_folder, clips):
    with_sound(clips)
    bucket = {"frames": 22, "height": 32, "width": 64}
    return job.but(model={"source": str(h3_folder)}, data={"buckets": [bucket]})


@pytest.fixture
def model_copy(h3_folder, tmp_path):
    return shutil.copytree(h3_folder, tmp_path / "copy")


def conditions_of(run, example):
    return prompt_conditions(prompt_for(run, example), run.family.task, example.bucket, 24, run.pod.store)


def entries_of(job, example):
    conditions = {role: read_entry(job.cache, one.key)[0] for role, one in example.conditions.items()}
    return read_entry(job.cache, example.target.key)[0]["mean"], conditions


def second_pass(pipeline, **keywords):
    """The denoiser's arguments and output in the second step, when video and sound have different levels."""
    calls = []
    hook = pipeline.transformer.register_forward_hook(
        lambda _, args, kwargs, output: calls.append(copy.deepcopy((kwargs, output))), with_kwargs=True
    )
    generator = torch.Generator().manual_seed(0)
    state = pipeline(num_inference_steps=3, generator=generator, **SIZE, **keywords)
    hook.remove()
    return *calls[1], state


@pytest.mark.parametrize("task", TASKS)
@torch.no_grad()
def test_parity_with_the_stock_pipeline(h3, h3_folder, task, monkeypatch):
    job = h3.but(model={"task": task}).prepare()
    run, pipeline = parts_of(job), minimax_h3.stock_pipeline(h3_folder)
    family, views, expected = run.family, [], []
    for example in job.examples():
        theirs, output, state = second_pass(pipeline, prompt=example.caption, **conditions_of(run, example))
        (clean, conditions), text = entries_of(job, example), read_entry(job.cache, example.text_key)[0]
        torch.testing.assert_close(text["embeddings"], theirs["encoder_hidden_states"][0])
        given = state.get("num_condition_video_rows")
        assert bool(given) == (task == "imageToVideo") == (not text["word_mask"].all())
        if given:
            (latent,) = state.get("condition_latents")[0]
            torch.testing.assert_close(conditions["firstFrame"]["picture"], latent, atol=5e-3, rtol=0)
            conditions = family.task.augmented(
                conditions | {"firstFrame": {"picture": latent}}, torch.Generator().manual_seed(0)
            )
        level = pipeline.scheduler.sigmas[1].item()
        assert conditions["audio"]["clean"].shape == theirs["audio_hidden_states"][0].shape
        sound_timestep = torch.tensor([1000 * family.noise.sound_level(level)])
        conditions["audio"] = {"noisy": theirs["audio_hidden_states"][0], "timestep": sound_timestep}
        (noisy,) = family.denoiser.as_latents(theirs["hidden_states"][:, given:], clean[None].shape)
        views.append(View.of_one(Noised(noisy, torch.tensor(1000 * level), noisy), level, text, conditions))
        expected.append((-family.denoiser.as_latents(output[0][:, given:], clean[None].shape), -output[1]))

    def assert_predicts(view, wanted):
        prediction = model.predict(view.inputs)
        torch.testing.assert_close((prediction.target, *prediction.others), wanted, atol=2e-5, rtol=0)

    model, together = untrained(run), tuple(map(torch.cat, zip(*expected, strict=True)))
    assert len({view.inputs.text["mask"].shape for view in views}) == 2, "the captions' lengths must differ"
    assert_predicts(views[0], expected[0])
    assert_predicts(View.joined(views), together)
    monkeypatch.setattr("vft_trainer.engine.model.attends_with_cudnn", lambda _: True)
    assert model.arguments(views[0].inputs)["kinds"].shape[1] % 128 == 0
    assert_predicts(View.joined(views), together)

    # What training calls clean must be what the pipeline would encode from the clip and its sound.
    from diffusers.modular_pipelines.minimax_h3.encoders import encode_vae_condition

    reader = ExampleReader(run.spec.data, run.pod.store)
    pixels = torch.from_numpy(reader.target(example)).permute(3, 0, 1, 2)[None]
    (latent,) = encode_vae_condition(pipeline.vae, pixels, pipeline.pixel_mean, pipeline.pixel_std)
    torch.testing.assert_close(clean, latent, atol=5e-3, rtol=0)
    waveform = torch.from_numpy(reader.audio(example, family.task.roles[-1].encoder))
    decoded, decode = [], pipeline.audio_vae.decode
    pipeline.audio_vae.decode = lambda latents, **options: (
        decoded.append(latents) or decode(latents, **options)
    )
    tokens = entries_of(job, example)[1]["audio"]["clean"]
    pipeline.audio_scheduler.step = lambda *_, **__: [tokens]
    pipeline(prompt="a", num_inference_steps=2, **SIZE)
    torch.testing.assert_close(decoded[0], pipeline.audio_vae.encode(waveform[:, None]).latent_dist.mode())


@torch.no_grad()
def test_it_trains_with_a_guided_target_whose_empty_prompt_is_a_space(h3, h3_folder):
    run = parts_of(h3.but(train={"globalBatchSize": 16, "microBatchSize": 16}).prepare())
    assert run.spec.train.guided_target.to_dict() == {"scale": 3.5, "minLevel": 0.68}
    (batch,) = next(run.batches.after(0))
    view, unprompted = batch.views.values()
    space = minimax_h3.stock_pipeline(h3_folder)(prompt=" ", num_inference_steps=2, **SIZE)
    torch.testing.assert_close(unprompted.inputs.text["embeddings"][:1], space.get("prompt_embeds"))

    # musubi-tuner draws one level for both, shifts it by 12 and by 3, and guides both from 0.15 up.
    video, sound = view.inputs.timestep / 1000, view.inputs.conditions["audio"]["timestep"][:, 0] / 1000
    drawn = video / (12 - 11 * video)
    torch.testing.assert_close(sound, 3 * drawn / (1 + 2 * drawn))
    model = untrained(run)
    own, empty = (model.predict(one.inputs) for one in (view, unprompted))
    scale = torch.where(drawn >= 0.15, 3.5, 1)
    assert set(scale.tolist()) == {1, 3.5}
    expected = sum(
        (found - base - scale.view(-1, *[1] * (base.dim() - 1)) * (target - base)).square().flatten(1).mean(1)
        for found, base, target in (
            (own.target, empty.target, view.target),
            (own.others[0], empty.others[0], view.inputs.conditions["audio"]["target"]),
        )
    )
    (phase,) = run.method.phases(1)
    torch.testing.assert_close(phase.losses({phase.model: model}, batch).values, expected)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"train": {"distillation": {}}}, "is distilled already"),
        ({"train": {"preference": {}}}, "add an assistant adapter"),
        ({"train": {"preference": {}}, "model": {"task": "imageToVideo"}}, "a pair has one caption"),
        ({"train": {"textEncoder": {}}}, "that of minimax-h3 cannot be trained"),
        ({"data": {"fps": 16}}, "data.fps must be 24"),
        ({"data": {"vaeTiling": "never"}}, "always run its VAE in tiles"),
        ({"data": {"buckets": [{"frames": 121, "height": 32, "width": 64}]}}, "it can is 124x32x64"),
    ],
)
def test_what_it_cannot_take_is_refused_in_the_scan(h3, settings, reason):
    assert reason in h3.but(**settings).refusal()


@pytest.mark.parametrize(
    "rendering", quick_only([{"guidanceScale": 4}, {"negativePrompt": "blur"}, {"sampler": "unipc"}], [])
)
def test_settings_that_its_pipeline_would_ignore_are_refused(h3, rendering):
    validation = {"prompts": [{"text": "a"}], "rendering": rendering}
    assert "rendering cannot be used as it is: minimax-h3 has" in h3.but(validation=validation).refusal()


@pytest.mark.parametrize(
    ("task", "mode"),
    quick_only([(task, mode) for task in TASKS for mode in ("lora", "full")], [("imageToVideo", "lora")]),
)
def test_the_card_loads_what_plain_pytorch_trains_and_gives_the_sample(h3, h3_folder, tmp_path, task, mode):
    prompt, shown = {"text": "a red disc", "seed": 7}, {}
    if task == "imageToVideo":
        shown = {"image": Image.new("RGB", (64, 32), "red")}
        shown["image"].save(tmp_path / "first.png")
        prompt["image"] = str(tmp_path / "first.png")
    train = {"steps": 1, "globalBatchSize": 2, "learningRate": 0.05, "optimizer": {"epsilon": 1e-2}}
    train |= {"lora": {"alpha": 12}} if mode == "lora" else FULL | {"zero": {"stage": 3}}
    validation = {"prompts": [prompt], "rendering": {"steps": 2}}
    job = h3.but(model={"task": task}, train=train, validation=validation, compute={"nodes": 2}).run()

    run = parts_of(job)
    model, (phase,), batches = untrained(run), run.method.phases(1), next(run.batches.after(0))
    trained = [parameter for parameter in model.module.parameters() if parameter.requires_grad]
    settings = run.spec.train.optimizer
    sum(phase.losses({phase.model: model}, batch).values.sum() / 2 for batch in batches).backward()
    torch.nn.utils.clip_grad_norm_(trained, settings.max_grad_norm)
    torch.optim.AdamW(trained, 0.05, eps=1e-2, weight_decay=settings.weight_decay).step()
    pipeline, call = as_the_card_says(job)
    with torch.no_grad():
        theirs, exported, _ = second_pass(pipeline, prompt="a disc", **shown)
        stock_forward = diffusers.MiniMaxH3Transformer3DModel.forward
        for block in model.blocks:
            block.__class__ = type(pipeline.transformer.transformer_blocks[0])
        expected = stock_forward(model.module, **theirs)
        before = minimax_h3.stock_pipeline(h3_folder).transformer(**theirs)
    for found, wanted, base in zip(exported, expected, before, strict=True):
        assert (found - wanted).abs().max() < 0.01 * (base - wanted).abs().max()

    call |= {"generator": torch.Generator().manual_seed(7), "num_inference_steps": 3, "output_type": "np"}
    state = pipeline(prompt="a red disc", **shown, **call)
    export = job.output.local_path(paths.FINAL_EXPORT)
    sampler = Sampler(run.family, run.pod.model.folder, Recipe.of(run.pod.run), export, CPU)
    sample = sampler.render(Prompt(**prompt), shown, Rendering(steps=2))
    assert np.array_equal(sample.frames, (state.get("videos")[0] * 255).round())
    assert np.array_equal(sample.sound.waveform, state.get("audio")[0])
    with av.open(job.output.local_path(f"{paths.samples(1)}/000.mp4")) as file:
        assert (file.streams.video[0].frames, file.streams.audio[0].rate) == (22, 32000)
    assert "MiniMax-H3/blob/main/LICENSE" in (export / paths.MODEL_CARD).read_text()


@pytest.mark.parametrize("task", quick_only(TASKS, [], promised=["textToVideo"]))
def test_the_export_recalls_each_clip_and_its_sound_in_the_stock_pipeline(job, model_copy, clips, task):
    # It knows a token's place only by its rotary frequencies, and needs more of those than the usual toy has.
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "attention_head_dim": 32, "rope_freq_dim": 5}
    torch.manual_seed(0)
    RELEASED[H3].build("denoiser", **minimax_h3.DENOISER | sizes).save_pretrained(model_copy / "transformer")
    for clip, hertz in zip(sorted(clips.glob("*.mp4")), (320, 3000), strict=True):
        add_sound(clip, tone(hertz, seconds=9 / 8))  # Each token has whole periods of it.
    train = FULL | {"steps": 400, "globalBatchSize": 4, "microBatchSize": 4, "zero": {"stage": 0}}
    train |= {"learningRate": 8e-3, "warmupSteps": 10, "schedule": {"shape": "linear"}}
    # The toy has no guidance to keep, and would overshoot its clips with any.
    train |= {"guidedTarget": {"scale": 1.01}, "timesteps": {"shift": 5}}
    bucket = {"frames": 22, "height": 32, "width": 32}
    for caption in clips.glob("*.txt") if task == "imageToVideo" else ():
        caption.write_text("a shape")  # Only the first frame tells them apart.
    model = {"source": str(model_copy), "task": task}
    job = job.but(model=model, train=train, data={"buckets": [bucket]}).run()
    (pipeline, settings), run = as_the_card_says(job), parts_of(job)
    entries = [entries_of(job, example) for example in job.examples()]
    wanted = [(clean, conditions["audio"]["clean"]) for clean, conditions in entries]
    for example, own in zip(job.examples(), wanted, strict=True):
        settings |= {"generator": torch.Generator().manual_seed(1), "num_inference_steps": 30}
        state = pipeline(prompt=example.caption, **conditions_of(run, example), **settings)
        drawn = state.get("latents")[0], state.get("audio_latents").transpose(1, 2).flatten(0, 1)
        for found, clip, both in zip(drawn, own, zip(*wanted, strict=True), strict=True):
            print(f"{task}: {(torch.dist(found, clip) / torch.dist(*both)) ** 2:.3f} of the clips' distance")
            assert torch.dist(found, clip) ** 2 < 0.1 * torch.dist(*both) ** 2


@pytest.mark.release
@pytest.mark.parametrize(("task", "micro"), [("textToVideo", 1), ("imageToVideo", 2)])
def test_three_ranks_share_each_example(h3, task, micro):
    train = REVEALING | {"microBatchSize": micro, "recompute": "exceptAttention", "zero": {"stage": 3}}
    job = h3.but(model={"task": task}, train=train)
    assert_alike(shared_by(job, 3).run(), job.run())


@pytest.mark.release
@pytest.mark.parametrize("zero", ZERO_LAYOUTS, ids=str)
def test_every_zero_layout_trains_alike_in_bf16(h3, zero):
    """Its first and last layers stay in fp32 beside the rest."""
    job = h3.but(train=REVEALING | {"recompute": "all"})
    divided = job.elsewhere("divided").but(train={"zero": zero, "precision": "bf16"}, compute={"nodes": 2})
    losses = [[step.loss for step in history.load_metrics(one.run().output)[1:]] for one in (divided, job)]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


@pytest.mark.release
def test_stills_silent_clips_masks_and_mirror_images_train_with_preservation(h3, clips):
    Image.new("RGB", (64, 32), "red").save(clips / "still.png")
    (clips / "masks").mkdir()
    clip = min(clips.glob("*.mp4"))
    write_clip(clips / "silent.mp4", frames_of(clip)[::-1], caption=None)
    write_clip(clips / "masks" / clip.name, 255 - frames_of(clip), caption=None)
    data = {"fallbackCaption": "a", "maskFolder": "masks", "mirror": True, "triggerWord": "zqx"}
    train = {"steps": 2, "preservation": {"classWord": "shape"}, "basePrecision": "int8"}
    validation = {"prompts": [{"text": "a", "frames": 1}], "rendering": {"steps": 1}}
    job = h3.but(data=data, train=train, validation=validation).run()
    assert job.json(paths.DATASET_REPORT)["buckets"] == {"22x32x64": 3, "1x32x64": 1}
    assert history.load_metrics(job.output)[-1].loss > 0
    assert Image.open(job.output.local_path(f"{paths.samples(2)}/000.png")).size == (64, 32)


@pytest.mark.release
def test_an_assistant_adapter_takes_the_guided_targets_place(h3, tmp_path):
    layer = "diffusion_model.blocks.0.mlp.fc2"
    halves = {f"{layer}.lora_A.weight": torch.ones(1, 64), f"{layer}.lora_B.weight": torch.ones(48, 1) / 99}
    assistant = saved(tmp_path / "assistant.safetensors", halves) | {"trainingOnly": True}
    run = parts_of(h3.but(model={"adapters": [assistant]}).prepare())
    assert run.spec.train.guided_target is None
    assert view_of(next(run.batches.after(0))[0]).target.any()
    assert run.pod.run.distilled_base is not None


@pytest.mark.release
def test_comfyuis_file_and_a_merge_have_what_diffusers_file_has(h3, h3_folder, tmp_path):
    job = h3.but(train={"steps": 1, "lora": {"targets": ["*"]}}).run()
    export = job.output.local_path(paths.FINAL_EXPORT)
    vft("merge", export, tmp_path / "merged")
    models = [diffusers.MiniMaxH3Transformer3DModel.from_pretrained(tmp_path / "merged/transformer")]
    for file in (paths.LORA_WEIGHTS, paths.COMFYUI_LORA):
        pipeline = minimax_h3.stock_pipeline(h3_folder)
        pipeline.load_lora_weights(safetensors.torch.load_file(export / file))
        models.append(pipeline.transformer)
    theirs, _, _ = second_pass(pipeline, prompt="a")
    with torch.no_grad():
        merged, ours, comfyuis = (model(**theirs) for model in models)
        before = minimax_h3.stock_pipeline(h3_folder).transformer(**theirs)
    torch.testing.assert_close((merged, comfyuis), (ours, ours), atol=1e-5, rtol=0)
    assert (ours[0] - before[0]).abs().max() > 1e-2
    done = vft("sample", tmp_path / "merged", "a disc", "--steps", 1, "-f", tmp_path / "a.mp4")
    assert done.returncode == 0, done.stderr
    assert len(frames_of(tmp_path / "a.mp4")) == 22


@pytest.mark.release
def test_comfyuis_single_file_can_be_the_denoiser(h3, h3_folder, tmp_path):
    run = parts_of(h3.prepare())
    ours = minimax_h3.drawn(build_stock(run.family.denoiser).to_empty(device="cpu")).state_dict()
    theirs = {
        name: counterpart.reordered(torch.cat([ours[piece] for piece in counterpart.names]))
        for name, counterpart in run.family.export.comfyui.counterparts(ours).items()
    } | {"rope.inv_freq": torch.ones(2)}
    converted = convert_minimax_h3_transformer_checkpoint_to_diffusers(dict(theirs), minimax_h3.DENOISER)
    torch.testing.assert_close(converted, dict(ours))
    job = h3.elsewhere("single").but(model={"denoiser": saved(tmp_path / "h3.safetensors", theirs)["source"]})
    loaded = untrained(parts_of(job.prepare())).module.state_dict()
    name = "transformer_blocks.1.ff.net.0.proj"
    torch.testing.assert_close(loaded[f"{name}.base_layer.weight"], ours[f"{name}.weight"])


def test_a_lora_whose_rows_are_ordered_by_head_is_refused(h3, tmp_path):
    shapes = {"A": (1, 48), "B": (192, 1)}
    halves = {f"blocks.0.attn.qkv_proj.lora_{half}.default.weight": torch.ones(shapes[half]) for half in "AB"}
    job = h3.but(model={"adapters": [saved(tmp_path / "lineart.safetensors", halves)]})
    assert "is DiffSynth-Studio's, which orders the rows" in job.refusal()


@pytest.mark.release
def test_the_sound_follows_the_videos_noise_levels_in_any_schedule(h3):
    run = parts_of(h3.prepare())
    sampler = Sampler(run.family, run.pod.model.folder, Recipe.of(run.pod.run), None, CPU)
    seen = []
    sampler.pipeline.transformer.register_forward_pre_hook(
        lambda _, args, kwargs: seen.append((1 - kwargs["timestep"][[0, -1]]).tolist()), with_kwargs=True
    )

    def rendered(**settings):
        seen.clear()
        return sampler.render(Prompt(text="a"), {}, Rendering.model_validate(settings)).frames

    for settings, levels in [
        ({"sigmas": [1, 0.8, 0.5]}, [(1, 1), (0.8, 0.5), (0.5, 0.2)]),
        ({"steps": 2, "shift": 4}, [(1, 1), (0.8, 0.5)]),
        ({"steps": 2}, [(1, 1), (12 / 13, 3 / 4)]),
    ]:
        plain = rendered(**settings)
        np.testing.assert_allclose(seen, levels, atol=1e-6)
    noisy = rendered(steps=2, sampler="lcm")
    assert np.array_equal(noisy, rendered(steps=2, sampler="lcm"))
    assert not np.array_equal(noisy, plain)


def results_and_places(request):
    """For a roomy GPU, one that holds a model at a time, and one that holds none."""
    pod, device, found = Pod(request, 0), claim_gpu(0), []
    family, export = family_of(pod.run.model), pod.output.local_path(paths.FINAL_EXPORT)
    example, reader = pod.examples(paths.EXAMPLE_LIST)[0], ExampleReader(pod.run.spec.data, pod.store)
    for for_all, for_one in [(1, 1), (0, 1), (0, 0)]:
        with mock.patch.multiple(placement, _MOST_FOR_ALL=for_all, _MOST_FOR_ONE=for_one), torch.no_grad():
            encoders = Encoders(family, pod.run.spec, pod.model.folder, FastPathSelector(device), None)
            (text,) = encoders.texts([(example.captions[0], example)], reader)
            sampler = Sampler(family, pod.model.folder, Recipe.of(pod.run), export, device)
            shown = {"image": Image.new("RGB", (64, 32), "red")}
            sample = sampler.render(Prompt(text="a red disc"), shown, Rendering(steps=2))
            places = [getattr(sampler.pipeline, name).device.type for name in ("transformer", "audio_vae")]
            found.append(((text.tensors, sample.frames, sample.sound.waveform), places))
    return found


@pytest.mark.release
def test_streamed_models_give_what_resident_ones_do(h3):
    job = h3.but(model={"task": "imageToVideo"}, train={"steps": 1}).run()
    found = in_new_process(results_and_places, job.request(Stage.SAMPLE), env=Machine().environment())
    results, places = zip(*found, strict=True)
    assert places == (["cuda", "cuda"], ["cpu", "cuda"], ["meta", "cuda"])
    torch.testing.assert_close(results[1:], results[:1] * 2, atol=0, rtol=0)


def frames_by_the_cards_call(export):
    card, names = (export / paths.MODEL_CARD).read_text(), {"first_frame": Image.new("RGB", (64, 32))}
    lines, call = re.search(r"```python\n(.*?)```\s+Then call `(.*?)`", card, re.DOTALL).groups()
    os.chdir(export)
    exec(f"{lines}settings['num_inference_steps'] = 2\n{call.replace('; ', '; result = ')}", names)
    return len(names["result"]["videos"][0])


@pytest.mark.release
def test_every_stage_runs_on_the_pretend_gpu(h3, tmp_path):
    Image.new("RGB", (64, 32), "red").save(tmp_path / "first.png")
    prompt = {"text": "a disc", "image": str(tmp_path / "first.png")}
    job = h3.but(
        model={"task": "imageToVideo"},
        data={"textPrecision": "bf16"},
        train={"steps": 2, "precision": "bf16", "microBatchSize": 2, "compile": "never"},
        compute={"gpusPerNode": 1},
        validation={"prompts": [prompt], "rendering": {"steps": 1}},
    )
    done = vft("run", job.file(), env=Machine().environment())
    assert done.returncode == 0, done.stderr
    assert len(frames_of(job.output.local_path(f"{paths.samples(2)}/000.mp4"))) == 22
    export = job.output.local_path(paths.FINAL_EXPORT)
    assert in_new_process(frames_by_the_cards_call, export, env=Machine().environment()) == 22


def test_a_model_on_the_hub_is_mirrored_without_what_its_task_does_not_need(h3, model_copy, hub):
    (model_copy / "parts").mkdir()
    (model_copy / "vae").rename(model_copy / "parts/video")
    shutil.copytree(model_copy / "transformer", model_copy / "transformer_ref")
    (model_copy / "block.py").write_text("raise SystemExit")
    minimax_h3.write_index(model_copy, "owner/h3", vae={"subfolder": "parts/video"})
    hub.push("owner/h3", model_copy)
    job = h3.but(model={"source": "owner/h3"})
    job.run(until=Stage.ENCODE)
    assert job.json(paths.RUN)["model"]["subfolders"] == {"vae": "parts/video"}
    assert not [name for name in hub.downloads if name.startswith("transformer_ref") or name.endswith(".py")]
    hub.tokens.clear()  # The Hub now refuses everything.
    assert job.stage(Stage.ENCODE).verdict is Verdict.COMPLETE


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"vae": {"pretrained_model_name_or_path": "other/vae"}}, "takes its vae from other/vae;"),
        ({"vae": {"revision": "v2"}}, "takes its vae from owner/h3 at v2;"),
        ({"vae": {"subfolder": "../vae"}}, "must give its vae a library, a class and a folder inside"),
        ({"tokenizer": {"type_hint": ["block", "Words"]}}, "Words of block, which is no class"),
        ({"_blocks_class_name": "TurboBlocks"}, "runs the blocks TurboBlocks"),
    ],
)
def test_an_index_that_leads_out_of_the_pinned_model_is_refused(h3, model_copy, hub, changes, reason):
    minimax_h3.write_index(model_copy, "owner/h3", **changes)
    hub.push("owner/h3", model_copy)
    assert reason in h3.but(model={"source": "owner/h3"}).refusal()


def test_a_folder_that_lacks_a_component_is_not_completed_from_the_hub(h3, model_copy):
    shutil.rmtree(model_copy / "audio_vae")
    (model_copy / "model_index.json").unlink()
    assert (
        "takes its audio_vae from MiniMaxAI/MiniMax-H3" in h3.but(model={"source": str(model_copy)}).refusal()
    )


@pytest.mark.release
def test_a_caption_that_spells_the_token_of_a_picture_stays_text(h3, clips):
    min(clips.glob("*.txt")).write_text(caption := "a <|image_pad|> b")
    examples = h3.but(model={"task": "imageToVideo"}).prepare().examples()
    assert caption in [example.caption for example in examples]
