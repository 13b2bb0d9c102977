"""The screen Samples: which samples a grid has, and that they play in step."""

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

from tests.harness.footage import add_sound, numbered, numbers_of, tone, write_clip
from tests.harness.processes import eventually
from tests.harness.shown_runs import MARKUP, SampledRun, picture
from vft.client.browsing import samples
from vft.client.browsing.prefix import Prefix
from vft.client.browsing.sample_grid import View, grid_of
from vft.client.browsing.shown_run import read_each
from vft.runs import paths
from vft.runs.scores import Scores
from vft.runs.verdict import RunVerdict

_STRIPES = """
return [...document.querySelectorAll(arguments[0])].map((video) => {
  if (video.seeking || video.readyState < 2) return null;
  const context = new OffscreenCanvas(64, 1).getContext("2d");
  context.drawImage(video, 0, 0, 64, 1);
  return [...context.getImageData(0, 0, 64, 1).data].filter((_, at) => at % 4 === 0);
});
"""


def frames_shown(tab, selector="#grid td video"):
    """The number that each video's pixels show."""
    rows = tab.run(_STRIPES, selector)
    return None if None in rows else numbers_of(np.array(rows)[:, None, :, None])


def laid_out(folder, names, view):
    grid = grid_of(read_each(Prefix(folder.store.url()), names, samples.SampledRun.of)[0], view)
    cells = [
        [cell and (cell.run.name, cell.step, cell.seed, cell.strength) for cell in row.cells]
        for row in grid.rows
    ]
    return grid.headings, cells


def test_the_columns_are_steps_seeds_strengths_or_runs(folder):
    prompts = ["a ferry", {"text": "a gull", "seed": 7}]
    first = SampledRun(folder.store.within("a"), prompts=prompts, seeds=(0, 1), strengths=(0.5, 1))
    first.render(0, 1, 2, ending=".png").output.write(
        paths.VERDICT, RunVerdict(recommended=1, reason="").to_json()
    )
    SampledRun(folder.store.within("b")).render(0, 3, ending=".png")
    assert laid_out(folder, ["a"], View("step", [0, 2], seed=1, strength=0.5)) == (
        ["Base model", "Step 2"],
        [[("a", 0, 1, 1), ("a", 2, 1, 0.5)], [("a", 0, 7, 1), ("a", 2, 7, 0.5)]],
    )
    assert laid_out(folder, ["a"], View("seed", at="recommended")) == (
        ["Seed 0", "Seed 1", "Seed 7"],
        [[("a", 1, 0, 1), ("a", 1, 1, 1), None], [None, None, ("a", 1, 7, 1)]],
    )
    assert laid_out(folder, ["a"], View("strength"))[1][0] == [("a", 2, 0, 0.5), ("a", 2, 0, 1)]
    assert laid_out(folder, ["a", "b"], View("run")) == (
        ["a", "b"],
        [[("a", 2, 0, 1), ("b", 3, 0, 1)], [("a", 2, 7, 1), None]],
    )
    assert laid_out(folder, ["a", "b"], View("step", [2, 3]))[1][:2] == [
        [("a", 2, 0, 1), None],
        [None, ("b", 3, 0, 1)],
    ]


def test_a_damaged_step_or_run_is_a_message_beside_the_other_samples(folder):
    SampledRun(folder.store.within("a")).render(1, 2, ending=".png")
    folder.store.write(f"a/{paths.samples(1)}/manifest.json", b"[")
    shown = folder.served.get("/samples", run=["a", "typo"], across="step").data.decode()
    assert ("manifest.json is damaged" in shown, "typo holds no run" in shown) == (True, True)
    assert shown.count('class="sample"') == 1


def test_samples_step_frame_by_frame_each_at_its_own_rate(place, tab):
    for name, fps in (("slow", 4), ("fast", 8)):
        SampledRun(place.store.within(name), data={"fps": fps}).render(1)
    tab.open(place.served.url("/samples", run=["slow", "fast"]))
    tab.until(lambda: tab.find("#transport").is_displayed())
    tab.find("#scrubber").send_keys(Keys.END, Keys.HOME)
    for key, frames in [
        (".", [0, 1]),
        (".", [1, 2]),
        (".", [1, 3]),
        (",", [1, 2]),
        (Keys.END, [8, 8]),
        (".", [0, 0]),
    ]:
        tab.press(key)
        tab.until(lambda frames=frames: frames_shown(tab) == frames)
    assert tab.texts("#position") == ["Frame 1 of 9 · 0.00 s"]
    assert tab.errors() == []


@pytest.mark.release
def test_samples_play_in_step_through_loops_and_after_one_falls_behind(place, tab):
    SampledRun(place.store.within("a"), seeds=(0,), prompts=("a ferry", "a gull")).render(1, 2, 3)
    tab.open(place.served.url("/samples", run="a"))
    seen = set()

    def all_show_one_frame():
        if (frames := frames_shown(tab)) and len(set(frames)) == 1:
            seen.add(frames[0])
        return len(seen) >= 6

    tab.until(all_show_one_frame)
    tab.run("arguments[0].currentTime = (arguments[0].currentTime + 0.6) % 1", tab.all("video")[1])
    seen.clear()
    tab.until(all_show_one_frame)
    tab.press(" ")
    tab.until(lambda: frames_shown(tab) == [int(tab.find("#scrubber").get_attribute("value"))] * 6)
    assert tab.texts("#play") == ["Play"]


@pytest.mark.release
def test_a_sample_opens_with_its_sound_conditions_scores_and_nearest_window(place, tab, tmp_path):
    write_clip(tmp_path / "clips/long & <odd>.mp4", numbered(40))
    add_sound(sounding := write_clip(tmp_path / "sound.mp4", numbered(9)), tone(440, seconds=9 / 8))
    (first := tmp_path / "first.png").write_bytes(picture(200))
    run = SampledRun(
        place.store.within("a"),
        prompts=[{"text": MARKUP, "image": str(first)}],
        data={"source": str(tmp_path / "clips")},
    )
    scores = Scores(motion=0.25, nearest="long & <odd>.mp4#t=2.5", faults=["copy"])
    run.pin(first).render(1, 2, content=lambda *_: sounding.read_bytes(), scores=lambda *_: scores)
    tab.open(place.served.url("/samples", run="a"))
    tab.until(lambda: tab.find("#transport").is_displayed())
    assert tab.texts(".prompt") == [MARKUP]
    ActionChains(tab.driver).move_to_element(tab.all(".sample")[1]).send_keys("m").perform()
    assert [video.get_property("muted") for video in tab.all("video")] == [True, False]
    tab.until(lambda: tab.all("video")[1].get_property("webkitAudioDecodedByteCount"))
    tab.find("#scrubber").send_keys(Keys.END, Keys.HOME, Keys.RIGHT, Keys.RIGHT)
    tab.find(".sample").send_keys(Keys.ENTER)
    tab.until(lambda: frames_shown(tab, "#closer video") == [2, 22])
    assert tab.texts("#closer :is(h2, .badge, tr)") == [MARKUP, "Copies footage", "Motion\t0.25"]
    assert tab.find("#closer .conditions img").get_property("naturalWidth") == 32
    tab.press(".")
    tab.until(lambda: frames_shown(tab, "#closer video") == [3, 23])
    tab.press(Keys.ESCAPE)
    tab.until(lambda: frames_shown(tab) == [3, 3])
    assert tab.errors() == []


@pytest.mark.release
def test_pictures_come_in_pages_and_a_lost_file_is_a_message(place, tab):
    prompts = [f"prompt {number}" for number in range(14)]
    run = SampledRun(place.store.within("a"), prompts=prompts, seeds=(0, 5)).render(1, 2, ending=".png")
    run.output.delete(f"{paths.samples(2)}/013-seed-5-strength-1.png")
    tab.open(place.served.url("/samples", run="a"))
    assert (len(tab.all(".sample img")), tab.find("#transport").is_displayed()) == (24, False)
    tab.find("#seed").send_keys(Keys.DOWN)
    tab.until(
        lambda: "seed=5" in tab.driver.current_url and tab.run("return document.activeElement.id") == "seed"
    )
    tab.all("[name=page]")[1].click()
    tab.until(lambda: tab.texts(".prompt") == prompts[12:])
    assert "013-seed-5-strength-1.png does not exist" in tab.find(".unplayable").text


def test_a_damaged_verdict_is_named_on_each_screen_that_would_use_it(folder):
    SampledRun(folder.store.within("a")).render(1, 2, ending=".png").train(0.5).end_attempt()
    folder.store.write(f"a/{paths.VERDICT}", b"{")
    for screen in ("/samples", "/choose"):
        assert b"verdict.json is damaged" in folder.served.get(screen, run="a").data
    (row,) = eventually(lambda: folder.served.get("/runs").json().get("rows"))
    assert (row["run"], "verdict.json is damaged" in row["note"]) == ("a", True)
