"""`vft delete` among links, copies and a user's files."""

import json
import shutil
import subprocess

import pytest

from tests.harness.stored_runs import StoredRun, command, contents
from vft.runs import paths, record_files
from vft.store import open_store


@pytest.fixture
def stored(tmp_path):
    return StoredRun(open_store(str(tmp_path / "run"))).train(0.3, 0.2, 0.1).finish()


def move_and_link(path, target):
    target.parent.mkdir(exist_ok=True)
    path.symlink_to(shutil.move(path, target))


def forget_run_ids(folder):
    """Makes the manifests those of the releases."""
    for file in folder.rglob(paths.MANIFEST):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"runId": None}))


@pytest.fixture(params=["today's", "a release's"])
def on_two_disks(request, stored, tmp_path):
    for folder in (paths.CHECKPOINTS, paths.EXPORTS):
        move_and_link(tmp_path / "run" / folder, tmp_path / "disk" / folder)
    if request.param == "a release's":
        forget_run_ids(tmp_path / "disk")
    return stored


def test_a_run_takes_its_own_files_on_another_disk_with_it(on_two_disks, tmp_path):
    (tmp_path / "disk/exports/notes.txt").write_text("mine")
    command("delete", tmp_path / "run", "--yes")
    assert list(contents(tmp_path)) == ["disk/exports/notes.txt"]


@pytest.mark.parametrize("is_scanned", [False, True], ids=["just copied", "scanned since"])
def test_a_copy_leaves_what_it_shares_with_the_original(on_two_disks, tmp_path, is_scanned):
    before = contents(tmp_path)
    subprocess.run(["cp", "-r", tmp_path / "run", tmp_path / "copy"], check=True)
    if is_scanned:
        on_two_disks.scanned_at(open_store(str(tmp_path / "copy")))
    shown = command("delete", tmp_path / "copy", "--yes")
    assert contents(tmp_path) == before
    assert "behind the links checkpoints, exports" in shown


@pytest.mark.parametrize("options", ["-r", "-rl", "-rs"], ids=["bytes", "hard links", "symbolic links"])
def test_a_copy_of_each_file_goes_without_the_original(stored, tmp_path, options):
    before = contents(tmp_path)
    subprocess.run(["cp", options, tmp_path / "run", tmp_path / "copy"], check=True)
    command("delete", tmp_path / "copy", "--yes")
    assert (contents(tmp_path), list((tmp_path / "copy").iterdir())) == (before, [])


@pytest.mark.parametrize("folder", [paths.FINAL_EXPORT, paths.checkpoint(1), paths.ATTEMPTS])
def test_what_was_moved_to_an_archive_stays(stored, tmp_path, folder):
    move_and_link(tmp_path / "run" / folder, tmp_path / "archive/kept")
    before = contents(tmp_path / "archive")
    command("delete", tmp_path / "run", "--yes")
    assert (contents(tmp_path / "archive"), contents(tmp_path / "run")) == (before, {})


@pytest.mark.parametrize("target", ["other/exports", "disk/exports"])
def test_a_link_to_another_runs_exports_is_not_followed(stored, tmp_path, target):
    StoredRun(open_store(str(tmp_path / "other"))).train(0.5).finish()
    if target == "disk/exports":
        move_and_link(tmp_path / "other/exports", tmp_path / target)
    else:
        forget_run_ids(tmp_path / "other")
    shutil.rmtree(tmp_path / "run/exports")
    (tmp_path / "run/exports").symlink_to(tmp_path / target)
    before = contents(tmp_path / target)
    command("delete", tmp_path / "run", "--yes")
    assert contents(tmp_path / target) == before


def test_a_link_to_a_whole_run_is_no_copy_of_it(stored, tmp_path):
    (tmp_path / "latest").symlink_to("run")
    before = contents(tmp_path)
    assert f"is a link to {tmp_path / 'run'}" in command("delete", tmp_path / "latest", "--yes")
    assert contents(tmp_path) == before


def test_files_that_such_a_run_never_writes_stay(stored, tmp_path):
    merged = ["config.json", paths.weights_index(paths.WEIGHTS_STEM)]
    foreign = {f"{paths.FINAL_EXPORT}/transformer/{name}" for name in merged}
    foreign |= {"wandb/files/notes.txt", "compiler-cache/v1/mine.bin"}
    for key in foreign:
        stored.output.write(key, b"mine")
    command("delete", tmp_path / "run", "--yes")
    assert set(contents(tmp_path / "run")) == foreign


def test_one_checkpoint_is_freed_but_not_the_one_that_a_run_goes_on_from(stored, tmp_path):
    before = set(contents(tmp_path))
    assert "Deleted 3 files" in command("delete", tmp_path / "run", "--step", 1, "--yes")
    assert set(contents(tmp_path)) == {key for key in before if paths.checkpoint(1) not in key}
    assert "it has those of 2, 3" in command("delete", tmp_path / "run", "--step", 1, "--yes")
    stored.output.delete(paths.RESULT)
    assert "goes on from" in command("delete", tmp_path / "run", "--step", 3, "--yes")
    command("delete", tmp_path / "run", "--step", 2, "--yes")
    assert record_files.committed(stored.output, paths.CHECKPOINTS) == [3]
