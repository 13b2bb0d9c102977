"""The JSON files that a run leaves under its output, and how they are read and written."""

import hashlib
import json
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, ValidationError

from vft import paths
from vft.errors import Stale, UserError, describe
from vft.formatting import redacted
from vft.records import Record, Versioned
from vft.spec import Bucket, Precision
from vft.spec.model import AddressingStyle, Model, Prompt, Rendering, TaskName
from vft.spec.resolved import ResolvedSpec
from vft.stages import Evaluation, Progress
from vft.store import Missing, Store, absolute
from vft.store.base import sha256_of

log = logging.getLogger(__name__)

V = TypeVar("V", bound=Versioned)

# No part starts with a dot, so a name from a file cannot lead out of the folder that it is joined to.
RelativePath = Annotated[str, Field(pattern=r"^[^./][^/]*(/[^./][^/]*)*$")]


class Damaged(UserError):
    """A stored file is not what was written."""


class ModelFile(Record):
    path: RelativePath
    size: int
    identity: str
    stamp: str | None = None
    """Its store's stamp when the identity was found. While that stays, the file need not be hashed again."""
    location: str | None = None
    """Where it is, if that is neither the model's source nor the Hub."""


class PinnedFiles(Record):
    commit: str | None = None
    """Set for Hub models, whose files are then read from their mirror in the cache."""
    fingerprint: str
    files: list[ModelFile]

    def files_of(self, components: Iterable[str]) -> list[ModelFile]:
        folders = tuple(f"{component}/" for component in components)
        return [file for file in self.files if file.path.startswith(folders)]


CAPTIONER = "captioner"
"""The one component of a captioner's files."""


class PinnedModel(PinnedFiles):
    """Exactly which files the run trains from."""

    family: str
    task: TaskName
    family_version: int = 1
    """Of the family's recipe: its shift, its conditions and its pipeline. Release 0.1.0 had version 1."""
    denoiser: str
    """The folder of the one that is trained."""
    second_denoiser: str | None = None
    """With `model.expert: both`."""
    configs: dict[str, dict[str, Any]]

    @property
    def denoisers(self) -> list[str]:
        return [self.denoiser, *filter(None, [self.second_denoiser])]


FIRST_FRAME = "firstFrame"
"""The one role of release 0.1.0, whose stored formats have places of their own for it."""
LOSS_MASK = "lossMask"
"""The one role that every task has."""


class ConditionScheme(Record):
    """How the conditions of one role are cached."""

    encoder: str
    """Names the encoder with its settings, and the folder of its entries."""
    is_video: bool
    """Whether a listed file is cut as the target is. If not, it gives one frame."""
    is_from_target: bool
    """Whether an example that lists no file gets an entry from its target's file."""
    joined_to: str | None = None
    """The role with which it is encoded into one entry."""


class CacheScheme(Record):
    """What the model's family decides about the run's cache entries."""

    latents: str
    texts: str
    """Each names an encoder with its settings, and the folder of its entries."""
    conditions: dict[str, ConditionScheme] = {}
    """By role."""
    roles_in_texts: list[str] = []
    """Those that the text encoder is shown together with the caption."""
    combined: str | None = None
    """The folder in which release 0.1.0 kept each latent of this task together with its first frame."""
    still_buckets: list[Bucket]
    """Those that a still picture can go to."""
    tiled_buckets: list[Bucket]


class Timing(Record):
    """How long each of a fast path's candidates took on a GPU."""

    device: str
    workload: str
    seconds: dict[str, float | None]
    """None for one that failed, or gave another result."""

    def __str__(self) -> str:
        return ", ".join(f"{name} {1000 * each:,.1f} ms" for name, each in self.seconds.items() if each)


class Rules(Record):
    """What releases do differently. A run keeps the rules with which it was sealed.

    The defaults are those of release 0.1.0, which stored none.
    """

    order: Literal["byBucket", "fair"] = "byBucket"
    """`byBucket` fills up each bucket's last batch in every epoch."""
    held_out_noise: Literal["asInTraining", "fixed"] = "asInTraining"
    """`asInTraining` follows `train.timesteps` and `train.offsetNoise`."""


CURRENT_RULES = Rules(order="fair", held_out_noise="fixed")


class Ancestor(Record):
    """A run that another was forked or copied from."""

    id: str
    output: str
    step: int
    relation: Literal["fork", "copy"]


class SpecInUse(Record):
    from_step: int
    spec: ResolvedSpec


class Run(Versioned):
    format_version: int = 2
    """A reader of version 1 would train by its own rules."""
    id: str
    """Tells it from other runs that had this output."""
    spec: ResolvedSpec
    defaults: dict[str, Any]
    """As they were at the first scan. Later scans lay the user's spec over these."""
    model: PinnedModel
    captioner: PinnedFiles | None = None
    versions: dict[str, str]
    operations: dict[str, int] = {}
    """By bucket: what training on one example takes, without recomputation."""
    fast_paths: dict[str, str] = {}
    """What the last encoders and the last gang chose."""
    fast_path_timings: dict[str, Timing] = {}
    """The reasons for those choices. They hold until the device or the workload changes."""
    rules: Rules = Rules()
    cache_scheme: CacheScheme | None = None
    """Every scan writes it, but that of release 0.1.0 did not."""
    location: str | None = None
    """Its output's URL or absolute path, by which a copy knows that it is one."""
    draws_an_epoch: int | None = None
    """Known once it is sealed."""
    lineage: list[Ancestor] = []
    """From the oldest."""
    history: list[SpecInUse] = []
    """The specs with which its steps were taken, a fork's parent's included."""

    @property
    def steps_an_epoch(self) -> Fraction:
        return Fraction(self.draws_an_epoch or 1, self.spec.train.global_batch_size)

    @property
    def fork_step(self) -> int:
        """The last step that it took over from a parent, or 0."""
        return next((each.step for each in reversed(self.lineage) if each.relation == "fork"), 0)

    def history_up_to(self, step: int) -> list[SpecInUse]:
        """Release 0.1.0 kept no history, so its runs' last spec stands for all their steps."""
        known = self.history or [SpecInUse(from_step=1, spec=self.spec)]
        return [each for each in known if each.from_step <= step]

    def with_spec_used_after(self, step: int) -> "Run":
        history = self.history_up_to(step)
        if not history or history[-1].spec.to_dict() != self.spec.to_dict():
            history.append(SpecInUse(from_step=step + 1, spec=self.spec))
        return self.but(history=history)

    def scheme(self) -> CacheScheme:
        if self.cache_scheme is None:
            raise Stale("the run was last scanned by an earlier release")
        return self.cache_scheme

    def with_fast_paths(self, chosen: dict[str, str], timings: dict[str, Timing]) -> "Run":
        return self.but(
            fast_paths=self.fast_paths | chosen, fast_path_timings=self.fast_path_timings | timings
        )


@dataclass(frozen=True, slots=True)
class Problem:
    """Why a clip is not used. It is no Record, because a report may hold a million."""

    path: str
    reason: str

    def __post_init__(self) -> None:
        """Redacts both parts: an index may list signed URLs, and reports are passed around."""
        object.__setattr__(self, "path", redacted(self.path))
        object.__setattr__(self, "reason", redacted(self.reason))


class UnusedFiles(Record):
    """Files of one extension that are in the dataset's folder, but are no clip, caption or index of it."""

    extension: str
    count: int
    example: str


class Counts(Record):
    """Of one set, or of all. Each window counts as a clip."""

    layout: str
    listed: int = 0
    used: int = 0
    missing: int = 0
    rejected: int = 0
    filtered_out: int = 0
    left_out: int = 0
    """Windows, for what they show. They do not count as listed."""
    held_out: int = 0
    """Those of the used that are never trained on."""
    draws_an_epoch: int = 0
    masked: int = 0
    buckets: dict[str, int] = {}
    footage_seconds: float = 0
    """The whole length of the videos that are used."""
    used_seconds: float = 0


class SetReport(Counts):
    name: str
    source: str


class DatasetReport(Counts, Versioned):
    sets: list[SetReport] = []
    """One without a name stands for `data.source`. Release 0.1.0 listed none."""
    truncated_captions: int = 0
    fallback_captions: int = 0
    clips_with_repeated_frames: int = 0
    passed_over: list[UnusedFiles] = []
    unused_columns: list[str] = []
    unused_indexes: list[str] = []
    warnings: list[str] = []
    index_warnings: list[str] = []
    """Those of the warnings that say that the dataset may have been misread."""
    problems: list[Problem] = []
    left_out_windows: list[Problem] = []


class StoredFile(Record):
    path: RelativePath
    size: int
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

    @classmethod
    def of(cls, local: Path, path: str) -> "StoredFile":
        return cls(path=path, size=local.stat().st_size, sha256=sha256_of(local))

    @classmethod
    def of_content(cls, content: bytes, path: str) -> "StoredFile":
        return cls(path=path, size=len(content), sha256=hashlib.sha256(content).hexdigest())

    def read(self, store: Store, folder: str) -> bytes:
        content = store.read(f"{folder}/{self.path}")
        if self.of_content(content, self.path) != self:
            raise self.mismatch(store, folder)
        return content

    def fetch(self, store: Store, folder: str, target: Path) -> None:
        store.download(f"{folder}/{self.path}", target)
        if sha256_of(target) != self.sha256:
            target.unlink()
            raise self.mismatch(store, folder)

    def mismatch(self, store: Store, folder: str) -> Damaged:
        return Damaged(f"{store.url(f'{folder}/{self.path}')} does not match the checksum in its manifest")


class Manifest(Versioned):
    """The list of a checkpoint's or an export's files. It is written last, and commits them."""

    step: int
    files: list[StoredFile]


class OptimizerState(Record):
    """What an optimizer keeps besides its values for each weight."""

    updates: int
    """Its own count of its steps."""
    optimizer_scalars: dict[str, float] = {}
    """Such as Prodigy's step size."""
    loss_scaler: dict[str, float] | None = None
    ema_updates: int | None = None
    """How many steps the moving average has in it, if there is one."""


class CheckpointManifest(OptimizerState, Manifest):
    second_expert: OptimizerState | None = None
    recent_losses: list[float]
    held_out_loss: float | None = None
    horizon: int | None = None
    """Where the learning rate's decay ends."""
    scheduled: bool
    """False for a save on the way out, which has neither a held-out loss nor an export."""
    metrics: StoredFile
    """Those of every step so far."""


class Mirror(Record):
    """Where a run keeps its copy of a Hub model."""

    cache: str
    region: str | None = None
    addressing_style: AddressingStyle | None = None
    model: PinnedModel

    @classmethod
    def of(cls, run: Run) -> "Mirror | None":
        storage = run.spec.storage
        details: dict[str, Any] = {"region": storage.region, "addressing_style": storage.addressing_style}
        return cls(cache=absolute(storage.cache), model=run.model, **details) if run.model.commit else None


class Recipe(Record):
    """What it takes to use an export, wherever it has been copied to."""

    model: Model
    family_version: int = 1
    commit: str | None = None
    mirror: Mirror | None = None
    lora_rank: int | None = None
    """Unset for full weights."""
    has_text_encoder: bool = False
    precision: Precision
    vae_precision: Precision
    vae_tiled: bool = False
    """Whether the VAE encoded this bucket in tiles."""
    bucket: Bucket
    fps: float
    text_tokens: int

    @classmethod
    def of(cls, run: Run) -> "Recipe":
        model = run.spec.model
        data = run.spec.data
        train = run.spec.train
        source = model.source if run.model.commit else absolute(model.source)
        denoiser = model.denoiser and absolute(model.denoiser)
        return cls(
            model=model.but(source=source, denoiser=denoiser, task=run.model.task, secret_name=None),
            family_version=run.model.family_version,
            has_text_encoder=train.text_encoder is not None,
            commit=run.model.commit,
            mirror=Mirror.of(run),
            lora_rank=train.lora.rank if train.mode == "lora" else None,
            precision=train.precision,
            vae_precision=data.vae_precision,
            vae_tiled=data.buckets[0] in run.scheme().tiled_buckets,
            bucket=data.buckets[0],
            fps=data.fps,
            text_tokens=data.text_tokens,
        )

    def base(self, copy: str | None = None) -> Model:
        """The very model that was trained, or a `copy` of it elsewhere."""
        return self.model.but(source=copy or self.model.source, revision=None if copy else self.commit)


class ExportManifest(Manifest):
    recipe: Recipe
    held_out_loss: float | None = None


class RenderedSample(Record):
    """One prompt's sample: either a file and its preview, or a problem."""

    prompt: Prompt
    file: StoredFile | None = None
    preview: StoredFile | None = None
    problem: str | None = None


class SamplesManifest(Versioned):
    step: int
    rendering: Rendering
    samples: list[RenderedSample]


class EncodeStats(Versioned):
    """What one encode pod has added to the cache."""

    latents_encoded: int = 0
    conditions_encoded: int = 0
    texts_encoded: int = 0
    fast_paths: dict[str, str] = {}
    fast_path_timings: dict[str, Timing] = {}


class Result(Versioned):
    latents_encoded: int
    conditions_encoded: int = 0
    texts_encoded: int
    step: int
    held_out: Evaluation | None = None
    loss: float | None = None
    gradient_norm: float | None = None

    def progress(self) -> Progress:
        return Progress(
            done=self.step, total=self.step, saved=self.step, loss=self.loss, held_out=self.held_out
        )


def check_version(found: object, supported: int, url: str) -> None:
    if isinstance(found, int) and found > supported:
        raise UserError(f"{url} has format version {found} and this release reads {supported}; upgrade it")


def to_json(record: Versioned) -> bytes:
    return record.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"


def load(store: Store, key: str, kind: type[V]) -> V:
    try:
        data = json.loads(store.read(key))
        if isinstance(data, dict):
            supported = kind.model_fields["format_version"].default
            check_version(data.get("formatVersion"), supported, store.url(key))
        return kind.model_validate(data)
    except ValueError as error:
        reason = describe(error) if isinstance(error, ValidationError) else error
        raise Damaged(f"{store.url(key)} is damaged or not ours: {reason}") from error


def find(store: Store, key: str, kind: type[V]) -> V | None:
    try:
        return load(store, key, kind)
    except Missing:
        return None


def load_run(output: Store) -> Run:
    if run := find(output, paths.RUN, Run):
        return run
    raise UserError(f"{output.url()} holds no run: it has no {paths.RUN}")


def find_intact(store: Store, key: str, kind: type[V]) -> V | None:
    """Like `find`, but a damaged file counts as absent. For files that a run can do without."""
    try:
        return find(store, key, kind)
    except Damaged as error:
        log.warning("Warning: %s", error)
        return None


def load_all(store: Store, folder: str, kind: type[V]) -> list[V]:
    """Every intact record in a folder, from the oldest."""
    entries = sorted(store.list(folder), key=lambda entry: entry.modified)
    found = (find_intact(store, entry.key, kind) for entry in entries if entry.key.endswith(".json"))
    return [each for each in found if each]


def committed(store: Store, folder: str) -> list[int]:
    """The steps whose checkpoint, export or samples have a manifest, in order."""
    name = re.compile(rf"{folder}/step-(\d{{8}})/{re.escape(paths.MANIFEST)}")
    return sorted(int(match[1]) for entry in store.list(folder) if (match := name.fullmatch(entry.key)))
