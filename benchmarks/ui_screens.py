"""The first screen of `vft ui` in Chromium, for many runs and for a long one, from a store with latency."""

import contextlib
import subprocess
import sys
import time

from benchmarks.bucket import LATENCY, serve_bucket
from benchmarks.peak import peak_bytes
from benchmarks.rows import Row
from tests.harness import browser
from tests.harness.processes import eventually
from tests.harness.shown_runs import long_metrics
from tests.harness.stored_runs import StoredRun, contents
from vft.runs import paths, record_files
from vft.store import open_store

RUNS, STEPS = 1000, 100_000


def fill(bucket, folder):
    """Each run has a learning rate of its own, and the first has all the steps."""
    stored = StoredRun(open_store(str(folder / "run")), train={"steps": STEPS}).train(0.25).finish()
    files, run = contents(folder / "run"), stored.run
    for number in range(RUNS):
        spec = run.spec.but(train=run.spec.train.but(learning_rate=1e-6 * (number + 1)))
        own = files | {paths.RUN: record_files.to_json(run.but(spec=spec))}
        bucket.objects.update({f"runs/{number:04d}/{key}": content for key, content in own.items()})
    bucket.objects[f"runs/0000/{paths.METRICS}"] = long_metrics(STEPS)


@contextlib.contextmanager
def started(endpoint):
    command = [sys.executable, "-m", "vft", "ui", "s3://bench/runs", "--endpoint", endpoint]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.pid, server.stdout.readline().strip()
        finally:
            server.kill()


def seconds_until_shown(driver, url, selector):
    driver.get("about:blank")
    start = time.monotonic()
    driver.get(url)
    eventually(lambda: driver.find_elements("css selector", selector), seconds=600)
    return time.monotonic() - start


def measure(folder):
    with serve_bucket() as bucket, browser.chromium() as driver:
        fill(bucket, folder)
        bucket.latency = LATENCY
        with started(bucket.endpoint) as (pid, url):
            screens = {
                f"a run of {STEPS:,} steps": (url.replace("/?", "/run?run=0000&"), ".plot .js-line"),
                f"{RUNS:,} runs": (url, "#runs td"),
            }
            for subject, screen in screens.items():
                first, *later = (seconds_until_shown(driver, *screen) for _ in range(4))
                detail = f"{first:.1f} s before it is indexed"
                yield Row(f"vft ui, first screen of {subject}", sorted(later)[1], "s", detail, at_most=2)
            yield Row("  the server's peak memory", peak_bytes(pid) / 1e6, "MB", at_most=500)
