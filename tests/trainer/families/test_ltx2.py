"""Where LTX-2 follows its makers (Lightricks/LTX-2, commit 400fd31), and not diffusers."""

import json
import shutil
import statistics

import pytest
import safetensors.torch
import torch

from tests.harness.commands import vft
from tests.harness.reference import as_the_card_says, losses_of, parts_of, unguided_call, untrained, view_of
from vft.runs import paths, record_files
from vft.runs.manifests import ExportManifest
from vft.runs.run_record import load_run
from vft_trainer.sampling.sampler import Sampler

pytestmark = pytest.mark.slow

MODULATIONS = ("video_scale_shift", "video_a2v_gate", "audio_scale_shift", "audio_v2a_gate")


def timesteps_seen_by(denoiser):
    """Fills with the first timesteps that each modulation of the attention between video and sound gets."""
    seen = {}

    def note(name, timesteps):
        seen.setdefault(name, timesteps.tolist())

    for name in MODULATIONS:
        layer = denoiser.get_submodule(f"av_cross_attn_{name}")
        layer.register_forward_hook(lambda _, arguments, __, name=name: note(name, *arguments))
    return seen


def with_a_clean_first_frame(timestep):
    return [0.0] * 32 + [timestep] * 32


def timesteps(batch):
    inputs = view_of(batch).inputs
    return inputs.timestep.item(), inputs.conditions["audio"]["timestep"].item()


@torch.no_grad()
def test_each_modality_is_scaled_by_its_own_timesteps_and_gated_by_the_others(job_for):
    job = job_for("LTX-2 I2V").but(train={"steps": 1}).run()
    run = parts_of(job)
    model, (batch, *_) = untrained(run), next(run.batches.after(0))
    in_training = timesteps_seen_by(model.module)
    losses_of(model, batch)
    video, sound = timesteps(batch)
    assert video != sound
    expected = [with_a_clean_first_frame(video), [sound], [sound], [video]]
    assert in_training == dict(zip(MODULATIONS, expected, strict=True))

    export = job.output.local_path(paths.FINAL_EXPORT)
    manifest = job.json(f"{paths.FINAL_EXPORT}/{paths.MANIFEST}")
    recipes = (ExportManifest.model_validate(manifest | {"formatVersion": n}).recipe for n in (2, 1))
    now, earlier = (
        Sampler(run.family, run.pod.model.folder, recipe, export, torch.device("cpu")).pipeline
        for recipe in recipes
    )
    own = with_a_clean_first_frame(1000.0)
    for pipeline, expected in ((as_the_card_says(job)[0], own), (now, own), (earlier, [1000.0])):
        seen = timesteps_seen_by(pipeline.transformer)
        pipeline(**unguided_call(run, pipeline, job.examples()[0]), num_inference_steps=2)
        assert seen["video_scale_shift"] == pytest.approx(expected)


def test_the_sound_has_a_level_of_its_own_in_training_and_the_videos_when_it_is_measured(job_for):
    job = job_for("LTX-2").but(train={"steps": 50, "precision": "bf16"}).prepare()
    run = parts_of(job)

    trained = [timesteps(batch) for step in run.batches.after(0) for batch in step]
    assert abs(statistics.correlation(*zip(*trained, strict=True))) < 0.2
    measured = [timesteps(draw.batch) for draw in run.batches.held_out(job.examples())]
    assert all(video == sound for video, sound in measured)

    model, (batch, *_) = untrained(run), next(run.batches.after(0))
    seen = timesteps_seen_by(model.module)
    losses_of(model, batch)
    assert seen["audio_scale_shift"] == [trained[0][1]], "16 bits would round it"


@pytest.fixture
def with_two_denoisers(job_for, toy_folder, tmp_path):
    """As LTX-2.5 is published. The distilled denoiser gives NaN, wherever it might be used."""
    model = shutil.copytree(toy_folder("LTX-2"), tmp_path / "model")
    shutil.copytree(model / "transformer", model / "transformer_full")
    for shard in model.glob("transformer/*.safetensors"):
        tensors = safetensors.torch.load_file(shard)
        safetensors.torch.save_file({name: tensor * torch.nan for name, tensor in tensors.items()}, shard)
    scheduler = model / "scheduler/scheduler_config.json"
    settings = json.loads(scheduler.read_text()) | {"use_dynamic_shifting": False, "shift_terminal": None}
    scheduler.write_text(json.dumps(settings))
    return job_for("LTX-2").but(model={"source": str(model)}, train={"steps": 1}), model


def is_finite(denoiser):
    return all(parameter.isfinite().all() for parameter in denoiser.parameters())


@pytest.mark.parametrize("mode", ["lora", pytest.param("full", marks=pytest.mark.release)])
def test_of_two_denoisers_the_full_one_is_trained_and_sampled_with_its_shift(with_two_denoisers, mode):
    job, _ = with_two_denoisers
    job = job.but(train={"mode": "full", "lora": None} if mode == "full" else {})
    job = job.but(validation={"prompts": [{"text": "a disc"}], "rendering": {"steps": 2, "guidanceScale": 1}})
    pipeline, _ = as_the_card_says(job.run())
    assert is_finite(pipeline.transformer)
    assert (pipeline.scheduler.config.use_dynamic_shifting, pipeline.scheduler.config.shift_terminal) == (
        True,
        0.1,
    )
    for step in (0, 1):
        (sample,) = job.json(f"{paths.samples(step)}/{paths.MANIFEST}")["samples"]
        assert "file" in sample, sample


@pytest.mark.release
def test_sample_and_merge_use_the_full_denoiser(with_two_denoisers, tmp_path):
    job, _ = with_two_denoisers
    export = job.run().output.local_path(paths.FINAL_EXPORT)
    for command in (
        ["sample", export, "a disc", "--steps=2", "--guidance-scale=1"],
        ["merge", export, "merged"],
    ):
        done = vft(*command, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    shard = min(tmp_path.glob("merged/transformer/*.safetensors"))
    assert all(tensor.isfinite().all() for tensor in safetensors.torch.load_file(shard).values())


def test_only_the_full_denoiser_leaves_the_hub(with_two_denoisers, hub):
    job, model = with_two_denoisers
    hub.push("owner/ltx", model)
    run = parts_of(job.but(model={"source": "owner/ltx"}).prepare())
    assert is_finite(untrained(run).module)
    assert not any(name.startswith("transformer/") for name in hub.downloads)


def test_a_copy_with_only_the_distilled_denoiser_is_refused_unless_its_run_has_begun(with_two_denoisers):
    job, model = with_two_denoisers
    full = (model / "transformer_full").rename(model.with_name("full"))
    assert "is distilled, which plain training undoes" in job.refusal()

    # An earlier release began such a run without a word.
    run = load_run(job.but(model={"denoiser": str(model / "transformer")}).prepare().output)
    files = [file.but(location=None) for file in run.model.files]
    run = run.but(spec=run.spec.but(model=job.spec.model), model=run.model.but(files=files))
    job.output.write(paths.RUN, record_files.to_json(run))
    full.rename(model / "transformer_full")
    assert not is_finite(untrained(parts_of(job.prepare())).module), "it keeps the weights that it began with"
