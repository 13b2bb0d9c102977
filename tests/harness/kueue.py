"""Plays Kueue 0.19 for one ClusterQueue, with its habits: see each comment."""

import contextlib

from tests.harness.background import repeating

_GROUP = "kueue.x-k8s.io"
_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"workloads.{_GROUP}"},
    "spec": {
        "group": _GROUP,
        "scope": "Namespaced",
        "names": {"kind": "Workload", "plural": "workloads"},
        "versions": [
            {
                "name": "v1beta2",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


class Kueue:
    def __init__(self, kube):
        self._kube = kube
        self.queues, self.priority_classes, self.gpus = {"team"}, set(), 16
        self.covered = {"cpu", "memory", "ephemeral-storage"}
        self.deactivated = set()
        self._workloads, self._whole_sizes = {}, {}

    def sync(self):
        jobs = self._kube.get("jobs", "-l", f"{_GROUP}/queue-name")["items"]
        # FailureTarget frees no quota. A suspension does, though the pods are still saving.
        jobs = [job for job in jobs if not {"Complete", "Failed"} & _conditions(job)]
        free = self.gpus - sum(_gpus(job) for job in jobs if not job["spec"]["suspend"])
        for job in sorted(jobs, key=lambda job: job["metadata"]["creationTimestamp"]):
            metadata, is_waiting = job["metadata"], job["spec"]["suspend"]
            priority = metadata["labels"].get(f"{_GROUP}/priority-class")
            if priority and priority not in self.priority_classes:  # Such a Job gets no Workload at all.
                continue
            whole = self._whole_sizes.setdefault(metadata["uid"], job["spec"]["parallelism"])
            least = metadata.get("annotations", {}).get(f"{_GROUP}/job-min-parallelism")
            if is_waiting and least:  # Partial admission takes the most pods that fit.
                fitting = free * whole // _gpus(job)
                job["spec"]["parallelism"] = max(min(fitting, whole), int(least))
            reason = self._reason(job, free if is_waiting else self.gpus)
            self._write_workload(job, reason)
            if bool(reason) and not is_waiting:  # The same Job is suspended and resumed.
                self._kube.patch("job", metadata["name"], {"spec": {"suspend": True}})
                self._kube.patch(
                    "job", metadata["name"], {"status": {"startTime": None}}, "--subresource=status"
                )
                self._resize(job, whole)
            elif is_waiting and not reason:
                self._resize(job, job["spec"]["parallelism"], suspend=False)
                free -= _gpus(job)

    def _resize(self, job, size, **changes):
        annotations = job["metadata"].get("annotations", {})
        if annotations.get(f"{_GROUP}/job-completions-equal-parallelism") == "true":
            changes["completions"] = size
        self._kube.patch("job", job["metadata"]["name"], {"spec": {"parallelism": size, **changes}})

    def _reason(self, job, free):
        queue, cannot = (
            job["metadata"]["labels"][f"{_GROUP}/queue-name"],
            "couldn't assign flavors to pod set main",
        )
        if job["metadata"]["name"] in self.deactivated:
            return "The workload is deactivated"
        if queue not in self.queues:
            return f"LocalQueue {queue} doesn't exist"
        for resource in _resources(job)["requests"].keys() - self.covered:
            return f"{cannot}: resource {resource} unavailable in ClusterQueue"
        if _gpus(job) > self.gpus:
            return f"{cannot}: insufficient quota for nvidia.com/gpu, request > maximum capacity"
        return f"{cannot}: insufficient unused quota for nvidia.com/gpu" if _gpus(job) > free else None

    def _write_workload(self, job, reason):
        name, uid = job["metadata"]["name"], job["metadata"]["uid"]
        reserved = {"type": "QuotaReserved", "status": str(not reason), "message": reason or "Quota reserved"}
        body = {
            "apiVersion": f"{_GROUP}/v1beta2",
            "kind": "Workload",
            "metadata": {"name": f"job-{name}-{uid[:5]}", "labels": {f"{_GROUP}/job-uid": uid}},
            "spec": {"active": name not in self.deactivated},
            "status": {"conditions": [reserved]},
        }
        if self._workloads.get(uid) != body:
            self._kube.apply(body)
            self._workloads[uid] = body


def _conditions(job):
    return {each["type"] for each in job["status"].get("conditions", []) if each["status"] == "True"}


def _resources(job):
    return job["spec"]["template"]["spec"]["containers"][0]["resources"]


def _gpus(job):
    return job["spec"]["parallelism"] * int(_resources(job).get("limits", {}).get("nvidia.com/gpu", 0))


@contextlib.contextmanager
def kueue_in(kube, *, seconds_between_syncs=0.3):
    kube.apply(_CRD)
    kube("wait", "--for=condition=Established", f"crd/workloads.{_GROUP}")
    kueue = Kueue(kube)

    def sync():
        with contextlib.suppress(AssertionError):  # A Job may be deleted between two requests.
            kueue.sync()

    with repeating(sync, seconds_between_syncs):
        yield kueue
