"""Every field that a user can set, `data` apart. The docstrings become `kubectl explain` and docs/spec.md."""

import math
from fractions import Fraction
from typing import Annotated, ClassVar, Literal

from pydantic import Field, StrictBool, StrictInt

from vft.spec.adapters import FrozenAdapter
from vft.spec.data import Data
from vft.spec.methods.base import MethodSettings
from vft.spec.methods.distillation import Distillation
from vft.spec.methods.guided_target import GuidedTarget
from vft.spec.methods.preference import Preference
from vft.spec.methods.preservation import Preservation
from vft.spec.rendering import Prompt, Rendering
from vft.spec.scoring import Scoring
from vft.spec.section import IDENTITY, Rule, Section
from vft.spec.values import (
    Beta,
    Count,
    LabelValue,
    Location,
    Natural,
    ObjectName,
    Patterns,
    Positive,
    Precision,
    Region,
    Seed,
    Share,
    Text,
    Url,
)

TaskName = Literal[
    "textToVideo", "imageToVideo", "firstLastFrameToVideo", "controlToVideo", "textToImage", "imageEdit"
]
Expert = Literal["highNoise", "lowNoise", "both"]
Recompute = Literal["none", "exceptAttention", "all", "offload"]
BasePrecision = Literal["fp8", "int8"]
Distribution = Literal["uniform", "logitNormal", "stretchedLogitNormal"]
Offload = Literal["none", "optimizer", "all"]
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
    """What the model is trained for; read from its files if unset. Some models serve two tasks, such as LTX's
    and Wan TI2V."""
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


class Lora(Section):
    rank: Annotated[StrictInt, Field(ge=1, le=4096), IDENTITY] = 64
    """The inner size of each adapter. With `initial`, that file's if unset."""
    alpha: Annotated[Positive | None, IDENTITY] = None
    """The adapter's strength is alpha / rank; equal to the rank if unset."""
    targets: Annotated[Patterns | None, IDENTITY] = None
    """Ends of the names of the linear layers to adapt, with `*` for anything. If unset, the family's usual
    layers and all that `initial` adapts."""
    dropout: Beta = 0
    """The share of each adapter's inputs that are dropped in training."""
    initial: Annotated[Location | None, IDENTITY] = None
    """A LoRA to start from: a safetensors file, a peft adapter's folder, or an earlier run's export."""


class Schedule(Section):
    shape: Literal["constant", "linear", "cosine"] = "constant"
    """How the learning rate falls after warm-up."""
    decay_steps: Count | None = None
    """The step at which the rate has fallen all the way. If unset, that is the run's last, and steps that
    are added later get a decay of their own."""
    final_fraction: Share = 0.1
    """The share of `learningRate` to which the rate falls."""
    restarts: Natural | None = None
    """How often the rate returns to `learningRate` and falls again, in equal cycles up to `decaySteps`."""

    rules = (
        Rule(
            "restarts needs a shape that falls: cosine or linear",
            "self.?restarts.orValue(0) == 0 || self.?shape.orValue('constant') != 'constant'",
            lambda schedule: not schedule.restarts or schedule.shape != "constant",
        ),
    )


class Timesteps(Section):
    distribution: Distribution | None = None
    """The distribution of the noise level, before it is shifted; the family's if unset.
    `stretchedLogitNormal` is LTX's, which reaches low levels however large the shift is."""
    shift: Annotated[float, Field(ge=0.01, le=100)] | None = None
    """A shift above 1 favours noisier levels; the family's for each bucket if unset."""
    min: Share | None = None
    """The lowest noise level that is trained, after the shift: 0 is clean and 1 is pure noise."""
    max: Share | None = None
    """The highest noise level that is trained, after the shift."""

    rules = (
        Rule(
            "min must be below max",
            "self.?min.orValue(0.0) < self.?max.orValue(1.0)",
            lambda timesteps: timesteps.levels[0] < timesteps.levels[1],
        ),
    )

    @property
    def levels(self) -> tuple[float, float]:
        return self.min or 0, 1 if self.max is None else self.max


class Ema(Section):
    decay: Annotated[float, Field(gt=0, lt=1)] = 0.999
    """With `train.ema`, a moving average of the weights is measured, exported and sampled in their place.
    It spans about 1 / (1 - decay) steps."""


class Parent(Section):
    run: Location
    """The output of a run whose checkpoint this one continues: its weights, optimizer state and step."""
    step: Count | None = None
    """The step of the checkpoint to continue; the newest if unset."""


class Optimizer(Section):
    name: Literal["adamw", "adamw8bit", "prodigy"] = "adamw"
    """`adamw8bit` keeps AdamW's moments in a byte each. `prodigy` finds its own step size, which
    `learningRate` multiplies. A run can change between the two AdamWs, but not to or from Prodigy."""
    beta1: Beta = 0.9
    """The decay of the gradient's mean."""
    beta2: Beta = 0.95
    """The decay of the gradient's square."""
    epsilon: Positive = 1e-8
    """Added to the update's denominator."""
    weight_decay: Annotated[float, Field(ge=0)] = 1e-4
    """Decoupled weight decay."""
    max_grad_norm: Positive = 1.0
    """Gradients are clipped to this global norm."""


class TextEncoder(Section):
    learning_rate: Positive | None = None
    """With `train.textEncoder` the text encoder is trained too, in the run's mode, and at this rate; the
    denoiser's if unset. The section cannot be added or removed later."""


class Zero(Section):
    stage: Annotated[StrictInt, Field(ge=0, le=3)] | None = None
    """What the ranks divide: 0 nothing, 1 optimizer state, 2 gradients too, 3 parameters too. If unset, the
    lowest that fits by estimate at the first start."""
    offload: Offload = "none"
    """What moves to host memory: the optimizer (from stage 1), or parameters as well (stage 3). If unset,
    nothing does unless the run would not fit its GPUs."""

    rules = (
        Rule(
            "offload: all needs stage: 3",
            "self.?offload.orValue('none') != 'all' || self.?stage.orValue(3) == 3",
            lambda zero: zero.offload != "all" or zero.stage in {None, 3},
        ),
        Rule(
            "offload needs a stage above 0",
            "self.?offload.orValue('none') == 'none' || self.?stage.orValue(2) > 0",
            lambda zero: zero.offload == "none" or zero.stage != 0,
        ),
    )


class Train(Section):
    parent: Annotated[Parent | None, Field(alias="from"), IDENTITY] = None
    """Makes this run a fork of another, which is only read."""
    mode: Annotated[Literal["lora", "full"], IDENTITY] = "lora"
    """What is trained: an adapter, or the denoiser's own weights."""
    modules: Annotated[Patterns | None, IDENTITY] = None
    """In full mode, only parameters that have one of these in their names, such as `attn1`, are trained."""
    lora: Lora = Lora()
    """The adapter's shape."""
    text_encoder: TextEncoder | None = None
    """Trains the text encoder too."""
    preservation: Preservation | None = None
    """Keeps the base model's predictions for captions in which a class word replaces the trigger word."""
    guided_target: GuidedTarget | None = None
    """Trains a base whose guidance is distilled, so that it keeps that guidance."""
    distillation: Distillation | None = None
    """Trains a student that samples in a few steps, from the model with its `model.adapters` as teacher."""
    preference: Preference | None = None
    """Teaches the model to prefer each example to the clip in its `rejected` column."""
    steps: Count | None = None
    """Optimizer steps in the run. Raise it to continue a finished run. A fork's include its parent's."""
    epochs: Count | None = None
    """Passes over the examples, each drawn `data.repeats` times, in place of `steps`."""
    global_batch_size: Annotated[Count | None, IDENTITY] = None
    """Clips in one optimizer step, over all ranks; if unset, one micro-batch for each rank or each
    `compute.contextParallel` ranks, at the first start."""
    micro_batch_size: Count = 1
    """Clips in one forward pass of one rank."""
    learning_rate: Positive | None = None
    """The learning rate after warm-up; if unset, 1e-4 for a LoRA, 1e-5 in full mode, and 1 for Prodigy."""
    warmup_steps: Natural = 0
    """Steps over which the learning rate rises linearly."""
    schedule: Schedule = Schedule()
    """The learning rate's decay."""
    optimizer: Optimizer = Optimizer()
    """The optimizer and its settings."""
    ema: Ema | None = None
    """An exponential moving average of the weights."""
    precision: Precision = "bf16"
    """The denoiser's precision. The optimizer, the noising and the loss are always fp32."""
    base_precision: BasePrecision | None = None
    """Keeps the frozen weights under a LoRA in one byte each; in `precision` if unset. The export is for the
    unquantized model."""
    fp8_matmul: StrictBool = False
    """With `basePrecision: fp8`, the frozen linear layers also multiply in fp8, on GPUs that can."""
    zero: Zero = Zero()
    """DeepSpeed's ZeRO settings."""
    recompute: Literal["auto", Recompute] = "auto"
    """Which activations the backward pass computes again to save memory. `offload` also moves the blocks'
    inputs to the host. `auto` takes the first of these with which a trial step fits the GPU, and gives as
    many blocks as there is room for the level before it."""
    compile: Literal["auto", "always", "never"] = "auto"
    """Whether the denoiser's blocks and the VAE go through `torch.compile`. `auto`: on a GPU, unless that
    proves slower, and the VAE only where a pod has enough clips to repay it."""
    timesteps: Timesteps = Timesteps()
    """How noise levels are drawn."""
    offset_noise: Share = 0
    """The size of an offset that is added to the noise, one for each channel of a sample."""
    caption_dropout: Share = 0
    """The share of samples that are trained with the empty prompt."""
    mask_floor: Share = 0
    """The least weight that a loss mask gives any part of the picture. At 0, what is black in the mask is
    not trained on at all."""
    seed: Annotated[Seed, IDENTITY] = 0
    """Decides the adapter's first values, the order of clips, the timesteps and the noise."""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "set exactly one of steps and epochs",
            "has(self.steps) != has(self.epochs)",
            lambda train: (train.steps is None) != (train.epochs is None),
        ),
        Rule(
            "modules needs mode: full; a LoRA has lora.targets",
            "self.?mode.orValue('lora') == 'full' || !has(self.modules)",
            lambda train: train.mode == "full" or train.modules is None,
        ),
        Rule(
            "basePrecision is for the frozen weights under a LoRA, and does not apply in mode: full",
            "self.?mode.orValue('lora') == 'lora' || !has(self.basePrecision)",
            lambda train: train.mode == "lora" or train.base_precision is None,
        ),
        Rule(
            "fp8Matmul needs basePrecision: fp8",
            "!self.?fp8Matmul.orValue(false) || self.?basePrecision.orValue('') == 'fp8'",
            lambda train: not train.fp8_matmul or train.base_precision == "fp8",
        ),
        Rule(
            "lora does not apply in mode: full",
            "self.?mode.orValue('lora') == 'lora' || !has(self.lora)",
            lambda train: train.mode == "lora" or "lora" not in train.model_fields_set,
            is_about_written_fields=True,
        ),
        Rule(
            "distillation and preference each exclude the other methods",
            "!has(self.distillation) && !has(self.preference) || [has(self.distillation),"
            " has(self.preference), has(self.preservation), has(self.guidedTarget)].exists_one(isSet, isSet)",
            lambda train: not (train.distillation or train.preference) or len(train.methods) == 1,
        ),
    )

    @property
    def methods(self) -> list[MethodSettings]:
        """The sections that change what a step does. Plain fine-tuning has none."""
        sections = (self.preservation, self.guided_target, self.distillation, self.preference)
        return [section for section in sections if section]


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


class Periodic(Section):
    """Something that is due at step 0, and then every so many steps or epochs if either is set."""

    every_steps: Count | None = None
    every_epochs: Count | None = None

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "set at most one of everySteps and everyEpochs",
            "!has(self.everySteps) || !has(self.everyEpochs)",
            lambda section: not (section.every_steps and section.every_epochs),
        ),
    )

    def last_due(self, step: int, steps_an_epoch: Fraction) -> int:
        """The last such step up to this one. An epoch ends with the step that has its last draw."""
        period = self.every_steps or (self.every_epochs or 0) * steps_an_epoch
        return math.ceil(step // period * period) if period else 0

    def is_due(self, step: int, steps_an_epoch: Fraction = Fraction(1)) -> bool:
        return self.last_due(step, steps_an_epoch) == step


class Checkpoints(Periodic):
    every_steps: Count | None = None
    """Save a checkpoint at each multiple of this many steps."""
    every_epochs: Count | None = None
    """Save a checkpoint after every this many epochs."""
    every_minutes: Positive = 30
    """Save a checkpoint when this long has passed since the last one."""
    keep_last: Count = 3
    """How many of the newest checkpoints stay."""
    keep_every: Count | None = None
    """Save at each multiple of this many steps, and keep those checkpoints for good, even if this
    setting changes. `vft delete --step` frees one."""
    keep_best: Natural = 0
    """Also keep this many checkpoints with the lowest held-out loss, and their exports. Where clips are held
    out, the best step's export is kept in any case."""


class Exports(Section):
    keep_last: Count | None = None
    """How many of the newest exports stay; one is written with each scheduled checkpoint. If unset, the
    newest five stay, and so do up to 20 LoRAs that have samples, at even distances."""


class EarlyStopping(Section):
    patience: Count = 3
    """With `validation.earlyStopping`, the run ends when so many validations in a row have not lowered the
    held-out loss. Each is saved, and `vft fetch` then gives the best."""
    min_delta: Annotated[float, Field(ge=0)] = 0
    """By how much the held-out loss must fall for a validation to count as having lowered it."""


class Validation(Periodic):
    every_steps: Count | None = None
    """Measure the held-out loss and render the prompts at each multiple of this many steps. Both are also
    done at step 0 and at the end, and the loss is measured at each scheduled checkpoint."""
    every_epochs: Count | None = None
    """Measure the held-out loss and render the prompts after every this many epochs."""
    holdout_clips: Annotated[Natural, IDENTITY] = 0
    """Clips that are never trained on, for the held-out loss: about so many, in whole videos where
    those are short. With none, four training clips of each set stand in."""
    prompts: Annotated[list[Prompt], Field(min_length=1, max_length=16)] | None = None
    """The prompts that the stock pipeline renders with the run's exports."""
    rendering: Rendering = Rendering()
    """The seeds, the strengths and the pipeline's settings with which the prompts are rendered."""
    scoring: Scoring | None = None
    """Switches on the scores that need a model: likeness, copies, and how well a prompt is followed."""
    early_stopping: EarlyStopping | None = None
    """Ends the run when the held-out loss has stopped falling."""

    rules = (
        *Periodic.rules,
        Rule(
            "earlyStopping needs everySteps or everyEpochs",
            "!has(self.earlyStopping) || has(self.everySteps) || has(self.everyEpochs)",
            lambda section: not section.early_stopping or bool(section.every_steps or section.every_epochs),
        ),
    )

    @property
    def grid(self) -> list[list[Prompt]]:
        """For each prompt, its variants: one for each sample that a step gets."""
        return [self.rendering.variants(prompt) for prompt in self.prompts or []]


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
