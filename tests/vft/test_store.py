"""One contract, held by a folder and by a real S3 server."""

import io
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from vft.common.errors import Stale, UserError
from vft.runs import record_files
from vft.runs.manifests import Manifest
from vft.runs.record_files import Damaged
from vft.runs.results import Result
from vft.spec import Storage
from vft.store import Missing, default_cache, open_store


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path, s3):
    if request.param == "folder":
        return open_store(str(tmp_path / "root"))
    return open_store(f"{s3.new_bucket()}/root/", Storage(output="-", endpoint=s3.endpoint))


@pytest.mark.parametrize("key", ["a", "deep/er/a.txt", "--ü ñ+%20&?#.mp4"])
def test_what_is_written_is_listed_and_read(store, key):
    store.write(key, b"content")
    assert [(entry.key, entry.size) for entry in store.list()] == [(key, 7)]
    assert store.read(key) == b"content"
    store.delete(key)
    store.delete(key)
    assert list(store.list()) == []


def test_a_listing_stays_inside_its_folder(store):
    for key in ["step/a", "step-2/b", "steps"]:
        store.write(key, b"")
    assert [entry.key for entry in store.list("step")] == ["step/a"]


def test_a_large_file_travels_whole_and_in_ranges(store, tmp_path):
    content = os.urandom(9 << 20)
    (tmp_path / "up").write_bytes(content)
    store.upload("big", tmp_path / "up")
    store.download("big", tmp_path / "down")
    assert [store.create("new", tmp_path / "up") for _ in range(2)] == [True, False]
    assert store.read("new") == content
    assert (tmp_path / "down").read_bytes() == content
    with store.open(store.stat("big")) as file:
        file.seek(-5, io.SEEK_END)
        assert (file.read(99), file.read()) == (content[-5:], b"")
        file.seek(1000)
        assert file.read(1 << 20) == content[1000 : 1000 + (1 << 20)]


def test_one_of_many_creators_wins(store):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: store.create("key", bytes([number])), range(8)))
    assert store.read("key") == bytes([won.index(True)])
    assert won.count(True) == 1


def test_identity_follows_content_alone(store):
    for key, content in {"a": b"one", "b": b"one", "c": b"two"}.items():
        store.write(key, content)
    a, b, c = (store.identity(e.key, e.stamp) for e in sorted(store.list(), key=lambda entry: entry.key))
    assert a == b != c
    assert {entry.stamp for entry in store.list()} == {store.stat(key).stamp for key in "abc"}


@pytest.mark.parametrize("content", [b"12345678", b"1"])
def test_a_range_is_never_read_from_other_content(store, content):
    store.write("a", b"abcdefgh")
    stamp = store.stat("a").stamp
    assert store.read_range("a", stamp, 2, 3) == b"cde"
    store.write("a", content)
    with pytest.raises(Stale, match="root/a has changed"):
        store.read_range("a", stamp, 2, 3)


def test_which_keys_are_present(store):
    for key in ["a/1", "a/10", "a/3", "b/1", "top"]:
        store.write(key, b"")
    assert store.present(["a/0", "a/1", "a/2", "a/3", "a/4", "b/1", "c/1", "top"]) == {
        "a/1",
        "a/3",
        "b/1",
        "top",
    }


@pytest.mark.parametrize("method", ["read", "stat", "download"])
def test_an_absent_file_is_missing(store, method, tmp_path):
    with pytest.raises(Missing, match="root/absent does not exist"):
        getattr(store, method)("absent", *([tmp_path / "copy"] if method == "download" else []))


def test_a_folder_follows_links_but_not_in_circles(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a").touch()
    (tmp_path / "root").mkdir()
    (tmp_path / "root/linked").symlink_to("../elsewhere")
    (tmp_path / "root/loop").symlink_to(".")
    assert [entry.key for entry in open_store(str(tmp_path / "root")).list()] == ["linked/a"]


@pytest.mark.parametrize(
    ("output", "cache"),
    [("s3://runs/a/b", "s3://runs/vft-cache"), ("/x/run/", "/x/vft-cache"), ("out", "vft-cache")],
)
def test_the_default_cache(output, cache):
    assert default_cache(output) == cache


def test_a_file_from_a_newer_release_is_refused_as_such(store):
    store.write("result.json", b'{"formatVersion": 2, "steps": []}')
    with pytest.raises(UserError, match="format version 2") as raised:
        record_files.load(store, "result.json", Result)
    assert not isinstance(raised.value, Damaged)


@pytest.mark.parametrize("path", ["../a", "/a", "a/../../b"])
def test_a_manifest_cannot_point_out_of_its_folder(store, path):
    store.write("m", b'{"step": 1, "files": [{"path": "%s", "size": 0, "sha256": ""}]}' % path.encode())
    with pytest.raises(Damaged, match=r"files\[0\].path"):
        record_files.load(store, "m", Manifest)
