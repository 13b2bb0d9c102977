"""A real S3 server behind a proxy that misbehaves."""

import errno
import itertools
import json
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.harness.environment import CREDENTIALS
from tests.harness.proxy import CUT_SHORT, HANG_UP, LOSE_ANSWER, THROTTLE, UNSUPPORTED
from vft.common import retry
from vft.common.errors import ExplainedError, Unavailable, UserError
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


@pytest.mark.parametrize(
    "misdeed", [HANG_UP, THROTTLE, CUT_SHORT, (400, "ThrottlingException"), (400, "SlowDown")], ids=str
)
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
    monkeypatch.setattr(retry, "BRIEF_SECONDS", 0)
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


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


def test_an_agent_for_credentials_may_be_away(store, monkeypatch, no_pauses):
    asked = itertools.count()

    class Agent(BaseHTTPRequestHandler):
        def do_GET(self):
            keys = dict(zip(("AccessKeyId", "SecretAccessKey"), CREDENTIALS.values(), strict=True))
            self.send_response(503 if next(asked) < 7 else 200)
            self.end_headers()
            self.wfile.write(json.dumps(keys | {"Token": "", "Expiration": "2100-01-01T00:00:00Z"}).encode())

    with HTTPServer(("127.0.0.1", 0), Agent) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in CREDENTIALS:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"http://127.0.0.1:{server.server_port}")
        store.write("a", b"x")
        server.shutdown()
    assert (store.read("a"), next(asked)) == (b"x", 8)


@pytest.mark.parametrize(
    ("first", "parts"), [(LOSE_ANSWER, 2), ((404, "NoSuchUpload"), 4)], ids=["done", "lost"]
)
def test_an_upload_that_the_store_no_longer_knows(store, proxy, tmp_path, first, parts):
    answers, sent = iter([first, *[(404, "NoSuchUpload")] * (first == LOSE_ANSWER)]), []

    def rule(request):
        sent.append(request.command)
        return next(answers, None) if request.command == "POST" and "uploadId" in request.path else None

    (tmp_path / "up").write_bytes(content := os.urandom(9 << 20))
    store.write("a", b"older")
    proxy.rule = rule
    store.upload("a", tmp_path / "up")
    assert (sent.count("PUT"), store.read("a")) == (parts, content)


def test_patience_counts_from_the_last_progress_and_no_part_moves_twice(
    store, proxy, tmp_path, monkeypatch, no_pauses
):
    """Each request gets through on its fifth try, and each try takes a minute: 45 in all."""
    tries, minutes = {}, itertools.count()
    clock = type("Clock", (), {"now": 0, "monotonic": staticmethod(lambda: clock.now)})

    def rule(request):
        clock.now, key = 60 * next(minutes), (request.command, request.path, request.headers["Range"])
        tries[key] = tries.get(key, 0) + 1
        return HANG_UP if tries[key] < 5 else None

    monkeypatch.setattr(retry, "time", clock)
    monkeypatch.setattr(s3_store, "_PART_BYTES", 5 << 20)
    monkeypatch.setattr(s3_store, "_PARTS_AT_ONCE", 1)
    (tmp_path / "up").write_bytes(content := os.urandom(11 << 20))
    proxy.rule = rule
    store.upload("a", tmp_path / "up")
    store.download("a", tmp_path / "down")
    assert ((tmp_path / "down").read_bytes(), set(tries.values())) == (content, {5})


def test_a_404_for_a_delete_is_no_failure(store, proxy):
    proxy.rule = lambda request: (404, "NoSuchKey") if request.command == "DELETE" else None
    assert store.check_writable()


def test_a_truncated_page_needs_no_token(store, proxy):
    def only_the_first(body):
        first, *others = re.findall(rb"<Contents>.*?</Contents>", body) or [b""]
        body = body.replace(b"".join([first, *others]), first)
        return body.replace(b"<IsTruncated>false", b"<IsTruncated>true") if others else body

    for key in "abc":
        store.write(key, b"x")
    proxy.rule = lambda request: only_the_first
    assert [entry.key for entry in store.list()] == ["a", "b", "c"]
    assert store.present(["a", "c", "d"]) == {"a", "c"}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((403, "RequestTimeTooSkewed"), "clock is too far"),
        ((403, "QuotaExceeded"), "over its quota"),
        ((400, "XMinioAdminBucketQuotaExceeded"), "over its quota"),
        ((403, "AccountProblem"), "403 AccountProblem"),
        ((403, "AccessDenied"), "access is denied"),
    ],
    ids=str,
)
def test_a_refusal_names_its_own_cause(store, proxy, answer, words):
    proxy.rule = lambda request: answer
    for request in (store.stat, store.read):
        with pytest.raises(ExplainedError, match=words):
            request("a")


@pytest.mark.parametrize(
    ("style", "start"),
    [("virtual", "https://runs.s3.example.com/a/b?"), ("path", "https://s3.example.com/runs/a/b?")],
)
def test_the_addressing_style_places_the_bucket(style, start):
    storage = Storage.model_validate(
        {"output": "-", "endpoint": "https://s3.example.com", "addressingStyle": style}
    )
    assert open_store("s3://runs/a", storage).link("b", 60).startswith(start)


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE], ids=os.strerror)
def test_a_volume_that_is_away_is_ridden_out(tmp_path, monkeypatch, no_pauses, number):
    def failing_at_first(real):
        calls = itertools.count()

        def call(path, *args, **kwargs):
            if "volume" in Path(path).parts and next(calls) % 5 == 0:
                raise OSError(number, os.strerror(number))
            return real(path, *args, **kwargs)

        return call

    for owner, name in [(Path, "open"), (Path, "stat"), (os, "scandir")]:
        monkeypatch.setattr(owner, name, failing_at_first(getattr(owner, name)))
    use_everything(open_store(str(tmp_path / "volume")), tmp_path, 1000)


@pytest.mark.parametrize(
    ("location", "endpoint"),
    [
        ("s3://key:hunter2/x@runs/a", None),
        ("https://example.com/a?X-Amz-Signature=hunter2", None),
        ("s3://runs/a", "http://me:hunter2@PROXY"),
        ("s3://runs/a", "me:hunter2@PROXY"),
    ],
)
def test_an_error_has_no_password_or_signature(proxy, monkeypatch, location, endpoint):
    monkeypatch.setattr(retry, "BRIEF_SECONDS", 0)
    proxy.rule = lambda request: HANG_UP
    endpoint = (endpoint or "http://PROXY").replace("PROXY", proxy.endpoint.removeprefix("http://"))
    with pytest.raises((UserError, Unavailable)) as caught:
        open_store(location, Storage(output="-").but(endpoint=endpoint), patient=False).read("a")
    assert "hunter2" not in str(caught.value)
