"""What `vft check` and `vft prepare` do here of a run's preparation, and what they show of it."""

import heapq
from collections.abc import Iterator, Sequence

import torch

from vft.common.errors import Stale
from vft.common.formatting import counted
from vft.common.prefetch import prefetched
from vft.common.records import Record
from vft.runs.pinned_model import PinnedFiles
from vft.runs.run_record import Run
from vft.spec.resolved import ResolvedSpec
from vft.spec.resolved_data import Data
from vft.store import OpenStore
from vft_trainer.cache.analyses import FileToAnalyze, may_need_analysis
from vft_trainer.commands.measures import measurer
from vft_trainer.data.example import Example
from vft_trainer.data.source import media_root
from vft_trainer.decoding import analyzer
from vft_trainer.decoding.media_info import SLACK, MediaInfo, Rejected
from vft_trainer.decoding.probes import probe_size
from vft_trainer.decoding.reader import MediaReader
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.families import family_of
from vft_trainer.models.captioner import mirror_captioner
from vft_trainer.preparing.captioning import caption_examples
from vft_trainer.runtime.devices import claim_gpu
from vft_trainer.runtime.hashing import seed_for
from vft_trainer.runtime.workspace import Workspace

WINDOWS_SHOWN = 4

_HIGHEST_RATE, _MOST_FRAMES = 30, 1024
"""The limits on a window that is searched for cuts. They bound the memory."""
_MOST_FILES = 200
_MOST_SECONDS = 1800
_LARGEST_ON_A_CPU = 2e9


class ShownWindow(Record):
    path: str
    bucket: str
    crop: str | None
    caption: str | None
    """None if the captioner has yet to write it."""
    measures: dict[str, float]

    def lines(self) -> Iterator[str]:
        details = [self.bucket, *([f"crop {self.crop}"] if self.crop else [])]
        details += (f"{name} {value:g}" for name, value in self.measures.items())
        yield f"Window    {self.path} ({', '.join(details)})"
        yield f"          {'(no caption yet)' if self.caption is None else self.caption}"


def some_files(files: Sequence[FileToAnalyze]) -> list[FileToAnalyze]:
    """Chooses as many files as a check has time to analyze, and at least one."""
    drawn = heapq.nsmallest(_MOST_FILES, files, key=lambda file: seed_for(file.media.path))
    chosen, seconds_left = [], float(_MOST_SECONDS)
    for file in drawn:
        if (seconds := file.info.seconds or 0) <= seconds_left:
            chosen.append(file)
            seconds_left -= seconds
    return chosen or heapq.nsmallest(1, files, key=lambda file: file.info.seconds or 0)


def some_windows(examples: Sequence[Example]) -> list[Example]:
    return heapq.nsmallest(WINDOWS_SHOWN, examples, key=lambda example: seed_for(example.path))


def is_quick_to_caption(captioner: PinnedFiles | None) -> bool:
    size = sum(file.size for file in captioner.files) if captioner else 0
    return torch.cuda.is_available() or size <= _LARGEST_ON_A_CPU


def caption_here(
    spec: ResolvedSpec, captioner: PinnedFiles | None, examples: Sequence[Example], workspace: Workspace
) -> None:
    mirror_captioner(captioner, spec.data, workspace.open_store(spec.storage.cache), workspace.scratch)
    device = claim_gpu(0) if torch.cuda.is_available() else torch.device("cpu")
    caption_examples(spec, captioner, examples, workspace, device)


def shown_windows(
    spec: ResolvedSpec, examples: Sequence[Example], open_store: OpenStore
) -> list[ShownWindow]:
    """None for a job that has neither a captioner nor an analysis."""
    data = spec.data
    measures = measurer(spec, open_store)
    return [
        ShownWindow(
            path=data.all_sets[example.set_index].place(example.path),
            bucket=str(example.bucket),
            crop=str(example.target.crop) if example.target.crop else None,
            caption=example.caption if example.text_key else None,
            measures=measures(example),
        )
        for example in some_windows(examples)
        if data.captioner or any(map(may_need_analysis, data.all_sets))
    ]


def _shots_in(example: Example, data: Data, open_store: OpenStore) -> list[list[float]]:
    """Judges whole frames at the file's own rate. In a narrow crop or at a low rate, action is like a cut."""
    target = example.target
    store = open_store(media_root(data.all_sets[example.set_index]))
    info = MediaReader(store, data.fps, data.decode_timeout_seconds).probe(target.media)
    rate = data.fps if target.media.is_folder else min(info.rate or data.fps, max(data.fps, _HIGHEST_RATE))
    frames = int(((target.bucket.frames - 1) / data.fps + SLACK / 2) * rate) + 1
    size = probe_size(info.width, info.height).but(frames=min(frames, _MOST_FRAMES))
    pixels = MediaReader(store, rate, data.decode_timeout_seconds).decode(target.media, size, target.start)
    return [] if isinstance(pixels, MediaInfo) else analyzer.of_frames(pixels, rate).shots.tolist()


def cut_warning(data: Data, sampled: Sequence[Example], open_store: OpenStore) -> str | None:
    videos = [
        example
        for example in sampled
        if example.bucket.frames > 1 and data.all_sets[example.set_index].windows != "shots"
    ]

    def cut_in(example: Example) -> tuple[str, str] | None:
        """Where the first cut is, and the setting that would avoid it."""
        try:
            shots = _shots_in(example, data, open_store)
        except (Rejected, Stale):  # The contact sheet says so.
            return None
        if len(shots) < 2:
            return None
        path = data.all_sets[example.set_index].place(example.target.media.path)
        setting = f"data.sets[{example.set_index}].windows" if data.sets else "data.windows"
        return f"{path} at {example.target.start + shots[1][0]:.1f} s", setting

    if not (cuts := list(filter(None, prefetched(cut_in, videos, ahead=2)))):
        return None
    place, setting = cuts[0]
    return (
        f"there is a cut in {len(cuts)} of the {len(videos)} clips that were sampled, such as {place};"
        f" the model would learn to cut, so set {setting}: shots"
    )


def mask_warning(run: Run, sampled: Sequence[Example], open_store: OpenStore) -> str | None:
    """Only its pixels show that a mask leaves nothing to learn, and a scan does not decode those."""
    data = run.spec.data
    reader = ExampleReader(data, open_store)
    roles = [role for role in family_of(run.model).roles if role.marks_what_is_learned]
    masked = [example for example in sampled if any(role.name in example.conditions for role in roles)]

    def fault_of(example: Example) -> str | None:
        try:
            for role in roles:
                if (condition := example.conditions.get(role.name)) and condition.media:
                    reader.condition(example, role)
        except Rejected as rejection:
            return f"{data.all_sets[example.set_index].place(example.path)}: it {rejection}"
        except Stale:  # The contact sheet says so.
            return None
        return None

    if not (faults := list(filter(None, prefetched(fault_of, masked, ahead=2)))):
        return None
    return (
        f"encoding will reject {len(faults)} of the {counted(len(masked), 'clip')} with a mask that were"
        f" sampled, such as {faults[0]}"
    )
