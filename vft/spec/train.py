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
    """The rank of the LoRA. If unset, the rank is that of `train.lora.initial`, or else 64."""
    alpha: Annotated[Positive | None, IDENTITY] = None
    """The LoRA's alpha: its output is scaled by alpha / rank. If unset, alpha equals the rank."""
    targets: Annotated[Patterns | None, IDENTITY] = None
    """The linear layers that the LoRA adapts, by the ends of their names, where `*` matches anything. If
    unset, it adapts the model family's usual layers, and all that `train.lora.initial` adapts."""
    dropout: Beta = 0
    """The share of the LoRA's inputs, from 0 to 1, that are dropped in training. The default is 0."""
    initial: Annotated[Location | None, IDENTITY] = None
    """A LoRA whose weights training starts from: a safetensors file, a peft adapter's folder, or an earlier
    run's export. If unset, a new LoRA is trained."""


class Schedule(Section):
    shape: Literal["constant", "linear", "cosine"] = "constant"
    """The curve along which the learning rate falls after the warm-up. The default is `constant`."""
    decay_steps: Count | None = None
    """The step at which the learning rate reaches its final value. If unset, that is the run's last step, and
    steps that are added later get a decay of their own."""
    final_fraction: Share = 0.1
    """The share of `train.learningRate`, from 0 to 1, to which a `linear` or `cosine` schedule falls. The
    default is 0.1."""
    restarts: Natural | None = None
    """How many times the learning rate returns to `train.learningRate` and falls again, in equal cycles up to
    `decaySteps`. If unset, the rate falls once."""

    rules = (
        Rule(
            "restarts needs a shape that falls: cosine or linear",
            "self.?restarts.orValue(0) == 0 || self.?shape.orValue('constant') != 'constant'",
            lambda schedule: not schedule.restarts or schedule.shape != "constant",
        ),
    )


class Timesteps(Section):
    distribution: Distribution | None = None
    """The distribution from which training draws its noise levels, before the shift. `stretchedLogitNormal`
    is LTX's, and reaches low levels at any shift. If unset, the model family's distribution is used."""
    shift: Annotated[float, Field(ge=0.01, le=100)] | None = None
    """The factor by which training's noise levels are shifted. A shift above 1 favours noisier levels. If
    unset, each bucket gets the model family's usual shift."""
    min: Share | None = None
    """The lowest noise level that is trained, after the shift, where 0 is clean and 1 is pure noise. If
    unset, it is 0."""
    max: Share | None = None
    """The highest noise level that is trained, after the shift, where 0 is clean and 1 is pure noise. If
    unset, it is 1."""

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
    """The decay of the weights' moving average at each step. The average spans about 1 / (1 - decay) steps.
    The default is 0.999."""


class Parent(Section):
    run: Location
    """The output of the parent run. This run continues from the parent's checkpoint, with its weights,
    optimizer state and step."""
    step: Count | None = None
    """The step of the parent's checkpoint that this run continues from. If unset, the newest checkpoint is
    used."""


class Optimizer(Section):
    name: Literal["adamw", "adamw8bit", "prodigy"] = "adamw"
    """The optimizer to use. `adamw8bit` keeps each of AdamW's moments in one byte. `prodigy` finds its own
    step size, which `train.learningRate` multiplies. A started run can change between the two AdamWs, but not
    to or from Prodigy. The default is `adamw`."""
    beta1: Beta = 0.9
    """The decay of the optimizer's running mean of the gradient. The default is 0.9."""
    beta2: Beta = 0.95
    """The decay of the optimizer's running mean of the squared gradient. The default is 0.95."""
    epsilon: Positive = 1e-8
    """The constant that the optimizer adds to the denominator of each update. The default is 1e-8."""
    weight_decay: Annotated[float, Field(ge=0)] = 1e-4
    """The factor of the optimizer's decoupled weight decay. The default is 0.0001."""
    max_grad_norm: Positive = 1.0
    """The global norm to which the gradients are clipped. The default is 1."""


class TextEncoder(Section):
    learning_rate: Positive | None = None
    """The text encoder's learning rate. If unset, `train.learningRate` is used."""


class Zero(Section):
    stage: Annotated[StrictInt, Field(ge=0, le=3)] | None = None
    """The ZeRO stage, which says what the ranks shard: nothing at 0, the optimizer's state at 1, also the
    gradients at 2, and also the parameters at 3. If unset, it is the lowest stage that is estimated to fit
    when the run first starts."""
    offload: Offload = "none"
    """What ZeRO moves to host memory. `optimizer` moves the optimizer's state and needs stage 1 or higher,
    and `all` also moves the parameters and needs stage 3. If unset, nothing moves unless the run would not
    fit its GPUs."""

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
    """Makes this run a fork, which continues from a checkpoint of another run and leaves that run unchanged.
    If unset, the run starts at step 0."""
    mode: Annotated[Literal["lora", "full"], IDENTITY] = "lora"
    """Whether the run trains a LoRA (`lora`) or the denoiser's own weights (`full`). The default is
    `lora`."""
    modules: Annotated[Patterns | None, IDENTITY] = None
    """In full mode, only the parameters whose names contain one of these texts, such as `attn1`, are trained.
    If unset, all are trained."""
    lora: Lora = Lora()
    """The rank, the layers and the starting weights of the LoRA that is trained."""
    text_encoder: TextEncoder | None = None
    """Trains the text encoder too, as a LoRA or in full like the denoiser. The section cannot be added to a
    started run or removed from one. If unset, the text encoder is frozen."""
    preservation: Preservation | None = None
    """Keeps a subject out of other prompts: the model is held to the base model's predictions for captions in
    which a class word replaces the trigger word. If unset, nothing is preserved."""
    guided_target: GuidedTarget | None = None
    """Trains towards a target that includes guidance, so that a base model whose guidance is distilled keeps
    it. If unset, the target is the plain one, except that MiniMax-H3 gets this section unless it has an
    assistant adapter."""
    distillation: Distillation | None = None
    """Trains a student that samples in a few steps. Its teacher is the model with its `model.adapters`. If
    unset, the run does not distil."""
    preference: Preference | None = None
    """Teaches the model to prefer each example to the clip in the table's `rejected` column. If unset, that
    column is not used."""
    steps: Count | None = None
    """The length of the run, in optimizer steps. Raise it to continue a finished run. A fork counts its
    parent's steps too. Exactly one of `train.steps` and `train.epochs` must be set."""
    epochs: Count | None = None
    """The length of the run in epochs, in place of `train.steps`. An epoch uses each example `data.repeats`
    times."""
    global_batch_size: Annotated[Count | None, IDENTITY] = None
    """The number of clips in one optimizer step, over all ranks. If unset, it is fixed when the run first
    starts, at one micro-batch for each rank, or for each group of `compute.contextParallel` ranks if that is
    set."""
    micro_batch_size: Count = 1
    """The number of clips in one forward pass of one rank. The default is 1."""
    learning_rate: Positive | None = None
    """The learning rate after the warm-up. If unset, it is 1e-4 for a LoRA, 1e-5 in full mode, and 1 for
    Prodigy."""
    warmup_steps: Natural = 0
    """The number of steps over which the learning rate rises linearly to `train.learningRate`. The default is
    0."""
    schedule: Schedule = Schedule()
    """How the learning rate falls after the warm-up."""
    optimizer: Optimizer = Optimizer()
    """The optimizer and its hyperparameters."""
    ema: Ema | None = None
    """Keeps an exponential moving average of the weights, which is then what is validated, exported and
    sampled. If unset, no average is kept."""
    precision: Precision = "bf16"
    """The precision in which the denoiser computes. The optimizer, the noising and the loss always use fp32.
    The default is `bf16`."""
    base_precision: BasePrecision | None = None
    """Quantizes the frozen weights under a LoRA to one byte each. The export is still for the unquantized
    model. If unset, the frozen weights stay in `train.precision`."""
    fp8_matmul: StrictBool = False
    """Whether the frozen linear layers also multiply in fp8. It needs `train.basePrecision: fp8`, and a GPU
    that supports fp8. The default is false."""
    zero: Zero = Zero()
    """How DeepSpeed's ZeRO shards the training state among the ranks, and what it offloads to host memory."""
    recompute: Literal["auto", Recompute] = "auto"
    """Which activations the backward pass computes again to save memory (gradient checkpointing). The levels
    save more from `none` through `exceptAttention` and `all` to `offload`, which also moves the blocks'
    inputs to host memory. `auto` keeps as much as a trial step finds room for, block by block. The default is
    `auto`."""
    compile: Literal["auto", "always", "never"] = "auto"
    """Whether the denoiser's blocks and the VAE go through `torch.compile`. `auto` compiles on a GPU unless
    that proves slower, and compiles the VAE only if a pod has enough clips to repay the time. The default is
    `auto`."""
    timesteps: Timesteps = Timesteps()
    """How training draws its noise levels."""
    offset_noise: Share = 0
    """The standard deviation of a random offset that is added to an example's noise, one for each latent
    channel. The default is 0."""
    caption_dropout: Share = 0
    """The share of examples, from 0 to 1, that are trained with the empty prompt in place of their caption.
    The default is 0."""
    mask_floor: Share = 0
    """The least weight, from 0 to 1, that a loss mask gives any part of the picture. At 0, the black parts of
    a mask are not trained at all. The default is 0."""
    seed: Annotated[Seed, IDENTITY] = 0
    """The seed of the LoRA's first values, the order of the clips, the timesteps and the noise. The default
    is 0."""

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
