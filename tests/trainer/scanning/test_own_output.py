"""A folder's scan passes over what our own commands have left in it, and over nothing else."""

import shutil

import pytest
from PIL import Image

from tests.harness.footage import plain, write_clip
from vft.runs import paths, record_files
from vft.runs.manifests import ExportManifest, Recipe, SamplesManifest, StoredFile
from vft.runs.run_record import load_run
from vft.spec.rendering import Rendering
from vft_trainer.commands import demo
from vft_trainer.commands.contact_sheet import draw_sheet
from vft_trainer.commands.toy.clips import moving_shapes, write_dataset
from vft_trainer.sampling.files import Sample, full_size

SAMPLE = "runs/first/samples/step-00000002/000.mp4"


@pytest.fixture
def folder(tmp_path):
    write_clip(tmp_path / "work/clips/a.mp4", plain(90), caption=None)
    return tmp_path / "work"


@pytest.fixture
def here(job, folder):
    """A job whose source holds its output and its cache. Any file would pass for a clip."""
    data = {"source": str(folder), "fallbackCaption": "a"}
    return job.but(data=data, storage={"output": str(folder / "runs/first")})


def scanned(job):
    examples, report = job.scan_dataset()
    assert report.problems == []
    return [each.path for each in examples], {each.ours: each.example for each in report.passed_over}


def rendered(frames):
    return full_size(Sample(plain(40, frames=frames)), 8)[1]


def test_all_that_our_commands_leave_is_passed_over_and_named(here, folder, toy_model):
    run = load_run(here.prepare().output)
    write_clip(folder / SAMPLE, plain(10), caption=None)
    for name in ("contact-sheet.png", "looks.jpg", "looks.webp", "looks.tiff", "looks.avif"):
        draw_sheet(run.spec, run.model, here.examples(), folder / name)
    (folder / "sample.mp4").write_bytes(rendered(9))
    (folder / "try.png").write_bytes(rendered(1))
    (folder / "lora").mkdir()
    (folder / "lora" / paths.MODEL_CARD).write_text("card")
    files = [StoredFile.of_content(b"card", paths.MODEL_CARD)]
    manifest = ExportManifest(step=2, files=files, recipe=Recipe.of(run))
    (folder / "lora" / paths.MANIFEST).write_bytes(record_files.to_json(manifest))
    shutil.copytree(toy_model() / "transformer", folder / "merged/transformer")
    write_dataset(folder / "vft-demo/clips", moving_shapes())
    shutil.copytree(toy_model(), folder / "vft-demo/model", ignore=shutil.ignore_patterns("*.model"))
    (folder / "vft-demo/job.yaml").write_text(demo._JOB)

    for job in (here, here.elsewhere("second").but(storage={"cache": str(folder / "another-cache")})):
        used, passed_over = scanned(job)
        assert used == ["clips/a.mp4"]
        assert "/v1/" in passed_over.pop("a cache")
        assert passed_over.pop("a run's output").startswith("runs/first/")
        assert passed_over == {
            "a contact sheet": "contact-sheet.png",
            "a sample": "sample.mp4",
            "an export": "lora/README.md",
            "a model's weights": "merged/transformer/config.json",
            "the demo": "vft-demo/clips/a-blue-disc-falls-down.mp4",
        }


def test_samples_are_known_without_their_run(here, folder):
    write_clip(folder / SAMPLE, plain(10), caption=None)
    manifest = SamplesManifest(step=2, rendering=Rendering(), samples=[])
    (folder / SAMPLE).with_name(paths.MANIFEST).write_bytes(record_files.to_json(manifest))
    assert scanned(here.elsewhere("second"))[0] == ["clips/a.mp4"]


def test_a_users_files_with_our_names_are_used(here, folder):
    names = ["run.mp4", "sample.mp4", "samples/step-00000002/000.mp4", "v1/latents/a.mp4"]
    for name in names:
        write_clip(folder / name, plain(10), caption=None)
    (folder / "run.json").write_text('{"caption": "a runner"}')
    Image.new("RGB", (64, 64)).save(folder / "contact-sheet.png")
    (folder / "kept.mp4").write_bytes(rendered(9))
    (folder / "kept.txt").write_text("a sample that has been given a caption")
    assert scanned(here)[0] == sorted([*names, "clips/a.mp4", "contact-sheet.png", "kept.mp4"])


@pytest.mark.parametrize("output", [".", "..", "clips"])
def test_clips_beside_a_run_are_used(here, folder, output):
    job = here.but(storage={"output": str((folder / output).resolve()), "cache": str(folder)}).prepare()
    assert scanned(job)[0] == ["clips/a.mp4"]


def test_what_a_table_or_the_source_names_is_used(here, folder):
    (folder / SAMPLE).parent.mkdir(parents=True)
    (folder / SAMPLE).write_bytes(rendered(9))
    (folder / "metadata.csv").write_text(f"video\n{SAMPLE}\n")
    assert scanned(here)[0] == [SAMPLE]
    for source in (folder / SAMPLE, (folder / SAMPLE).parent):
        assert scanned(here.but(data={"source": str(source)}))[0] == ["000.mp4"]
