"""`vft merge` and `vft sample` use an export's own files, and the base that it was trained on."""

import json
import shutil

import pytest
import safetensors.torch

from tests.harness.stored_runs import command, contents
from vft import client
from vft.common.errors import UserError
from vft.runs import paths
from vft_trainer.commands import merge

pytestmark = pytest.mark.slow

WEIGHTS = f"{paths.WEIGHTS_STEM}.safetensors"


def merged(lora, folder, **options):
    shutil.rmtree(folder / "transformer", ignore_errors=True)
    merge.run(lora, folder, **{"base": None, "expert": None, "strength": 1, "endpoint": None} | options)
    return contents(folder)


def render(export, **options):
    file = export.parent / "sample.mp4"
    client.sample(export, "a", rendering={"steps": 1}, file=file, **options)


def change(file):
    tensors = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file({name: tensor + 1 for name, tensor in tensors.items()}, file)


def test_only_the_manifests_files_are_used(job, tmp_path):
    command("fetch", job.but(train={"steps": 1}).run().output.url(), lora := tmp_path / "lora")
    (mine := tmp_path / "merged/transformer.part/mine").parent.mkdir(parents=True)
    mine.touch()
    expected = merged(lora, tmp_path / "merged")
    assert mine.exists()
    (lora / paths.TEXT_ENCODER_LORA).mkdir()
    shutil.copy(lora / paths.LORA_WEIGHTS, lora / paths.TEXT_ENCODER_LORA / paths.PEFT_WEIGHTS)
    (lora / paths.PEFT_CONFIG).write_text('{"lora_alpha": 300}')
    (lora / paths.MODEL_CARD).write_text("My notes")
    assert merged(lora, tmp_path / "merged") == expected

    change(lora / paths.LORA_WEIGHTS)
    for use in (lambda: merged(lora, tmp_path / "merged"), lambda: render(lora)):
        with pytest.raises(UserError, match="is not the file that its manifest lists"):
            use()
    with pytest.raises(UserError, match="give --base"):
        merged(lora / paths.LORA_WEIGHTS, tmp_path / "merged")
    assert merged(lora / paths.LORA_WEIGHTS, tmp_path / "merged", base=job.spec.model.source) != expected


def test_a_base_that_has_changed_is_refused(job, toy_model, tmp_path, caplog):
    model = shutil.copytree(toy_model(), tmp_path / "model")
    denoiser = shutil.copytree(model / "transformer", tmp_path / "denoiser")
    job = job.but(model={"source": str(model), "denoiser": str(denoiser)}, train={"steps": 1}).run()
    lora, older, folder = tmp_path / "lora", tmp_path / "older", tmp_path / "merged"
    command("fetch", job.output.url(), lora)
    manifest = job.json(key := f"{paths.FINAL_EXPORT}/{paths.MANIFEST}")
    manifest["recipe"].pop("baseFiles", None)  # As the releases wrote it.
    job.output.write(key, json.dumps(manifest).encode())
    command("fetch", job.output.url(), older)
    (denoiser / WEIGHTS).touch()
    expected = merged(lora, folder)

    change(model / "vae" / WEIGHTS)
    with pytest.raises(UserError, match=f"vae/{WEIGHTS} has changed since .* --base"):
        render(lora)
    render(lora, base=str(toy_model()))

    change(denoiser / WEIGHTS)
    for export in (lora, older, job.output.local_path(paths.FINAL_EXPORT)):
        with pytest.raises(UserError, match=f"transformer/{WEIGHTS} has changed since .* --denoiser"):
            merged(export, folder)
    assert merged(lora, folder, denoiser=str(toy_model() / "transformer")) == expected
    assert merged(lora, folder, base=str(model)) != expected
    assert "has changed since" in caplog.text

    merged(shutil.copytree(job.output.local_path(paths.FINAL_EXPORT), tmp_path / "unrecorded"), folder)
    assert "cannot be checked" in caplog.text
