"""For `vft init`: fits a new job to its model and to some of its footage."""

import contextlib
import math
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vft.common.errors import UserError
from vft.common.formatting import counted, some_of
from vft.launch.draft import Draft, Origin
from vft.spec import Spec
from vft.spec.data import Data, DataSet
from vft.spec.model import TaskName
from vft.spec.resolved import ResolvedSpec, resolve, with_gpus
from vft.spec.trigger import TRIGGER_MARK
from vft.store import OpenStore
from vft_trainer.commands.glance import CLIPS_OPENED, Glance, by_folder, glance_at, list_set
from vft_trainer.commands.suggested_prompts import prompts_from_captions, refusal, with_valid_size
from vft_trainer.commands.suggested_shapes import changes, has_long_takes, with_shapes
from vft_trainer.families import Family, family_of
from vft_trainer.families.base import ExpertError
from vft_trainer.planning.resolve import family_defaults, pin_model
from vft_trainer.runtime.progress import ProgressReporter
from vft_trainer.runtime.workspace import Workspace, local_workspace

_MOST_FOLDERS = 8
"""More folders than this are taken for a way to store clips, and not for kinds of footage."""
_TASKS_WITH_FILES: tuple[TaskName, ...] = ("videoToVideo", "videoInpainting")
_STAND_IN_WORD = "ohwx"
_STEPS_AN_EXAMPLE = 50
_STEP_UNIT = 250
_FEWEST_STEPS, _MOST_STEPS = 500, 4000
"""docs/starting-values.md gives the source of this range."""
_CLIPS_FOR_ONE_HELD_OUT = 10
_MOST_HELD_OUT = 32


def run(draft: Draft) -> Draft:
    with local_workspace(draft.spec.storage, patient=False) as workspace:
        workspace = replace(workspace, progress=ProgressReporter())
        draft, family = _with_family(draft, workspace)
        draft, family = _with_task(draft, family, workspace)
        draft, glances = _with_sets(draft, family, workspace)
        draft = _with_shapes(draft, glances, family)
        draft = _with_trigger_word(draft, glances)
        draft = _with_missing_captions(draft, glances)
        draft = _with_prompts(draft, glances, family, workspace.open_store)
    return _with_one_source(_with_length(draft, glances))


def steps_for(examples: int) -> int:
    steps = round(examples * _STEPS_AN_EXAMPLE / _STEP_UNIT) * _STEP_UNIT
    return min(max(steps, _FEWEST_STEPS), _MOST_STEPS)


def _changed(draft: Draft, spec: Spec, *notes: str) -> Draft:
    return replace(draft, spec=spec, notes=(*draft.notes, *notes))


def _with_data(draft: Draft, data: Data, *notes: str) -> Draft:
    return _changed(draft, draft.spec.but(data=data), *notes)


def _sets(draft: Draft, glances: Sequence[Glance]) -> list[tuple[DataSet, Glance]]:
    return list(zip(draft.spec.data.sets or (), glances, strict=True))


def _with_family(draft: Draft, workspace: Workspace) -> tuple[Draft, Family]:
    """A model with two denoisers must be told which to train, and any other must not."""
    model = draft.spec.model
    with contextlib.suppress(ExpertError):
        return draft, family_of(pin_model(model, workspace.open_store, workspace.scratch))
    model = model.but(expert=None if model.expert else "both")
    note = (
        "This model has two denoisers, and the job trains both."
        if model.expert
        else "This model has one denoiser, so the job names no expert."
    )
    family = family_of(pin_model(model, workspace.open_store, workspace.scratch))
    return _changed(draft, draft.spec.but(model=model), note), family


def _with_task(draft: Draft, family: Family, workspace: Workspace) -> tuple[Draft, Family]:
    """Chooses a task that needs a video or a mask beside each clip, if most clips have that."""
    model = draft.spec.model
    needs = {
        task: role
        for task in _TASKS_WITH_FILES
        if task in family.tasks and not model.task
        for role in family.tasks[task].roles
        if not (role.is_optional or role.is_from_target)
    }
    if not needs:
        return draft, family
    spec = _resolved(draft.spec, family, workspace)
    clips = list_set(spec, spec.data.all_sets[0], family, workspace, further_roles=list(needs.values())).clips
    for task, needed in needs.items():
        if 2 * sum(role.name == needed.name for clip in clips for role, _ in clip.conditions) > len(clips):
            note = f"Most clips have a {needed.noun}, so the task is {task}."
            written = draft.spec.but(model=model.but(task=task))
            return _changed(draft, written, note), replace(family, task_name=task)
    return draft, family


def _resolved(spec: Spec, family: Family, workspace: Workspace) -> ResolvedSpec:
    """The spec with its defaults, and with a cache that leaves nothing behind."""
    written = with_gpus(spec, 1)
    resolved = resolve(written, family_defaults(written, family.limits.defaults))
    return resolved.but(storage=resolved.storage.but(cache=f"{workspace.scratch}/cache"))


def _with_sets(draft: Draft, family: Family, workspace: Workspace) -> tuple[Draft, list[Glance]]:
    """Gives the job `data.sets`, with one for each folder where a source has a few, and looks at each."""
    spec = _resolved(draft.spec, family, workspace)
    data = draft.spec.data
    by_source = {data_set.source: data_set for data_set in spec.data.all_sets}
    listings = {source: list_set(spec, data_set, family, workspace) for source, data_set in by_source.items()}
    notes = []
    if data.source and 1 < len(parts := by_folder(whole := listings[data.source])) <= _MOST_FOLDERS:
        captioned = {
            folder: part for folder, part in parts.items() if any(clip.caption for clip in part.clips)
        }
        used = captioned or parts
        listings = {f"{data.source}/{folder}": part for folder, part in used.items()}
        if others := sorted({*parts, *(path.partition("/")[0] for path in whole.unusable)} - used.keys()):
            notes.append(
                f"The job does not use {some_of(others, _MOST_FOLDERS)}, where no clip has a caption. List a"
                " folder of footage in data.sets once it has captions, or name one of masks in maskFolder."
            )
    if not all(listing.is_whole for listing in listings.values()):
        notes.append("The data is large, so only its first files were listed and looked at.")
    glances = {source: glance_at(found, CLIPS_OPENED // len(listings)) for source, found in listings.items()}
    if not any(glance.footage for glance in glances.values()):
        raise UserError(f"none of the clips in {some_of(data.sources)} can be read")
    notes += (
        f"{source} has clips that are missing or cannot be used: {some_of(sorted(paths))}. The scan fails if"
        " there are too many of those, and vft check says what is wrong with them."
        for source, glance in glances.items()
        if (paths := {*glance.listing.unusable, *glance.unreadable})
    )
    sets = data.sets or [DataSet(source=source) for source in listings]
    if draft.origin:
        notes += (note for own in sets for note in _further_clips(own, glances[own.source], draft.origin))
    draft = _with_data(draft, data.but(source=None, sets=sets), *notes)
    return draft, [glances[data_set.source] for data_set in sets]


def _further_clips(data: DataSet, glance: Glance, origin: Origin) -> Iterator[str]:
    """Sentences on the files that the set has here, and that the other trainer may not have trained on."""
    listing = glance.listing
    if listing.is_sidecars and not origin.reads_subfolders:
        folders = {posixpath.dirname(clip.media.key) for clip in listing.clips}
        if deeper := sorted(folders - {min(folders, key=len)} if data.control_folder else folders - {""}):
            yield (
                f"The clips in {some_of(deeper)} under {data.source} are trained on too, though"
                f" {origin.trainer} does not look into subfolders. Move them if they are not meant."
            )
    if glance.seconds and max(data.frames or [bucket.frames for bucket in data.buckets or ()] or [0]) == 1:
        yield f"{data.source} has videos in a set of pictures. Each is trained on as a still."


def _with_shapes(draft: Draft, glances: Sequence[Glance], family: Family) -> Draft:
    sets: list[DataSet] = []
    notes: list[str] = []
    for given, glance in _sets(draft, glances):
        data_set = with_shapes(given, glance, family.limits)
        notes += changes(given, data_set, family.limits)
        # All windows of a source that is one video are used anyway.
        has_windows = given.windows or draft.spec.data.windows or glance.listing.files.dataset.is_one_video
        if not has_windows and has_long_takes(data_set, glance, family.limits):
            if draft.origin:
                notes.append(f"Most of {given.source} lies beyond its videos' starts; see data.windows.")
            else:
                data_set = data_set.but(windows="random")
                notes.append(f"{given.source} has long takes, so each epoch takes another window of each.")
        sets.append(data_set)
    return _with_data(draft, draft.spec.data.but(sets=sets), *notes)


def _with_trigger_word(draft: Draft, glances: Sequence[Glance]) -> Draft:
    """The scan refuses `[trigger]` unless a word replaces it. Sets that never have the mark get no word."""

    def has_mark(glance: Glance) -> bool:
        return any(TRIGGER_MARK in caption for _, caption in glance.captions if caption)

    data, sets = draft.spec.data, _sets(draft, glances)
    if data.trigger_word or not any(has_mark(glance) and not own.trigger_word for own, glance in sets):
        return draft
    marked = [
        own if has_mark(glance) or own.trigger_word else own.but(trigger_word="") for own, glance in sets
    ]
    return _with_data(
        draft,
        data.but(trigger_word=_STAND_IN_WORD, sets=marked),
        f"The captions have {TRIGGER_MARK}, which becomes {_STAND_IN_WORD}. Change data.triggerWord before"
        " the run starts if you want another word.",
    )


def _with_missing_captions(draft: Draft, glances: Sequence[Glance]) -> Draft:
    """Other trainers pass over a clip without a caption, so a job that comes from one may reject as many."""
    data, notes = draft.spec.data, []
    rejected = 0.0
    for own, glance in _sets(draft, glances):
        lacking = [clip.media.path for clip, caption in glance.captions if not caption]
        if not lacking or not glance.listing.is_whole:  # The part of a large set has no index.
            continue
        if own.fallback_caption is None and data.fallback_caption is None:
            rejected += glance.listing.count * len(lacking) / len(glance.captions)
            outcome = "Such clips are rejected; write captions, or set data.captioner"
        else:
            outcome = "Such clips get the fallbackCaption"
        notes.append(
            f"{own.source} has no caption for {len(lacking)} of the {counted(len(glance.captions), 'clip')}"
            f" that were looked at, such as {min(lacking)}. {outcome}."
        )
    percent = 100 * rejected / sum(glance.listing.count for glance in glances)
    if draft.origin and 0 < percent < 100:
        data = data.but(max_rejected_percent=min(math.ceil(percent + data.max_rejected_percent), 100))
        notes.append("data.maxRejectedPercent is raised to allow for the clips without a caption.")
    return _with_data(draft, data, *notes)


def _with_prompts(draft: Draft, glances: Sequence[Glance], family: Family, open_store: OpenStore) -> Draft:
    spec, notes, prompts = draft.spec, [], []
    for given in spec.validation.prompts or ():
        prompt = with_valid_size(given, family)
        if reason := refusal(prompt, family, open_store):
            notes.append(f"A prompt is left out: {reason}.")
            continue
        if prompt != given:
            notes.append("Where the model cannot render a prompt's size, it has the nearest that it can.")
        prompts.append(prompt)
    if not prompts:
        words = [
            (glance, spec.data.trigger_word if own.trigger_word is None else own.trigger_word)
            for own, glance in _sets(draft, glances)
        ]
        lengths = (frames for own in spec.data.sets or () for frames in own.frames or () if frames > 1)
        prompts = prompts_from_captions(words, family, open_store, min(lengths, default=None))
        notes.append(
            "The prompts are some of your captions. Add one of a scene that the footage does not have."
            if prompts
            else "No prompt could be made of the captions, so there are no samples until you write one."
        )
    return _changed(draft, spec.but(validation=spec.validation.but(prompts=prompts or None)), *notes)


def _with_length(draft: Draft, glances: Sequence[Glance]) -> Draft:
    """Chooses how many clips are held out, and how long the run is unless the user has."""
    spec, notes = draft.spec, []
    clips = sum({own.source: glance.listing.count for own, glance in _sets(draft, glances)}.values())
    if held_out := min(clips // _CLIPS_FOR_ONE_HELD_OUT, _MOST_HELD_OUT):
        spec = spec.but(validation=spec.validation.but(holdout_clips=held_out))
        notes.append("Some clips are held out, to show when the run overfits. holdoutClips: 0 trains on all.")
    if draft.has_own_length:
        return _changed(draft, spec, *notes)
    if clips > _MOST_STEPS:
        train = spec.train.but(steps=None, epochs=1)
        notes.append("With so many clips, the run makes one pass over them.")
    else:
        is_one_video = any(glance.listing.files.dataset.is_one_video for glance in glances)
        train = spec.train if is_one_video else spec.train.but(steps=steps_for(clips))
        notes.append(f"{train.steps:,} steps are a start for {counted(clips, 'clip')}, at one clip a step.")
    return _changed(draft, spec.but(train=train), *notes)


def _with_one_source(draft: Draft) -> Draft:
    """Writes a job's only set as `data.source`, unless the set came from another trainer."""
    data = draft.spec.data
    if draft.origin or not data.sets or len(data.sets) > 1:
        return draft
    settings = data.but(sets=None).as_written() | data.sets[0].as_written()
    return _with_data(draft, Data.model_validate(settings))
