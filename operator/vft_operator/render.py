"""Builds the Job of the attempt that a status names."""

import json
from collections.abc import Mapping
from pathlib import Path

from vft.common import pod_environment
from vft.protocol import names
from vft.protocol.names import PRIORITY_LABEL, PROGRESS_PORT, QUEUE_LABEL
from vft.protocol.stage_table import STAGES
from vft.protocol.stages import Address, Floors, Plan, Stage, StageRequest
from vft.protocol.status import Status
from vft.spec import Spec
from vft_operator.api import Body
from vft_operator.bad_nodes import barred_nodes
from vft_operator.config import Config, Pool
from vft_operator.gang_size import least_size
from vft_operator.inherited import inherited
from vft_operator.merge import merge
from vft_operator.node_affinity import NodeLabel, avoid_nodes, leave_silent_nodes_soon
from vft_operator.resources import has_fabric, resource_claims, resources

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


def render_job(
    run: Body, spec: Spec, status: Status, config: Config, node_labels: Mapping[str, str] | None = None
) -> Body:
    """`node_labels` are the values that the barred nodes have for the pool's `health.nodeLabel`."""
    assert status.stage
    name = names.job_name(run["metadata"]["name"], status.stage, status.attempt)
    job = render_stage(name, status.stage, run, spec, status, config, node_labels or {})
    if status.stage is Stage.TRAIN:
        metadata = job["spec"]["template"]["metadata"]
        is_volcanos = config.pools[config.pool_name(spec)].volcano_queue
        group = {"scheduling.k8s.io/group-name": name} if is_volcanos else {}
        metadata["annotations"] = _DO_NOT_DISRUPT | metadata["annotations"] | group
    if QUEUE_LABEL in job["metadata"]["labels"] and (least := least_size(spec, status)):
        _allow_partial_admission(job, least)
    return job


def render_preview(
    run: Body, spec: Spec, status: Status, config: Config, node_labels: Mapping[str, str] | None = None
) -> Body:
    name = names.preview_name(run["metadata"]["name"], status.previews.jobs)
    job = render_stage(name, Stage.SAMPLE, run, spec, status, config, node_labels or {})
    # With its run's priority, one GPU's worth of samples would preempt another run's whole gang.
    job["metadata"]["labels"].pop(PRIORITY_LABEL, None)
    job["spec"]["template"]["spec"]["priorityClassName"] = config.preview_priority_class
    return job


def gang_size_patch(pod: Body, size: int) -> Body:
    """The patch that tells a pod the size at which Kueue has admitted its gang, and lets it be scheduled."""
    request = json.loads(pod["metadata"]["annotations"][names.REQUEST_ANNOTATION])
    request |= {"pods": size, "peers": request["peers"][:size]}
    gates = [gate for gate in pod["spec"]["schedulingGates"] if gate["name"] != names.GANG_SIZE_GATE]
    return {
        "metadata": {"annotations": {names.REQUEST_ANNOTATION: json.dumps(request)}},
        "spec": {"schedulingGates": gates},
    }


def _allow_partial_admission(job: Body, least: int) -> None:
    """Lets Kueue admit as many pods as fit. They cannot see how many that is, so they wait at a gate."""
    job["metadata"]["annotations"] |= {
        "kueue.x-k8s.io/job-min-parallelism": str(least),
        "kueue.x-k8s.io/job-completions-equal-parallelism": "true",
    }
    pod = job["spec"]["template"]["spec"]
    pod["schedulingGates"] = [*pod.get("schedulingGates", []), {"name": names.GANG_SIZE_GATE}]


def _pod_count(stage: Stage, spec: Spec, status: Status) -> int:
    """A plan comes from a pod, so it gets no more pods than the spec allows."""
    if stage is Stage.TRAIN:
        return status.nodes or spec.compute.nodes
    compute = spec.compute
    most = {Stage.ANALYZE: compute.analysis_pods, Stage.SAMPLE: compute.sample_pods}.get(stage, compute.ranks)
    return min(STAGES[stage].pods(spec, status.plan or Plan()), most)


def render_stage(
    name: str,
    stage: Stage,
    run: Body,
    spec: Spec,
    status: Status,
    config: Config,
    node_labels: Mapping[str, str],
) -> Body:
    spec, pool = config.place(spec, run["metadata"]["namespace"])
    plan = status.plan or Plan()
    definition = STAGES[stage]
    labels = {names.RUN_LABEL: run["metadata"]["name"], names.STAGE_LABEL: stage.value}
    pods = _pod_count(stage, spec, status)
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
        "image": spec.compute.image or status.trainer_image or pool.image or config.trainer_image,
        "imagePullPolicy": config.image_pull_policy,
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
    if has_fabric(stage, spec, pool):
        template = merge(template, pool.fabric.pod_template)
    barred = barred_nodes(status) if definition.gpus else ()
    label = NodeLabel(pool.health.node_label, node_labels)
    leave_silent_nodes_soon(template["spec"])
    avoid_nodes(template["spec"], suspects=status.suspect_nodes, barred=barred, label=label)
    notes = {names.EXCLUDED_ANNOTATION: " ".join(barred)} if definition.gpus else {}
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
            inherited(run), owned_metadata(name, labels | queue, owner=run) | {"annotations": notes}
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


def owned_metadata(name: str, labels: Body, *, owner: Body) -> Body:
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
        "resourceClaims": resource_claims(request.stage, request.spec, pool) or None,
    }


def _from_secret(secret: str, variable: str) -> Body:
    return {"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": variable}}}


def _container(request: StageRequest) -> Body:
    storage = request.spec.storage
    model = request.spec.model
    env: list[Body] = [
        {"name": "HOME", "value": str(_SCRATCH)},
        {
            "name": pod_environment.CPUS_VARIABLE,
            "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}},
        },
        {"name": pod_environment.ADDRESS_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
    ]
    if model.secret_name and request.stage is Stage.SCAN:  # No other stage talks to the Hub.
        env.append(_from_secret(model.secret_name, "HF_TOKEN"))
    wandb = request.spec.tracking.wandb
    if wandb and wandb.secret_name and request.stage in {Stage.TRAIN, Stage.FINISH}:
        env.append(_from_secret(wandb.secret_name, "WANDB_API_KEY"))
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
