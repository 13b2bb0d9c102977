"""report.html, in a real browser."""

import json

import numpy as np
import pytest

from tests.harness import browser, tools
from tests.harness.commands import vft
from tests.harness.processes import eventually
from vft.protocol.stages import Stage
from vft.report.page import Reporter
from vft.runs import paths
from vft_trainer.sampling import files

pytestmark = pytest.mark.slow

HOSTILE = '"><script>document.title="run"</script><img src=x onerror=alert(1)> {{ 7 * 7 }} é'


@pytest.fixture(scope="module")
def chromium():
    if not (browser.is_installed() or tools.can_install()):
        pytest.skip("needs Debian's chromium and chromium-driver, or root to install them")
    with browser.chromium() as driver:
        yield driver


def text_of(chromium, selector):
    return chromium.find_element("css selector", selector).text


def line_count(chromium, selector):
    """The most lines that the text of any such element takes."""
    script = """return [...document.querySelectorAll(arguments[0])].map(element => {
        const range = document.createRange();
        range.selectNodeContents(element);
        return range.getClientRects().length;
    })"""
    return max(chromium.execute_script(script, selector))


def all_videos_play(chromium):
    script = (
        "return [...document.querySelectorAll('video')].map(v => v.videoWidth > 0 && v.played.length > 0)"
    )
    return eventually(lambda: all(playing := chromium.execute_script(script)) and len(playing), seconds=30)


def test_it_opens_from_a_link_and_users_text_stays_text(s3_job, s3, clips, tmp_path, chromium):
    (clips / "<b onclick=x>.mp4").touch()
    job = s3_job.but(
        data={"source": str(clips), "maxRejectedPercent": 50, "triggerWord": "</pre><i>"},
        validation={"everySteps": 3, "prompts": [{"text": HOSTILE}], "rendering": {"steps": 2}},
    ).run()
    link = vft("report", job.output.url(), "--link", "--endpoint", s3.endpoint).stdout.strip()
    assert "X-Amz-Signature" in link
    chromium.get(link)
    assert chromium.title == "output: Succeeded"
    assert all_videos_play(chromium) == 3
    assert text_of(chromium, "#samples thead").split() == ["Base", "model", "Step", "3", "Step", "6"]
    assert len(chromium.find_elements("css selector", "video[controls]")) == 3
    assert "A presigned link to this page does not open them" in text_of(chromium, "#samples")
    assert text_of(chromium, "#samples tbody th") == HOSTILE
    assert job.json(paths.VERDICT)["reason"] in text_of(chromium, "#verdict")
    assert "<b onclick=x>.mp4 is empty" in text_of(chromium, "#dataset")
    assert text_of(chromium, "#evaluation h2") == "Loss on fixed training clips"
    assert len(chromium.find_elements("css selector", "#evaluation circle")) == 3
    assert "Redone steps 0s 0.0%" in text_of(chromium, "#time")
    assert "checkpoint and export" in text_of(chromium, "#checkpoints")
    assert not chromium.find_elements("css selector", "script, img, i, [onclick]")
    assert chromium.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert not chromium.get_log("browser")

    chromium.set_window_size(420, 900)
    assert chromium.execute_script(
        "const e = document.documentElement; return e.scrollWidth <= e.clientWidth"
    )
    assert line_count(chromium, "#samples .recommended") == 1
    chromium.get(job.output.link(f"{paths.samples(6)}/000.mp4", 60))
    assert all_videos_play(chromium) == 1


def test_it_tells_of_a_run_that_has_not_started_and_of_one_that_failed(job, tmp_path, chromium):
    job = job.but(train={"learningRate": 1e30}).prepare()
    chromium.get(vft("report", job.file(), tmp_path / "page.html").stdout.strip())
    assert (chromium.title, "2 used" in text_of(chromium, "#dataset")) == ("output: Pending", True)
    job.stage(Stage.TRAIN)
    chromium.get(job.output.link(paths.REPORT, 60))
    assert chromium.title == "output: Failed"
    assert "lower train.learningRate" in text_of(chromium, "#state")


def test_it_is_refreshed_while_the_gang_trains(s3_job, proxy):
    job, pages = s3_job.but(checkpoints={"everySteps": 1}).prepare(), []

    def hold_training_back(request):
        if request.command == "PUT" and "/step-00000002/" in request.path and not pages:
            eventually(lambda: job.output.present([paths.REPORT]))
            pages.append(job.output.read(paths.REPORT))

    proxy.rule = hold_training_back
    job.but(storage={"endpoint": proxy.endpoint}).stage(Stage.TRAIN)
    assert b"<title>output: Training</title>" in pages[0]


@pytest.mark.release
def test_a_long_run_shows_its_first_and_last_samples_and_some_between(job, chromium):
    validation = {"everySteps": 1, "prompts": [{"text": "a"}], "rendering": {"steps": 1}}
    page = Reporter(job.but(validation=validation, train={"steps": 9}).run().output).page().decode()
    assert (page.count("<video"), "Base model" in page, "<th>Step 9<" in page) == (8, True, True)
    assert "with 2 more steps" in page
    assert "Export deleted" not in page

    chromium.get(job.output.link(paths.REPORT, 60))
    for width in (420, 1200):
        chromium.set_window_size(width, 1400)
        assert {video.size["width"] for video in chromium.find_elements("css selector", "video")} == {220}
    chromium.find_elements("link text", "Full size")[-1].click()
    assert chromium.current_url == job.output.link(f"{paths.samples(9)}/000.mp4", 60)
    assert all_videos_play(chromium) == 1


@pytest.mark.release
def test_runs_are_compared_on_one_page(job, tmp_path, chromium):
    validation = {"everySteps": 2, "prompts": [{"text": HOSTILE}], "rendering": {"steps": 1}}
    job = job.but(validation=validation, train={"steps": 2})
    runs = [
        job,
        job.elsewhere("<i>").but(train={"steps": 3, "timesteps": {"max": 0.5}}),
        job.elsewhere("words").but(data={"triggerWord": HOSTILE}),
    ]
    answer = vft("compare", *(each.run().output.url() for each in runs), cwd=tmp_path)
    chromium.set_window_size(1200, 1400)
    chromium.get(answer.stdout.strip())
    warning = "The held-out losses of output and output-words cannot be ranked: they are on other clips"
    assert warning in answer.stderr
    assert [warning in each.text for each in chromium.find_elements("css selector", ".bad")] == [True]
    assert len(chromium.find_elements("css selector", "#evaluation polyline")) == 3
    assert len(chromium.find_elements("css selector", "#levels svg")) == 5
    assert set(text_of(chromium, "#settings tbody").splitlines()[1:]) == {
        "train.steps 2 3 2",
        "train.timesteps.max unset 0.5 unset",
        f"data.triggerWord unset unset {HOSTILE}",
    }
    assert text_of(chromium, "#samples thead") == "Base model Step 2 Last: steps 2, 3, 2"
    chromium.execute_script("document.querySelector('#samples').scrollIntoView()")  # They play when seen.
    assert all_videos_play(chromium) == 9
    chromium.set_window_size(420, 900)
    assert line_count(chromium, "#settings tr + tr th") == 1
    assert not chromium.find_elements("css selector", "script, img, i")
    assert not chromium.get_log("browser")
    chromium.find_elements("link text", "Full size")[5].click()
    assert chromium.current_url == runs[1].output.link(f"{paths.samples(3)}/000.mp4", 60)
    listed = json.loads(vft("list", tmp_path, "--json").stdout)["runs"]
    assert [run["heldOutMeasure"] for run in listed] == [1, 1, 2]


@pytest.mark.parametrize("has_sound", [True, False])
def test_a_preview_has_its_samples_sound(tmp_path, chromium, has_sound):
    tone = np.sin(np.arange(16000, dtype=np.float32) / 5)
    sound = files.Sound(np.stack([tone, tone]), 16000) if has_sound else None
    sample = files.Sample(np.zeros((8, 32, 32, 3), np.uint8), sound)
    (tmp_path / "a.mp4").write_bytes(files.preview(sample, 8)[1])
    chromium.get((tmp_path / "a.mp4").as_uri())
    video = chromium.find_element("css selector", "video")
    eventually(lambda: video.get_property("readyState") == 4)
    assert (video.get_property("webkitAudioDecodedByteCount") > 0) == has_sound
