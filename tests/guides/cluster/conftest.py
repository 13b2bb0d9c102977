"""A cluster that has been set up by following docs/guides/team-install.md.

The control plane, Helm, the operator and MinIO are real. The nodes run their pods as local processes on the
CPU, the Hub is a local server with toy models, and Kueue is played by the harness.
"""

import contextlib
import json
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.harness.guides import Guide
from tests.harness.kube import Kube, control_plane
from tests.harness.kueue import Kueue, kueue_in
from tests.harness.local_nodes import LocalNodes, local_nodes
from tests.harness.processes import eventually
from tests.harness.s3 import S3, minio
from tests.harness.tools import ROOT, programs

_OTHERS_KINDS = {
    ("kueue.x-k8s.io", "v1beta2"): {
        "ResourceFlavor": "Cluster",
        "ClusterQueue": "Cluster",
        "LocalQueue": "Namespaced",
    },
    ("monitoring.coreos.com", "v1"): {"PodMonitor": "Namespaced", "PrometheusRule": "Namespaced"},
}


@dataclass
class Site:
    kube: Kube
    """The administrator's, in the team's namespace."""
    s3: S3
    kueue: Kueue
    nodes: LocalNodes
    folder: Path
    """Where the administrator works."""

    def guide(self, page, folder, kubeconfig, replacements=None):
        path = os.pathsep.join([str(programs()), os.environ["PATH"]])
        env = {"KUBECONFIG": str(kubeconfig), "PATH": path}
        return Guide(page, folder, replacements=replacements, env=env)

    def installation(self):
        endpoint = {"https://s3.example.com": self.s3.endpoint}
        return self.guide("team-install.md", self.folder, self.kube.config, endpoint)

    def members_guide(self, page, folder, replacements=None):
        """A guide for a member of the team, who has only the rights and the file that were handed over."""
        config = json.loads(self.kube.config.read_text())
        config["users"][0]["user"] |= {"as": "member", "as-groups": ["video-team"]}
        config["contexts"][0]["context"]["namespace"] = self.kube.namespace
        (folder / "kubeconfig").write_text(json.dumps(config))
        (folder / "cluster-values.yaml").write_bytes((self.folder / "cluster-values.yaml").read_bytes())
        return self.guide(page, folder, folder / "kubeconfig", replacements)

    def status_when(self, holds):
        """Of the run harbour. It asks seldom, so as to leave the processor to the pods."""

        def check():
            time.sleep(1)
            run = self.kube.get("vft", "harbour")
            status = run["status"]
            if status["observedGeneration"] != run["metadata"]["generation"]:
                return None
            assert holds(status) or status["phase"] != "Failed", status["message"]
            return holds(status) and status

        return eventually(check, seconds=240, explain=lambda: self.kube("get", "vft,pods"))

    def follow_to_the_first_job(self, guide):
        """From the team's namespace on. The played Kueue gets the queue and the quota of the guide's file."""
        guide.follow(until="# first.yaml")
        _, cluster_queue, local_queue = YAML(typ="safe").load_all(self.folder / "queue.yaml")
        (group,) = cluster_queue["spec"]["resourceGroups"]
        quotas = {quota["name"]: quota["nominalQuota"] for quota in group["flavors"][0]["resources"]}
        self.kueue.covered, self.kueue.gpus = set(group["coveredResources"]), quotas["nvidia.com/gpu"]
        self.kueue.queues = {local_queue["metadata"]["name"]}


def _definitions():
    """CRDs that take anything, in place of those of Kueue and of the Prometheus Operator."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for (group, version), kinds in _OTHERS_KINDS.items():
        for kind, scope in kinds.items():
            yield {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{kind.lower()}s.{group}"},
                "spec": {
                    "group": group,
                    "scope": scope,
                    "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                    "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
                },
            }


@pytest.fixture
def site(tmp_path_factory):
    """What team-install.md says that its reader needs."""
    with contextlib.ExitStack() as stack:
        kube = stack.enter_context(control_plane(tmp_path_factory.mktemp("cluster")))
        kube = replace(kube, namespace="video")
        kube.apply({"apiVersion": "v1", "kind": "List", "items": list(_definitions())})
        s3 = stack.enter_context(minio(tmp_path_factory.mktemp("minio")))
        for bucket in ("footage", "runs"):
            s3.client().create_bucket(Bucket=bucket)
        nodes = stack.enter_context(local_nodes(kube, tmp_path_factory.mktemp("pods"), count=8))
        checkout = tmp_path_factory.mktemp("checkout")
        (checkout / "charts").symlink_to(ROOT / "charts")
        kueue = stack.enter_context(kueue_in(kube, seconds_between_syncs=1.5))
        yield Site(kube, s3, kueue, nodes, checkout)
        print(kube.attempt("get", "vft,jobs,pods").stdout)


@pytest.fixture
def installed(site):
    because = "test_team_install.py follows it"
    with site.installation() as guide:
        guide.skip("make push", because="the nodes run the source, and need no images")
        guide.follow(until="helm test")
        guide.skip("helm test", because=because)
        guide.skip("kubectl logs", because=because)
        site.follow_to_the_first_job(guide)
        guide.skip("# first.yaml", because=because)
        guide.skip("kubectl apply -f first.yaml", because=because)
        guide.follow()
    return site
