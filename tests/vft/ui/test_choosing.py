"""The screen Blind choice, its stored choices, and the table that comes of them."""

import csv
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from selenium.webdriver import Keys

from tests.harness.shown_runs import MARKUP, SampledRun, Viewer, picture, tagged
from vft.client import RunHandle
from vft.runs import paths
from vft.spec import Storage


def sampled(place, name="a", *steps, **settings):
    return SampledRun(place.store.within(name), **settings).render(*steps or (1, 2), ending=".png")


def table_of(place, viewer):
    key = viewer.table().removeprefix(f"{place.store.url()}/")
    rows = list(csv.DictReader(io.StringIO(place.store.read(key).decode("utf-8-sig"))))
    return rows, place.store.within(key.rpartition("/")[0])


def test_nothing_that_comes_with_a_pair_tells_its_steps_and_the_sides_vary(folder):
    sampled(folder, "a", 1111, 2222)
    viewer = Viewer(folder.served, run="a")
    lefts = set()
    for _ in range(24):
        pair = viewer.offer()
        assert set(pair) == {"remaining", "name", "prompt", "type", "fps", "conditions"}
        left, right = (viewer.side(pair, side) for side in ("left", "right"))
        headers = [{**answer.headers, "date": ""} for answer in (left, right)]
        assert headers[0] == headers[1]
        lefts.add(b"step 1111" in left.data)
    assert lefts == {True, False}
    folder.store.delete(f"a/{paths.samples(1111)}/000-seed-0-strength-1.png")
    failures = [viewer.side(pair, "left"), viewer.side(pair, "right"), viewer.choose(pair, "left")]
    assert [b"1111" in answer.data for answer in failures if answer.status != 200] == [False, False]


def test_the_tally_finds_the_preferred_checkpoint_and_outlasts_the_server(place):
    sampled(place, "a", 1, 2, 3, prompts=("a ferry", "a gull", "a quay"), seeds=range(3))
    viewer = Viewer(place.served, run="a")
    assert viewer.judge_all(lambda content: b"step 2" in content) == 27
    tally = Viewer(place.start(), run="a").tally()
    assert "You prefer Step 2, with 97% confidence" in tally
    assert re.search(r"Step 2 about 91% 18 0 0 Step 1 about 30% 0 9 9", tally)


def test_pairs_share_a_prompt_and_differ_in_only_the_checkpoint_or_only_the_seed(folder):
    sampled(folder, prompts=("a ferry", "a gull"), seeds=(0, 1), strengths=(0.5, 1))

    def pairs(**contest):
        viewer, found = Viewer(folder.served, run="a", **contest), []
        while (pair := viewer.offer([name for name, _ in found]))["remaining"]:
            tags = sorted(
                viewer.side(pair, side).data.partition(b" step ")[2].decode() for side in ("left", "right")
            )
            found.append((pair["name"], " / ".join(tags)))
        return sorted(tags for _, tags in found)

    assert pairs(between="seeds") == [f"2 seed 0 at 1 of {n} / 2 seed 1 at 1 of {n}" for n in (0, 1)]
    assert pairs(candidate=["1:0.5:a", "1:1:a"]) == [
        f"1 seed {seed} at 0.5 of {n} / 1 seed {seed} at 1 of {n}" for seed in (0, 1) for n in (0, 1)
    ]


def test_two_servers_lose_no_choice_and_a_pair_that_both_judged_counts_once(place):
    sampled(place, seeds=range(6))
    viewers = [Viewer(served, run="a") for served in (place.served, place.start())]
    offers = [(viewer, viewer.offer()) for viewer in viewers for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert {
            answer.status for answer in pool.map(lambda offer: offer[0].choose(offer[1], "left"), offers * 2)
        } == {204}
    assert len(list(place.store.list("a/choices/records"))) == 12
    distinct = 6 - viewers[0].offer()["remaining"]
    counts = re.search(r"about \d+% (\d+) (\d+) 0", viewers[0].tally())
    assert int(counts[1]) + int(counts[2]) == len(table_of(place, viewers[0])[0]) == distinct


def test_the_table_has_what_was_seen_though_the_samples_change_and_the_runs_are_deleted(place):
    runs = [sampled(place, name).train(0.5).finish() for name in "abc"]
    viewer = Viewer(place.served, run=["c", "b", "a"])
    viewer.judge_all(lambda content: [run.run.id.encode() in content for run in runs].index(True))
    assert "c: Step 2 leads" in viewer.tally()
    runs[2].render(2, ending=".png", content=lambda *_: picture(7))
    rows, choices = table_of(place, viewer)
    plans = [RunHandle(Storage(output=run.output.url()), endpoint=place.endpoint).delete() for run in runs]
    assert "and so will choices/" in plans[0].description
    assert {entry.key.split("/")[1] for entry in place.store.list()} == {"choices"}
    names = {run.run.id.encode(): name for run, name in zip(runs, "abc", strict=True)}
    owners = [
        "".join(
            name
            for column in ("chosen", "rejected")
            for run_id, name in names.items()
            if run_id in choices.read(row[column])
        )
        for row in rows
    ]
    assert sorted(owners) == ["ba", "ca", "cb"]


def test_a_sample_that_was_rendered_anew_since_it_was_shown_is_not_saved(folder):
    run = sampled(folder)
    viewer = Viewer(folder.served, run="a")
    pair = viewer.offer()
    run.render(2, ending=".png", content=lambda *_: picture(7))
    assert "rendered anew" in viewer.choose(pair, "left").json()["message"]
    assert list(folder.store.list("a/choices")) == []


def test_a_new_run_in_the_same_output_does_not_inherit_the_choices_and_a_copy_does(folder):
    run = sampled(folder)
    viewer = Viewer(folder.served, run="a")
    viewer.choose(viewer.offer(), "left")
    run.scanned_at(run.output)
    assert "Saved for a: 1 choice." in viewer.tally()
    sampled(folder)
    assert "Saved for a: 0 choices." in viewer.tally()


def test_identical_samples_are_no_pair(folder):
    SampledRun(folder.store.within("a")).render(1, 2, ending=".png", content=lambda *_: picture(7))
    assert Viewer(folder.served, run="a").offer() == {"remaining": 0}


def test_a_table_that_a_user_has_edited_stays_and_its_cells_are_no_formulas(folder):
    sampled(folder, prompts=["=1+1"])
    viewer = Viewer(folder.served, run="a")
    assert (
        "no sample has been preferred yet"
        in folder.served.post("/choose/table", {}, run="a").json()["message"]
    )
    viewer.choose(viewer.offer(), "right")
    first = viewer.table()
    assert viewer.table() == first
    folder.store.write(key := first.removeprefix(f"{folder.store.url()}/"), b"edited")
    assert [row["caption"] for row in table_of(folder, viewer)[0]] == ["'=1+1"]
    assert folder.store.read(key) == b"edited"


def test_a_pair_has_copies_of_its_conditions_or_is_left_out_of_the_table(folder, tmp_path):
    pictures = [tmp_path / f"{number}.png" for number in range(2)]
    for number, file in enumerate(pictures):
        file.write_bytes(picture(number))
    sampled(folder, prompts=[{"text": file.name, "image": str(file)} for file in pictures]).pin(*pictures)
    pictures[1].write_bytes(picture(99))
    viewer = Viewer(folder.served, run="a")
    viewer.judge_all(lambda content: content)
    pictures[0].unlink()
    (row,), choices = table_of(folder, viewer)
    assert (row["caption"], choices.read(row["first_frame"])) == ("0.png", picture(0))
    assert folder.served.post("/choose/table", {}, run="a").json()["leftOut"] == 1


def test_a_damaged_choice_is_named_and_one_of_a_newer_release_is_refused(folder):
    sampled(folder)
    viewer = Viewer(folder.served, run="a")
    viewer.choose(viewer.offer(), "left")
    (saved,) = folder.store.list("a/choices/records")
    assert json.loads(folder.store.read(saved.key))["formatVersion"] == 1
    folder.store.write(other := f"a/choices/records/{'0' * 32}.json", b"{")
    assert re.search("is damaged .* 1 choice", viewer.tally())
    folder.store.write(other, b'{"formatVersion": 2}')
    assert "upgrade it" in viewer.tally()


def test_a_link_does_not_take_choices_out_of_the_prefix(folder, tmp_path):
    sampled(folder)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "runs/a/choices").symlink_to(tmp_path / "elsewhere")
    viewer = Viewer(folder.served, run="a")
    assert viewer.choose(viewer.offer(), "left").status == 403
    assert list((tmp_path / "elsewhere").iterdir()) == []


def press(tab, key, *, progress):
    tab.find("#pair[aria-busy=false]")
    tab.press(key)
    tab.until(lambda: tab.texts("#progress") == [progress])


@pytest.mark.release
@pytest.mark.parametrize("ending", [".mp4", ".png"])
def test_choosing_by_keyboard_from_the_first_pair_to_the_table(place, tab, ending):
    SampledRun(place.store.within("a"), prompts=[MARKUP], seeds=range(3)).render(1111, 2222, ending=ending)
    tab.open(place.served.url("/choose", run="a"))
    press(tab, Keys.LEFT, progress="1 saved, 2 left")
    assert tab.texts("#prompt") == [MARKUP]
    assert not re.search(r"\b(1,?111|2,?222)\b", tab.find("#pair").get_attribute("outerHTML"))
    press(tab, "u", progress="3 left")
    assert list(place.store.list("a/choices/records")) == []
    source = tab.find("#right > *").get_attribute("src")
    preferred = Viewer(place.served).side({"name": source.split("/")[-2]}, "right").data
    press(tab, Keys.RIGHT, progress="1 saved, 2 left")
    press(tab, Keys.DOWN, progress="2 saved, 1 left")
    press(tab, "s", progress="2 saved, 0 left")
    assert "leads, but that may be chance" in tab.find("#finding").text
    tab.find("#export").click()
    tab.until(lambda: "preference: {}" in tab.find("#table-settings").text)
    (row,), choices = table_of(place, Viewer(place.served, run="a"))
    assert (choices.read(row["chosen"]), row["caption"]) == (preferred, MARKUP)
    tab.driver.refresh()
    tab.until(lambda: tab.texts("#progress") == ["1 left"])
    assert tab.errors() == []


@pytest.mark.release
def test_a_store_that_is_read_only_says_so_and_keeps_the_pair(bucket, s3, tab, monkeypatch):
    sampled(bucket)
    for name, value in s3.read_only_credentials().items():
        monkeypatch.setenv(name, value)
    tab.open(bucket.served.url("/choose", run="a"))
    press(tab, Keys.LEFT, progress="1 left")
    tab.until(lambda: re.match("This choice was not saved: .* access is denied", tab.find("#message").text))
    assert tab.texts("#progress") == ["1 left"]


@pytest.mark.release
def test_a_sample_that_does_not_play_cannot_be_judged(folder, tab):
    SampledRun(folder.store.within("a")).render(1, 2, content=lambda step, _: tagged(b"", f"{step}"))
    tab.open(folder.served.url("/choose", run="a"))
    press(tab, Keys.LEFT, progress="1 left")
    tab.until(lambda: "cannot be judged" in tab.find("#message").text)
    tab.until(lambda: tab.texts(".unplayable") == ["This browser cannot show the file."] * 2)
    assert list(folder.store.list("a/choices")) == []
