"""Where a model's files come from, and how often."""

import collections
import json
import shutil
import time

import pytest
import safetensors.torch
import torch

from tests.harness.commands import vft
from tests.harness.footage import frames_of
from tests.harness.proxy import DENY
from vft import client
from vft.common.errors import Stale, UserError
from vft.protocol.stages import Stage, Verdict
from vft.runs import paths
from vft.runs.cache import MODELS
from vft.runs.run_record import load_run
from vft.spec.model import Model
from vft.store import open_store
from vft.store.folder import FolderStore
from vft_trainer.cache.scheme import cache_scheme
from vft_trainer.families import family_of
from vft_trainer.models.pin import pin
from vft_trainer.models.sources import StoredSource
from vft_trainer.stages.pod import Pod

pytestmark = pytest.mark.slow


@pytest.fixture
def hub_job(s3_job, hub, toy_model):
    hub.push("owner/toy", toy_model())
    return s3_job.but(model={"source": "owner/toy"})


def test_a_hub_model_is_pinned_and_then_needs_only_the_cache(hub_job, hub, toy_model):
    commit = hub.branches["owner/toy", "main"]
    assert hub_job.run(until=Stage.ENCODE).json(paths.RUN)["model"]["commit"] == commit
    hub.push("owner/toy", toy_model(num_layers=1))
    hub.tokens.clear()  # The Hub now refuses everything.
    assert hub_job.prepare().json(paths.RUN)["model"]["commit"] == commit
    folder = Pod(hub_job.request(Stage.TRAIN), 0).model.folder("transformer")
    assert (folder / "config.json").read_bytes() == (toy_model() / "transformer/config.json").read_bytes()


def test_a_lost_mirror_is_filled_again_from_the_pinned_commit(hub_job, hub, toy_model):
    hub_job.run(until=Stage.ENCODE)
    hub.push("owner/toy", toy_model(num_layers=1))
    for entry in hub_job.cache.list("v1/models"):
        hub_job.cache.delete(entry.key)
    assert hub_job.stage(Stage.ENCODE).verdict is Verdict.STALE
    folder = Pod(hub_job.prepare().request(Stage.TRAIN), 0).model.folder("transformer")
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


def with_spare_weights(model):
    """As LTX-2 has its text encoder under diffusers' names too, and LTX-2.5 a second set of shards."""
    stem = "diffusion_pytorch_model"
    spare = [
        f"text_encoder/{stem}-00001-of-00001.safetensors",
        f"transformer/{stem}-00001-of-00008.safetensors",
        "vae/copy.safetensors",
    ]
    for name in spare:
        safetensors.torch.save_file({name: torch.zeros(1)}, model / name)
    index = model / f"text_encoder/{stem}.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": f"{stem}-00001-of-00001.safetensors"}}))
    return {*spare, str(index.relative_to(model))}


def test_weights_that_no_loader_reads_are_neither_pinned_nor_mirrored(hub_job, hub, toy_model, tmp_path):
    spare = with_spare_weights(model := shutil.copytree(toy_model(), tmp_path / "model"))
    hub.push("owner/toy", model)
    pinned = {file["path"] for file in hub_job.prepare().json(paths.RUN)["model"]["files"]}
    assert "text_encoder/model.safetensors" in pinned
    assert not spare & (pinned | set(hub.downloads))


def test_a_run_that_pinned_spare_weights_keeps_its_cache_keys_with_or_without_them(job, toy_model, tmp_path):
    spare = with_spare_weights(model := shutil.copytree(toy_model(), tmp_path / "model"))
    job = job.but(model={"source": str(model)}, train={"steps": 1}).prepare()
    run = job.json(paths.RUN)
    run["model"]["files"] += run["model"].pop("spareFiles")  # Earlier releases pinned them like any other.
    job.output.write(paths.RUN, json.dumps(run).encode())
    earlier = load_run(job.output)
    family = family_of(earlier.model)
    assert cache_scheme(earlier.model, family, family.roles, earlier.spec.data) == earlier.scheme()

    for name in spare:
        (model / name).unlink()
    assert job.run().json(paths.RUN)["cacheScheme"] == run["cacheScheme"]


def test_a_spare_file_may_be_a_pointer_but_a_shard_may_not_be_absent(toy_folder, tmp_path):
    model = shutil.copytree(toy_folder("Wan 2.1"), tmp_path / "model")
    (model / "text_encoder/copy.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    source = Model(source=str(model))
    assert pin(StoredSource(open_store(str(model))), source).spare_files == []
    shard = min(model.glob("transformer/*-of-*.safetensors"))
    shard.unlink()
    with pytest.raises(UserError, match=f"lacks transformer/{shard.name}"):
        pin(StoredSource(open_store(str(model))), source)


def test_a_revision_selects_the_commit(hub_job, hub, toy_model):
    commit = hub.push("owner/toy", toy_model(num_layers=1), branch="small")
    assert "model.revision is no branch" in hub_job.but(model={"revision": "large"}).refusal()
    assert hub_job.but(model={"revision": "small"}).prepare().json(paths.RUN)["model"]["commit"] == commit


def test_a_gated_model_takes_a_token(hub_job, hub, toy_model, monkeypatch):
    hub.push("owner/toy", toy_model(), token="hf_secret")
    assert "is gated" in hub_job.refusal()
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert b"hf_secret" not in hub_job.prepare().output.read(paths.RUN)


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

    model = Pod(s3_job.request(Stage.SCAN), 0).store(s3_job.spec.model.source)
    model.write("vae/config.json", b"{}")
    assert Pod(s3_job.request(Stage.ENCODE, model_cache=volume), 0).model.folder("vae").parent == volume
    with pytest.raises(Stale, match=r"vae/config.json has changed"):
        Pod(s3_job.request(Stage.ENCODE), 0).model.folder("vae")


def test_a_folder_is_hashed_by_the_first_scan_and_then_only_where_it_was_touched(
    job, toy_model, tmp_path, monkeypatch
):
    job = job.but(model={"source": str(shutil.copytree(toy_model(), tmp_path / "model"))}).prepare()
    identity, hashed = FolderStore.identity, []
    monkeypatch.setattr(FolderStore, "identity", lambda *args: hashed.append(args[1]) or identity(*args))
    (config := tmp_path / "model/vae/config.json").touch()
    for _ in range(2):
        Pod(job.request(Stage.ENCODE), 0).model.folder("vae")
        job.run(until=Stage.TRAIN)
    assert hashed == ["vae/config.json"] * 2, "by the first pod, and by the scan that noted its new stamp"
    config.write_text(config.read_text().replace("  ", "\t ", 1))
    with pytest.raises(Stale, match=r"vae/config.json has changed"):
        Pod(job.request(Stage.ENCODE), 0).model.folder("vae")


def test_the_ranks_of_a_pod_share_one_download(s3_job, proxy):
    request = s3_job.prepare().but(storage={"endpoint": proxy.endpoint}).request(Stage.TRAIN)
    first = Pod(request, 0).model.folder("transformer")
    proxy.rule = lambda request: DENY if "/model/" in request.path else None
    assert Pod(request, 0, worker=1).model.folder("transformer") == first


def test_a_hub_that_is_busy_is_waited_for(hub_job, hub, monkeypatch):
    asked = collections.Counter()

    def is_busy(*request):
        asked[request] += 1
        return asked[request] <= 9  # The client itself gives up sooner.

    hub.is_busy = is_busy
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    assert hub_job.stage(Stage.SCAN).plan.encode_pods == 1


@pytest.mark.parametrize(
    "names_its_mirror",
    [True, pytest.param(False, marks=pytest.mark.release)],
    ids=["today's export", "an earlier release's export"],
)
@pytest.mark.release
def test_sample_and_merge_use_the_mirror_when_the_hub_is_out_of_reach(
    hub_job, s3, tmp_path, names_its_mirror
):
    job, key = hub_job.but(train={"steps": 1}).run(), f"{paths.FINAL_EXPORT}/{paths.MANIFEST}"
    if not names_its_mirror:
        manifest = job.json(key)
        del manifest["recipe"]["mirror"]
        job.output.write(key, json.dumps(manifest).encode())
    for command in (
        ["fetch", job.output.url(), "lora"],
        ["sample", "lora", "a disc", "--steps=1"],
        ["merge", "lora", "merged"],
    ):
        done = vft(*command, "--endpoint", s3.endpoint, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "sample.mp4").stat().st_size
    assert (tmp_path / "merged/transformer/config.json").is_file()


@pytest.mark.release
def test_sample_asks_the_hub_only_if_the_cache_on_this_machine_lacks_a_file(
    job, hub, toy_model, tmp_path, caplog
):
    hub.push("owner/toy", toy_model())
    job = job.but(model={"source": "owner/toy"}, train={"steps": 1}).run()
    hub.tokens.clear()  # The Hub now refuses everything.

    def sample(name):
        return client.sample(job.output.url(), "a disc", rendering={"steps": 1}, file=tmp_path / name)[0]

    mirrored = sample("mirrored.mp4")
    assert "Using the model's mirror" not in caplog.text
    hub.push("owner/toy", toy_model())
    job.cache.delete(max(job.cache.list(MODELS), key=lambda entry: entry.size).key)
    assert (frames_of(sample("downloaded.mp4")) == frames_of(mirrored)).all()
