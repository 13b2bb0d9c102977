"""Which stored files `vft ui` serves, and how."""

import boto3
import pytest

from tests.harness.shown_runs import SampledRun, picture
from vft.runs import paths
from vft.ui import files

SECRET = b"not for the browser"
STEP = paths.samples(1)


def sample(place, file, **options):
    return place.served.get("/samples/file", run=options.pop("run", "a"), step=1, file=file, **options)


def test_ranges_give_their_bytes_and_a_long_one_comes_in_parts(place, monkeypatch):
    monkeypatch.setattr(files, "_PIECE_BYTES", 100)
    content = bytes(range(250))
    place.store.write(f"a/{STEP}/000.mp4", content)
    for wanted, (start, end) in {
        "10-19": (10, 20),
        "240-": (240, 250),
        "-5": (245, 250),
        "0-": (0, 100),
    }.items():
        answer = sample(place, "000.mp4", headers={"Range": f"bytes={wanted}"})
        assert (answer.status, answer.data) == (206, content[start:end])
        assert answer.headers["Content-Range"] == f"bytes {start}-{end - 1}/250"
    assert sample(place, "000.mp4", headers={"Range": "bytes=250-"}).status == 416
    assert sample(place, "000.mp4", headers={"Range": "pages=1"}).data == content


@pytest.mark.release
def test_all_requests_share_one_client_of_the_store(bucket, monkeypatch):
    bucket.store.write(f"a/{STEP}/000.mp4", b"video")
    made, client = [], boto3.Session.client
    monkeypatch.setattr(
        boto3.Session, "client", lambda *given, **named: made.append(1) or client(*given, **named)
    )
    assert [sample(bucket, "000.mp4").data for _ in range(3)] == [b"video"] * 3
    assert len(made) == 1


@pytest.mark.parametrize("name", ["page.html", "drawing.svg", "manifest.json"])
def test_only_videos_and_pictures_are_served(folder, name):
    folder.store.write(f"a/{STEP}/{name}", b"<script>1</script>")
    assert "is no video or picture" in sample(folder, name).json()["message"]


def test_a_page_under_a_pictures_name_is_never_taken_for_a_page(folder):
    folder.store.write(f"a/{STEP}/000.png", b"<script>1</script>")
    headers = sample(folder, "000.png").headers
    assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == ("image/png", "nosniff")
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_no_name_and_no_link_leads_out_of_the_prefix(folder, tmp_path):
    outside = tmp_path / "outside" / STEP / "000.mp4"
    outside.parent.mkdir(parents=True)
    outside.write_bytes(SECRET)
    folder.store.write(f"a/{STEP}/000.mp4", b"inside")
    (tmp_path / "runs/a" / STEP / "out.mp4").symlink_to(outside)
    (tmp_path / "runs/a" / STEP / "in.mp4").symlink_to("000.mp4")
    (tmp_path / "runs/linked").symlink_to(tmp_path / "outside")
    answers = [
        *(
            sample(folder, name)
            for name in ("out.mp4", str(outside), f"../../../../outside/{STEP}/000.mp4", "\0.mp4")
        ),
        *(sample(folder, "000.mp4", run=run) for run in ("linked", "../outside", str(tmp_path / "outside"))),
    ]
    assert [answer.status for answer in answers] == [403] * 7
    assert sample(folder, "in.mp4").data == b"inside"


def test_a_manifest_that_leads_elsewhere_is_damaged(folder):
    run = SampledRun(folder.store.within("a")).render(1, ending=".png")
    manifest = run.output.read(f"{STEP}/manifest.json").replace(b'"000-', b'"../../../../000-')
    run.output.write(f"{STEP}/manifest.json", manifest)
    shown = folder.served.get("/samples", run="a").data
    assert b"manifest.json is damaged" in shown
    assert b"/samples/file" not in shown


def test_a_condition_is_served_only_with_the_content_that_the_scan_pinned(folder, tmp_path):
    first = tmp_path / "first.png"
    first.write_bytes(picture(10))
    (tmp_path / "private.png").write_bytes(SECRET)
    run = SampledRun(folder.store.within("a"), prompts=[{"text": "a ferry", "image": str(first)}]).pin(first)

    def condition(file):
        return folder.served.get("/samples/condition", run="a", location=file)

    assert condition(first).data == picture(10)
    assert condition(tmp_path / "private.png").status == 403
    run.write_run(run.run.but(prompt_files={str(tmp_path / "private.png"): "sha256:0"}))
    assert "has changed since" in condition(tmp_path / "private.png").json()["message"]


def test_footage_is_found_from_the_job_files_folder_and_nothing_beside_it(folder, tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/ferry.mp4").write_bytes(b"ferry")
    (tmp_path / "private.mp4").write_bytes(SECRET)
    (tmp_path / "clips/link.mp4").symlink_to(tmp_path / "private.mp4")
    run = SampledRun(folder.store.within("a"), data={"source": "./clips/metadata.csv"})
    run.write_run(run.run.but(spec=run.run.spec.but(storage=run.run.spec.storage.but(output="./runs/a"))))
    served = {
        name: folder.served.get("/samples/footage", run="a", file=name)
        for name in ("ferry.mp4", "../private.mp4", "link.mp4")
    }
    assert [answer.status for answer in served.values()] == [200, 403, 403]
    assert served["ferry.mp4"].data == b"ferry"
