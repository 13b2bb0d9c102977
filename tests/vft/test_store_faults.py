"""A real S3 server behind a proxy that misbehaves."""

import os
import time

import pytest

from tests.harness.proxy import CUT_SHORT, HANG_UP, THROTTLE, UNSUPPORTED
from vft.errors import Unavailable
from vft.spec import Storage
from vft.store import open_store
from vft.store import s3 as s3_store


@pytest.fixture
def beats():
    return []


@pytest.fixture
def store(s3, proxy, beats):
    storage = Storage(output="-", endpoint=proxy.endpoint)
    return open_store(f"{s3.new_bucket()}/root", storage, on_request=lambda: beats.append(time.monotonic()))


def use_everything(store, folder, size):
    content = os.urandom(size)
    (folder / "up").write_bytes(content)
    store.write("a", content)
    store.create("b", content)
    store.upload("c", folder / "up")
    store.download("c", folder / "down")
    with store.open(store.stat("b")) as file:
        assert store.read("a") == file.read() == (folder / "down").read_bytes() == content
    store.delete("a")
    assert {entry.key for entry in store.list()} == {"b", "c"}


@pytest.mark.parametrize("misdeed", [HANG_UP, THROTTLE, CUT_SHORT], ids=str)
def test_every_operation_outlasts_a_fault_and_shows_life_meanwhile(
    store, proxy, beats, tmp_path, monkeypatch, misdeed
):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    seen = []

    def mostly_broken(request):
        seen.append(request.command)
        return None if len(seen) % 7 == 0 else misdeed

    proxy.rule = mostly_broken
    use_everything(store, tmp_path, 1000)
    assert len(beats) >= len(seen) > 15


@pytest.mark.slow
def test_a_store_that_refuses_newer_checksums(store, proxy, tmp_path):
    def old_fashioned(request):
        modern = any("checksum" in name.lower() or "trailer" in name.lower() for name in request.headers)
        return UNSUPPORTED if modern or "?delete" in request.path else None

    proxy.rule = old_fashioned
    use_everything(store, tmp_path, 9 << 20)


def test_patience_ends(s3, proxy, monkeypatch):
    monkeypatch.setattr(s3_store, "BRIEF_SECONDS", 0)
    proxy.rule = lambda request: HANG_UP
    with pytest.raises(Unavailable, match=f"no answer from {proxy.endpoint}"):
        open_store(
            "s3://runs/a", Storage(output="-", endpoint=proxy.endpoint), patient=False
        ).check_writable()


@pytest.mark.slow
def test_a_listing_goes_on_past_its_first_page(store, s3):
    client, bucket = s3.client(), store.url().split("/")[2]
    for number in range(1001):
        client.put_object(Bucket=bucket, Key=f"root/{number}", Body=b"x")
    assert len({entry.key for entry in store.list()}) == 1001


def test_abandoned_multipart_uploads_are_discarded(store, s3):
    client, bucket = s3.client(), store.url().split("/")[2]
    for name in ("old", "new"):
        client.create_multipart_upload(Bucket=bucket, Key=f"root/steps/{name}")
    store.discard_unfinished("steps", lambda key: key == "steps/old")
    assert [upload["Key"] for upload in client.list_multipart_uploads(Bucket=bucket)["Uploads"]] == [
        "root/steps/new"
    ]
