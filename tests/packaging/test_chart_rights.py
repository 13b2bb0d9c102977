"""The chart lets the operator do all that it does, and nothing else."""

import json
import os
import re
import sys

import pytest

from tests.compatibility.release import SECOND
from tests.harness.chart import CHART, REGISTRY, rendered, rights
from tests.harness.processes import running
from tests.harness.simulated_runs import end_pods, pods_of, status_with
from tests.harness.specs import manifest
from tests.harness.tools import ROOT
from vft.protocol.stages import Plan
from vft_operator.api import Kind

EVERY_FEATURE = {"operator": {"replicas": 2}}
INDIRECT_CALLS = {
    "kopf's watches": {
        (name, verb)
        for name in ("videofinetunes", "videofinetunesweeps", "jobs", "pods")
        for verb in ("list", "watch")
    },
    "the client library's election": {("leases", verb) for verb in ("get", "create", "update")},
    "Api.replace_status": {("videofinetunes/status", "update"), ("videofinetunesweeps/status", "update")},
    "calls whose kind is a variable": {
        ("workloads", "list"),
        ("services", "create"),
        ("videofinetunes", "create"),
        ("podgroups", "create"),
    },
}


def test_the_rights_are_the_operators_calls():
    source = "".join(path.read_text() for path in ROOT.glob("operator/vft_operator/**/*.py"))
    calls = re.findall(r"api\.(get|list|create|update|patch|delete)\w*\(\s*Kind\.(\w+)", source)
    needed = {(Kind[kind].value[1], verb) for verb, kind in calls}.union(*INDIRECT_CALLS.values())
    assert {kind.value[1] for kind in Kind} <= {resource for resource, _ in needed}
    assert {(resource, verb) for _, resource, verb in rights(rendered(**EVERY_FEATURE))} == needed


def test_chosen_namespaces_need_no_cluster_role():
    roles = [body for body in rendered(namespaces=["a", "b"]) if body["kind"].endswith("Role")]
    assert [(role["kind"], role["metadata"]["namespace"]) for role in roles] == [
        ("Role", name) for name in ("default", "a", "b")
    ]
    assert not any("secrets" in rule["resources"] for role in roles for rule in role["rules"])


@pytest.mark.parametrize(
    ("values", "may_read_nodes"),
    [
        ({"clusterObjects": False}, True),
        ({"namespaces": ["a"]}, False),
        ({"namespaces": ["a"], "clusterObjects": True}, True),
    ],
)
def test_nodes_are_read_only_where_the_chart_may_grant_it(values, may_read_nodes):
    found = rights(rendered(**values))
    on_nodes = {(None, "nodes", "get"), (None, "nodes", "list")} if may_read_nodes else set()
    assert {right for right in found if right[1] == "nodes"} == on_nodes
    (namespace,) = values.get("namespaces", [None])
    assert {
        (namespace, "jobs", "patch"),
        (namespace, "pods", "patch"),
        (namespace, "pods", "delete"),
    } <= found


@pytest.mark.release
@pytest.mark.parametrize("earlier", [{}, {"networkPolicy": {"enabled": True}}], ids=["defaults", "policy"])
def test_after_an_upgrade_the_operators_own_account_runs_a_gang_and_exclusions_stay(kube, tmp_path, earlier):
    if not SECOND.is_in_history():
        pytest.skip(f"needs commit {SECOND.commit}, which a shallow clone lacks")
    SECOND.check_out(tmp_path)

    def deploy(command, chart, *options, **values):
        kube(command, "vft", chart, "--values=-", *options, given=json.dumps(values), program="helm")

    deploy("install", tmp_path / "charts/videofinetune", "--skip-crds", image=REGISTRY, **earlier)
    kube("create", "configmap", "vft-excluded-nodes", "--from-literal=gpu-7=ECC")
    deploy("upgrade", CHART, "--reset-then-reuse-values", **EVERY_FEATURE)

    written = json.loads(kube.get("configmap", "vft-operator")["data"]["config.json"])
    # It must leave the runs of other tests alone.
    (tmp_path / "config.json").write_text(json.dumps(written | {"namespaces": [kube.namespace]}))
    login = json.loads(kube.config.read_text())
    login["users"][0]["user"] = {"token": kube("create", "token", "vft-operator").strip()}
    (tmp_path / "kubeconfig").write_text(json.dumps(login))
    env = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
    operator = [sys.executable, "-m", "vft_operator", tmp_path / "config.json"]
    with running(operator, tmp_path / "log", env=env | {"KUBECONFIG": str(tmp_path / "kubeconfig")}):
        kube.apply(manifest())
        end_pods(kube, "scan-1", plan=Plan())
        (pod,) = pods_of(kube, "train-2")
        assert "gpu-7" in str(kube.get("pod", pod)["spec"]["affinity"])
        end_pods(kube, "train-2")
        status_with(kube, phase="Succeeded")
    assert "forbidden" not in (tmp_path / "log").read_text().lower()
    assert kube.get("lease", "vft-operator")["spec"]["holderIdentity"]
    (policy,) = kube.get("networkpolicies")["items"]
    assert policy["metadata"]["ownerReferences"][0]["name"] == "harbour"

    kube("uninstall", "vft", program="helm")
    assert kube.get("configmap", "vft-excluded-nodes")["data"] == {"gpu-7": "ECC"}
    assert kube.get("vft", "harbour")["status"]["phase"] == "Succeeded"
