"""A cluster in memory, on a clock of its own: the Job controller, the scheduler, kubelets and Kueue.

It has the habits that the tests against a real API server found, and the real operator drives it.
"""

import collections
import itertools
import json
from datetime import datetime, timedelta

from tests.harness.memory_api import MemoryApi, copied
from vft.protocol import names
from vft.protocol.stages import Culprit, Outcome, Plan, Progress, Verdict
from vft_operator.api import Kind, condition

TICK = timedelta(seconds=20)
GPUS_A_NODE = 8

_KUEUE = "kueue.x-k8s.io"
_PODS_READY_TIMEOUT = timedelta(minutes=30)
_SILENCE_TOLERATED = timedelta(seconds=60)


def key_of(body):
    return body["metadata"]["namespace"], body["metadata"]["name"]


def run_of(body):
    return body["metadata"]["namespace"], body["metadata"]["labels"][names.RUN_LABEL]


def request_of(pod):
    return json.loads(pod["metadata"]["annotations"][names.REQUEST_ANNOTATION])


def is_train(body):
    return body["metadata"]["labels"][names.STAGE_LABEL] == "train"


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_over(pod):
    return pod["status"]["phase"] in {"Succeeded", "Failed"}


def index_of(pod):
    return int(pod["metadata"]["annotations"][names.JOB_INDEX_KEY])


class Cluster(MemoryApi):
    """Every train pod takes a whole node. `work` is each run's, in ticks of one node."""

    def __init__(self, nodes, work):
        super().__init__()
        self.nodes = [f"gpu-{number}" for number in range(nodes)]
        for node in self.nodes:
            status = {"capacity": {"nvidia.com/gpu": str(GPUS_A_NODE)}}
            self.create(Kind.NODE, {"metadata": {"namespace": "", "name": node}, "status": status})
        self.work, self.done = work, collections.Counter()
        self.silent_since, self.faulty, self.deactivated = {}, set(), set()
        self.gpu_seconds, self.events = collections.Counter(), collections.Counter()
        self._queue = {}
        """By a Job's UID: its whole size, and since when its pods have not all been ready."""
        self._pod_numbers = itertools.count()

    @property
    def jobs(self):
        return [*self.objects[Kind.JOB].values()]

    @property
    def pods(self):
        return [*self.objects[Kind.POD].values()]

    def pods_of(self, job):
        return [
            pod for pod in self.pods if pod["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]
        ]

    def holds_a_node(self, pod):
        return is_train(pod) and "nodeName" in pod["spec"] and not is_over(pod)

    def is_training(self, job):
        pods = [pod for pod in self.pods_of(job) if not is_leaving(pod)]
        able = [pod for pod in pods if pod["status"]["phase"] == "Running" and self._is_alive(pod)]
        return is_train(job) and not job["spec"]["suspend"] and len(able) == job["spec"]["completions"]

    def tick(self):
        self.now += TICK
        self._admit()
        for job in self.jobs:
            self._control(job)
        self._collect_garbage()
        for pod in self.pods:
            self._schedule(pod)
        for job in filter(self.is_training, self.jobs):
            self._train(job)
        for pod in self.pods:
            self._be_its_kubelet(pod)

    # Kueue, with one ClusterQueue whose quota is all the nodes, dead or alive.

    def _admit(self):
        queued = [job for job in self.jobs if names.QUEUE_LABEL in job["metadata"]["labels"]]
        live = [job for job in queued if not (condition(job, "Complete") or condition(job, "Failed"))]
        for job in sorted(live, key=lambda job: (-self._priority(job), int(job["metadata"]["uid"]))):
            entry = self._queue.setdefault(job["metadata"]["uid"], {"size": job["spec"]["completions"]})
            if job["spec"]["suspend"]:
                if run_of(job) not in self.deactivated:
                    self._try_to_admit(job, [other for other in live if not other["spec"]["suspend"]])
            elif run_of(job) in self.deactivated:
                self._evict(job, "Deactivated")
            elif self.is_training(job):
                entry["unready_since"] = self.now
            elif self.now > entry["unready_since"] + _PODS_READY_TIMEOUT:
                self._evict(job, "PodsReadyTimeout")
            labels = {f"{_KUEUE}/job-uid": job["metadata"]["uid"]}
            metadata = {"name": job["metadata"]["name"], "labels": labels}
            spec = {"active": run_of(job) not in self.deactivated}
            self.objects[Kind.WORKLOAD][key_of(job)] = {"metadata": metadata, "spec": spec}

    def _try_to_admit(self, job, admitted):
        whole = job["spec"]["completions"]
        least = int(job["metadata"]["annotations"].get(f"{_KUEUE}/job-min-parallelism", whole))
        free = len(self.nodes) - sum(other["spec"]["completions"] for other in admitted)
        victims = [other for other in admitted if self._priority(other) < self._priority(job)]
        size = min(whole, free + sum(victim["spec"]["completions"] for victim in victims))
        if size < least:
            return
        while free < size:
            free += victims[-1]["spec"]["completions"]
            self._evict(victims.pop(), "Preempted")
        self.events["partial admission"] += size < whole
        job["spec"] |= {"suspend": False, "parallelism": size, "completions": size}
        self._queue[job["metadata"]["uid"]]["unready_since"] = self.now

    def _evict(self, job, reason):
        self.events[reason] += 1
        size = self._queue[job["metadata"]["uid"]]["size"]
        job["spec"] |= {"suspend": True, "parallelism": size, "completions": size}
        job["status"].pop("startTime", None)

    def _priority(self, job):
        return job["metadata"]["labels"].get(names.PRIORITY_LABEL) == "high"

    # The Job controller and the garbage collector.

    def _control(self, job):
        pods = self.pods_of(job)
        conditions = job["status"].setdefault("conditions", [])
        counted = [pod for pod in pods if not pod.get("isUncounted")]
        if condition(job, "Complete") or condition(job, "Failed"):
            return
        if job["spec"]["suspend"]:
            for pod in pods:
                pod["isUncounted"] = True
                self._delete_gracefully(pod)
        elif condition(job, "FailureTarget"):
            for pod in (pod for pod in pods if not is_over(pod)):
                self._delete_gracefully(pod)
            if all(map(is_over, pods)):
                conditions.append({"type": "Failed", "status": "True", "message": "backoff limit"})
        elif any(pod["status"]["phase"] == "Failed" for pod in counted):
            conditions.append({"type": "FailureTarget", "status": "True", "message": "backoff limit"})
        elif sum(pod["status"]["phase"] == "Succeeded" for pod in counted) == job["spec"]["completions"]:
            conditions.append({"type": "Complete", "status": "True"})
        else:
            job["status"].setdefault("startTime", self.now.isoformat())
            # An index whose old pod is still terminating gets no new one.
            for index in sorted({*range(job["spec"]["completions"])} - {*map(index_of, pods)}):
                self._create_pod(job, index)

    def _create_pod(self, job, index):
        pod = copied(job["spec"]["template"]) | {"status": {"phase": "Pending", "conditions": []}}
        metadata, (namespace, name) = pod["metadata"], key_of(job)
        metadata |= {"namespace": namespace, "name": f"{name}-{index}-{next(self._pod_numbers)}"}
        metadata["ownerReferences"] = [{"uid": job["metadata"]["uid"]}]
        metadata["labels"][names.JOB_NAME_LABEL] = name
        metadata["annotations"][names.JOB_INDEX_KEY] = str(index)
        self.create(Kind.POD, pod)

    def _collect_garbage(self):
        owners = {job["metadata"]["uid"] for job in self.jobs}
        for pod in self.pods:
            if pod["metadata"]["ownerReferences"][0]["uid"] not in owners:
                self._delete_gracefully(pod)

    def _delete_gracefully(self, pod):
        if "nodeName" not in pod["spec"] or is_over(pod):
            del self.objects[Kind.POD][key_of(pod)]
        elif not is_leaving(pod):
            grace = pod["spec"]["terminationGracePeriodSeconds"]
            deadline = self.now + timedelta(seconds=grace)
            pod["metadata"] |= {
                "deletionTimestamp": deadline.isoformat(),
                "deletionGracePeriodSeconds": grace,
            }

    # The scheduler, the kubelets and the trainers.

    def _schedule(self, pod):
        if "nodeName" in pod["spec"] or pod["spec"].get("schedulingGates"):
            return
        affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
        terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get(
            "nodeSelectorTerms", []
        )
        barred = {node for term in terms for node in term["matchExpressions"][0]["values"]}
        taken = {other["spec"]["nodeName"] for other in self.pods if self.holds_a_node(other)}
        free = [node for node in self.nodes if node not in {*barred, *taken, *self.silent_since}]
        if node := next(iter(free), None) if is_train(pod) else "cpu":
            pod["spec"]["nodeName"] = node
            placed = {"type": "PodScheduled", "status": "True", "lastTransitionTime": self.now.isoformat()}
            pod["status"]["conditions"] = [placed]
        else:
            pod["status"]["conditions"] = [
                {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            ]

    def _is_alive(self, pod):
        return pod["spec"].get("nodeName") not in self.silent_since

    def _train(self, job):
        run, pods = run_of(job), [pod for pod in self.pods_of(job) if not is_leaving(pod)]
        assert {request_of(pod)["pods"] for pod in pods} == {len(pods)}, "the gang could not meet"
        if bad := next((pod for pod in pods if pod["spec"]["nodeName"] in self.faulty), None):
            self.events["fault"] += 1
            self._end(bad, Verdict.HARDWARE_FAULT, culprit=Culprit(pod=index_of(bad), is_certain=True))
            return
        self.done[run] += len(pods)
        for pod in pods if self.done[run] >= self.work else ():
            self._end(pod, Verdict.COMPLETE)

    def _be_its_kubelet(self, pod):
        if "nodeName" not in pod["spec"] or is_over(pod):
            return
        if not self._is_alive(pod):
            self._be_the_node_controller(pod)
            return
        self.gpu_seconds[run_of(pod)] += is_train(pod) * GPUS_A_NODE * TICK.seconds
        if is_leaving(pod):
            grace = timedelta(seconds=pod["metadata"]["deletionGracePeriodSeconds"])
            if self.now >= datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) - grace + 2 * TICK:
                del self.objects[Kind.POD][key_of(pod)]  # It has saved its checkpoint.
        elif pod["status"]["phase"] == "Pending":
            pod["status"] |= {"phase": "Running", "containerStatuses": [self._container({"running": {}})]}
        elif not is_train(pod):
            compute = request_of(pod)["spec"]["compute"]
            sizes = tuple(range(compute.get("minNodes", compute["nodes"]), compute["nodes"]))
            self._end(pod, Verdict.COMPLETE, plan=Plan(smaller_gangs=sizes, trains_on_any_size=True))

    def _be_the_node_controller(self, pod):
        if self.now < self.silent_since[pod["spec"]["nodeName"]] + _SILENCE_TOLERATED:
            return
        if not condition(pod, "Ready", "False"):
            pod["status"]["conditions"] += [
                {"type": "Ready", "status": "False"},
                {"type": "ContainersReady", "status": "True"},
                {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"},
            ]
            self._delete_gracefully(pod)

    def _end(self, pod, verdict, **details):
        done = self.done[run_of(pod)]
        progress = Progress(done=done, total=self.work, saved=done) if is_train(pod) else None
        message = Outcome(verdict=verdict, at=self.now, progress=progress, **details).model_dump_json()
        state = {"exitCode": verdict.exit_code, "message": message, "finishedAt": self.now.isoformat()}
        phase = "Failed" if verdict.exit_code else "Succeeded"
        pod["status"] |= {"phase": phase, "containerStatuses": [self._container({"terminated": state})]}

    def _container(self, state):
        return {"name": names.CONTAINER, "state": state}
