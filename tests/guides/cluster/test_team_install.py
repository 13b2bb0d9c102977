"""docs/guides/team-install.md, from an empty cluster to a first run."""

import re

import pytest
import urllib3

from tests.harness.tools import ROOT

pytestmark = pytest.mark.release


def test_from_an_empty_cluster_to_a_teams_first_run(site, hub, toy_model, clips):
    hub.push("Wan-AI/Wan2.1-T2V-1.3B-Diffusers", toy_model())
    site.s3.put_folder(clips, "s3://footage/first")
    with site.installation() as guide:
        guide.skip("make push", because="there is no Docker or registry; tests/e2e builds both images")
        guide.follow(until="kubectl create namespace video")
        assert ", 0 failed, " in guide.printed("helm test")
        site.follow_to_the_first_job(guide)
        guide.follow()

    gang = site.kube.get("jobs", "--selector=videofinetune.dev/stage=train")["items"][0]
    assert gang["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "training"
    pods = site.kube.get("pods", "--selector=videofinetune.dev/stage=train")["items"]
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2
    assert site.s3.client().list_objects_v2(Bucket="runs", Prefix="vft-cache/")["KeyCount"]

    (operator,) = site.kube.get("pods", "--namespace=vft", "--field-selector=status.phase=Running")["items"]
    metrics = urllib3.request("GET", f"http://{operator['status']['podIP']}:9090/metrics").data.decode()
    named = re.findall(r"`(vft_\w+)`", (ROOT / "docs/guides/team-install.md").read_text())
    assert named
    for metric in named:
        values = re.findall(rf'^{metric}{{.*run="first".*}} (\S+)$', metrics, re.MULTILINE)
        assert sum(map(float, values)) > 0, metrics
