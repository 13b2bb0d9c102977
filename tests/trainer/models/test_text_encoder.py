"""`train.textEncoder`."""

import pytest
import safetensors.torch
import torch
import transformers

from tests.harness.commands import vft
from tests.harness.reference import as_the_card_says, first_losses, parts_of, plain_pytorch, stock_pipeline
from tests.harness.specs import ZERO_LAYOUTS
from tests.harness.tiers import quick_only
from vft.runs import history, paths

pytestmark = pytest.mark.slow

NAMES = ["CogVideoX 1.5", "LTX", "Wan 2.1", "ModelScope"]
MODES = {"lora": {"lora": {"alpha": 6}}, "full": {"mode": "full", "lora": None}}
TRAIN = {"steps": 2, "globalBatchSize": 2, "optimizer": {"epsilon": 1e-2}, "captionDropout": 0.3}
TRAIN |= {"textEncoder": {"learningRate": 0.05}}
CASES = [
    (name, mode, zero)
    for name in NAMES
    for mode in MODES
    for zero in ZERO_LAYOUTS
    if name == "LTX" or zero["stage"] == 2
]
QUICK = [
    ("LTX", "lora", {"stage": 3, "offload": "all"}),
    ("Wan 2.1", "full", {"stage": 2}),
]


def text_lora(job):
    name = f"{paths.FINAL_EXPORT}/{paths.TEXT_ENCODER_LORA}/{paths.PEFT_WEIGHTS}"
    return safetensors.torch.load(job.output.read(name))


@pytest.mark.parametrize("name", quick_only(NAMES, ["Wan 2.1"]))
def test_it_starts_from_the_cached_embeddings_and_encodes_no_latent_again(job_for, name):
    frozen = job_for(name).but(train={"microBatchSize": 2}).prepare()
    entries = set(frozen.cache.list("v1/latents"))
    trained = frozen.elsewhere("text").but(train={"textEncoder": {}}).prepare()
    torch.testing.assert_close(first_losses(trained), first_losses(frozen))
    assert set(trained.cache.list("v1/latents")) == entries != set()


@pytest.mark.parametrize(("name", "mode", "zero"), quick_only(CASES, QUICK), ids=str)
def test_the_model_card_loads_what_plain_pytorch_trains(job_for, name, mode, zero):
    job = job_for(name).but(train=TRAIN | MODES[mode] | {"zero": zero}, compute={"nodes": 2}).run()
    reference = plain_pytorch(job)
    losses = [step.loss for step in history.load_metrics(job.output)[1:]]
    assert losses == pytest.approx(reference.losses, rel=1e-4)
    ids, _ = reference.arguments["tokens"]
    pipelines = as_the_card_says(job)[0], stock_pipeline(parts_of(job))
    with torch.no_grad():
        expected, exported, before = (each.text_encoder(ids)[0] for each in (reference.denoiser, *pipelines))
    assert (exported - expected).abs().max() < 0.01 * (before - expected).abs().max()
    assert not list(job.cache.list("v1/texts"))


@pytest.mark.release
def test_its_lora_resumes_on_shared_examples_and_is_merged_sampled_and_built_on(job_for, tmp_path):
    whole = job_for("LTX").but(train=TRAIN).run()
    job = whole.elsewhere("resumed")
    job.but(train={"steps": 1}).run()
    validation = {"rendering": {"steps": 2}, "prompts": [{"text": "a disc"}]}
    job.but(compute={"nodes": 2, "contextParallel": 2}, validation=validation).run()
    torch.testing.assert_close(text_lora(job), text_lora(whole), atol=1e-6, rtol=0)
    assert job.output.present([f"{paths.samples(2)}/000.mp4"])
    assert "train.textEncoder was set and is now unset" in job.but(train={"textEncoder": None}).refusal()

    export = job.output.url(paths.FINAL_EXPORT)
    assert (done := vft("merge", export, tmp_path / "merged")).returncode == 0, done.stderr
    merged = transformers.T5EncoderModel.from_pretrained(tmp_path / "merged/text_encoder")
    ids = torch.tensor([[5, 6, 1]])
    torch.testing.assert_close(
        merged(ids)[0], as_the_card_says(job)[0].text_encoder(ids)[0], atol=1e-4, rtol=0
    )

    still = {"steps": 1, "learningRate": 1e-30, "lora": {"initial": export}}
    following = job.elsewhere("next").but(train=still | {"textEncoder": {"learningRate": 1e-30}})
    torch.testing.assert_close(text_lora(following.run()), text_lora(job))
    assert "set train.textEncoder" in following.elsewhere("no").but(train={"textEncoder": None}).refusal()


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("Qwen-Image", {}, "only CLIP and the T5s can"),
        ("Wan A14B high", {"model": {"expert": "both"}}, "train one of them"),
        ("LTX", {"train": {"precision": "fp16"}}, "use bf16"),
    ],
)
def test_what_cannot_work_is_refused_in_the_scan(job_for, name, changes, words):
    assert words in job_for(name).but(train={"textEncoder": {}}).but(**changes).refusal()
