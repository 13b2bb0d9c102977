"""A model family: the parts that the stages need, put together. See docs/adding-a-family.md."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

from vft.common.errors import UserError
from vft.runs import paths
from vft.runs.manifests import Recipe
from vft.spec.model import Expert, TaskName
from vft_trainer.families.denoiser import Denoiser
from vft_trainer.families.encoders import TextEncoder, Vae
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.limits import Limits
from vft_trainer.families.objectives import NoiseSchedule
from vft_trainer.families.part import Config, Geometry, ModelConfig
from vft_trainer.families.stock_pipeline import StockPipeline
from vft_trainer.families.tasks.base import TrainingTask
from vft_trainer.families.tasks.loss_mask import loss_mask


@dataclass(frozen=True)
class Parts:
    """The classes of a family's parts."""

    text_encoder: type[TextEncoder]
    vae: type[Vae]
    denoiser: type[Denoiser]
    limits: type[Limits]
    noise: type[NoiseSchedule] = NoiseSchedule
    export: type[ExportFormat] = ExportFormat
    pipeline: type[StockPipeline] = StockPipeline


class ExpertError(UserError):
    """`model.expert` is set for a model with one denoiser, or unset for a model with two."""


class StandIn(SimpleNamespace):
    """What a pipeline's constructor reads of a component that a stage does not load."""


@dataclass(eq=False, repr=False)
class Family(ABC):
    name: ClassVar[str]
    pipelines: ClassVar[tuple[str, ...]]
    """The classes that a model of this family may name."""
    parts: ClassVar[Parts]
    encoder_version: ClassVar[int] = 1
    """Part of every cache key. Raise it when an encoder would give other tensors."""
    encoders_of: ClassVar[str | None] = None
    """The name of a family whose cache entries this one shares."""
    configured_components: ClassVar[tuple[str, ...]] = ()
    """The components whose configurations the parts need, besides the VAE, the denoiser and the scheduler."""
    sampling_components: ClassVar[tuple[str, ...]] = ("scheduler",)

    configs: Mapping[str, Config]
    task_name: TaskName | None
    """None for the model's default task."""
    trained: Sequence[str]
    """The folders of the run's denoisers."""
    has_plain_captions: bool = False
    subfolders: Mapping[str, str] = field(default_factory=dict)
    expert: int = 0
    """The place in `trained` of the denoiser that the parts are for."""

    def __post_init__(self) -> None:
        others = dict(self.configs)
        pipeline, vae, scheduler, denoiser = map(others.pop, ("pipeline", "vae", "scheduler", "denoiser"))
        self.config = config = ModelConfig(
            pipeline,
            vae,
            scheduler,
            denoiser,
            others,
            self.trained[self.expert],
            tuple(self.trained),
            self.has_plain_captions,
            self.subfolders,
        )
        self.geometry = geometry = self._geometry()
        self.text_encoder = self.parts.text_encoder(config, geometry)
        self.vae = self.parts.vae(config, geometry)
        self.denoiser = self.parts.denoiser(config, geometry)
        self.noise = self.parts.noise(config, geometry)
        self.tasks = {offered.name: offered for offered in self._tasks()}
        self.task = self.tasks[self.task_name or next(iter(self.tasks))]
        self.roles = (*self.task.roles, loss_mask(self.vae))
        """The roles of the denoiser's conditions and of the loss mask. A method may add its own."""
        self.shown_roles = [role for role in self.task.roles if role.kind == self.text_encoder.shown_kind]
        """The roles of the pictures that the text encoder is shown together with a caption."""
        self.limits = self.parts.limits(config, geometry, self.task)
        self.export = self.parts.export(config, self.task)
        self.pipeline = self.parts.pipeline(
            self.task.pipeline,
            config.pipeline,
            self.text_encoder.components,
            tuple(dict.fromkeys(["vae", *(name for role in self.roles for name in role.encoder.components)])),
            self._denoiser_folders(),
            self.sampling_components,
            self._stand_ins(),
        )

    @property
    def experts(self) -> list["Family"]:
        """The family once for each denoiser that the run trains. Most have one."""
        places = range(len(self.trained))
        return [self if place == self.expert else replace(self, expert=place) for place in places]

    def for_denoiser(self, folder: str) -> "Family":
        """The family as a run of only this one of the pipeline's denoisers would have it."""
        return replace(self, trained=(folder,), expert=0)

    def trained_components(self, recipe: Recipe) -> list[str]:
        return [*self.config.trained_folders, *([paths.TEXT_ENCODER] if recipe.has_text_encoder else [])]

    def load_loras(self, pipeline: Any, export: Path, recipe: Recipe) -> None:
        """Loads all the LoRAs of an export into the stock pipeline."""
        for expert in self.experts:
            expert.export.load_lora(pipeline, export, recipe.lora_rank or 0)
        if recipe.has_text_encoder:
            pipeline.text_encoder.load_adapter(str(export / paths.TEXT_ENCODER_LORA))

    def lora_lines(self, recipe: Recipe) -> list[str]:
        """Python for the model card that does what `load_loras` does, given `pipeline` and `export`."""
        lines = [line for expert in self.experts for line in expert.export.lora_lines(recipe.lora_rank or 0)]
        of_text = f'pipeline.text_encoder.load_adapter(f"{{export}}/{paths.TEXT_ENCODER_LORA}")'
        return [*lines, of_text] if recipe.has_text_encoder else lines

    @classmethod
    def trained_folders(cls, pipeline: Config, expert: Expert | None) -> tuple[str, ...]:
        """The folders of the denoisers that are trained."""
        if expert:
            raise ExpertError("model.expert applies only to a model with two denoisers, such as Wan 2.2 A14B")
        return ("transformer",)

    @classmethod
    def choose_subfolders(cls, folders: Collection[str]) -> dict[str, str]:
        """Given a model's folders, the components that a new run loads from a folder of another name."""
        return {}

    @abstractmethod
    def _geometry(self) -> Geometry: ...

    @abstractmethod
    def _tasks(self) -> list[TrainingTask]:
        """What this model can be trained for, its default first."""

    def _denoiser_folders(self) -> tuple[str, ...]:
        return (self.config.denoiser_folder,)

    def _stand_ins(self) -> dict[str, StandIn]:
        return {}
