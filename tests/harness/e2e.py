"""Runs the end-to-end tests on a two-node cluster that exists only for them.

    python -m tests.harness.e2e [--build-only | PYTEST ARGUMENTS]

With VFT_TEST_KUBECONFIG set, it uses that cluster instead; docs/development.md has the details.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.harness import images, kube, nodes, tools

_INSIDE, _ARCHIVES = "VFT_TEST_CLUSTER_FOLDER", "VFT_TEST_IMAGE_ARCHIVES"
OWN_CLUSTER = _INSIDE in os.environ


def pytest(**env):
    command = [sys.executable, "-m", "pytest", "-m", "e2e", "tests/e2e", *sys.argv[1:]]
    return subprocess.call(command, env=os.environ | env, cwd=tools.ROOT)


def inside(folder):
    nodes.prepare_namespaces(folder)
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(kube.control_plane(folder, address=kube.SERVICE_ADDRESS, port=443))
        stack.enter_context(nodes.cluster_dns(folder, cluster))
        archives = os.environ[_ARCHIVES].split(os.pathsep)
        with ThreadPoolExecutor() as pool:
            list(pool.map(stack.enter_context, [nodes.node(folder, n, cluster, archives) for n in (1, 2)]))
        return pytest(VFT_TEST_KUBECONFIG=str(cluster.config), VFT_TEST_HOST=nodes.HOST)


def outside():
    if not tools.can_install():
        print("SKIPPED: the end-to-end tests (tests/e2e) need root and apt-get, or VFT_TEST_KUBECONFIG.")
        return int("VFT_TEST_REQUIRE_E2E" in os.environ)
    tools.programs()
    archives = os.pathsep.join(map(str, images.build()))
    if sys.argv[1:] == ["--build-only"]:
        return 0
    with tempfile.TemporaryDirectory(prefix="vft-cluster-") as folder:
        unshare = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
        # The shell is PID 1, and reaps the container shims that end up as its children.
        command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-m", "tests.harness.e2e", *sys.argv[1:]]
        return subprocess.call([*unshare, *command], env=os.environ | {_INSIDE: folder, _ARCHIVES: archives})


if __name__ == "__main__":
    if "VFT_TEST_KUBECONFIG" in os.environ:
        sys.exit(0 if "--build-only" in sys.argv else pytest())
    sys.exit(inside(Path(os.environ[_INSIDE])) if OWN_CLUSTER else outside())
