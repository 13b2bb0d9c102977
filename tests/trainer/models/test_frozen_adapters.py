"""`model.adapters`: LoRAs beneath the one that is trained."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests.harness.methods import Alternating, Anchored
from tests.harness.reference import (
    as_the_card_says,
    loaded_by_its_card,
    parts_of,
    plain_pytorch,
    stock_pipeline,
    untrained,
)
from tests.harness.samplers import saved
from tests.harness.shipping import header_of
from tests.harness.tiers import quick_only
from tests.harness.toys import ONE_OF_EACH
from vft import client
from vft.protocol.stages import Stage, Verdict
from vft.runs import history, paths
from vft.runs.delete import Deletion
from vft.store import open_store
from vft_trainer.export.local_export import LocalExport
from vft_trainer.export.public_copy import public_copy
from vft_trainer.families import family_of
from vft_trainer.models.denoiser import build_stock
from vft_trainer.models.lora_reader import linear_shapes, read_lora
from vft_trainer.planning.resolve import pin_model

pytestmark = pytest.mark.slow

QUERY = "transformer_blocks.0.attn1.to_q"


def family_in(job):
    return family_of(pin_model(job.spec.model, open_store, job.folder))


def random_lora(job, name="character", *, seed=0, rank=2, only="", **fields):
    """Saves a LoRA for the denoiser's linear layers, and gives it as an item of `model.adapters`."""
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for layer, (rows, columns) in linear_shapes(build_stock(family_in(job).denoiser)).items():
        if only in layer:
            tensors[f"{layer}.lora_A.weight"] = 0.1 * torch.randn(rank, columns, generator=generator)
            tensors[f"{layer}.lora_B.weight"] = 0.1 * torch.randn(rows, rank, generator=generator)
    return saved(job.folder / f"private/{name}.safetensors", tensors) | fields


def on(job, *adapters, steps=2):
    return job.but(model={"adapters": list(adapters)}, train={"steps": steps})


def final(job):
    return job.output.local_path(paths.FINAL_EXPORT)


def added_by(location, family):
    adapters = read_lora(str(location), family, open_store, with_text_encoder=True)
    return {layer: adapter.up @ adapter.down for layer, adapter in adapters.items()}


@torch.no_grad()
def predicted(module, arguments):
    return module.eval()(**arguments, return_dict=False)[0]


def denoiser_in(pipeline, job):
    return getattr(pipeline, family_in(job).config.denoiser_folder)


def losses(job):
    return [step.loss for step in history.load_metrics(job.output) if step.step]


@pytest.mark.parametrize("name", quick_only([*ONE_OF_EACH, "Wan 2.1 I2V", "Wan A14B I2V low"], ["Wan 2.1"]))
def test_the_export_alone_predicts_what_training_did(job_for, name):
    job = job_for(name)
    adapters = random_lora(job, strength=0.5), random_lora(job, "style", seed=1, rank=1, only="to_k")
    job = on(job, *adapters).run()
    trained = plain_pytorch(job)
    assert losses(job) == pytest.approx(trained.losses, rel=1e-4)
    expected = predicted(trained.denoiser, trained.arguments)
    exported = denoiser_in(as_the_card_says(job)[0], job)
    if name == "LTX-2":  # In training, unlike in sampling, the sound has a noise level of its own.
        family_in(job).denoiser.prepare(exported)
        exported.audio_gate.is_heard = trained.denoiser.audio_gate.is_heard
    torch.testing.assert_close(predicted(exported, trained.arguments), expected, atol=2e-3, rtol=0)
    without = plain_pytorch(job.elsewhere("plain").but(model={"adapters": None}).prepare())
    assert (predicted(without.denoiser, trained.arguments) - expected).abs().max() > 2e-2

    ranks = {len(tensor) for key, tensor in job.weights().items() if ".lora_A." in key}
    recipe = job.json(f"{paths.FINAL_EXPORT}/{paths.MANIFEST}")["recipe"]
    assert ranks == {recipe["loraRank"]} == {3 + 2 + 1}
    assert header_of(final(job) / paths.LORA_WEIGHTS)["ss_network_dim"] == "6"
    if (family := family_in(job)).export.comfyui:
        torch.testing.assert_close(
            added_by(final(job) / paths.COMFYUI_LORA, family), added_by(final(job), family)
        )


@pytest.mark.release
def test_an_assistant_is_trained_on_and_is_in_no_sample_and_no_export(job):
    job = job.but(validation={"prompts": [{"text": "a"}], "rendering": {"steps": 1}})
    character, assistant = random_lora(job), random_lora(job, "assistant", seed=1, trainingOnly=True)
    alone = on(job, character, steps=1).elsewhere("alone").run()
    assisted = on(job, character, assistant, steps=1).but(storage={"cache": str(job.folder / "other")}).run()
    plain = job.but(train={"steps": 1}).elsewhere("plain").run()
    assert losses(assisted) != pytest.approx(losses(alone), rel=1e-3)

    def first_sample(job):
        return job.output.read(f"{paths.samples(0)}/000.mp4")

    assert first_sample(assisted) == first_sample(alone) != first_sample(plain)
    family = family_in(job)
    trained = dict(plain_pytorch(assisted).denoiser.named_parameters())
    expected = added_by(character["source"], family)
    for layer in expected:
        if (up := trained.get(f"{layer}.lora_B.default.weight")) is not None:
            expected[layer] += up.detach() @ trained[f"{layer}.lora_A.default.weight"].detach()
    torch.testing.assert_close(added_by(final(assisted), family), expected, atol=1e-4, rtol=0)
    assert "assistant" not in (final(assisted) / paths.MODEL_CARD).read_text()


def test_a_frozen_model_is_the_base_with_the_adapters(job_for):
    job = job_for("Wan 2.1")
    adapter = random_lora(job)
    run = parts_of(on(job, adapter).by(Anchored).prepare())
    base = untrained(run, "base")
    arguments = base.arguments(next(run.batches.after(0))[0].views["whole"].inputs)
    pipeline = stock_pipeline(run)
    pipeline.load_lora_weights(
        {f"transformer.{key}": value for key, value in load_file(adapter["source"]).items()}
    )
    torch.testing.assert_close(
        predicted(base.module, arguments), predicted(pipeline.transformer, arguments), atol=1e-4, rtol=0
    )


@pytest.mark.release
def test_the_run_and_its_fork_outlive_their_source(job, caplog):
    adapter = random_lora(job)
    whole = on(job, adapter, steps=3).elsewhere("whole").run().weights()
    job = on(job, adapter).run()
    random_lora(job, seed=1)
    fork = job.elsewhere("fork").but(
        model={"adapters": None}, train={"steps": 3, "from": {"run": job.output.url()}}
    )
    changed = fork.but(model={"adapters": [adapter | {"strength": 2}]})
    assert "model.adapters[0].strength was 1 and is now 2" in changed.refusal()
    assert "model.adapters[0].strength was 1.0 and is now 2.0" in on(job, adapter | {"strength": 2}).refusal()
    fork.prepare()
    torch.testing.assert_close(
        on(job, adapter | {"strength": 1}, steps=3).run().weights(), whole, atol=0, rtol=0
    )
    assert "has changed or cannot be read. The run goes on with its copy" in caplog.text
    shutil.rmtree(job.folder / "private")
    Deletion.of(job.output).carry_out()
    assert not list(job.output.list())
    torch.testing.assert_close(fork.run().weights(), whole, atol=0, rtol=0)


@pytest.mark.release
def test_a_damaged_copy_is_mended_only_from_the_same_content(job, s3_job, s3):
    random_lora(job)
    source = s3.put_folder(job.folder / "private", f"{s3.new_bucket()}/loras")
    job = on(s3_job, {"source": f"{source}/"}).prepare()
    (copy,) = job.output.list(paths.ADAPTERS)
    job.output.write(copy.key, b"damaged")
    outcome = job.stage(Stage.TRAIN)
    assert outcome.verdict is not Verdict.COMPLETE
    assert "is gone or damaged" in outcome.message
    job.run().output.delete(copy.key)
    open_store(source, job.spec.storage).write("character.safetensors", b"another")
    assert "is no longer what the run began with" in job.but(train={"steps": 3}).refusal()


def test_what_could_not_be_trained_on_or_exported_is_refused_in_the_scan(job):
    adapter = random_lora(job)
    bias = saved(job.folder / "speed.safetensors", {f"{QUERY}.diff_b": torch.ones(size_of(job))})
    for changed, words in [
        (on(job, bias), "an exported LoRA can hold only adapters of linear layers"),
        (on(job, adapter).but(train={"mode": "full", "lora": None}), "with `vft merge`"),
        (on(job, adapter, adapter), "model.adapters[0] and model.adapters[1] both have the LoRA character"),
        (on(job, adapter | {"expert": "lowNoise"}), "applies only to a model with two denoisers"),
        (on(job, {"source": str(job.folder / "absent")}), "model.adapters[0]"),
    ]:
        assert words in changed.refusal()
    assert not list(job.output.list(paths.ADAPTERS))
    run = parts_of(on(job, bias | {"trainingOnly": True, "strength": 2}).prepare())
    stock = stock_pipeline(run).transformer.get_parameter(f"{QUERY}.bias")
    torch.testing.assert_close(untrained(run).module.get_parameter(f"{QUERY}.base_layer.bias"), stock + 2)


def size_of(job):
    return linear_shapes(build_stock(family_in(job).denoiser))[QUERY][0]


@pytest.mark.release
def test_an_export_that_has_adapters_is_shipped_and_trained_on_like_any_other(job, tmp_path):
    first = job.but(
        data={"triggerWord": "zqx"}, train={"steps": 1}, storage={"output": str(tmp_path / "private/zqx")}
    )
    character = {"source": str(final(first.run())), "strength": 0.5}
    job = on(job, character).but(data={"triggerWord": "nvr"}).run()
    assert "`zqx` at strength 0.5, with the trigger `zqx`" in (final(job) / paths.MODEL_CARD).read_text()
    assert header_of(final(job) / paths.LORA_WEIGHTS)["modelspec.trigger_phrase"] == "nvr, zqx"
    public = public_copy(LocalExport.find(final(job)), name=None, samples=None, license=None)
    sent = [
        source if isinstance(source, bytes) else source.read_bytes() for source in public.sources.values()
    ]
    assert b"private" not in b"".join([*sent, public.manifest.model_dump_json().encode()])

    third = job.elsewhere("third")
    both = {"source": str(final(job))}
    assert "both have the LoRA zqx" in on(third, character, both).refusal()
    from_it = third.but(train={"lora": {"rank": None, "initial": both["source"]}})
    assert "model.adapters[0] and train.lora.initial both have" in from_it.refusal()
    names = [part["name"] for part in on(third, both).prepare().json(paths.RUN)["adapters"][0]["joined"]]
    assert names == ["output", "zqx"]

    shutil.copyfile(random_lora(job)["source"], replaced := final(first) / paths.LORA_WEIGHTS)
    fourth = job.elsewhere("fourth")
    assert "is not the one that its manifest lists" in fourth.refusal()
    on(fourth, {"source": str(replaced)}).prepare()

    shutil.rmtree(tmp_path / "private")
    (merged,) = client.merge(final(job), tmp_path / "merged")
    weights = {
        key: value for file in merged.folder.glob("*.safetensors") for key, value in load_file(file).items()
    }
    base = stock_pipeline(parts_of(job)).transformer.get_parameter(f"{QUERY}.weight")
    torch.testing.assert_close(weights[f"{QUERY}.weight"], base + added_by(final(job), family_in(job))[QUERY])
    assert client.convert(final(job), tmp_path / "twice", strengths=[2]).rank == 6
    assert "`zqx` at strength 1," in (tmp_path / "twice" / paths.MODEL_CARD).read_text()
    loaded_by_its_card(tmp_path / "twice")
    assert client.sample(final(job), "[trigger]", rendering={"steps": 1}, file=tmp_path / "a.mp4")


@pytest.mark.release
def test_each_expert_gets_its_own_adapter(job_for):
    job = job_for("Wan A14B high")
    high, low = random_lora(job, "a_high_noise"), random_lora(job, "a_low_noise", seed=1)
    assert "seems to be for the low-noise expert" in on(job, low).refusal()
    assert "which this run does not train" in on(job, low | {"expert": "lowNoise"}).refusal()
    alone = on(job, high).elsewhere("high").run()
    job = job.but(model={"expert": "both"})
    assert "is one LoRA, and the model has two experts" in on(job, high).refusal()
    pair = on(job, {"source": str(job.folder / "private")}).run()
    files = on(job, high | {"expert": "highNoise"}, low | {"expert": "lowNoise"}).elsewhere("files").run()
    for expert, adapter in zip(family_in(job).experts, (high, low), strict=True):
        name = expert.export.file_name(paths.LORA_WEIGHTS)
        torch.testing.assert_close(load_file(final(files) / name), load_file(final(pair) / name))
        own = added_by(adapter["source"], family_in(alone))["proj_out"]
        torch.testing.assert_close(added_by(final(pair), expert)["proj_out"], own)
    first = family_in(job).experts[0]
    torch.testing.assert_close(added_by(final(pair), first), added_by(final(alone), family_in(alone)))
    on(job, high | {"expert": "highNoise"}, high | {"expert": "lowNoise"}).elsewhere("same").prepare()


@pytest.mark.release
@pytest.mark.parametrize("name", ["LTX", "ModelScope"])
def test_a_text_encoders_lora_needs_the_encoder_in_the_step(job_for, name):
    job = job_for(name).but(train={"textEncoder": {}, "steps": 3})
    first = job.elsewhere("first").run()
    job = on(job, {"source": str(final(first))}, steps=1).but(train={"learningRate": 1e-9})
    assert "the cached captions would lack" in job.but(train={"textEncoder": None}).refusal()
    job.run()
    # The held-out loss of step 0 is that of the model before this run's training.
    assert held_out(job)[0] == pytest.approx(held_out(first)[-1], rel=1e-4)
    tokens = torch.arange(8)[None]
    ours, theirs = (as_the_card_says(run)[0].text_encoder(tokens)[0] for run in (job, first))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    assert not torch.allclose(ours, stock_pipeline(parts_of(job)).text_encoder(tokens)[0], atol=1e-3)


def held_out(job):
    return [step.held_out.loss for step in history.load_metrics(job.output) if step.held_out]


LAYOUTS = {
    "ZeRO-0": ({"zero": {"stage": 0}, "recompute": "all"}, {}),
    "ZeRO-1": ({"zero": {"stage": 1, "offload": "optimizer"}}, {}),
    "ZeRO-3": ({"zero": {"stage": 3}, "recompute": "exceptAttention"}, {}),
    "ZeRO-3 with offload": ({"zero": {"stage": 3, "offload": "all"}, "recompute": "offload"}, {}),
    "context parallelism": ({}, {"contextParallel": 2}),
}


@pytest.mark.release
@pytest.mark.parametrize("base_precision", [None, "int8"])
def test_a_run_that_is_resized_to_any_layout_ends_with_the_same_export(job_for, base_precision):
    job = (
        job_for("Wan 2.1").but(train={"basePrecision": base_precision, "ema": {"decay": 0.5}}).by(Alternating)
    )
    job = on(job, random_lora(job))
    expected = job.run().weights()
    for name, (train, compute) in LAYOUTS.items():
        begun = job.elsewhere(name).but(train={"steps": 1}).run()
        resized = begun.but(train=train | {"steps": 2}, compute=compute | {"nodes": 2}).run()
        torch.testing.assert_close(resized.weights(), expected, atol=2e-4, rtol=0, msg=name)


@pytest.mark.release
def test_compiled_blocks_have_the_adapters_too(job_for):
    job = job_for("Wan 2.1")
    job = on(job, random_lora(job))
    compiled = job.elsewhere("compiled").but(train={"compile": "always"}).run()
    assert compiled.json(paths.RUN)["fastPaths"]["compilation"] == "blocks"
    assert losses(compiled) == pytest.approx(losses(job.run()), rel=1e-4)
