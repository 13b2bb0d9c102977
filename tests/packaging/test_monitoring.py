"""The chart's PodMonitors, dashboard and alerts."""

import functools
import json
import re
import subprocess

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.chart import of_kind, rendered
from tests.harness.tools import ROOT, promtool
from vft.launch.machine import free_port
from vft.protocol.stages import Evaluation, Progress, RestartInPlace, Stage, Straggler
from vft_operator import metrics
from vft_trainer.supervisor import endpoint


@functools.cache
def monitored():
    switched_on = {"enabled": True, "labels": {"release": "monitoring"}}
    return rendered(alerts=switched_on, podMonitors=switched_on, dashboard=switched_on)


def dashboard():
    (config_map,) = (body for body in monitored() if "grafana_dashboard" in body["metadata"]["labels"])
    return json.loads(config_map["data"]["videofinetune.json"])


def metrics_in(value):
    return {name.removesuffix("_bucket") for name in re.findall(r"\bvft_[a-z_]+", str(value))}


def served_by_the_operator():
    families = (family for family in metrics.REGISTRY.collect() if family.name.startswith("vft_"))
    return {family.name + ("_total" if family.type == "counter" else "") for family in families}


@functools.cache
def served_by_a_pod():
    progress = Progress(
        done=1,
        total=2,
        loss=1,
        seconds_left=1,
        held_out=Evaluation(loss=1, clips="heldOut"),
        restart=RestartInPlace(count=1, cause="a hang", saved=0),
        straggler=Straggler(rank=0, pod=0, slowdown=2),
        gpu_time={"training": 1},
    )
    endpoint.serve(lambda: progress, lambda: None, Stage.TRAIN, ("127.0.0.1", port := free_port()))
    text = urllib3.request("GET", f"http://127.0.0.1:{port}/metrics").data.decode()
    return {family.name for family in text_string_to_metric_families(text)}


def test_the_docs_list_every_metric_and_the_dashboard_and_the_alerts_use_no_other():
    served = served_by_the_operator() | served_by_a_pod()
    assert metrics_in(re.findall(r"`vft_\w+`", (ROOT / "docs/install.md").read_text())) == served
    assert metrics_in([dashboard(), of_kind("PrometheusRule", monitored())]) <= served


def test_a_run_pod_cannot_pass_off_a_metric_as_the_operators():
    _, runs = of_kind("PodMonitor", monitored())
    (rule,) = runs["spec"]["podMetricsEndpoints"][0]["metricRelabelings"]
    kept = {
        name for name in served_by_the_operator() | served_by_a_pod() if re.fullmatch(rule["regex"], name)
    }
    assert (rule["action"], kept) == ("keep", served_by_a_pod())


def test_they_are_optional_and_have_the_labels_by_which_they_are_found():
    usual = [(body["kind"], body["metadata"]["name"]) for body in rendered()]
    added = [body for body in monitored() if (body["kind"], body["metadata"]["name"]) not in usual]
    assert sorted(body["kind"] for body in added) == [
        "ConfigMap",
        "PodMonitor",
        "PodMonitor",
        "PrometheusRule",
    ]
    assert {body["metadata"]["labels"]["release"] for body in added} == {"monitoring"}


def test_the_operator_and_the_runs_of_served_namespaces_are_scraped():
    operator, runs = (body["spec"] for body in of_kind("PodMonitor", monitored()))
    assert operator["selector"] == of_kind("Deployment", monitored())[0]["spec"]["selector"]
    assert operator["podMetricsEndpoints"] == [{"port": "metrics", "honorLabels": True}]
    (scrape,) = runs["podMetricsEndpoints"]
    assert (scrape["port"], scrape.get("honorLabels")) == ("progress", None)
    assert runs["namespaceSelector"] == {"any": True}
    _, chosen = of_kind("PodMonitor", rendered(namespaces=["a", "b"], podMonitors={"enabled": True}))
    assert chosen["spec"]["namespaceSelector"] == {"matchNames": ["a", "b"]}


def check_with_prometheus(folder, series, cases):
    """`series` has values a minute apart. `cases` has queries, with what each must give after an hour."""
    if not promtool():
        pytest.skip("needs promtool")
    (rule,) = of_kind("PrometheusRule", monitored())
    (folder / "rules.json").write_text(json.dumps(rule["spec"]))
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": "1h", "exp_samples": samples} for query, samples in cases.items()
        ],
    }
    (folder / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": [test]}))
    done = subprocess.run([promtool(), "test", "rules", folder / "test.json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def on(replica, metric, more=""):
    return f'{metric}{{namespace="default", pod="vft-operator-5d-{replica}", instance="{replica}"{more}}}'


LEADER_AND_STANDBY = {on("a", "vft_leader"): "1x60", on("b", "vft_leader"): "0x60"}
FAILOVER = {on("a", "vft_leader"): "1x52 0x7", on("b", "vft_leader"): "0x53 1x6"}
ERRORS = {
    on("a", "vft_pass_errors_total"): "0x40 1+1x6 stale",
    on("b", "vft_pass_errors_total"): "0x47 1+1x12",
}


@pytest.mark.release
@pytest.mark.parametrize(
    ("series", "firing"),
    [
        (LEADER_AND_STANDBY, None),
        (FAILOVER, None),
        ({}, "OperatorDown"),
        ({on("a", "vft_leader"): "1x50 stale", on("b", "vft_leader"): "0x60"}, "OperatorDown"),
        ({'vft_leader{namespace="tenant", pod="vft-operator-train-1"}': "1x60"}, "OperatorDown"),
        (LEADER_AND_STANDBY | {on("a", "vft_excluded_nodes"): "2x60"}, "NodeExcluded"),
        (FAILOVER | {on("a", "vft_excluded_nodes"): "2x60", on("b", "vft_excluded_nodes"): "0x60"}, None),
        (FAILOVER | {on("a", "vft_transitions_total", ', phase="Failed"'): "0x50 1x9"}, "RunFailed"),
        (LEADER_AND_STANDBY | {'vft_straggler_slowdown{rank="3"}': "1.5x60"}, "Straggler"),
        (LEADER_AND_STANDBY | ERRORS, "PassesFail"),
    ],
)
def test_the_alerts_are_right_with_a_standby(tmp_path, series, firing):
    samples = [{"labels": f'{{alertname="VideoFinetune{firing}"}}', "value": 1}] if firing else []
    check_with_prometheus(tmp_path, series, {'count by (alertname) (ALERTS{alertstate="firing"})': samples})


@pytest.mark.release
def test_the_dashboards_queries_count_a_run_once_across_a_failover(tmp_path):
    def gpu_seconds(replica):
        return (
            f'vft_gpu_seconds_total{{namespace="team", run="harbour", stage="train", instance="{replica}"}}'
        )

    series = LEADER_AND_STANDBY | {
        gpu_seconds("b"): "0+480x20 stale",
        gpu_seconds("a"): "_x20 9600+480x40",  # A new leader goes on from the status.
        on("a", "vft_runs", ', phase="Training"'): "1x60",
        on("b", "vft_runs", ', phase="Training"'): "1x60",
        'vft_stage_done{namespace="team", run="harbour", stage="train"}': "50x60",
        'vft_stage_total{namespace="team", run="harbour", stage="train"}': "100x60",
    }
    run = '{namespace="team", run="harbour"}'
    expected = {
        "Runs by phase": [{"labels": '{phase="Training"}', "value": 1}],
        "GPUs held": [{"labels": '{namespace="team", stage="train"}', "value": 8}],
        "GPU-hours by namespace": [{"labels": '{namespace="team"}', "value": 8}],
        "GPU-hours by run": [{"labels": run, "value": 8}],
        "Training progress": [{"labels": run, "value": 0.5}],
        "Operator replicas": [
            {"labels": on(replica, ""), "value": value} for replica, value in (("a", 1), ("b", 0))
        ],
    }
    cases = {}
    for panel in dashboard()["panels"]:
        query = re.sub(r"\$(namespace|run)", ".+", panel["targets"][0]["expr"]).replace("$__range", "2h")
        cases[f"round({query}, 0.5)"] = expected.get(panel["title"], [])
    check_with_prometheus(tmp_path, series, cases)
