"""`vft cache --collect` among files that are not the cache's."""

import os
import tarfile

import pytest

from tests.compatibility import release
from tests.harness.stored_runs import command, contents

HASH = "0123456789abcdef" * 2
ENTRIES = [
    f"v1/latents/{HASH}/81x480x832-tiled/{HASH}.safetensors",
    f"v1/latents/{HASH}/9x32x32/{HASH}.setback-300s.json",
    f"v1/latents/{HASH}/9x32x32/.{HASH}.safetensors.{HASH}.draft",
    f"v1/analyses/{HASH}.failure-300s.json",
    f"v1/models/{HASH}{HASH}",
    f"v1/scans/{HASH}/shards/{HASH}.parquet",
    f"v1/lists/{HASH}.claim",
]
FOREIGN = ["v1/captions/ferry.txt", "v1/models/mine.safetensors", f"v1/latents/{HASH}/notes.txt"]


def write_old_files(folder, keys):
    for key in keys:
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_text(key)
        os.utime(folder / key, (0, 0))


def test_a_folder_that_was_never_a_cache_is_refused(tmp_path):
    keys = [*FOREIGN, f"v1/models/{HASH}{HASH}", f"v1/captions/{HASH}/{HASH}.json"]
    write_old_files(tmp_path, keys)
    assert "is no cache" in command("cache", tmp_path, "--collect")
    assert set(contents(tmp_path)) == set(keys)


def test_a_cache_loses_only_its_own_files_and_none_through_a_link(tmp_path):
    cache, elsewhere = tmp_path / "cache", tmp_path / "elsewhere"
    write_old_files(cache, [*ENTRIES, *FOREIGN])
    (cache / "v1/lists/todo.json").write_text("[]")
    write_old_files(elsewhere, [f"{HASH}/{HASH}.safetensors"])
    (cache / "v1/texts").symlink_to(elsewhere)
    (link := cache / f"v1/analyses/{HASH}.npz").symlink_to("on-a-disk-that-is-not-mounted")
    assert "written by a run: 6 files" in command("cache", cache, "--collect")
    assert set(contents(cache)) == {*FOREIGN, "v1/lists/todo.json"}
    assert contents(elsewhere)
    assert link.is_symlink()


@pytest.mark.parametrize("released", [release.FIRST, release.SECOND], ids=lambda released: released.commit)
def test_all_that_a_release_cached_is_collected(released, tmp_path):
    with tarfile.open(released.fixtures) as tar:
        keys = {
            f"v1/{file.name.partition('/v1/')[2]}" for file in tar if "/v1/" in file.name and file.isfile()
        }
    write_old_files(tmp_path, keys)
    assert "Deleted" in command("cache", tmp_path, "--collect")
    assert not contents(tmp_path)
