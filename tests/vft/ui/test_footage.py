"""The screen Footage, in Chromium."""

import json

import pytest
from selenium.webdriver.common.keys import Keys

from tests.harness.footage import numbered, plain, shot, write_clip
from tests.harness.scanned_footage import example_of, media_of, own_cache_folder, store_scan  # noqa: F401
from tests.harness.specs import manifest
from vft import client
from vft.spec import Storage
from vft.store import open_store

MARKUP = '<img src=x onerror="document.title=1"> & </textarea>'
FILM = "<b>a & b?.mp4"


def store_run(films, output):
    """Sixty windows of one film, and a rejected clip."""
    media = media_of(films, FILM)
    examples = [example_of(media, at / 8, f"window {at}" if at else MARKUP) for at in range(60)]
    store_scan(output, films.url(), examples, rejected=[("gone.mp4", f"is {MARKUP}")])


@pytest.fixture
def folder(tmp_path):
    write_clip(tmp_path / "films" / FILM, numbered(70))
    store_run(open_store(str(tmp_path / "films")), open_store(str(tmp_path / "runs/first")))
    return tmp_path / "runs"


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.release)])
def served(request, folder, serve, tmp_path):
    if request.param == "folder":
        return serve(folder)
    s3 = request.getfixturevalue("s3")
    bucket, storage = s3.new_bucket(), Storage(output="-", endpoint=s3.endpoint)
    films = s3.put_folder(tmp_path / "films", f"{bucket}/films")
    store_run(open_store(films, storage), open_store(f"{bucket}/runs/first", storage))
    return serve(f"{bucket}/runs", endpoint=s3.endpoint)


def open_first_window(tab, served):
    tab.open(served.url("/footage")).find(".window")
    tab.press(Keys.ARROW_RIGHT)
    tab.press(Keys.ENTER)


def caption(tab):
    return tab.find("#caption").get_property("value")


def type_caption(tab, text):
    tab.press("e")
    tab.press(Keys.CONTROL, "a")
    tab.press(text)


def is_playing(tab):
    return tab.run("return document.getElementById('video').currentTime > 0")


def test_windows_are_watched_and_edited_by_keyboard_and_a_reload_loses_nothing(tab, served):
    open_first_window(tab, served)
    tab.until(lambda: is_playing(tab))
    assert (caption(tab), tab.texts("#name"), tab.texts(".words")[0]) == (MARKUP, [FILM], MARKUP)
    type_caption(tab, "=a ferry")
    tab.press(Keys.ENTER)
    tab.press(Keys.ARROW_RIGHT)
    tab.until(lambda: caption(tab) == "window 1")
    tab.press("x")
    tab.until(lambda: tab.texts("#toggle") == ["Bring back"])
    tab.driver.refresh()
    tab.until(lambda: tab.texts("#reason") == ["This window was left out by you."])
    tab.press(Keys.ESCAPE)
    tab.find("#shows [value=edited]").click()
    tab.until(lambda: tab.texts(".words") == ["=a ferry", "window 1"])
    tab.until(lambda: len(tab.all(".picture img")) == 2)
    assert tab.errors() == []


@pytest.mark.release
def test_search_and_pages_reach_every_window(tab, served):
    tab.open(served.url("/footage", run="first", show="kept")).find(".window")
    tab.press(Keys.ARROW_RIGHT)
    tab.press("x")
    tab.until(lambda: "Kept 59" in tab.texts("#shows button"))
    tab.press("]")
    tab.until(lambda: tab.texts(".words") == [f"window {at}" for at in range(48, 60)])
    tab.find("#shows [value=all]").click()
    tab.press("/")
    tab.press("GONE", Keys.ENTER)
    tab.until(lambda: tab.texts(".words") == [f"It is {MARKUP}."])
    tab.find(".open").click()
    tab.until(lambda: tab.texts("#trouble") == ["gone.mp4 has no file that can be shown"])


@pytest.mark.release
@pytest.mark.parametrize(("button", "kept"), [("#keep-mine", "mine"), ("#take-theirs", "theirs")])
def test_a_caption_from_another_server_is_never_overwritten_unseen(tab, serve, folder, button, kept):
    open_first_window(tab, serve(folder))
    tab.until(lambda: is_playing(tab))
    footage = client.open_footage(folder / "first")
    window = footage.windows().windows[0].id
    body = {"text": "theirs", "replacing": 0}
    assert serve(folder).post("/footage/captions", body, run="first", window=window).status == 200
    type_caption(tab, "mine")
    tab.until(lambda: tab.texts("#theirs") == ["theirs"])
    tab.driver.refresh()
    tab.until(lambda: tab.texts("#theirs") == ["theirs"])
    assert (caption(tab), footage.window(window).captions) == ("mine", ["theirs"])
    tab.find(button).click()
    tab.until(lambda: [caption(tab)] == footage.window(window).captions == [kept])
    tab.until(
        lambda: not tab.run("return sessionStorage.length") and not tab.find("#conflict").is_displayed()
    )


@pytest.mark.release
def test_text_that_is_typed_just_before_a_reload_is_saved(tab, serve, folder):
    open_first_window(tab, serve(folder))
    type_caption(tab, "in a hurry")
    tab.driver.refresh()
    footage = client.open_footage(folder / "first")
    tab.until(lambda: footage.windows().windows[0].captions == ["in a hurry"])
    tab.until(lambda: not tab.run("return sessionStorage.length"))


@pytest.mark.release
def test_prepared_footage_is_brought_back_and_saved_before_any_training(tab, serve, tmp_path, toy_model):
    write_clip(tmp_path / "films/a.mp4", shot(0, 9))
    write_clip(tmp_path / "films/black.mp4", plain((0, 0, 0)), caption="night")
    write_clip(tmp_path / "films/short.mp4", shot(1, 3))
    settings = {
        "model": {"source": str(toy_model())},
        "data": {"source": "./films", "leaveOut": ["black"]},
        "train": {"steps": 1},
        "compute": {"gpusPerNode": 0},
        "storage": {"output": "./output"},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(manifest(settings)))
    client.prepare(tmp_path / "job.yaml", tmp_path / "prepared.csv")
    served = serve(tmp_path)
    tab.open(served.url("/footage")).find(".window")
    _, black, short = tab.all(".window .toggle")
    short.click()
    tab.until(lambda: "short.mp4 cannot be brought back: it lasts" in tab.texts("#message")[0])
    black.click()
    tab.until(lambda: tab.texts(".words")[1] == "night")
    tab.find("#save").click()
    assert f'videoRoot: "{tmp_path}/films"' in tab.find("#tables[open] pre").text
    table = served.get("/footage/table", run="prepared.footage", name=tab.find("#tables a").text)
    assert [line.split(",")[1] for line in table.data.decode().splitlines()] == ["caption", "a clip", "night"]


def test_a_request_can_name_only_runs_windows_and_saved_tables(serve, folder, tmp_path):
    store_run(open_store(str(tmp_path / "films")), open_store(str(tmp_path / "elsewhere")))
    (folder / "link").symlink_to(tmp_path / "elsewhere")
    served = serve(folder)
    for run in ("../elsewhere", str(tmp_path / "elsewhere"), "link"):
        assert served.get("/footage/windows", run=run).status == 403
    for window in (FILM, "../../films/" + FILM, "é\0"):
        assert served.get("/footage/clip", run="first", window=window).status == 404
    assert served.get("/footage/table", run="first", name="../../run.json").status == 404


def test_a_prefix_without_footage_and_a_damaged_list_are_messages(serve, folder, tmp_path):
    assert b"No footage here yet" in serve(tmp_path / "films").get("/footage").data
    (folder / "first/dataset/samples.parquet").write_bytes(b"PAR1")
    answer = serve(folder).get("/footage/windows", run="first")
    assert (answer.status, "samples.parquet is damaged" in answer.json()["message"]) == (400, True)
