"""Builds the Job, and for a gang the Service, of the attempt that a status names."""

from pathlib import Path

from vft import names, stages
from vft.spec import Spec
from vft.spec.resolved import with_nodes
from vft.stage_table import STAGES
from vft.stages import Address, Floors, Plan, Stage, StageRequest
from vft.status import Status
from vft_operator.api import Body
from vft_operator.config import Config, Pool
from vft_operator.gang_size import larger_size
from vft_operator.inherited import inherited
from vft_operator.merge import merge
from vft_operator.resources import resources

PROGRESS_PORT = 8080
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
VOLCANO = "volcano"

_DO_NOT_DISRUPT = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
_RENDEZVOUS_PORT = 29500
_USER = 65532
_SCRATCH = Path("/scratch")
_MODELS = Path("/model-cache")
_REQUEST_FILE = Path("/etc/vft/task.json")
_SECONDS_ON_A_SILENT_NODE = 60


def render_job(run: Body, spec: Spec, status: Status, config: Config) -> Body:
    assert status.stage
    name = names.job_name(run["metadata"]["name"], status.stage, status.attempt)
    job = _job(
        name, status.stage, run, with_nodes(spec, status.nodes) if status.nodes else spec, status, config
    )
    if status.stage is Stage.TRAIN:
        metadata = job["spec"]["template"]["metadata"]
        group = {"scheduling.k8s.io/group-name": name} if config.place(spec)[1].volcano_queue else {}
        metadata["annotations"] = _DO_NOT_DISRUPT | metadata["annotations"] | group
    return job


def render_spare(run: Body, spec: Spec, status: Status, config: Config) -> Body:
    """Pods like the gang's, as many as it needs to grow, which only hold their nodes."""
    job = _job(
        names.spare_name(run["metadata"]["name"], status.attempt), Stage.TRAIN, run, spec, status, config
    )
    pods = larger_size(spec, status) - (status.nodes or 0)
    idle = {"containers": [{"name": names.CONTAINER, "command": ["sleep", "infinity"]}]}
    changes = {"template": {"spec": idle | {"terminationGracePeriodSeconds": 1}}}
    return dict(merge(job, {"spec": changes | {"completions": pods, "parallelism": pods}}))


def render_preview(run: Body, spec: Spec, status: Status, config: Config) -> Body:
    name = names.preview_name(run["metadata"]["name"], status.previews.jobs)
    job = _job(name, Stage.SAMPLE, run, spec, status, config)
    # With its run's priority, one GPU's worth of samples would preempt another run's whole gang.
    job["metadata"]["labels"].pop(PRIORITY_LABEL, None)
    job["spec"]["template"]["spec"]["priorityClassName"] = config.preview_priority_class
    return job


def _job(name: str, stage: Stage, run: Body, spec: Spec, status: Status, config: Config) -> Body:
    spec, pool = config.place(spec)
    plan = status.plan or Plan()
    definition = STAGES[stage]
    labels = {names.RUN_LABEL: run["metadata"]["name"], names.STAGE_LABEL: stage.value}
    pods = definition.pods(spec, plan)
    request = StageRequest(
        stage=stage,
        spec=spec,
        pods=pods,
        scratch=_SCRATCH,
        model_cache=_MODELS if pool.model_cache and definition.gpus else None,
        rendezvous=Address(host=f"{name}-0.{name}", port=_RENDEZVOUS_PORT) if stage is Stage.TRAIN else None,
        progress_port=PROGRESS_PORT,
        signing_key=run["metadata"]["uid"],
        peers=tuple(f"{name}-{index}.{name}" for index in range(pods) if stage is Stage.TRAIN),
        failures=status.failures,
        saved_step=status.saved_step or 0,
        floors=_floors(spec, pool),
    )
    container = _container(request) | {
        "image": spec.compute.image or status.trainer_image or config.trainer_image,
        "resources": resources(stage, spec, plan, pool, config),
    }
    template = {
        # Mounted from an annotation, because Kubernetes would expand $(X) in an argument or a variable.
        "metadata": {"labels": labels, "annotations": {names.REQUEST_ANNOTATION: request.model_dump_json()}},
        "spec": _pod(request, pool, config) | {"containers": [container], "subdomain": name},
    }
    template = merge({"metadata": inherited(run)}, template)
    if pool.volcano_queue and definition.gpus:
        template["metadata"]["annotations"]["scheduling.volcano.sh/queue-name"] = pool.volcano_queue
        template["spec"]["schedulerName"] = VOLCANO
    template = merge(template, pool.pod_template if definition.gpus else config.scan.pod_template)
    if stage is Stage.TRAIN and spec.compute.gpus_per_node:
        template = merge(template, pool.fabric.pod_template)
    barred = (*status.excluded_nodes, *status.avoided_nodes) if definition.gpus else ()
    _avoid_bad_nodes(template["spec"], status.suspect_nodes, barred)
    notes = {names.EXCLUDED_ANNOTATION: " ".join(status.excluded_nodes)} if definition.gpus else {}
    queue_labels = {
        QUEUE_LABEL: spec.compute.queue or pool.queue,
        PRIORITY_LABEL: spec.compute.queue_priority,
    }
    queue = {label: value for label, value in queue_labels.items() if value and definition.gpus}
    # Replacing one pod of a gang would leave the others waiting for a rank that cannot rejoin.
    on_disruption = "Ignore" if definition.has_independent_pods else "FailJob"
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": merge(
            inherited(run), _metadata(name, labels | queue, owner=run) | {"annotations": notes}
        ),
        "spec": {
            "completionMode": "Indexed",
            "completions": request.pods,
            "parallelism": request.pods,
            "backoffLimit": 0,
            "podFailurePolicy": {
                "rules": [{"action": on_disruption, "onPodConditions": [{"type": "DisruptionTarget"}]}]
            },
            "suspend": QUEUE_LABEL in queue,
            "template": template,
        },
    }


def render_service(job: Body, owner: Body) -> Body:
    """The headless Service that gives a gang's pods their names."""
    name = job["metadata"]["name"]
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": _metadata(name, job["spec"]["template"]["metadata"]["labels"], owner=owner),
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {names.JOB_NAME_LABEL: name},
        },
    }


def render_pod_group(job: Body, queue: str, owner: Body) -> Body:
    """Has Volcano place all of a gang's pods or none."""
    template = job["spec"]["template"]
    spec = {"minMember": job["spec"]["completions"], "queue": queue}
    return {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "PodGroup",
        "metadata": _metadata(job["metadata"]["name"], template["metadata"]["labels"], owner=owner),
        "spec": merge(spec, {"priorityClassName": template["spec"].get("priorityClassName")}),
    }


def reference_to(body: Body) -> Body:
    return {key: body[key] for key in ("apiVersion", "kind")} | {
        key: body["metadata"][key] for key in ("name", "uid")
    }


def _floors(spec: Spec, pool: Pool) -> Floors:
    """The pool's, where they apply: a CPU is no GPU, and part of a node has only part of its network."""
    gpus, health = spec.compute.gpus_per_node, pool.health
    return Floors(
        teraflops=health.min_teraflops if gpus or not pool.gpus_per_node else None,
        gigabytes_per_second=health.min_gigabytes_per_second if gpus == pool.gpus_per_node else None,
    )


def _avoid_bad_nodes(pod: Body, suspects: tuple[str, ...], barred: tuple[str, ...]) -> None:
    """Adds tolerations and affinity. It follows the pool's template, whose own lists would replace these."""
    tolerations = pod.get("tolerations", [])
    for taint in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
        if all(toleration.get("key") != taint for toleration in tolerations):  # The default is 300 s.
            brief = {
                "operator": "Exists",
                "effect": "NoExecute",
                "tolerationSeconds": _SECONDS_ON_A_SILENT_NODE,
            }
            tolerations = [*tolerations, {"key": taint, **brief}]
    pod["tolerations"] = tolerations
    if not (suspects or barred):
        return
    affinity = pod.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    if suspects:
        key = "preferredDuringSchedulingIgnoredDuringExecution"
        affinity[key] = [
            *affinity.get(key, []),
            {"weight": 100, "preference": {"matchFields": _none_of(suspects)}},
        ]
    if barred:  # Kueue's topology-aware scheduling heeds only what is required. Any one term admits a node.
        required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
        required["nodeSelectorTerms"] = [
            term | {"matchFields": [*term.get("matchFields", []), *_none_of(barred)]}
            for term in required.get("nodeSelectorTerms", [{}])
        ]


def _none_of(nodes: tuple[str, ...]) -> list[Body]:
    return [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]


def _metadata(name: str, labels: Body, *, owner: Body) -> Body:
    return {
        "name": name,
        "namespace": owner["metadata"]["namespace"],
        "labels": labels,
        "ownerReferences": [reference_to(owner) | {"controller": True}],
    }


def _pod(request: StageRequest, pool: Pool, config: Config) -> Body:
    annotation = {"fieldPath": f"metadata.annotations['{names.REQUEST_ANNOTATION}']"}
    volumes = [
        {"name": "task", "downwardAPI": {"items": [{"path": _REQUEST_FILE.name, "fieldRef": annotation}]}},
        {"name": "scratch", "emptyDir": {}},
        {"name": "tmp", "emptyDir": {}},
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "16Gi"}},  # NCCL outgrows 64 MB.
    ]
    if request.model_cache and pool.model_cache:
        volumes.append({"name": "model-cache", **pool.model_cache})
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": request.spec.compute.grace_seconds
        if request.stage is Stage.TRAIN
        else 10,
        "serviceAccountName": request.spec.compute.service_account_name,
        "priorityClassName": request.spec.compute.priority_class_name if STAGES[request.stage].gpus else None,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": config.image_pull_secrets,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "fsGroup": _USER,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": volumes,
    }


def _container(request: StageRequest) -> Body:
    storage = request.spec.storage
    model = request.spec.model
    env: list[Body] = [
        {"name": "HOME", "value": str(_SCRATCH)},
        {"name": stages.CPUS_VARIABLE, "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}},
        {"name": stages.ADDRESS_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
    ]
    if model.secret_name and request.stage is Stage.SCAN:  # No other stage talks to the Hub.
        token = {"name": model.secret_name, "key": "HF_TOKEN"}
        env.append({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": token}})
    if (
        (wandb := request.spec.tracking.wandb)
        and wandb.secret_name
        and request.stage in {Stage.TRAIN, Stage.FINISH}
    ):
        key = {"name": wandb.secret_name, "key": "WANDB_API_KEY"}
        env.append({"name": "WANDB_API_KEY", "valueFrom": {"secretKeyRef": key}})
    mounts = {"task": _REQUEST_FILE.parent, "scratch": _SCRATCH, "tmp": "/tmp", "shm": "/dev/shm"}
    if request.model_cache:
        mounts["model-cache"] = request.model_cache
    return {
        "name": names.CONTAINER,
        "command": ["python", "-m", "vft_trainer.supervisor", str(_REQUEST_FILE), "/dev/termination-log"],
        "env": env,
        "envFrom": [{"secretRef": {"name": storage.secret_name}}] if storage.secret_name else [],
        "ports": [{"name": "progress", "containerPort": PROGRESS_PORT}],
        "volumeMounts": [{"name": name, "mountPath": str(path)} for name, path in mounts.items()],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
