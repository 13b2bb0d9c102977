"""The whole spec, and its smaller sections. Docstrings become `kubectl explain` and docs/spec.md."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt

from vft.spec.adapters import FrozenAdapter
from vft.spec.data import Data
from vft.spec.periodic import Checkpoints, Exports, Validation
from vft.spec.section import IDENTITY, Rule, Section
from vft.spec.train import Train
from vft.spec.values import (
    Count,
    LabelValue,
    Location,
    Natural,
    ObjectName,
    Region,
    Text,
    Url,
)

TaskName = Literal[
    "textToVideo",
    "imageToVideo",
    "firstLastFrameToVideo",
    "controlToVideo",
    "videoToVideo",
    "videoExtension",
    "videoInpainting",
    "textToImage",
    "imageEdit",
]
USUAL_GIVEN_FRAMES = 57
"""The eight latent frames that the LTX trainer gives in its recipe for extension."""
Expert = Literal["highNoise", "lowNoise", "both"]
AddressingStyle = Literal["path", "virtual"]
GpuType = Literal[
    "B200",
    "H100",
    "H200",
    "A100-80GB",
    "A100-40GB",
    "L40S",
    "RTX-A6000",
    "RTX-5090",
    "RTX-4090",
    "RTX-3090",
    "RTX-4080",
    "RTX-3060",
]


class Model(Section):
    source: Annotated[Location, IDENTITY]
    """A Hub id, an `s3://` prefix or a folder, in diffusers layout."""
    revision: Annotated[Text | None, IDENTITY] = None
    """A branch, tag or commit of a Hub model; `main` if unset. The first scan pins it to a commit."""
    task: Annotated[TaskName | None, IDENTITY] = None
    """What the model is trained for; read from its files if unset. Some models serve several tasks, such as
    LTX's and Wan TI2V."""
    reference_downscale: Annotated[Annotated[StrictInt, Field(ge=1, le=8)] | None, IDENTITY] = None
    """For `videoToVideo`: the reference video's height and width are the target's divided by this; 1 if
    unset."""
    given_frames: Annotated[Annotated[StrictInt, Field(ge=1, le=4096)] | None, IDENTITY] = None
    """For `videoExtension`: so many frames at the start of a clip are given, and the rest is learned; 57 if
    unset."""
    expert: Annotated[Expert | None, IDENTITY] = None
    """Which of the two denoisers of Wan 2.2 A14B is trained. With `both`, each takes every step."""
    denoiser: Annotated[Location | None, IDENTITY] = None
    """In place of the source's denoiser: one safetensors file in diffusers', the makers' or ComfyUI's
    naming, or an earlier run's full export."""
    adapters: Annotated[
        Annotated[list[FrozenAdapter], Field(min_length=1, max_length=8)] | None, IDENTITY
    ] = None
    """Frozen LoRAs beneath the one that is trained. The export is one LoRA that has them joined in."""
    secret_name: ObjectName | None = None
    """A Secret whose `HF_TOKEN` opens a gated or private Hub model or captioner."""

    rules = (
        Rule(
            "referenceDownscale needs task: videoToVideo",
            "!has(self.referenceDownscale) || self.?task.orValue('') == 'videoToVideo'",
            lambda model: not model.reference_downscale or model.task == "videoToVideo",
        ),
        Rule(
            "givenFrames needs task: videoExtension",
            "!has(self.givenFrames) || self.?task.orValue('') == 'videoExtension'",
            lambda model: not model.given_frames or model.task == "videoExtension",
        ),
    )

    @property
    def task_settings(self) -> dict[str, int]:
        """The settings of the task, with their defaults filled in. Most tasks have none."""
        if self.task == "videoToVideo":
            return {"reference_downscale": self.reference_downscale or 1}
        if self.task == "videoExtension":
            return {"given_frames": self.given_frames or USUAL_GIVEN_FRAMES}
        return {}


class Compute(Section):
    pool: Text | None = None
    """One of the pools in the operator's Helm values; their `defaultPool` if unset."""
    nodes: Annotated[StrictInt, Field(ge=1, le=999)] = 1
    """Pods in the training gang."""
    min_nodes: Annotated[StrictInt, Field(ge=1, le=999)] | None = None
    """On a cluster, a run that cannot get its `nodes` trains on as few as this. It asks for all of them
    again when it restarts."""
    gpus_per_node: Annotated[StrictInt, Field(ge=0, le=64)] | None = None
    """GPUs in each pod; all that a node has if unset. 0 means one CPU rank a node."""
    context_parallel: Annotated[StrictInt, Field(ge=1, le=1024)] | None = None
    """Ranks that share each example, by splitting its tokens. If unset, the fewest with which no GPU idles
    and the largest bucket fits by estimate, within a node where possible."""
    analysis_pods: Annotated[StrictInt, Field(ge=1, le=999)] = 16
    """The most CPU pods that look for shots and measure the footage at once."""
    sample_pods: Annotated[StrictInt, Field(ge=1, le=999)] = 1
    """The most one-GPU pods that render and score the validation samples at once."""
    gpu_type: GpuType = "H100"
    """The GPUs that estimates of memory and time assume. It selects no nodes; the pool does."""
    image: Annotated[str, Field(max_length=512, pattern=r"^\S+$")] | None = None
    """A trainer image to use in place of the operator's."""
    service_account_name: ObjectName | None = None
    """The pods' service account, for stores that trust its identity."""
    queue: LabelValue | None = None
    """A Kueue LocalQueue to use in place of the pool's."""
    queue_priority: LabelValue | None = None
    """A Kueue WorkloadPriorityClass."""
    priority_class_name: ObjectName | None = None
    """The PriorityClass of the pods that take GPUs."""
    startup_timeout_seconds: Count = 1800
    """How long a placed pod may take to start, and then to meet its peers."""
    stall_timeout_seconds: Count = 1800
    """A stage that shows no sign of life for this long is taken for hung, and stopped."""
    grace_seconds: Count = 300
    """How long a train pod gets after SIGTERM to finish its step, save and upload."""
    disk_cache_gigabytes: Annotated[float, Field(ge=0, le=1e6)] = 20
    """How much of the cache in S3 each train pod may keep on its own disk."""

    @property
    def ranks(self) -> int:
        return self.nodes * (self.gpus_per_node or 1)


class Storage(Section):
    output: Annotated[Location, IDENTITY]
    """This run's own `s3://` prefix or folder."""
    cache: Location | None = None
    """Shared between runs; if unset, `vft-cache/` in the output's bucket, or beside its folder."""
    endpoint: Url | None = None
    """The URL of an S3 store other than AWS."""
    region: Region | None = None
    """The store's region."""
    addressing_style: AddressingStyle | None = None
    """Whether a request has the bucket in its path or in its host name, as some stores demand. If unset,
    in the host name for AWS, and in the path for an `endpoint`."""
    secret_name: ObjectName | None = None
    """A Secret with `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`; the pod's own identity if unset."""


class Wandb(Section):
    project: Annotated[str, Field(max_length=128, pattern=r"^[^/\\#?%:]+$")]
    """The project that gets the run."""
    entity: Text | None = None
    """The user or team; the key's default if unset."""
    base_url: Url | None = None
    """The URL of a Weights & Biases server of your own."""
    secret_name: ObjectName | None = None
    """A Secret with `WANDB_API_KEY`."""
    offline: StrictBool = False
    """Leave the run in `wandb/` under the output, for `wandb sync`."""


class Tracking(Section):
    tensorboard: StrictBool = False
    """Write events to `tensorboard/` under the output."""
    wandb: Wandb | None = None
    """Log to Weights & Biases, as one run across restarts."""


def _degree_is_open(compute: Compute) -> bool:
    """Whether the scan has yet to choose the degree, or the launcher to fill in the GPUs of a node."""
    return compute.context_parallel is None or compute.gpus_per_node is None


_CEL_DEGREE_IS_OPEN = "!self.?compute.?contextParallel.hasValue() || !self.?compute.?gpusPerNode.hasValue()"
_CEL_RANKS = "(self.compute.?nodes.orValue(1) * [self.compute.gpusPerNode, 1].max())"


class Spec(Section):
    model: Model
    """The model to start from."""
    data: Data
    """The clips to learn from."""
    train: Train
    """The recipe."""
    compute: Compute = Compute()
    """Where it runs."""
    storage: Storage
    """Where results and the cache live."""
    checkpoints: Checkpoints = Checkpoints()
    """When the run's state is saved. It is also saved on SIGTERM and at the end."""
    exports: Exports = Exports()
    """The weights along the way."""
    validation: Validation = Validation()
    """How learning is measured."""
    tracking: Tracking = Tracking()
    """Where metrics and samples go, besides the output."""
    deadline_seconds: Count | None = None
    """The run saves a checkpoint and fails when this long has passed since it started or was retried."""
    ttl_seconds_after_finished: Natural | None = None
    """The resource is deleted this long after it has succeeded or failed. S3 is untouched."""
    suspend: StrictBool = False
    """Save a checkpoint and free the GPUs, until this is false again."""
    pause_at_step: Count | None = None
    """At this step, measure the held-out loss, save, export and free the GPUs, until this is raised or
    removed. A run that is past it pauses where it is. The learning rate follows the whole run's schedule."""

    rules = (
        Rule(
            "compute.minNodes must be at most compute.nodes",
            "self.?compute.?minNodes.orValue(1) <= self.?compute.?nodes.orValue(1)",
            lambda spec: (spec.compute.min_nodes or 1) <= spec.compute.nodes,
        ),
        Rule(
            "train.globalBatchSize must be a multiple of train.microBatchSize",
            "self.train.?globalBatchSize.orValue(0) % self.train.?microBatchSize.orValue(1) == 0",
            lambda spec: (spec.train.global_batch_size or 0) % spec.train.micro_batch_size == 0,
            involves_the_batch=True,
        ),
        Rule(
            "compute.contextParallel must divide compute.nodes x compute.gpusPerNode",
            f"{_CEL_DEGREE_IS_OPEN} || {_CEL_RANKS} % self.compute.contextParallel == 0",
            lambda spec: (
                _degree_is_open(spec.compute) or spec.compute.ranks % spec.compute.context_parallel == 0
            ),
        ),
        Rule(
            "train.globalBatchSize x compute.contextParallel must be a multiple of train.microBatchSize"
            " x compute.nodes x compute.gpusPerNode",
            f"{_CEL_DEGREE_IS_OPEN} || self.train.?globalBatchSize.orValue(0) * self.compute.contextParallel"
            f" % (self.train.?microBatchSize.orValue(1) * {_CEL_RANKS}) == 0",
            lambda spec: (
                _degree_is_open(spec.compute) or spec.keeps_all_ranks_busy(spec.compute.context_parallel)
            ),
            involves_the_batch=True,
        ),
    )

    def keeps_all_ranks_busy(self, context_parallel: int) -> bool:
        """Whether groups of so many ranks each get the same number of micro-batches in a step."""
        draws = (self.train.global_batch_size or 0) * context_parallel
        return draws % (self.train.micro_batch_size * self.compute.ranks) == 0
