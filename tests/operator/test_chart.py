import json
import re
import subprocess
import tomllib

import pytest
from ruamel.yaml import YAML

from tests.harness.processes import eventually
from tests.harness.specs import manifest
from tests.harness.tools import ROOT, programs
from vft.spec import Spec
from vft.stages import Stage
from vft.status import Status
from vft_operator.config import Config
from vft_operator.merge import merge
from vft_operator.render import render_job

CHART = ROOT / "charts/videofinetune"


def helm(*args, **values):
    values = {"image": {"registry": "registry.example.com/team/"}} | values
    command = [programs() / "helm", *args, CHART, "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(**values):
    done = helm("template", "vft", **values)
    assert done.returncode == 0, done.stderr
    return list(YAML(typ="safe").load_all(done.stdout))


def config(**values):
    (config_map,) = (body for body in rendered(**values) if body["kind"] == "ConfigMap")
    return Config.model_validate_json(config_map["data"]["config.json"])


def test_the_chart_passes_lint():
    assert "0 chart(s) failed" in helm("lint", "--strict").stdout


def test_the_defaults_are_an_h100_pool_and_this_version_of_the_trainer():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    defaults = config()
    assert defaults.trainer_image == f"registry.example.com/team/videofinetune-trainer:{version}"
    assert (defaults.default_pool, defaults.pools["h100"].gpus_per_node) == ("h100", 8)


def test_every_setting_of_a_pool_reaches_the_operator():
    pool = {
        "gpuResource": "amd.com/gpu",
        "gpusPerNode": 4,
        "perGpu": {"cpu": "1500m", "memory": "1Gi", "scratch": "2Gi"},
        "queue": "team",
        "volcanoQueue": "other",
        "placementTimeoutSeconds": 60,
        "health": {"minTeraflops": 500, "minGigabytesPerSecond": 100, "replaceStragglers": True}
        | {"exclusionHours": 0.5, "maxExcludedNodes": 1},
        "modelCache": {"persistentVolumeClaim": {"claimName": "models"}},
        "fabric": {
            "rdma": True,
            "resources": {"rdma/ib": "1"},
            "podTemplate": {"metadata": {"labels": {"a": "{{ b }}"}}},
        },
        "podTemplate": {"spec": {"priorityClassName": "high"}},
    }
    assert config(pools={"other": pool}).pools["other"].to_dict() == pool


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {}}, "Set image.registry"),
        ({"defaultPool": "a100"}, "defaultPool is a100"),
        ({"pools": {"h100": {"gpusPerNod": 8}}}, "gpusPerNod"),
        ({"pools": {"new": {}}}, "gpusPerNode"),
        ({"scan": {"memory": "4GB"}}, "/scan/memory"),
    ],
)
def test_wrong_values_are_refused(values, words):
    assert words in helm("template", "vft", **values).stderr


def test_chosen_namespaces_need_no_cluster_role():
    roles = [body for body in rendered(namespaces=["a", "b"]) if body["kind"].endswith("Role")]
    assert [(role["kind"], role["metadata"]["namespace"]) for role in roles] == [
        ("Role", name) for name in ("default", "a", "b")
    ]
    assert not any("secrets" in rule["resources"] for role in roles for rule in role["rules"])


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/pools/*.yaml")), ids=lambda path: path.name)
def test_the_example_pools_give_jobs_that_the_cluster_takes(kube, example):
    run = manifest()
    run["metadata"] |= {"namespace": kube.namespace, "uid": "1234"}
    pools = config(**YAML(typ="safe").load(example))
    job = render_job(run, Spec.model_validate(run["spec"]), Status(stage=Stage.TRAIN), pools)
    admitted = json.loads(kube("create", "--dry-run=server", "-o", "json", "-f", "-", given=job))
    limits = admitted["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert limits.keys() == {"nvidia.com/gpu", *pools.pools["h100"].fabric.resources}


def test_the_network_policy_and_the_alerts_are_optional(kube):
    def of_kind(kind, **values):
        return [body for body in rendered(**values) if body["kind"] == kind]

    assert of_kind("NetworkPolicy") == of_kind("PrometheusRule") == []
    scraper = {"podSelector": {"matchLabels": {"app": "prometheus"}}}
    (policy,) = of_kind(
        "NetworkPolicy", namespaces=[kube.namespace], networkPolicy={"enabled": True, "from": [scraper]}
    )
    kube("create", "--dry-run=server", "-f", "-", given=policy)
    assert policy["spec"]["ingress"][1]["from"][1] == scraper

    (alerts,) = of_kind("PrometheusRule", alerts={"enabled": True, "labels": {"release": "monitoring"}})
    assert alerts["metadata"]["labels"]["release"] == "monitoring"
    documented = (ROOT / "docs/install.md").read_text()
    for rule in alerts["spec"]["groups"][0]["rules"]:
        assert f"`{re.search(r'vft_[a-z_]+', rule['expr'])[0]}`" in documented


def test_helm_test_runs_the_doctor_on_a_whole_node_of_each_pool(kube):
    trainer = {
        "name": "trainer",
        "env": [{"name": "HOME", "value": "/tmp"}, {"name": "A", "value": "{{ b }}"}],
        "volumeMounts": [{"name": "driver", "mountPath": "/driver"}],
    }
    spec = {
        "containers": [trainer],
        "volumes": [{"name": "driver", "emptyDir": {}}],
        "nodeSelector": {"a": "b"},
    }
    template = {
        "metadata": {"labels": {"team": "video"}},
        "spec": spec | {"securityContext": {"runAsUser": 1000000}},
    }
    small = {"gpusPerNode": 4, "gpuResource": "amd.com/gpu"}
    pools = {"A100_80": small | {"podTemplate": template}, "bare": small, "cpu": {"gpusPerNode": 0}}
    pods = {body["metadata"]["name"]: body for body in rendered(pools=pools) if body["kind"] == "Pod"}
    changed, bare, cpu, default = pods.values()
    assert list(pods)[1:] == ["vft-doctor-bare", "vft-doctor-cpu", "vft-doctor-h100"]
    assert changed["spec"] == merge(bare["spec"], template["spec"]), (
        "as the operator lays it over a run's pod"
    )
    assert changed["metadata"]["labels"]["team"] == "video"
    for pod, gpus, limits in [
        (changed, 4, {"amd.com/gpu": 4}),
        (cpu, 0, None),
        (default, 8, {"nvidia.com/gpu": 8}),
    ]:
        (container,) = pod["spec"]["containers"]
        assert container["command"] == ["vft", "doctor", "--gpus", str(gpus)]
        assert container["resources"].get("limits") == limits
        assert pod["metadata"]["annotations"]["helm.sh/hook"] == "test"
        del pod["metadata"]["namespace"]
        kube("create", "--dry-run=server", "-f", "-", given=pod)  # The namespace is `restricted`.


def test_previews_get_a_priority_class_that_preempts_nothing():
    (made,) = (body for body in rendered() if body["kind"] == "PriorityClass")
    assert (config().preview_priority_class, made["preemptionPolicy"]) == (made["metadata"]["name"], "Never")
    assert config(namespaces=["a"]).preview_priority_class is None
    assert config(namespaces=["a"], clusterObjects=True).preview_priority_class
    assert config(clusterObjects=False).preview_priority_class is None


@pytest.mark.slow
def test_kubernetes_own_roles_cover_runs(kube):
    for role in (body for body in rendered() if body["kind"] == "ClusterRole"):
        kube.apply(role)
    for role in ("admin", "view"):
        kube("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}-user")

    def may(user, *what):
        return kube.attempt("auth", "can-i", *what, f"--as={user}-user").stdout == "yes\n"

    eventually(
        lambda: may("admin", "create", "vft") and may("admin", "list", "vft") and may("view", "get", "vft")
    )
    assert not may("view", "create", "vft")
    assert not may("admin", "update", "vft", "--subresource=status")
