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
    """The model to fine-tune: a Hugging Face Hub id, an `s3://` prefix or a folder, in diffusers layout."""
    revision: Annotated[Text | None, IDENTITY] = None
    """The branch, tag or commit of a model on the Hugging Face Hub. The run's first scan pins it to a commit.
    If unset, `main` is used."""
    task: Annotated[TaskName | None, IDENTITY] = None
    """What the model is trained to do. If unset, the task is read from the model's files. Set it for a model
    that serves several tasks, such as LTX or Wan TI2V."""
    reference_downscale: Annotated[Annotated[StrictInt, Field(ge=1, le=8)] | None, IDENTITY] = None
    """For the task `videoToVideo`, the factor by which the reference video is smaller than the target in
    height and width. If unset, the factor is 1."""
    given_frames: Annotated[Annotated[StrictInt, Field(ge=1, le=4096)] | None, IDENTITY] = None
    """For the task `videoExtension`, the number of frames at the start of a clip that the model is given. It
    learns to produce the rest. If unset, 57 frames are given."""
    expert: Annotated[Expert | None, IDENTITY] = None
    """Which of the two denoisers of Wan 2.2 A14B is trained. With `both`, each denoiser takes every step.
    That model needs this field, and all others need it unset."""
    denoiser: Annotated[Location | None, IDENTITY] = None
    """Weights that replace the denoiser of `model.source`: an earlier run's full export, or one safetensors
    file in the naming of diffusers, the model's makers or ComfyUI. If unset, the source's own denoiser is
    used."""
    adapters: Annotated[
        Annotated[list[FrozenAdapter], Field(min_length=1, max_length=8)] | None, IDENTITY
    ] = None
    """Frozen LoRAs that are applied to the model beneath the LoRA that is trained. The export is one LoRA
    that includes them. If unset, none is applied."""
    secret_name: ObjectName | None = None
    """The name of a Secret whose `HF_TOKEN` opens a gated or private model or captioner on the Hugging Face
    Hub. Leave it unset for public models."""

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
    """The name of the pool of nodes to run on, from the operator's Helm values. If unset, the run gets their
    `defaultPool`."""
    nodes: Annotated[StrictInt, Field(ge=1, le=999)] = 1
    """The number of pods that train together. The default is 1."""
    min_nodes: Annotated[StrictInt, Field(ge=1, le=999)] | None = None
    """The fewest nodes on which the run trains if the cluster cannot give it `compute.nodes`. The run asks
    for all its nodes again when it restarts. If unset, it waits for all of them."""
    gpus_per_node: Annotated[StrictInt, Field(ge=0, le=64)] | None = None
    """The number of GPUs in each training pod. With 0, each pod trains with one rank on the CPU. If unset, a
    pod takes all the GPUs of a node."""
    context_parallel: Annotated[StrictInt, Field(ge=1, le=1024)] | None = None
    """The number of ranks that share each example by splitting its tokens. If unset, it is the lowest number
    with which no GPU idles and the largest bucket is estimated to fit, within one node where possible."""
    analysis_pods: Annotated[StrictInt, Field(ge=1, le=999)] = 16
    """The most CPU pods that run at once to find shots and measure the footage. The default is 16."""
    sample_pods: Annotated[StrictInt, Field(ge=1, le=999)] = 1
    """The most pods that run at once to render and score validation samples. Each takes one GPU. The default
    is 1."""
    gpu_type: GpuType = "H100"
    """The GPU that estimates of memory and time assume. It selects no nodes, which `compute.pool` does. If
    unset, it is the pool's `gpuType`, or else `H100`."""
    image: Annotated[str, Field(max_length=512, pattern=r"^\S+$")] | None = None
    """The container image of the trainer. If unset, the run gets the image of its pool or of the operator."""
    service_account_name: ObjectName | None = None
    """The service account of the run's pods, for a store that trusts its identity. If unset, the pods get the
    pool's service account, or else the namespace's default."""
    queue: LabelValue | None = None
    """The Kueue LocalQueue in which the run waits for GPUs. If unset, the run uses its pool's queue, if the
    pool has one."""
    queue_priority: LabelValue | None = None
    """The Kueue WorkloadPriorityClass with which the run waits in its queue. If unset, the run names none."""
    priority_class_name: ObjectName | None = None
    """The PriorityClass of the run's pods that take GPUs. If unset, the run names none."""
    startup_timeout_seconds: Count = 1800
    """How long a pod that has a node may take to start, in seconds. The pod then gets as long again to meet
    its peers. The default is 1800."""
    stall_timeout_seconds: Count = 1800
    """How long a stage may show no sign of life, in seconds, before it is stopped as hung. The default is
    1800."""
    grace_seconds: Count = 300
    """How long a training pod gets after SIGTERM to finish its step and upload a checkpoint, in seconds. The
    default is 300."""
    disk_cache_gigabytes: Annotated[float, Field(ge=0, le=1e6)] = 20
    """How much of the latent cache each training pod may keep on its own disk, in GB. The default is 20."""

    @property
    def ranks(self) -> int:
        return self.nodes * (self.gpus_per_node or 1)


class Storage(Section):
    output: Annotated[Location, IDENTITY]
    """The `s3://` prefix or folder that gets the run's checkpoints, exports, samples and logs. Each run needs
    its own."""
    cache: Location | None = None
    """The `s3://` prefix or folder of the cache of encoded clips and captions, which runs share. If unset, it
    is the pool's cache, or else `vft-cache/` in the output's bucket or beside the output's folder."""
    endpoint: Url | None = None
    """The URL of an S3-compatible store. If unset, the run uses its pool's endpoint, or else AWS."""
    region: Region | None = None
    """The region of the S3 store. If unset, the region comes from the pool, or else from the AWS settings in
    the environment."""
    addressing_style: AddressingStyle | None = None
    """Whether S3 requests name the bucket in the path, or in the host name (`virtual`). If unset here and in
    the pool, it is `virtual` for AWS and `path` for a store with an `endpoint`."""
    secret_name: ObjectName | None = None
    """The name of a Secret with `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY` for the store. If unset, the
    pods use the pool's Secret, or else their own identity."""


class Wandb(Section):
    project: Annotated[str, Field(max_length=128, pattern=r"^[^/\\#?%:]+$")]
    """The Weights & Biases project to which the run is logged."""
    entity: Text | None = None
    """The Weights & Biases user or team that owns the project. If unset, the API key's default is used."""
    base_url: Url | None = None
    """The URL of your own Weights & Biases server. If unset, the public service is used."""
    secret_name: ObjectName | None = None
    """The name of a Secret with `WANDB_API_KEY`. Leave it unset if the run is `offline`, or has the key in
    its environment already."""
    offline: StrictBool = False
    """Whether the Weights & Biases log is only written to `wandb/` in the run's output, for a later
    `wandb sync`. The default is false."""


class Tracking(Section):
    tensorboard: StrictBool = False
    """Whether TensorBoard events are written to `tensorboard/` in the run's output. The default is false."""
    wandb: Wandb | None = None
    """Logs the run to Weights & Biases, as one run across restarts. If unset, nothing is sent there."""


def _degree_is_open(compute: Compute) -> bool:
    """Whether the scan has yet to choose the degree, or the launcher to fill in the GPUs of a node."""
    return compute.context_parallel is None or compute.gpus_per_node is None


_CEL_DEGREE_IS_OPEN = "!self.?compute.?contextParallel.hasValue() || !self.?compute.?gpusPerNode.hasValue()"
_CEL_RANKS = "(self.compute.?nodes.orValue(1) * [self.compute.gpusPerNode, 1].max())"


class Spec(Section):
    model: Model
    """The model that the run starts from, and the task that it is trained for."""
    data: Data
    """The clips that the run learns from, and how they are cut and encoded."""
    train: Train
    """What the run trains, for how long, and with which hyperparameters."""
    compute: Compute = Compute()
    """The nodes and GPUs that the run gets, and the time limits of its pods."""
    storage: Storage
    """Where the run keeps its output and its cache, and how it reaches the store."""
    checkpoints: Checkpoints = Checkpoints()
    """When the run saves its state, and which checkpoints it keeps. The run also saves on SIGTERM and at its
    end."""
    exports: Exports = Exports()
    """Which exports the run keeps. An export is the trained weights of one step, ready for diffusers to
    load."""
    validation: Validation = Validation()
    """How the run measures its learning, with a held-out loss and with rendered samples."""
    tracking: Tracking = Tracking()
    """The dashboards that get the run's metrics and samples, besides its output."""
    deadline_seconds: Count | None = None
    """How long the run may last from its start or its last retry, in seconds. It then saves a checkpoint and
    fails. If unset, the run has no deadline."""
    ttl_seconds_after_finished: Natural | None = None
    """How long after the run has succeeded or failed its resource is deleted, in seconds. The run's files
    stay. If unset, the resource stays too."""
    suspend: StrictBool = False
    """While this is true, the run is paused: it saves a checkpoint and frees its GPUs. The default is
    false."""
    pause_at_step: Count | None = None
    """The step at which the run measures its held-out loss, saves, exports and frees its GPUs, until this
    field is raised or removed. A run that is past the step pauses where it is. The learning rate keeps the
    whole run's schedule. If unset, the run does not pause."""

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
