"""What preservation and the guided target do to a toy, as its stock pipeline shows it."""

import diffusers
import pytest
import torch

from tests.harness.footage import frames_of, write_clip
from tests.harness.reference import as_the_card_says
from vft_trainer.cache.entries import read_entry

pytestmark = [pytest.mark.slow, pytest.mark.release]

SQUARE, DISC = "a red square slides right", "a blue disc falls down"
SETTINGS = {"num_frames": 9, "height": 32, "width": 32, "max_sequence_length": 16}


@pytest.fixture
def toy(job_for):
    train = {"steps": 200, "globalBatchSize": 8, "microBatchSize": 8, "zero": {"stage": 0}}
    train |= {"lora": {"rank": 16}, "learningRate": 4e-3, "schedule": {"shape": "linear"}}
    train |= {"timesteps": {"distribution": "uniform"}}
    return job_for("Wan 2.1").but(data={"buckets": [{"frames": 9, "height": 32, "width": 32}]}, train=train)


def latents_of(job):
    """By caption."""
    examples = job.prepare().examples()
    return {example.caption: read_entry(job.cache, example.target.key)[0]["mean"] for example in examples}


def pretrained(job, *, guidance):
    """A pipeline that knows the job's clips, with this guidance distilled into it, and its folder.

    With so few clips, the exact predictions with a caption and without are known.
    """
    clips = latents_of(job.elsewhere("clips"))
    pipeline = diffusers.WanPipeline.from_pretrained(job.spec.model.source)
    pipeline.set_progress_bar_config(disable=True)
    with torch.no_grad():
        texts, _ = pipeline.encode_prompt([*clips, ""], None, False, max_sequence_length=16)
    latents, steps = torch.stack(list(clips.values())), 400
    optimizer = torch.optim.Adam(pipeline.transformer.parameters(), betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps, pct_start=0.05)
    torch.manual_seed(0)
    for _ in range(steps):
        drawn, has_caption = torch.randint(len(clips), (16,)), torch.rand(16) < 0.75
        levels = (0.1 + torch.rand(16, 1, 1, 1, 1) ** 0.5).clamp(max=1)
        noisy = torch.lerp(latents[drawn], torch.randn_like(latents[drawn]), levels)
        offsets = (noisy[:, None] - (1 - levels[:, None]) * latents) / levels[:, None]
        mean = torch.tensordot((-offsets.square().flatten(2).sum(2) / 2).softmax(1), latents, 1)
        clean = torch.lerp(mean, latents[drawn], guidance * has_caption.float().view_as(levels))
        text = texts[torch.where(has_caption, drawn, -1)]
        prediction = pipeline.transformer(noisy, 1000 * levels.flatten(), text).sample
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(prediction, (noisy - clean) / levels).backward()
        torch.nn.utils.clip_grad_norm_(pipeline.transformer.parameters(), 1)
        optimizer.step()
        schedule.step()
    pipeline.save_pretrained(folder := job.folder / "pretrained")
    return pipeline, str(folder)


def rendered(pipeline, prompt, *, steps):
    """The latents of four seeds, without guidance."""
    generator = torch.Generator().manual_seed(1)
    options = {"num_inference_steps": steps, "guidance_scale": 1, "output_type": "latent"}
    return pipeline([prompt] * 4, generator=generator, **options, **SETTINGS).frames


def error(ours, theirs):
    return (ours - theirs).square().mean().item()


def test_preservation_halves_the_drift_of_the_class_while_the_trigger_is_learnt(toy, clips, tmp_path):
    base, source = pretrained(toy, guidance=1)
    disc = frames_of(clips / "a-blue-disc-falls-down.mp4")
    write_clip(tmp_path / "subject/a.mp4", 255 - disc, caption="a [trigger] disc falls down")
    data = {"source": str(tmp_path / "subject"), "triggerWord": "green"}
    plain = toy.but(model={"source": source}, data=data)
    preserving = plain.elsewhere("preserving").but(train={"preservation": {"classWord": "blue"}})
    ((caption, subject),) = latents_of(plain).items()
    of_class, unlearnt = rendered(base, DISC, steps=8), error(rendered(base, caption, steps=8), subject)
    drifts = []
    for job in (plain, preserving):
        pipeline, _ = as_the_card_says(job.run())
        drifts.append(error(rendered(pipeline, DISC, steps=8), of_class))
        left = error(rendered(pipeline, caption, steps=8), subject) / unlearnt
        print(f"drift {drifts[-1]:.3f}; {left:.1%} of the error on the trigger's clip is left")
        assert left < 0.1
    assert drifts[1] < drifts[0] / 2


def guidance_of(pipeline, clips):
    """How many times as far as its clips a model's first estimates lie from that of the empty prompt."""
    empty = rendered(pipeline, "", steps=1)
    gaps = torch.stack([(rendered(pipeline, caption, steps=1) - empty).mean(0) for caption in clips])
    unguided = torch.stack(list(clips.values()))
    unguided -= unguided.mean(0)
    return ((gaps * unguided).sum() / unguided.square().sum()).item()


def test_a_guidance_distilled_toy_keeps_its_guidance_while_it_learns_other_clips(toy, clips, tmp_path):
    base, source = pretrained(toy, guidance=3)
    assert guidance_of(base, latents_of(toy.elsewhere("clips"))) == pytest.approx(3, abs=0.5)
    for caption, other in ((SQUARE, DISC), (DISC, SQUARE)):
        frames = frames_of(clips / f"{other.replace(' ', '-')}.mp4")
        write_clip(tmp_path / f"swapped/{caption}.mp4", frames, caption=caption)
    plain = toy.but(model={"source": source}, data={"source": str(tmp_path / "swapped")})
    guided = plain.elsewhere("guided").but(train={"guidedTarget": {"scale": 3}})
    found = [guidance_of(as_the_card_says(job.run())[0], latents_of(job)) for job in (plain, guided)]
    print(f"guidance {found[0]:.2f} after plain training, and {found[1]:.2f} with a guided target")
    assert found == pytest.approx([1, 3], abs=0.5)
