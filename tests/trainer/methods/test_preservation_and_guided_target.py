"""Preservation and the guided target, alone and together."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

from tests.harness.reference import keeps_first_frame, last_weights, parts_of, untrained
from tests.harness.released import resolved
from tests.harness.specs import spec_with
from tests.harness.tiers import quick_only
from vft.runs import history, ranking
from vft.spec import Spec
from vft_trainer.engine.batch import View
from vft_trainer.engine.model import Prediction
from vft_trainer.families.tasks.base import Inputs
from vft_trainer.methods import method_of

PRESERVED = {"preservation": {"classWord": "disc", "weight": 2}}
GUIDED = {"guidedTarget": {"scale": 3.5}}
SECTIONS = {"preserved": PRESERVED, "guided": GUIDED, "both": PRESERVED | GUIDED}
REVEALING = {"steps": 3, "globalBatchSize": 2, "optimizer": {"epsilon": 1e-2}, "learningRate": 0.05}
TRIGGER = {"triggerWord": "green"}


def wave(frequency, shape):
    places = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return torch.sin(frequency * places + frequency).float().view(shape).requires_grad_()


# What SDTrainer.calculate_loss and the preservation term of ostris/ai-toolkit, at commit 27a03a91, gave for
# these tensors: the loss, and the norms of the gradients for the caption and for the class word.
@pytest.mark.parametrize(
    ("sections", "source", "expected"),
    [
        ("guided", "Lightricks/LTX-Video", (9.87826, 0.641556, None)),
        ("preserved", "Lightricks/LTX-Video", (2.994711, 0.207616, 0.404167)),
        ("both", "Lightricks/LTX-Video", (11.838469, 0.641556, 0.404167)),
        ("guided", "Lightricks/LTX-2", (19.615665, 0.641556, None)),
        ("preserved", "Lightricks/LTX-2", (6.033178, 0.207616, 0.404167)),
        ("both", "Lightricks/LTX-2", (23.601736, 0.641556, 0.404167)),
    ],
)
def test_the_loss_is_ai_toolkits(sections, source, expected):
    written = spec_with(model={"source": source}, train=SECTIONS[sections], compute={"gpusPerNode": 1})
    family, spec = resolved(Spec.model_validate(written))
    has_sound = source.endswith("2")
    caption, empty, of_class, base, target = (
        Prediction(wave(number, (2, 4, 3, 2, 2)), [wave(number + 0.5, (2, 5, 8))] if has_sound else [])
        for number in range(1, 6)
    )
    timesteps = torch.tensor([900.0, 500.0])
    conditions = {"lossMask": {"weights": torch.ones(2, 1, 3, 2, 2)}}
    for sound in target.others:
        conditions["audio"] = {"target": sound, "timestep": timesteps[:, None], "is_heard": torch.ones(2, 1)}
    method = method_of(family, spec.train)
    (phase,) = method.phases(1)
    outputs = [caption, *([] if sections == "preserved" else [empty]), of_class]
    views = {
        name: View(Inputs(None, timesteps, output, conditions), target.target, [0.9, 0.5])
        for name, output in zip(phase.views, outputs, strict=False)
    }

    def predictor(plan):
        def predict(inputs):
            given = inputs.text if plan.is_trained else base
            return Prediction(1 * given.target, [1 * sound for sound in given.others])

        return SimpleNamespace(plan=plan, predict=predict)

    loss = phase.loss({name: predictor(plan) for name, plan in method.models().items()}, views).values.mean()
    loss.backward()
    norms = [
        None if one.target.grad is None else one.target.grad.norm().item() for one in (caption, of_class)
    ]
    assert (loss.item(), *norms) == pytest.approx(expected, abs=1e-5)
    assert empty.target.grad is None


def in_plain_pytorch(job):
    """The weights by their names in a checkpoint, from the formulas. The base is an untrained copy."""
    run = parts_of(job)
    train, first = run.spec.train, int(keeps_first_frame(run.family))
    weights = {}
    for index, phase in enumerate(run.method.phases(1)):
        model = untrained(run, phase.model)
        base = replace(untrained(run, phase.model), has_gradients=False)
        trained = {name: weight for name, weight in model.module.named_parameters() if weight.requires_grad}
        optimizer = torch.optim.AdamW(trained.values(), train.learning_rate, (0.9, 0.95), 1e-2, 1e-4)
        for micro_batches in run.batches.after(0):
            optimizer.zero_grad()
            for batch in micro_batches:
                losses = _losses(model, base, [batch.views[name] for name in phase.views], train, first)
                ((losses * batch.weights).sum() / train.global_batch_size).backward()
            torch.nn.utils.clip_grad_norm_(trained.values(), 1)
            optimizer.step()
        weights |= {
            (f"{phase.model}/" if index else "") + name: one.detach() for name, one in trained.items()
        }
    return weights


def _losses(model, base, views, train, first):
    def predicted(by, view):
        prediction = by.predict(view.inputs)
        return [prediction.target, *prediction.others]

    def mean_square(ours, theirs, mask):
        mask = mask.expand_as(ours[0])[:, :, first:].flatten(1)
        losses = ((ours[0] - theirs[0]).square()[:, :, first:].flatten(1) * mask).sum(1) / mask.sum(1)
        if sound:
            losses = losses + sound["is_heard"].flatten() * (ours[1] - theirs[1]).square().mean((1, 2))
        return losses

    inputs = views[0].inputs
    sound, mask = inputs.conditions.get("audio"), inputs.conditions["lossMask"]["weights"]
    targets = [views[0].target, *([sound["target"]] if sound else [])]
    if train.guided_target:
        for place, empty in enumerate(predicted(replace(model, has_gradients=False), views[1])):
            levels = (sound["timestep"].flatten() if place else inputs.timestep) / 1000
            scales = torch.where(levels >= 0.35, 3.5, 1.0).view(-1, *[1] * (empty.dim() - 1))
            targets[place] = empty + scales * (targets[place] - empty)
    losses = mean_square(predicted(model, views[0]), targets, mask)
    if train.preservation:
        losses = losses + 2 * mean_square(
            predicted(model, views[-1]), predicted(base, views[-1]), mask * 0 + 1
        )
    return losses


def assert_trains_as_in_plain_pytorch(job, tolerance=5e-6):
    expected = in_plain_pytorch(job.run())
    torch.testing.assert_close(last_weights(job), expected, atol=tolerance, rtol=0)


LAYOUTS = [
    *(("both", stage, degree) for stage in (0, 2, 3) for degree in (1, 2)),
    *((sections, 3, 1) for sections in ("preserved", "guided")),
]


@pytest.mark.slow
@pytest.mark.parametrize(("sections", "stage", "degree"), quick_only(LAYOUTS, [("both", 3, 2)]))
def test_any_parallel_layout_trains_as_plain_pytorch(job_for, sections, stage, degree):
    train = REVEALING | SECTIONS[sections] | {"zero": {"stage": stage}, "recompute": "all"}
    compute = {"nodes": 2, "contextParallel": degree}
    assert_trains_as_in_plain_pytorch(job_for("Wan 2.1").but(data=TRIGGER, train=train, compute=compute))


OTHERS = {
    "both experts": ("Wan A14B high", {"model": {"expert": "both"}}),
    "sound and a first frame": ("LTX-2 I2V", {"train": {"timesteps": {"shift": 1}}}),
    "control video": ("Wan VACE", {"data": {"mirror": True}}),
    "ragged captions": ("HunyuanVideo 1.5", {"train": {"microBatchSize": 2, "globalBatchSize": 4}}),
    "pictures that the text encoder sees": ("Qwen-Image-Edit", {"data": {"mirror": True}}),
    "diffusion": ("CogVideoX 2B", {"train": {"captionDropout": 0.5}}),
    "full mode": ("Wan 2.1", {"train": {"mode": "full", "lora": None, "learningRate": 0.01}}),
    "text encoder": ("LTX", {"train": {"textEncoder": {}}}),
    "an 8-bit base": ("Wan 2.1", {"train": {"basePrecision": "int8"}}),
}


@pytest.mark.release
@pytest.mark.parametrize("case", OTHERS)
def test_other_families_and_options_train_as_plain_pytorch(job_for, clips, case):
    name, changes = OTHERS[case]
    train = REVEALING | SECTIONS["both"] | {"zero": {"stage": 3}}
    job = job_for(name).but(data=TRIGGER, train=train, compute={"nodes": 2}).but(**changes)
    assert_trains_as_in_plain_pytorch(job, 2e-5)


@pytest.mark.release
def test_stills_masks_and_weights_train_as_plain_pytorch(job_for, clips):
    Image.new("RGB", (64, 32), "red").save(clips / "still.png")
    Image.linear_gradient("L").resize((64, 32)).save(clips / "still-masklabel.png")
    data = TRIGGER | {"fallbackCaption": "a square", "lossWeight": 0.5}
    assert_trains_as_in_plain_pytorch(job_for("Wan 2.1").but(data=data, train=REVEALING | SECTIONS["both"]))


def test_the_views_differ_only_in_their_captions(job):
    job = job.but(data=TRIGGER, train=SECTIONS["both"] | {"captionDropout": 0.5}).prepare()
    run = parts_of(job)
    (phase,) = run.method.phases(1)
    captions = ["a red square slides right", "a blue disc falls down"]
    texts = {
        text: run.batches.read_caption(run.batches.keys.caption(text))["embeddings"]
        for text in ["", *(f"{word} {caption}" for word in ("green", "disc") for caption in captions)]
    }
    drawn = set()
    for batch in (batch for step in run.batches.after(0) for batch in step):
        views = [batch.views[name].inputs for name in phase.views]
        assert all(torch.equal(view.noisy, views[0].noisy) for view in views)
        embeddings = (view.text["embeddings"][0] for view in views)
        drawn.add(tuple(next(text for text in texts if torch.equal(texts[text], own)) for own in embeddings))
    assert drawn == {("", "", ""), *((f"green {caption}", "", f"disc {caption}") for caption in captions)}


@pytest.mark.release
@pytest.mark.parametrize(
    "train",
    [
        {"ema": {"decay": 0.5}, "lora": {"dropout": 0.2}},
        {"optimizer": {"name": "prodigy"}, "learningRate": 1},
        {"precision": "fp16"},
    ],
    ids=str,
)
def test_a_resumed_run_ends_with_the_same_weights(job_for, train):
    job = job_for("Wan 2.1").but(data=TRIGGER | {"mirror": True}, train=SECTIONS["both"] | train)
    whole = job.elsewhere("whole").run()
    job.but(train={"steps": 3}).run()
    torch.testing.assert_close(job.run().weights(), whole.weights(), atol=0, rtol=0)
    assert any(weight.any() for name, weight in whole.weights().items() if "lora_B" in name)


@pytest.mark.release
def test_preservation_can_be_added_to_a_started_run_whose_losses_still_compare(job):
    job.but(data=TRIGGER, train={"steps": 2}).run()
    job = job.but(data=TRIGGER, train=PRESERVED | {"steps": 4}).run()
    steps = history.load_metrics(job.output)
    assert [bool(step.figures) for step in steps] == [False, False, False, True, True]
    assert steps[-1].held_out_figures["drift"] > 0
    assert list(map(list, ranking.curves(steps))) == [[0, 2, 4]]
    job.but(train={"preservation": None, "steps": 5}).run()


@pytest.mark.release
def test_only_a_fork_may_add_a_guided_target_and_each_scale_is_a_measure_of_its_own(job):
    parent = job.but(train={"steps": 1}).run()
    guided = job.but(train=GUIDED | {"steps": 2})
    assert "train.guidedTarget was unset and is now set" in guided.refusal()
    fork = guided.elsewhere("fork").but(train={"from": {"run": parent.spec.storage.output}}).run()
    fork.but(train={"guidedTarget": {"scale": 2}, "steps": 3}).run()
    steps = history.load_metrics(fork.output)
    assert len(ranking.curves(steps)) == 3
    assert steps[-1].figures["guidanceGap"] > 0


@pytest.mark.parametrize(
    ("data", "train", "cause"),
    [
        ({}, PRESERVED, "train.preservation is set, but no set has a trigger word"),
        (TRIGGER, {"preservation": {"classWord": " "}}, "its classWord is blank"),
        (TRIGGER, {"preservation": {"classWord": "Green disc"}}, "has the trigger word"),
        (TRIGGER, {"preservation": {"classWord": "[trigger]"}}, "has the trigger word"),
        ({}, GUIDED | {"timesteps": {"max": 0.3}}, "every target would be the plain one"),
    ],
)
def test_a_section_that_could_not_work_is_refused(job, data, train, cause):
    assert cause in job.but(data=data, train=train).refusal()
