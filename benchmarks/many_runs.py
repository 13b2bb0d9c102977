"""The operator with 5,000 resources on a real control plane. 500 have a pod on a node, and are polled.

A second operator takes over before the timing, so that the peak includes listing them all at once.
"""

import contextlib
import os
import statistics
import sys
import time
from collections import Counter

import kubernetes
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.peak import peak_bytes
from benchmarks.rows import Row
from tests.harness.kube import control_plane
from tests.harness.pools import config_with
from tests.harness.processes import eventually, running
from tests.harness.specs import manifest, spec_with
from tests.harness.tools import ROOT
from vft.protocol import names
from vft.protocol.stages import Stage
from vft_operator.api import Api, Kind

_RESOURCES, _ACTIVE, _NEWCOMERS = 5000, 500, 60
_IDLE_SECONDS = 70
"""Longer than the operator's slowest poll."""


def measure(folder):
    with cluster_in(folder) as (kube, api, start_operator):
        with start_operator() as operator:
            for number in range(_RESOURCES):
                _create(api, f"run-{number}", suspend=number >= _ACTIVE)
            eventually(lambda: _have_settled(api, "no nodes"), seconds=900)
            place_pods(kube, api)
            eventually(lambda: _have_settled(api, "Checking"), seconds=300)
            first_peak = peak_bytes(operator.pid)
        with start_operator() as operator:
            yield from rows_at_rest(kube, api, operator, f"{_RESOURCES:,}", earlier_peak=first_peak)


@contextlib.contextmanager
def cluster_in(folder):
    """Yields kubectl, the API, and a function that starts an operator."""
    (folder / "config.json").write_text(config_with().model_dump_json())
    with control_plane(folder) as kube:
        kube("apply", "--server-side", "-f", ROOT / "crds")
        kube("wait", "--for=condition=Established", "-f", ROOT / "crds")
        kubernetes.config.load_kube_config(str(kube.config))
        api = Api(kubernetes.client.Configuration.get_default_copy())
        env = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
        command = [sys.executable, "-m", "vft_operator", folder / "config.json"]
        env["KUBECONFIG"] = str(kube.config)
        yield kube, api, lambda: running(command, folder / "log", env=env)


def rows_at_rest(kube, api, operator, among, *, earlier_peak=0):
    before = _requests(kube)
    time.sleep(_IDLE_SECONDS)
    requests = _requests(kube) - before
    delays = [_seconds_to_its_job(api, f"new-{number}") for number in range(_NEWCOMERS)]
    megabytes = max(earlier_peak, peak_bytes(operator.pid)) / 1e6
    writes = sum(
        count
        for (verb, resource), count in requests.items()
        if resource in {names.PLURAL, names.SWEEP_PLURAL, "jobs", "services"}
        and verb not in {"GET", "LIST", "WATCH"}
    )
    yield Row(
        f"A new run's first Job among {among} (p95)",
        statistics.quantiles(delays, n=20)[-1],
        "s",
        f"median {statistics.median(delays):.2f} s",
        at_most=1,
    )
    yield Row("  the operator's peak memory", megabytes, "MB", at_most=500)
    yield Row(f"  writes in {_IDLE_SECONDS} idle seconds", writes, at_most=0)
    yield Row("  polls a second meanwhile", requests["LIST", "pods"] / _IDLE_SECONDS)


def _create(api, name, **changes):
    spec = spec_with(storage={"output": f"s3://runs/{name}"}, **changes)
    api.create(Kind.RUN, manifest(spec) | {"metadata": {"name": name, "namespace": "default"}})


def place_pods(kube, api):
    """On a node that no kubelet serves."""
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}
    binding = {"apiVersion": "v1", "kind": "Binding", "target": {"name": "node"}}
    bindings = [
        binding | {"metadata": {"name": pod["metadata"]["name"]}} for pod in api.list(Kind.POD, "default")
    ]
    kube("create", "-f", "-", given={"apiVersion": "v1", "kind": "List", "items": [node, *bindings]})


def _have_settled(api, message):
    time.sleep(10)
    statuses = [run.get("status", {}) for run in api.list(Kind.RUN, "default")]
    return all(each.get("phase") == "Suspended" or message in each.get("message", "") for each in statuses)


def _requests(kube):
    """By verb and resource, as the API server counts them, so that a write that changes nothing shows too."""
    lines = [
        line
        for line in kube("get", "--raw=/metrics").splitlines()
        if line.startswith("apiserver_request_total")
    ]
    counts = Counter()
    for family in text_string_to_metric_families("\n".join(lines)):
        for sample in family.samples:
            counts[sample.labels["verb"], sample.labels["resource"]] += sample.value
    return counts


def _seconds_to_its_job(api, name):
    time.sleep(0.25)
    start = time.monotonic()
    _create(api, name)
    while not api.get(Kind.JOB, "default", names.job_name(name, Stage.SCAN, 1)):
        assert time.monotonic() - start < 60
        time.sleep(0.01)
    return time.monotonic() - start
