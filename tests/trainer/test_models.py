"""Where a model's files come from, and how often."""

import shutil

import pytest

from vft import layout
from vft.errors import Stale
from vft.stages import Stage, Verdict
from vft_trainer.models.local import component_folder
from vft_trainer.pod import Pod

pytestmark = pytest.mark.slow


@pytest.fixture
def hub_job(s3_job, hub, toy_model):
    hub.push("owner/toy", toy_model())
    return s3_job.but(model={"source": "owner/toy"})


def test_a_hub_model_is_pinned_and_then_needs_only_the_cache(hub_job, hub, toy_model):
    commit = hub.branches["owner/toy", "main"]
    assert hub_job.run(until=Stage.ENCODE).json(layout.RUN)["model"]["commit"] == commit
    hub.push("owner/toy", toy_model(num_layers=1))
    hub.tokens.clear()  # The Hub now refuses everything.
    assert hub_job.prepare().json(layout.RUN)["model"]["commit"] == commit
    folder = component_folder(Pod(hub_job.task(Stage.TRAIN), 0), "transformer")
    assert (folder / "config.json").read_bytes() == (toy_model() / "transformer/config.json").read_bytes()


def test_a_lost_mirror_is_filled_again_from_the_pinned_commit(hub_job, hub, toy_model):
    hub_job.run(until=Stage.ENCODE)
    hub.push("owner/toy", toy_model(num_layers=1))
    for entry in hub_job.cache.list("v1/models"):
        hub_job.cache.delete(entry.key)
    assert hub_job.stage(Stage.ENCODE).verdict is Verdict.STALE
    folder = component_folder(Pod(hub_job.prepare().task(Stage.TRAIN), 0), "transformer")
    assert '"num_layers": 2' in (folder / "config.json").read_text()


def test_weights_leave_the_hub_once_and_unwanted_files_never(hub_job, hub, toy_model, tmp_path):
    model = shutil.copytree(toy_model(), tmp_path / "model")
    unwanted = [
        "vae/model.bin",
        "vae/code.py",
        "vae/diffusion_pytorch_model.fp16.safetensors",
        "big.safetensors",
    ]
    for name in unwanted:
        (model / name).write_text(name)
    hub.push("owner/toy", model)
    hub_job.prepare().elsewhere("again").prepare()
    assert not set(unwanted) & set(hub.downloads)
    assert sum(name.endswith(".safetensors") for name in hub.downloads) == 3


def test_a_revision_selects_the_commit(hub_job, hub, toy_model):
    commit = hub.push("owner/toy", toy_model(num_layers=1), branch="small")
    assert "model.revision is no branch" in hub_job.but(model={"revision": "large"}).refusal()
    assert hub_job.but(model={"revision": "small"}).prepare().json(layout.RUN)["model"]["commit"] == commit


def test_a_gated_model_takes_a_token(hub_job, hub, toy_model, monkeypatch):
    hub.push("owner/toy", toy_model(), token="hf_secret")
    assert "is gated" in hub_job.refusal()
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert b"hf_secret" not in hub_job.prepare().output.read(layout.RUN)


@pytest.mark.parametrize(
    ("source", "words"), [("owner/typo", "the Hub shows no such model"), ("a b/c", "valid Hub id")]
)
def test_an_unknown_model(hub_job, source, words):
    assert words in hub_job.but(model={"source": source}).refusal()


def test_pods_fetch_only_what_they_need_and_share_a_volume(s3_job, tmp_path):
    volume = tmp_path / "volume"
    volume.mkdir()
    s3_job.run(until=Stage.ENCODE).stage(Stage.ENCODE, model_cache=volume)
    fetched = {path.name.partition("-")[0] for path in volume.iterdir() if path.is_dir()}
    assert fetched == {"tokenizer", "text_encoder", "vae"}

    model = Pod(s3_job.task(Stage.SCAN), 0).store(s3_job.spec.model.source)
    model.write("vae/config.json", b"{}")
    assert component_folder(Pod(s3_job.task(Stage.ENCODE, model_cache=volume), 0), "vae").parent == volume
    with pytest.raises(Stale, match=r"vae/config.json has changed"):
        component_folder(Pod(s3_job.task(Stage.ENCODE), 0), "vae")


def test_the_ranks_of_a_pod_share_one_download(s3_job):
    task = s3_job.prepare().task(Stage.TRAIN)
    first, second = (component_folder(Pod(task, 0, worker=worker), "transformer") for worker in (0, 1))
    assert first == second
