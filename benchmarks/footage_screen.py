"""The first screen of a large dataset in `vft ui`, in Chromium, against a store with latency."""

import contextlib
import os
import subprocess
import sys
import time
from datetime import UTC, datetime

import psutil
import urllib3

import tests.harness.environment  # noqa: F401
from benchmarks.bucket import LATENCY, serve_bucket
from benchmarks.peak import peak_bytes
from benchmarks.rows import Row
from benchmarks.scan import caption
from tests.harness.browser import chromium
from tests.harness.footage import shot, write_clip
from tests.harness.scanned_footage import example_of, store_scan
from tests.harness.ui import Tab
from vft import client
from vft.runs import footage_files, record_files
from vft.runs.footage_edits import Edit
from vft.spec import Bucket, Storage
from vft.store import open_store
from vft_trainer.decoding.media import Media

WINDOWS, IN_A_FILM, EDITS = 250_000, 100, 1000
_BUCKET = Bucket(frames=9, height=480, width=832)
_RUN = "s3://bench/runs/large"


def store_windows(folder, bucket):
    """Only the first film exists. It has more windows than the first screen."""
    storage = Storage(output="-", endpoint=bucket.endpoint)
    film = write_clip(folder / "film.mp4", shot(0, 120, height=720, width=1280), options={"crf": "28"})
    bucket.objects["films/0000.mp4"] = film.read_bytes()
    entry = open_store("s3://bench/films", storage).stat("0000.mp4")
    films = [Media(f"{n:04d}.mp4", entry.stamp, entry.size, entry.stamp) for n in range(WINDOWS // IN_A_FILM)]
    examples = [
        example_of(film, at / 8, caption(f"{film.key} {at}"), _BUCKET)
        for film in films
        for at in range(IN_A_FILM)
    ]
    store_scan(open_store(_RUN, storage), "s3://bench/films", examples)


def store_edits(bucket, windows):
    for version, window in enumerate(windows, start=1):
        edit = Edit(window=window.id, name=window.name, time=datetime.now(UTC), captions=[f"edit {version}"])
        bucket.objects[f"runs/large/{footage_files.edit(version)}"] = record_files.to_json(edit)


@contextlib.contextmanager
def started_ui(bucket):
    """Gives the process, and the address of the screen."""
    command = [sys.executable, "-m", "vft", "ui", "s3://bench/runs", "--endpoint", bucket.endpoint]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield (
                psutil.Process(process.pid),
                process.stdout.readline().strip().replace("/?", "/footage?run=large&"),
            )
        finally:
            process.terminate()


def megabytes(server):
    """The sum of the peaks of the server and of its decoders."""
    return sum(peak_bytes(process.pid) for process in (server, *server.children())) / 1e6


def seconds_until(tab, selector, count, start):
    """The page does the waiting, so that no polling competes with it for a core."""
    script = """
        const [selector, count, done] = arguments;
        const check = () => document.querySelectorAll(selector).length >= count && done();
        new MutationObserver(check).observe(document.body, { childList: true, subtree: true });
        check();
    """
    tab.driver.execute_async_script(script, selector, count)
    return time.monotonic() - start


def measure(folder):
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    with serve_bucket() as bucket:
        store_windows(folder, bucket)
        with started_ui(bucket) as (server, url):
            start = time.monotonic()
            assert (
                urllib3.request("GET", url.replace("?", "/windows?"), timeout=600).json()["total"] == WINDOWS
            )
            detail = f"{megabytes(server):.0f} MB"
            yield Row(f"Footage: indexing {WINDOWS:,} windows, once", time.monotonic() - start, "s", detail)
        footage = client.open_footage(_RUN, endpoint=bucket.endpoint)
        store_edits(bucket, footage.windows(limit=EDITS).windows)
        assert footage.windows().counts["edited"] == EDITS  # This machine has now seen them.

        bucket.latency = LATENCY
        with chromium() as driver, started_ui(bucket) as (server, url):
            tab, start = Tab(driver), time.monotonic()
            seconds = seconds_until(tab.open(url), ".window", 48, start)
            detail = f"a new server, {EDITS:,} edits"
            yield Row(f"Footage: first screen of {WINDOWS:,} windows", seconds, "s", detail, at_most=2)
            seconds = seconds_until(tab, ".picture img", 8, start)
            yield Row("Footage: its first 8 thumbnails, not cached", seconds, "s", "from 720p")
            seconds_until(tab, ".picture img", 48, start)
            start = time.monotonic()
            found = urllib3.request("GET", url.replace("?", "/windows?search=0001.mp4&"), timeout=60).json()
            assert found["total"] == IN_A_FILM
            yield Row("Footage: a search of all captions", time.monotonic() - start, "s")
            yield Row("Footage: peak memory, with the decoders", megabytes(server), "MB", at_most=500)
