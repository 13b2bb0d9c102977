"""Lists a scan's windows: its examples, and then what it has left out and what it has rejected."""

import collections
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vft.runs import paths, record_files
from vft.runs.dataset_report import DatasetReport
from vft.runs.footage_scan import FootageScan
from vft.runs.footage_windows import ExampleFacts, ListedWindow, WindowState
from vft.spec.resolved_data import DataSet
from vft_trainer.data.example import Example
from vft_trainer.outputs.example_list import example_of, row_of, stored_examples
from vft_trainer.runtime.hashing import digest

SOUND = "audio"
"""The name of the role `AUDIO`, whose own module imports torch."""

_START = re.compile(r"(.*)#t=(\d+(?:\.\d+)?(?:e[-+]\d+)?)", re.DOTALL)


def windows_of(scan: FootageScan) -> Iterator[ListedWindow]:
    sets = scan.run.spec.data.all_sets
    names = collections.Counter[str]()
    pairs = collections.Counter[tuple[str, str]]()

    def listed(name: str, set_index: int, state: WindowState, rejected_clip: str = "") -> ListedWindow:
        """The id leaves out the bucket and the captions, so that edits outlast a change to those."""
        namesakes = names[name]
        names[name] += 1
        if rejected_clip:
            pairs[name, rejected_clip] += 1
        window_id = digest(name, rejected_clip, pairs[name, rejected_clip] if rejected_clip else namesakes)[
            :20
        ]
        return ListedWindow(window_id, name, namesakes, set_index, state)

    for example in stored_examples(scan.store, scan.list_key, scan.run):
        name = sets[example.set_index].place(example.path)
        rejected_clip = example.rejected.target.media.path if example.rejected else ""
        yield replace(
            listed(name, example.set_index, WindowState.KEPT, rejected_clip),
            example=as_text(example),
            captions=tuple(caption.text for caption in example.captions),
            bucket=str(example.bucket),
            is_held_out=example.held_out,
        )
    if report := record_files.find(scan.store, paths.DATASET_REPORT, DatasetReport):
        dropped = {WindowState.LEFT_OUT: report.left_out_windows, WindowState.REJECTED: report.problems}
        for state, problems in dropped.items():
            for problem in problems:
                yield replace(
                    listed(problem.path, _set_of(problem.path, sets), state),
                    reason=problem.reason,
                    captions=tuple(problem.captions.split("\n")) if problem.captions else (),
                    lacks_caption=problem.code == "noCaption",
                )


def as_text(example: Example) -> str:
    """The example's row as JSON, without the captions, which edits replace."""
    row = row_of(replace(example, caption="", text_key="", other_captions=()))
    return json.dumps(row, separators=(",", ":"))


def from_text(text: str) -> Example:
    return example_of(json.loads(text))


def facts_of(text: str) -> ExampleFacts:
    example = from_text(text)
    target, sound = example.target, example.conditions.get(SOUND)
    return ExampleFacts(
        path=target.media.path,
        is_in_shard=bool(target.media.member),
        start=target.start,
        frames=target.bucket.frames,
        bucket=str(target.bucket),
        crop=str(target.crop) if target.crop else None,
        conditions={
            role: condition.media.path if condition.media else None
            for role, condition in example.conditions.items()
        },
        has_sound=bool(sound and not sound.is_silent),
        preferred_to=example.rejected.target.media.path if example.rejected else None,
        has_mirror=example.has_mirror,
        group=example.group,
        weight=example.weight,
        repeats=example.repeats,
    )


def path_and_start(name: str, data: DataSet) -> tuple[str, float]:
    """The file and the start that a window's name stands for."""
    path = name.removeprefix(data.place(""))
    found = _START.fullmatch(path)
    return (found[1], float(found[2])) if found else (path, 0.0)


def _set_of(name: str, sets: Sequence[DataSet]) -> int:
    return next((index for index, data in enumerate(sets) if name.startswith(data.place(""))), 0)
