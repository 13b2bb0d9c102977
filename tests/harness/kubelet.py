"""Plays the kubelet for a control plane without nodes: runs each pod's command as a local process."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from vft.launch.machine import free_port

_INDEX, _TASK = "batch.kubernetes.io/job-completion-index", "videofinetune.dev/task"


def report_start(kube, pod, *, image_id=""):
    """Binds it to a node that no kubelet serves, so that a deletion leaves it Terminating."""
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod},
        "target": {"name": f"of-{pod}"},
    }
    kube("create", "-f", "-", given=binding)
    _report(kube, pod, {"phase": "Running", "containerStatuses": [_container({"running": {}}, image_id)]})


def report_container_end(kube, pod, exit_code, message, *, image_id=""):
    state = {"terminated": {"exitCode": exit_code, "message": message}}
    _report(kube, pod, {"phase": "Running", "containerStatuses": [_container(state, image_id)]})


def report_end(kube, pod, exit_code, message, *, image_id=""):
    """As a kubelet does: first the container's, and then the pod's."""
    report_container_end(kube, pod, exit_code, message, image_id=image_id)
    change = json.dumps({"status": {"phase": "Failed" if exit_code else "Succeeded"}})
    # The pod is gone if the operator has had reason to delete its Job meanwhile.
    done = kube.attempt("patch", "pod", pod, "--type=merge", "--subresource=status", "-p", change)
    assert done.returncode == 0 or "NotFound" in done.stderr, done.stderr


def _container(state, image_id):
    return {
        "name": "trainer",
        "state": state,
        "image": "",
        "imageID": image_id,
        "ready": False,
        "restartCount": 0,
    }


def _report(kube, pod, status):
    kube.patch("pod", pod, {"status": status}, "--subresource=status")


class Kubelet:
    """`images` gives the environment in which each image's sources are imported."""

    def __init__(self, kube, folder, images):
        self._kube, self._folder, self._images = kube, folder, images
        self._rendezvous = {"host": "127.0.0.1", "port": free_port()}
        self._running = {}
        self.started = {}
        """Each pod's stage and image."""

    def sync(self):
        """Starts the pods that are new, and reports those that have ended."""
        for pod in self._kube.get("pods")["items"]:
            if pod["metadata"]["name"] not in self.started:
                self._start(pod)
        for name, (process, termination_log) in list(self._running.items()):
            if process.poll() is not None:
                del self._running[name]
                report_end(self._kube, name, process.returncode, termination_log.read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Stops the pods as an eviction would."""
        for process, _ in self._running.values():
            process.terminate()
        for process, _ in self._running.values():
            process.wait()

    def _start(self, pod):
        annotations, (container,) = pod["metadata"]["annotations"], pod["spec"]["containers"]
        root = Path(tempfile.mkdtemp(dir=self._folder))
        # Only what a pod's own mounts and network would give it is replaced.
        task = json.loads(annotations[_TASK]) | {"scratch": str(root), "progressPort": None}
        task["rendezvous"] = task["rendezvous"] and self._rendezvous
        files = {"/etc/vft/task.json": root / "task.json", "/dev/termination-log": root / "termination-log"}
        (root / "task.json").write_text(json.dumps(task))
        (root / "termination-log").touch()
        command = [(files | {"python": sys.executable}).get(word, word) for word in container["command"]]
        env = os.environ | self._images[container["image"]]
        env |= {"JOB_COMPLETION_INDEX": annotations[_INDEX], "GLOO_SOCKET_IFNAME": "lo"}
        name = pod["metadata"]["name"]
        self._running[name] = subprocess.Popen(command, env=env, cwd=root), root / "termination-log"
        self.started[name] = task["stage"], container["image"]
