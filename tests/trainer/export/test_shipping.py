"""Headers, names and model cards of fetched exports, and `vft publish`."""

import hashlib
import json
import re
import shutil
import subprocess
import sys

import pytest
import torch
from markdown_it import MarkdownIt
from safetensors.torch import load_file

from tests.harness.reference import loaded_by_its_card
from tests.harness.shipping import (
    FOOTAGE,
    ODD_PROMPT,
    add_samples,
    add_verdict,
    front_matter,
    gallery,
    header_of,
)
from tests.harness.stored_runs import command, contents
from vft import client
from vft.common.errors import UserError
from vft.runs import paths
from vft.runs.export_names import short_name
from vft_trainer.export.weights_file import serialized, write_weights

pytestmark = pytest.mark.slow

REPOSITORY = "studio/harbour"
FULL = {"mode": "full", "lora": None, "steps": 1}


@pytest.fixture
def harbour(job, tmp_path):
    """A job of two steps, which exports both."""
    return job.but(
        data={"triggerWord": "zqx"},
        train={"steps": 2},
        checkpoints={"everySteps": 1},
        storage={"output": str(tmp_path / "private-runs/harbour")},
    )


@pytest.fixture
def hub(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.WRITE_TOKEN)
    return hub


def downloaded(hub, folder):
    for path, content in hub.files(REPOSITORY).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


def everything_sent(hub):
    """The commits' small files travel in base64, so they are looked for where they have arrived."""
    return b"".join(
        [*hub.received, *(content for files in hub.commits.values() for content in files.values())]
    )


def rendered(export, **options):
    [file] = client.sample(export, "a", rendering={"steps": 1}, file=export / "mine.mp4", **options)
    return file.read_bytes()


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ("s3://runs/2026/harbour/", "harbour"),
        ("s3://runs", "unnamed"),
        ("s3://runs/", "unnamed"),
        ('/data/.港 "v2"', "港-v2"),
    ],
)
def test_a_name_has_no_part_of_an_address_but_the_last(location, name):
    assert short_name(location) == name


def test_a_files_bytes_follow_from_its_tensors_and_its_header(tmp_path):
    tensors = {"b": torch.ones(3, 2).T, "a": torch.zeros(1, dtype=torch.bfloat16)}
    header = {letter: f'{letter} "港" \n\x1b\x7f 🚢' for letter in "abcdefgh"}
    write_weights(file := tmp_path / "weights.safetensors", tensors, header)
    assert file.read_bytes() == serialized(dict(reversed(tensors.items())), dict(reversed(header.items())))
    digest = hashlib.sha256(file.read_bytes()[-26:]).hexdigest()
    assert header_of(file) == header | {"format": "pt", "modelspec.hash_sha256": f"0x{digest}"}


@pytest.mark.release
def test_another_process_writes_the_same_bytes():
    script = (
        "import sys, torch; from vft_trainer.export.weights_file import serialized;"
        "sys.stdout.buffer.write(serialized({'a': torch.ones(2)}, dict.fromkeys('abcdefgh', 'x')))"
    )
    theirs = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert theirs == serialized({"a": torch.ones(2)}, dict.fromkeys("abcdefgh", "x"))


@pytest.mark.parametrize("train", [{}, FULL], ids=["lora", "full"])
def test_a_file_says_what_it_is_and_has_the_same_bytes_when_it_is_exported_again(harbour, tmp_path, train):
    job = harbour.but(train=train | {"steps": 1}).run()
    first = job.output.local_path(paths.export(1))
    again = shutil.copytree(job.output.local_path(paths.FINAL_EXPORT), tmp_path / "again")
    weights = [
        [file.read_bytes() for file in sorted(folder.rglob("*.safetensors"))] for folder in (first, again)
    ]
    shutil.rmtree(job.output.url())
    anew = job.run().output.local_path(paths.FINAL_EXPORT)
    assert weights[0] == weights[1] == [file.read_bytes() for file in sorted(anew.rglob("*.safetensors"))]
    for file in again.rglob("*.safetensors"):
        header = header_of(file)
        expected = {
            "modelspec.title": "harbour-step-1",
            "modelspec.trigger_phrase": "zqx",
            "modelspec.architecture": "cogvideox" if train else "cogvideox/lora",
            "ss_output_name": "harbour",
            "ss_steps": "1",
            "ss_sd_model_name": job.spec.model.source.rpartition("/")[2],
            "ss_network_dim": None if train else "3",
            "ss_tag_frequency": '{"trigger": {"zqx": 1}}',
        }
        assert {key: header.get(key) for key in expected} == expected
        assert str(tmp_path.parent) not in str(header)


def test_a_card_says_so_if_the_recommended_step_has_learned_no_likeness(harbour, tmp_path):
    output = harbour.but(train={"steps": 1}).run().output
    add_samples(output, 1)
    add_verdict(output, 1, base_likeness=0.75)
    command("fetch", output.url(), folder := tmp_path / "lora")
    card = (folder / paths.MODEL_CARD).read_text()
    assert "at strength 1. Yet it is no more like the footage than the base model." in card


def test_a_fetched_card_shows_the_trigger_the_samples_and_the_scores(harbour, tmp_path, caplog):
    output, folder = harbour.run().output, tmp_path / "lora"
    add_samples(output, 2)
    stored = contents(output.local_path(paths.EXPORTS))
    command("fetch", output.url(), folder)
    assert "| Strength 1 | 0.42 | 0.3 |" in (folder / paths.MODEL_CARD).read_text()

    add_verdict(output, 2)
    command("fetch", output.url(), folder)
    card = (folder / paths.MODEL_CARD).read_text()
    assert gallery(contents(folder)) == [b"checked", b"unchecked", b"conditioned", b"other seed"]
    fields = front_matter(card)
    assert (fields["instance_prompt"], fields["pipeline_tag"]) == ("zqx", "text-to-video")
    assert fields["widget"][0] == {"text": ODD_PROMPT, "output": {"url": "gallery/1.mp4"}}
    page = MarkdownIt().enable("table").render(card.partition("\n---\n")[2])
    for words in ("<td>0.75 (0.7 to 0.8)</td>", "recommends it", "footage: 1 sample", "&lt;script&gt;"):
        assert words in page
    assert page.count("<pre>") == 2
    assert "no more like" not in page
    assert FOOTAGE not in card
    assert contents(output.local_path(paths.EXPORTS)) == stored

    output.write(f"{paths.samples(2)}/000.mp4", b"damaged")
    command("fetch", output.url(), folder)
    assert gallery(contents(folder)) == [b"unchecked", b"conditioned", b"other seed"]
    assert "lacks a sample" in caplog.text

    output.write(paths.VERDICT, b'{"formatVersion": 99}')
    command("fetch", output.url(), folder)
    assert contents(folder).keys() == contents(output.local_path(paths.FINAL_EXPORT)).keys()
    assert "has no samples or scores" in caplog.text


@pytest.mark.parametrize(
    ("toy", "changes", "names"),
    [
        ("Wan 2.1", {"train": {"textEncoder": {}}}, ["", "_comfyui"]),
        pytest.param(
            "Wan A14B high",
            {"model": {"expert": "both"}},
            ["_comfyui_high_noise", "_comfyui_low_noise", "_high_noise", "_low_noise"],
            marks=pytest.mark.release,
        ),
        pytest.param("ModelScope", {}, [""], marks=pytest.mark.release),
    ],
    ids=["text encoder", "both experts", "ModelScope"],
)
def test_an_export_that_is_named_after_its_run_works_as_any_other(job_for, tmp_path, toy, changes, names):
    job = job_for(toy).but(train={"steps": 1}, storage={"output": str(tmp_path / "high tide")}).but(**changes)
    usual, named = tmp_path / "usual", tmp_path / "named"
    command("fetch", job.run().output.url(), usual)
    shutil.copytree(usual, named)
    command("fetch", job.output.url(), named, "--named")
    files = sorted(file.name for file in named.glob("*.safetensors"))
    assert files == [f"high-tide-step-1{name}.safetensors" for name in names]
    assert all(file in (named / paths.MODEL_CARD).read_text() for file in files)
    loaded_by_its_card(named)
    assert rendered(named) == rendered(usual)
    for folder in (usual, named):
        client.merge(folder, folder / "merged")
    assert contents(named / "merged") == contents(usual / "merged")
    continued = job.elsewhere("continued").but(train={"learningRate": 1e-30, "lora": {"initial": str(named)}})
    final = continued.run().output.local_path(paths.FINAL_EXPORT)
    for file in usual.glob("*.safetensors"):
        torch.testing.assert_close(load_file(final / file.name), load_file(file))
    assert "the name is '../x'" in command("fetch", job.output.url(), named, "--name", "../x")


def test_a_published_run_is_private_has_no_address_and_still_works(harbour, hub, toy_model, tmp_path):
    start = harbour.elsewhere("start").but(train={"steps": 1}).run().output.url(paths.FINAL_EXPORT)
    denoiser = str(toy_model() / "transformer")
    output = harbour.but(model={"denoiser": denoiser}, train={"lora": {"initial": start}}).run().output
    assert "Step 2, the run's result, as it has no verdict" in command("publish", output.url(), REPOSITORY)
    add_samples(output, 1)
    add_verdict(output, 1)
    shown = command("publish", output.url(), REPOSITORY, "--named", "--license", "mit")
    assert "Step 1, which the run's verdict recommends" in shown
    assert hub.private == {REPOSITORY}
    files = hub.files(REPOSITORY)
    weights = sorted(path for path in files if path.endswith(".safetensors"))
    assert weights == ["harbour-step-1.safetensors", "harbour-step-1_comfyui.safetensors"]
    assert gallery(files) == [b"checked", b"unchecked", b"conditioned", b"other seed"]
    assert front_matter(files[paths.MODEL_CARD].decode())["license"] == "mit"
    for secret in (str(tmp_path.parent), "private-runs", "private-bucket", "s3://", FOOTAGE, "copied"):
        assert secret.encode() not in everything_sent(hub)

    for file in json.loads(files[paths.MANIFEST])["files"]:
        assert hashlib.sha256(files[file["path"]]).hexdigest() == file["sha256"]
    copy = downloaded(hub, tmp_path / "copy")
    with pytest.raises(UserError, match="without the address of its base"):
        rendered(copy)
    with pytest.raises(UserError, match="name your copy with --denoiser"):
        rendered(copy, base=str(toy_model()))
    command("fetch", output.url(), tmp_path / "lora", "--step", 1)
    assert rendered(copy, base=str(toy_model()), denoiser=denoiser) == rendered(tmp_path / "lora")


def test_a_prompt_that_is_a_caption_is_fetched_and_never_published(harbour, clips, hub, tmp_path):
    for file in clips.glob("*.txt"):
        file.write_text("Unchecked\n")
    prompts = [{"text": text} for text in ("unchecked", "[trigger]  unchecked", "not unchecked")]
    job = harbour.but(train={"steps": 1}, validation={"prompts": prompts}).prepare()
    output = job.but(validation={"prompts": None}).run().output
    assert job.json(paths.RUN)["captionsAsPrompts"] == ["unchecked", "zqx  unchecked"]
    add_samples(output, 1)
    command("fetch", output.url(), folder := tmp_path / "lora")
    assert "`unchecked`" in (folder / paths.MODEL_CARD).read_text()
    command("publish", output.url(), REPOSITORY)
    command("publish", folder, REPOSITORY)
    fields = front_matter(hub.files(REPOSITORY)[paths.MODEL_CARD].decode())
    assert [shown["text"] for shown in fields["widget"]][:3] == [ODD_PROMPT, "(withheld)", "conditioned"]
    assert not re.search(rb"[`\"]unchecked[`\"]", everything_sent(hub))


def test_the_licence_is_the_options_or_the_folders_or_else_the_repositorys(harbour, hub, tmp_path):
    def licence_after_publishing(source, *options):
        command("publish", source, REPOSITORY, *options)
        return front_matter(hub.files(REPOSITORY)[paths.MODEL_CARD].decode())["license"]

    run = harbour.but(train={"steps": 1}).run().output.url()
    assert licence_after_publishing(run, "--license", "mit") == "mit"
    folder = downloaded(hub, tmp_path / "copy")
    assert licence_after_publishing(folder, "--license", "apache-2.0") == "apache-2.0"
    assert licence_after_publishing(run) == "apache-2.0"
    assert licence_after_publishing(folder) == "mit"


@pytest.mark.release
def test_a_run_in_a_bucket_is_published_without_the_bucket_or_the_endpoint(s3_job, hub):
    storage = s3_job.but(train={"steps": 1}).run().spec.storage
    command("publish", storage.output, REPOSITORY, "--endpoint", storage.endpoint)
    assert paths.LORA_WEIGHTS in hub.files(REPOSITORY)
    for secret in ("s3://", storage.output.split("/")[2], storage.endpoint):
        assert secret.encode() not in everything_sent(hub)


def test_a_model_of_the_hub_stays_the_base_and_its_mirror_is_withheld(harbour, hub, toy_model, tmp_path):
    hub.push("makers/toy", toy_model())
    output = harbour.but(model={"source": "makers/toy"}, train={"steps": 1}).run().output
    client.publish(client.open_run(output.url()), REPOSITORY)
    fields = front_matter(hub.files(REPOSITORY)[paths.MODEL_CARD].decode())
    assert (fields["base_model"], fields["base_model_relation"]) == ("makers/toy", "adapter")
    assert str(tmp_path).encode() not in everything_sent(hub)
    assert rendered(downloaded(hub, tmp_path / "copy"))


def test_a_publish_goes_only_where_it_was_meant_to_and_replaces_only_its_own(
    harbour, hub, tmp_path, monkeypatch, caplog
):
    def publish(*options, repository=REPOSITORY):
        return command("publish", folder, repository, *options)

    output, folder = harbour.run().output, tmp_path / "lora"
    add_samples(output, 2, stacked=False)
    command("fetch", output.url(), folder)
    client.convert(folder, tmp_path / "small", rank=1)
    command("publish", tmp_path / "small", "studio/small")
    assert "step 2 has rendered copies" in caplog.text
    hub.commits.clear()
    (folder / "notes.txt").write_text("private notes")
    assert "step 2 has rendered copies" in command("publish", output.url(), REPOSITORY, "--public")
    assert not hub.commits
    assert "Left out 2 samples" in publish("--public")
    assert gallery(hub.files(REPOSITORY)) == [b"checked", b"other seed"]
    assert b"unchecked" not in everything_sent(hub)
    assert "notes.txt" not in hub.files(REPOSITORY)

    commits = len(hub.commits)
    assert "is public, so nothing was uploaded" in publish()
    assert "must be owner/name" in publish(repository="harbour")
    assert "no step to choose" in publish("--step", 1)
    assert len(hub.commits) == commits
    publish(repository="studio/draft")
    assert "would show all its earlier commits" in publish("--public", repository="studio/draft")

    published, theirs = hub.files(REPOSITORY), {"LICENSE": b"theirs", "older/v1.safetensors": b"theirs"}
    for path in (paths.MODEL_CARD, paths.MANIFEST, paths.COMFYUI_LORA):
        hub.commit(REPOSITORY, edited := published | {path: b"edited"})
        assert f"has a {path} that is not as a publish left it" in publish("--public", "--name", "v2")
        assert hub.files(REPOSITORY) == edited
    hub.commit(REPOSITORY, published | theirs)
    publish("--public", "--name", "v2", "--no-samples")
    ours = {"v2.safetensors", "v2_comfyui.safetensors", paths.MODEL_CARD, paths.MANIFEST}
    assert hub.files(REPOSITORY).keys() == {".gitattributes", *theirs, *ours}

    with monkeypatch.context() as patch:
        patch.setenv("HF_TOKEN", "hf_other")
        assert "give a token that may write" in publish(repository="studio/other")
    (folder / paths.COMFYUI_LORA).write_text("changed")
    assert "is not the file that its manifest lists" in publish(repository="studio/other")
    assert "studio/other" not in hub.tokens


@pytest.mark.release
@pytest.mark.parametrize("way", ["adapter", "denoiser", "initial", "fork", "stacked"])
def test_samples_that_may_copy_an_earlier_runs_footage_are_not_made_public(harbour, hub, toy_model, way):
    earlier = harbour.elsewhere("earlier").but(train={"steps": 1}).run().output
    export = earlier.url(paths.FINAL_EXPORT)
    changes = {
        "adapter": {"model": {"adapters": [{"source": export}]}},
        "denoiser": {"model": {"denoiser": str(toy_model() / "transformer")}},
        "initial": {"train": {"lora": {"initial": export}}},
        "fork": {"train": {"from": {"run": earlier.url()}}},
    }
    output = harbour.but(**changes.get(way, {})).run().output
    add_samples(output, 2, stacked=way == "stacked")
    assert "Left out 4 samples" in command("publish", output.url(), REPOSITORY, "--public", "--step", 2)
    assert gallery(hub.files(REPOSITORY)) == []


def test_an_export_whose_manifest_has_no_facts_for_a_card_gets_them_from_its_card(harbour, hub, tmp_path):
    output = harbour.but(train={"steps": 1}).run().output
    manifest = harbour.json(key := f"{paths.FINAL_EXPORT}/{paths.MANIFEST}")
    facts = manifest.pop("card")
    card = output.read(f"{paths.FINAL_EXPORT}/{paths.MODEL_CARD}")
    card = card.replace(
        b"# harbour", b"# A LoRA of cogvideox, textToVideo, after 1 steps"
    )  # As releases wrote it.
    output.write(f"{paths.FINAL_EXPORT}/{paths.MODEL_CARD}", card)
    manifest["files"][-1] |= {"size": len(card), "sha256": hashlib.sha256(card).hexdigest()}
    output.write(key, json.dumps(manifest).encode())
    command("fetch", output.url(), tmp_path / "named", "--named")
    assert json.loads((tmp_path / "named" / paths.MANIFEST).read_text())["card"] == facts
    command("publish", output.url(), REPOSITORY)
    assert "\n# harbour\n" in hub.files(REPOSITORY)[paths.MODEL_CARD].decode()
    assert str(tmp_path.parent).encode() not in everything_sent(hub)


def test_full_weights_are_published_without_the_folder_that_their_configuration_names(
    harbour, hub, toy_model, tmp_path
):
    config = shutil.copytree(toy_model(), tmp_path / "model") / "transformer/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"_name_or_path": str(config.parent)}))
    output = harbour.but(model={"source": str(tmp_path / "model")}, train=FULL).run().output
    assert "must keep the names" in command("publish", output.url(), REPOSITORY, "--named")
    command("publish", output.url(), REPOSITORY)
    assert str(tmp_path).encode() not in everything_sent(hub)
    assert rendered(downloaded(hub, tmp_path / "copy"), base=str(toy_model()))
