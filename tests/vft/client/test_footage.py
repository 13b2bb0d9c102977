"""Looking at a run's windows, and editing them. tests/trainer/commands has the tables that come of it."""

import importlib.util
import io
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from tests.harness.footage import frames_of, numbered, numbers_of, write_clip
from tests.harness.scanned_footage import example_of, media_of, own_cache_folder, store_scan  # noqa: F401
from tests.harness.stored_runs import StoredRun, command, contents
from tests.harness.stored_sweeps import store_sweep
from vft.client import CaptionConflictError, UserError, list_footage, list_runs, open_footage
from vft.common.disk_cache import DiskCache
from vft.common.errors import Stale, Unavailable
from vft.runs import footage_files, paths
from vft.spec import Bucket
from vft.store import Missing, open_store

LARGE = Bucket(frames=9, height=64, width=64)


@pytest.fixture
def film(tmp_path):
    return write_clip(tmp_path / "films/a.mp4", numbered(48), rate=16)


@pytest.fixture
def scan(tmp_path, film):
    def store(*captions, **details):
        media = media_of(open_store(str(film.parent)), film.name)
        examples = [
            example_of(media, at / 2, caption, LARGE, held_out=at == 1) for at, caption in enumerate(captions)
        ]
        store_scan(open_store(str(tmp_path / "runs/first")), str(film.parent), examples, **details)
        return open_footage(tmp_path / "runs/first")

    return store


@pytest.fixture
def footage(scan):
    dropped = {"left_out": [("a.mp4#t=2.5", "is frozen")], "rejected": [("b.mp4", "is empty")]}
    return scan("a Café by day", "100% of a_ship", "a ship by night", **dropped)


def ids(footage):
    return [window.id for window in footage.windows().windows]


def names(footage, **query):
    return [window.name.removeprefix("a.mp4") for window in footage.windows(**query).windows]


def test_windows_are_searched_and_filtered_as_they_are_after_their_edits(footage):
    counts = {"all": 5, "kept": 3, "heldOut": 1, "leftOut": 1, "rejected": 1, "edited": 0}
    assert footage.windows().counts == counts
    assert names(footage, search="CAFE\u0301") == [""]
    assert names(footage, search="%") == names(footage, search="_") == names(footage, show="heldOut")
    assert names(footage, search="night ship") == ["#t=1"]
    assert names(footage, search="frozen") == ["#t=2.5"]
    assert names(footage, bucket="9x64x64", offset=2) == ["#t=1"]
    first, second, third, *_ = ids(footage)
    footage.set_captions(third, "a ferry")
    footage.leave_out(second)
    assert (names(footage, search="night"), names(footage, search="ferry")) == ([], ["#t=1"])
    assert names(footage, show="leftOut") == ["#t=0.5", "#t=2.5"]
    assert footage.windows().counts == counts | {"kept": 2, "heldOut": 0, "leftOut": 2, "edited": 2}
    footage.bring_back(second)
    footage.set_captions(third, None)
    assert footage.windows().counts == counts
    assert [edit.captions for edit in footage.history(third)] == [["a ferry"], []]
    assert footage.history(first) == []


def test_the_next_page_passes_over_no_window_when_edits_have_shortened_the_list(footage):
    for window in footage.windows(show="kept", limit=2).windows:
        footage.leave_out(window.id)
    assert names(footage, show="kept", after=window.id) == ["#t=1"]
    assert footage.windows(offset=10**30, limit=2).offset == 4


def test_a_clip_has_the_windows_own_frames_at_the_runs_rate(footage):
    _, _, third, left_out, rejected = ids(footage)
    assert numbers_of(frames_of(io.BytesIO(footage.clip(third).content))) == list(range(16, 34, 2))
    assert Image.open(io.BytesIO(footage.thumbnail(third).content)).size == (64, 64)
    assert numbers_of(frames_of(io.BytesIO(footage.clip(left_out).content))) == [40, 42, 44, 46]
    with pytest.raises(UserError, match=r"b\.mp4 has no file that can be shown"):
        footage.thumbnail(rejected)
    with pytest.raises(Missing, match="has no view 'lossMask'"):
        footage.clip(third, "lossMask")


def test_footage_that_has_changed_or_gone_is_not_shown_as_it_was(footage, film):
    first = ids(footage)[0]
    shown = footage.thumbnail(first)
    os.utime(film, (0, 0))
    assert footage.thumbnail(first) == shown
    write_clip(film, numbered(48)[::-1])
    with pytest.raises(Stale, match="has changed since it was scanned"):
        footage.thumbnail(first)
    film.unlink()
    with pytest.raises(Stale, match="has gone since it was scanned"):
        footage.clip(first)


def test_a_rejected_row_that_names_a_file_outside_the_footage_shows_nothing(scan, film, tmp_path):
    outside = shutil.copy(film, tmp_path / "private.mp4")
    footage = scan(
        "one", rejected=[(name, "lies outside") for name in ("../private.mp4", str(outside), "a.txt")]
    )
    for window_id in ids(footage)[1:]:
        with pytest.raises(UserError, match="has no file that can be shown"):
            footage.clip(window_id)


def test_writers_that_race_lose_no_edit_and_never_overwrite_a_caption_unseen(footage, tmp_path):
    first, second, *_ = ids(footage)
    others = [open_footage(tmp_path / "runs/first") for _ in range(8)]

    def edit(number):
        others[number].set_captions(first, f"free {number}")
        try:
            return others[number].set_captions(second, f"guarded {number}", replacing=0).captions
        except CaptionConflictError:
            return None

    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(edit, range(8)))
    assert footage.window(second).captions == winner
    assert sorted(edit.captions for edit in footage.history(first)) == [[f"free {n}"] for n in range(8)]


def test_edits_outlast_a_new_scan_even_one_that_lacks_their_window(scan):
    footage = scan("one", "two")
    footage.set_captions(ids(footage)[1], " my\town \n\n second ")
    scan("only")
    assert footage.windows().notes[0].startswith("The newest scan lacks 1 edited window.")
    scan("one", "other words")
    assert [window.captions for window in footage.windows().windows] == [["one"], ["my own", "second"]]


@pytest.mark.parametrize(
    ("caption", "cause"),
    [
        (" \n", "cannot be empty"),
        ("a\0b", "U\\+0000"),
        ("\x1b[31mred", "U\\+001B"),
        ("half \ud83d", "U\\+D83D"),
        ("é" * 40_000, "longer than"),
        ("a\n" * 257, "can have 256"),
        ("[trigger] waves", "no data.triggerWord"),
    ],
    ids=range(7),
)
def test_a_caption_that_a_scan_would_not_take_is_refused(footage, caption, cause):
    with pytest.raises(UserError, match=cause):
        footage.set_captions(ids(footage)[0], caption)
    assert footage.windows().version == 0


def test_a_damaged_edit_is_named_and_a_damaged_index_is_made_again(footage, tmp_path):
    first, second, *_ = ids(footage)
    footage.leave_out(first)
    (tmp_path / "runs/first" / footage_files.edit(1)).write_text("{")
    footage.leave_out(second)
    (index,) = (tmp_path / ".cache/videofinetune/footage-indexes").iterdir()
    index.write_bytes(b"?" * 5000)
    with pytest.raises(Unavailable, match="try again"):
        footage.windows()
    page = footage.windows(show="edited")
    assert ([window.id for window in page.windows], page.version) == ([second], 2)
    assert "edit-00000001.json is damaged" in page.notes[0]


def test_deleting_a_run_keeps_its_edits(footage, tmp_path):
    output = tmp_path / "runs/first"
    footage.leave_out(ids(footage)[0])
    for file in output.rglob("*"):
        os.utime(file, (0, 0))
    assert "and so will dataset/edits/edit-00000001.json" in command("delete", output, "--yes")
    assert list(contents(output)) == [footage_files.edit(1)]


def test_footage_is_found_wherever_runs_are_listed(tmp_path):
    store_sweep(open_store(str(tmp_path / "team/year/rates")), [0.5])
    StoredRun(open_store(str(tmp_path / "too/far/down/run")))
    for listed in (list_footage(tmp_path), list_runs(tmp_path)):
        assert [place.name for place in listed] == ["team/year/rates/trial-0"]


def test_what_has_no_windows_says_why(footage, tmp_path, monkeypatch):
    assert [place.name for place in list_footage(tmp_path)] == ["runs/first"]
    with pytest.raises(UserError, match="neither a run's output nor a folder that vft prepare wrote"):
        open_footage(tmp_path / "films")
    (tmp_path / "runs/first" / paths.EXAMPLE_LIST).rename(tmp_path / "runs/first" / paths.CANDIDATES)
    assert "not sealed yet" in footage.windows().notes[0]
    (tmp_path / "runs/first" / paths.CANDIDATES).unlink()
    with pytest.raises(UserError, match="has no windows yet"):
        footage.windows()
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(UserError, match=r"\[trainer\] extra"):
        open_footage(tmp_path / "runs/first")


@pytest.mark.release
def test_looking_and_editing_import_no_torch(footage, tmp_path):
    script = """
import sys
from vft.client import open_footage
footage = open_footage(sys.argv[1])
window = footage.windows().windows[0].id
footage.thumbnail(window), footage.clip(window), footage.measures(window), footage.set_captions(window, "new")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "runs/first"], check=True)
    assert footage.windows().windows[0].captions == ["new"]


def test_the_disk_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = DiskCache("test", most_bytes=350)
    folder = tmp_path / ".cache/videofinetune/test"
    for key in range(5):
        for file in folder.glob("*"):
            os.utime(file, (0, file.stat().st_mtime - 1))
        cache.find(0)
        cache.content(key, lambda: bytes(100))
    assert [key for key in range(5) if cache.find(key)] == [0, 3, 4]
    assert folder.stat().st_mode & 0o077 == 0
