"""The `train` section of the spec: what is trained, for how long, and by which recipe."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, StrictBool, StrictInt

from vft.spec.methods.base import MethodSettings
from vft.spec.methods.distillation import Distillation
from vft.spec.methods.guided_target import GuidedTarget
from vft.spec.methods.preference import Preference
from vft.spec.methods.preservation import Preservation
from vft.spec.section import IDENTITY, Rule, Section
from vft.spec.values import (
    Beta,
    Count,
    Location,
    Natural,
    Patterns,
    Positive,
    Precision,
    Seed,
    Share,
)

Recompute = Literal["none", "exceptAttention", "all", "offload"]
BasePrecision = Literal["fp8", "int8"]
Distribution = Literal["uniform", "logitNormal", "stretchedLogitNormal"]
Offload = Literal["none", "optimizer", "all"]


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
