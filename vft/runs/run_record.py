"""`run.json`: a run's resolved spec, its pinned model and its ancestry."""

from fractions import Fraction
from typing import Any, Literal

from vft.common.errors import Stale, UserError
from vft.common.records import Record, Versioned
from vft.runs import migration, paths
from vft.runs.cache_scheme import CacheScheme
from vft.runs.distilled_base import DistilledBase
from vft.runs.pinned_model import (
    PinnedAdapter,
    PinnedFiles,
    PinnedLora,
    PinnedModel,
    ScoringModel,
    added_rank,
)
from vft.runs.record_files import find
from vft.spec.defaults import RunDefaults
from vft.spec.rendering import Rendering
from vft.spec.resolved import ResolvedSpec
from vft.store import Store


class Timing(Record):
    """How long each of a fast path's candidates took on a GPU."""

    device: str
    workload: str
    seconds: dict[str, float | None]
    """None for one that failed, or gave another result."""

    def __str__(self) -> str:
        return ", ".join(
            f"{name} {1000 * seconds:,.1f} ms" for name, seconds in self.seconds.items() if seconds
        )


class Ancestor(Record):
    """A run that another was forked or copied from."""

    id: str
    output: str
    step: int
    relation: Literal["fork", "copy"]


class SpecInUse(Record):
    from_step: int
    spec: ResolvedSpec
    corrections: list[str] = []
    """What an upgrade made the run do differently from this step on."""


class RunOutline(Versioned):
    """The start of `run.json`. A list of many runs reads no more."""

    format_version: int = 3
    id: str
    """Tells it from other runs that had this output."""
    spec: ResolvedSpec
    defaults: RunDefaults
    """The defaults as they were at the first scan. Later scans lay the user's spec over them."""

    @staticmethod
    def migrated(stored: dict[str, Any]) -> dict[str, Any]:
        return migration.run(stored)


class Run(RunOutline):
    model: PinnedModel
    adapters: list[PinnedAdapter] = []
    """The LoRAs of `model.adapters`. A fork has its parent's."""
    distilled_base: DistilledBase | None = None
    """Set if the model is distilled, and the run keeps it so."""
    captioner: PinnedFiles | None = None
    prompt_files: dict[str, str] = {}
    """The identity of each picture or video that a prompt names, by its location."""
    captions_as_prompts: list[str] = []
    """The validation prompts, present and past, that are captions of the footage. None is published."""
    stacked_loras: list[PinnedLora] = []
    """The LoRAs of `validation.rendering.adapters`, as the last scan found them."""
    scoring_models: dict[str, ScoringModel] = {}
    """By their fields in `validation.scoring`. A default model that could not be had is absent."""
    versions: dict[str, str]
    operations: dict[str, int] = {}
    """By bucket: what training on one example takes, without recomputation."""
    fast_paths: dict[str, str] = {}
    """What the last encoders and the last gang chose."""
    fast_path_timings: dict[str, Timing] = {}
    """The reasons for those choices. They hold until the device or the workload changes."""
    cache_scheme: CacheScheme | None = None
    """A migrated run may lack it until its next scan."""
    location: str | None = None
    """The output's URL or absolute path, by which a copy of the run knows that it is one."""
    draws_an_epoch: int | None = None
    """The length of an epoch, which is fixed when the run is sealed."""
    lineage: list[Ancestor] = []
    """From the oldest."""
    history: list[SpecInUse] = []
    """The specs with which its steps were taken, a fork's parent's included."""
    corrections: list[str] = []
    """What an upgrade makes the run do differently. They move to `history` when it next trains."""
    read_differently: list[Literal["windows", "captions"]] = []
    """What today's scan may find otherwise than the one that sealed the run, though no file has changed."""

    def rendering_at(self, step: int) -> Rendering:
        """The settings of a step's samples. In a distillation, the spec's are for step 0, the teacher."""
        rendering, distillation = self.spec.validation.rendering, self.spec.train.distillation
        if not distillation:
            return rendering
        return distillation.for_the_student(rendering) if step else distillation.for_the_teacher(rendering)

    @property
    def exported_adapters(self) -> list[PinnedAdapter]:
        """The frozen adapters that are in the run's samples and exports."""
        return [adapter for adapter in self.adapters if not adapter.training_only]

    @property
    def exported_rank(self) -> int:
        """The rank of every layer of an exported LoRA."""
        return self.spec.train.lora.rank + added_rank(self.adapters)

    @property
    def steps_an_epoch(self) -> Fraction:
        return Fraction(self.draws_an_epoch or 1, self.spec.train.global_batch_size)

    @property
    def fork_step(self) -> int:
        """The last step that it took over from a parent, or 0."""
        return next((ancestor.step for ancestor in reversed(self.lineage) if ancestor.relation == "fork"), 0)

    def history_up_to(self, step: int) -> list[SpecInUse]:
        return [entry for entry in self.history if entry.from_step <= step]

    def with_spec_used_after(self, step: int) -> "Run":
        history = self.history_up_to(step)
        # Steps that were lost are taken again, and their corrections hold from where that begins.
        redone = (note for entry in self.history[len(history) :] for note in entry.corrections)
        corrections = [*redone, *self.corrections]
        if corrections or not history or history[-1].spec.to_dict() != self.spec.to_dict():
            history.append(SpecInUse(from_step=step + 1, spec=self.spec, corrections=corrections))
        return self.but(history=history, corrections=[])

    def scheme(self) -> CacheScheme:
        if self.cache_scheme is None:
            raise Stale("the run was last scanned by an earlier release")
        return self.cache_scheme

    def with_fast_paths(self, chosen: dict[str, str], timings: dict[str, Timing]) -> "Run":
        return self.but(
            fast_paths=self.fast_paths | chosen, fast_path_timings=self.fast_path_timings | timings
        )


def load_run(output: Store) -> Run:
    if run := find(output, paths.RUN, Run):
        return run
    raise UserError(f"{output.url()} holds no run: it has no {paths.RUN}")
