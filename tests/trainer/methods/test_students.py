"""What a distilled student samples: in the stock pipeline, in the run's own samples, and in `vft sample`."""

import json
import shutil
from unittest import mock

import pytest
import torch
from PIL import Image

from tests.harness.footage import plain, write_clip
from tests.harness.reference import as_the_card_says, parts_of, stock_pipeline, unguided_call, untrained
from tests.harness.scoring import save_toy_feature_model
from tests.harness.stored_runs import command
from vft.common.errors import UserError
from vft.report.gallery import Gallery
from vft.runs import paths
from vft.runs.run_record import load_run
from vft.runs.verdict import load_verdict
from vft.spec.rendering import Prompt, Rendering
from vft_trainer.cache.entries import read_entry
from vft_trainer.commands import sample
from vft_trainer.engine.model import Model
from vft_trainer.sampling.sampler import Sampler

pytestmark = [pytest.mark.slow, pytest.mark.release]

SIGMAS = [1, 0.9091, 0.7143]
BRIEF = {"steps": 1, "globalBatchSize": 1, "distillation": {"steps": 3, "criticUpdates": 1}}


def passes_of(pipeline):
    """Gathers the arguments of each pass through any of the pipeline's denoisers."""
    calls = []
    for name in ("transformer", "transformer_2"):
        if denoiser := getattr(pipeline, name, None):
            denoiser.register_forward_pre_hook(
                lambda _, args, kwargs, name=name: calls.append((name, kwargs)), with_kwargs=True
            )
    return calls


def test_one_step_lands_on_both_of_the_teachers_clips_where_the_base_gives_their_blur(
    job_for, clips, tmp_path
):
    for clip, colour in zip(sorted(clips.glob("*.mp4")), ([240, 200, 20], [20, 40, 220]), strict=True):
        write_clip(clip, plain(colour), caption="a shape")
    job = job_for("Wan 2.1")
    model = shutil.copytree(job.spec.model.source, tmp_path / "teacher")
    vae = json.loads((model / "vae/config.json").read_text())
    vae["latents_std"] = [
        spread / 4 for spread in vae["latents_std"]
    ]  # So the latents are as large as noise.
    (model / "vae/config.json").write_text(json.dumps(vae))
    job = job.but(
        model={"source": str(model)},
        data={"buckets": [{"frames": 5, "height": 16, "width": 16}]},
        train={
            "globalBatchSize": 32,
            "microBatchSize": 32,
            "schedule": {"shape": "linear"},
            "zero": {"stage": 0},
        },
    )
    lesson = {"mode": "full", "lora": None, "steps": 400, "learningRate": 5e-3, "warmupSteps": 10}
    teacher = job.elsewhere("teacher").but(train=lesson).run()
    latents = torch.stack(
        [read_entry(teacher.cache, each.target.key)[0]["mean"] for each in teacher.examples()]
    )
    shutil.rmtree(model / "transformer")
    shutil.copytree(teacher.output.local_path("exports/final/transformer"), model / "transformer")

    (tmp_path / "prompts.txt").write_text("a shape\n")
    distillation = {"steps": 1, "guidanceScale": 1, "criticUpdates": 3, "criticLearningRate": 5e-3}
    lesson = {"steps": 150, "learningRate": 3e-3, "lora": {"rank": 16}, "timesteps": {"shift": 1}}
    student = job.but(
        data={"source": str(tmp_path / "prompts.txt")}, train=lesson | {"distillation": distillation}
    )
    pipeline, settings = as_the_card_says(student.run())

    def hits():
        """Of 64 samples, how many are at each clip. Their blur's squared distance is a quarter of theirs."""
        generator = torch.Generator().manual_seed(0)
        drawn = pipeline(["a shape"] * 64, generator=generator, output_type="latent", **settings).frames
        distances = torch.cdist(drawn.flatten(1), latents.flatten(1)) ** 2 / torch.dist(*latents) ** 2
        return (distances < 0.07).sum(dim=0).tolist()

    of_student = hits()
    pipeline.disable_lora()
    assert min(of_student) >= 16
    assert sum(of_student) >= 48
    assert sum(hits()) <= 6


@pytest.mark.parametrize(
    "name",
    ["Wan A14B I2V low", "Wan TI2V I2V", "Wan VACE", "LTX", "LTX 0.9.5 I2V", "LTX-2", "HunyuanVideo 1.5"],
)
def test_a_rollout_is_what_the_cards_lines_sample(job_for, name, monkeypatch):
    job = job_for(name).but(train=BRIEF | {"learningRate": 1e-12})
    job = (job.but(model={"expert": "both"}) if "A14B" in name else job).run()
    assert job.json("exports/final/manifest.json")["recipe"]["sigmas"] == SIGMAS
    run = parts_of(job)
    ((_, (example,)),) = run.batches.order.after(0)
    ((batch,),) = run.batches.after(0)

    phase = next(
        phase for step in (1, 2, 3) for phase in run.method.phases(step)[::-1] if phase.loss.args[2] == 2
    )
    view, ours = batch.views[phase.views[0]], []
    predict = Model.predict

    def noted(model, inputs):
        ours.append((model.plan.base, model.arguments(inputs)))
        return predict(model, inputs)

    monkeypatch.setattr(Model, "predict", noted)
    phase.losses({model: untrained(run, model) for model in run.method.models()}, batch)

    pipeline, settings = as_the_card_says(job)
    theirs = passes_of(pipeline)
    call = unguided_call(run, stock_pipeline(run), example)
    call = {key: value for key, value in call.items() if "scale" not in key} | settings

    def our_noise(shape, **_):
        if len(shape) == 5:
            return view.inputs.noisy.clone()
        return view.inputs.conditions["audio"]["noisy"].unflatten(2, (shape[1], -1)).transpose(1, 2)

    monkeypatch.setattr(f"{type(pipeline).__module__}.randn_tensor", our_noise)
    pipeline(**call, output_type="latent")
    assert [expert for expert, _ in theirs] == [expert for expert, _ in ours[:3]]
    for level, (_, own), (_, stock) in zip(SIGMAS, ours, theirs, strict=False):
        assert stock["timestep"].max().item() == pytest.approx(1000 * level)
        for key in own.keys() & {"hidden_states", "audio_hidden_states"}:
            torch.testing.assert_close(own[key], stock[key], atol=5e-3, rtol=0)
    advice = job.output.read(f"exports/final/{paths.MODEL_CARD}").decode()
    assert "`1, 0.9091, 0.7143, 0` from ManualSigmas" in advice
    assert ("set SplitSigmas to 2" in advice) == ("A14B" in name)


def test_samples_have_the_students_levels_and_the_verdict_needs_no_footage(job_for, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    Image.new("RGB", (64, 32), "red").save(first := tmp_path / "data/red.png")
    (tmp_path / "data/prompts.csv").write_text("prompt,first_frame\na disc,red.png\n")
    scoring = {"featureModel": str(save_toy_feature_model(tmp_path / "features")), "promptModel": "none"}
    validation = {"prompts": [{"text": "a disc", "image": str(first)}], "scoring": scoring}
    job = job_for("Wan TI2V I2V").but(
        data={"source": str(tmp_path / "data")},
        train=BRIEF,
        validation=validation | {"rendering": {"steps": 2, "guidanceScale": 3}},
    )
    timesteps = []
    render = Sampler.render

    def noted(sampler, *arguments):
        calls = passes_of(sampler.pipeline)
        rendered = render(sampler, *arguments)
        timesteps.append([round(kwargs["timestep"].max().item() / 1000, 4) for _, kwargs in calls])
        return rendered

    monkeypatch.setattr(Sampler, "render", noted)
    job.run()
    assert (len(timesteps[0]), timesteps[1:]) == (4, [SIGMAS])
    assert "Variety was not measured" in load_verdict(job.output).notes[0]

    job.but(validation={"rendering": {"seeds": [0, 1], "steps": 3}}).run()
    assert [len(levels) for levels in timesteps[2:]] == [6, 6, 3], (
        "the student's first seed is not rendered again"
    )
    verdict = load_verdict(job.output)
    assert (verdict.recommended, [note for note in verdict.notes if "flicker" not in note]) == (1, [])
    assert min(each.scores["variety"] for each in (verdict.base, *verdict.candidates)) > 0
    assert "<th>Variety</th>" in job.output.read(paths.REPORT).decode()
    ((_, cells), _) = Gallery(job.output).table(load_run(job.output), None).rows
    assert [cell.is_outdated for cell in cells] == [False, False]

    monkeypatch.chdir(tmp_path)
    for options in ((), ("--steps", 3)):
        command("sample", job.output.url(), "a disc", "--image", first, *options)
    assert timesteps[5:] == [SIGMAS] * 2
    export = sample.weights_in(job.output.local_path(paths.FINAL_EXPORT))
    with pytest.raises(UserError, match="distilled for 3 steps"), mock.patch.object(sample, "Sampler"):
        list(sample.run(export, [Prompt(text="a disc")], Rendering(steps=4), job.spec.storage))
