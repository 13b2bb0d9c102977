import pytest

from tests.harness.kube import control_plane
from tests.harness.tools import ROOT


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A control plane with the CRD and no nodes."""
    with control_plane(tmp_path_factory.mktemp("cluster")) as kube:
        kube("apply", "--server-side", "-f", ROOT / "crds")
        kube("wait", "--for=condition=Established", "-f", ROOT / "crds")
        yield kube


@pytest.fixture
def kube(cluster):
    return cluster.in_new_namespace()
