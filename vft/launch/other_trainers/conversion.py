"""The settings of a job as they are gathered from another trainer's file, and what all readers share."""

import math
import mimetypes
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vft.launch.other_trainers.table import NUMBER, PAIR, TEXT, Table

NOT_NEEDED = "the run arranges its own cache, memory and logs"
OUR_MODEL = "the model is the one that you named, with its own parts and precisions"
OUR_OUTPUT = "the run is called by --name, and writes to storage.output"
OUR_RATIOS = "the aspect ratios of buckets follow the footage"
OUR_FRAME_RATE = "each video's own rate is read, and its frames are taken at the model's rate"
ONLY_LORA = "only a plain LoRA can be trained, and the job has one of the usual size"

_MOST_LENGTHS = 8
_NUMBERED_CONTROLS = re.compile(r"(references?|controls?|control_images?)[-_]?\d*", re.IGNORECASE)
"""The names by which the scan finds several folders of pictures to edit."""


@dataclass
class Conversion:
    trainer: str
    tables: list[Table]
    """The top of each file that was read."""
    reads_subfolders: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    """The job's values, by their paths in the spec."""
    sets: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def set(self, path: str, value: object) -> None:
        """None leaves the field unset."""
        if value is not None:
            self.settings[path] = value

    def add_sets(self, settings: Mapping[str, Any], shapes: Sequence[Mapping[str, Any]]) -> None:
        """Lists a source once for each shape: these trainers train every clip at every resolution."""
        if not settings["source"].startswith("s3://") and not Path(settings["source"]).exists():
            self.notes.append(f"{settings['source']} does not exist on this machine; correct its source.")
        for shape in shapes:
            self.sets.append(
                {key: value for key, value in {**settings, **shape}.items() if value is not None}
            )

    def set_batch(self, clips: int | None, passes: int | None) -> None:
        """`clips` go through one GPU at once, and a step adds up so many `passes`."""
        if clips and clips > 1:
            self.set("train.microBatchSize", clips)
        if passes and passes > 1:
            self.set("train.globalBatchSize", (clips or 1) * passes)
            self.notes.append(
                "train.globalBatchSize is the batch of one GPU there. If you trained on several, multiply it."
            )

    def set_optimizer(self, name: str | None, options: Table) -> None:
        """`options` has the keywords of torch's optimizers."""
        self.set("train.optimizer.name", name)
        if betas := options.get("betas", PAIR):
            self.set("train.optimizer.beta1", betas[0])
            self.set("train.optimizer.beta2", betas[1])
        self.set("train.optimizer.epsilon", options.get("eps", NUMBER))
        self.set("train.optimizer.weightDecay", options.get("weight_decay", NUMBER))

    def set_schedule(self, table: Table) -> None:
        shape = table.get("lr_scheduler", TEXT) or "constant"
        if shape in {"linear", "cosine"}:
            self.set("train.schedule", {"shape": shape, "finalFraction": 0})
        elif shape != "constant":
            table.leave_out("train.schedule is constant, linear or cosine", "lr_scheduler")

    def lengths(self, table: Table, key: str, frames: Sequence[int]) -> list[int]:
        """The lengths for videos among those of a setting. Pictures need none of their own."""
        lengths = sorted(set(frames) - {1}) or [1]
        if len(lengths) <= _MOST_LENGTHS:
            return lengths
        self.notes.append(f"{table.name_of(key)} has more lengths than the {_MOST_LENGTHS} that a set takes.")
        return [lengths[index * (len(lengths) - 1) // (_MOST_LENGTHS - 1)] for index in range(_MOST_LENGTHS)]

    def reads_captions(self, table: Table, key: str) -> bool:
        """Whether the scan finds the caption files whose ending that setting gives."""
        ending = (table.get(key, TEXT) or "txt").lstrip(".").lower()
        if ending == "caption":
            self.notes.append("A clip's .caption file is read only where it has no .txt or .json file.")
        elif ending != "txt":
            table.leave_out("captions are read from .txt files, so rename yours", key)
        return ending in {"txt", "caption"}


def side_of(width: int, height: int) -> int:
    """The side of the square of the same area, which is what `data.resolutions` takes."""
    return round(math.sqrt(width * height))


def with_controls(
    settings: Mapping[str, Any], controls: Sequence[str], table: Table, *keys: str
) -> dict[str, Any]:
    """A set's settings with its control folders, which must lie within its source.

    For folders beside the clips' own, the source becomes their parent, unless that holds further footage.
    """
    if not controls:
        return dict(settings)
    clips, folders = Path(settings["source"]), [Path(control) for control in controls]
    names = [folder.name for folder in folders]
    source = folders[0].parent
    known = [clips, *folders, *(Path(mask) for mask in [settings.get("maskFolder")] if mask)]
    if (
        all(folder.parent == source and folder != clips for folder in folders)
        and (len(names) == 1 or (names == sorted(names) and all(map(_NUMBERED_CONTROLS.fullmatch, names))))
        and (source == clips or (source == clips.parent and not _has_other_footage(source, known)))
    ):
        return {**settings, "source": str(source), "controlFolder": names[0] if len(names) == 1 else None}
    table.leave_out(
        "controls must lie within a set's source, so link yours into the clips' folder as control, or as"
        " control_1, control_2 and so on",
        *keys,
    )
    return dict(settings)


def _has_other_footage(parent: Path, known: Sequence[Path]) -> bool:
    for folder, subfolders, files in os.walk(parent):
        subfolders[:] = [name for name in subfolders if name[0] != "." and Path(folder, name) not in known]
        if any((mimetypes.guess_type(name)[0] or "").startswith(("image/", "video/")) for name in files):
            return True
    return False
