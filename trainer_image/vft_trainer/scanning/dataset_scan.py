"""Scans each set of a run, and reports on them together."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from vft.common.errors import UserError
from vft.common.formatting import counted, duration
from vft.runs.dataset_report import DatasetReport, Problem
from vft.runs.pinned_model import PinnedModel
from vft.runs.run_record import Run
from vft.spec.resolved_data import Data, DataSet
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.data.buckets import buckets_by_set
from vft_trainer.data.example import Example
from vft_trainer.data.source import mask_root
from vft_trainer.decoding.media import SOUNDS
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.families import family_of
from vft_trainer.models.local import folder_from_source
from vft_trainer.models.pipelines import assemble
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.scanning.accounting import account_for
from vft_trainer.scanning.preparation import TO_BE_GENERATED, Preparation
from vft_trainer.scanning.prompt_scan import PromptScan
from vft_trainer.scanning.scan_cache import ScanCache
from vft_trainer.scanning.set_files import SetFiles
from vft_trainer.scanning.set_scan import SetScan
from vft_trainer.scanning.window_choice import KeptWindow

_LEAST_UNUSED_SECONDS = 30
"""With less, a warning about unused footage would be noise."""
_LEFT_OR_RIGHT = re.compile(r"\b(left|right)(wards?|most)?\b", re.IGNORECASE)


def scan_dataset(run: Run, workspace: Workspace) -> tuple[list[Example], DatasetReport, Preparation]:
    """The examples, their report, and what must still be analyzed or captioned."""
    examples, report, preparation = find_examples(run, workspace)
    report = report.but(truncated_captions=_count_truncated(run, examples, workspace))
    warnings = _warnings(run.model, run.spec.data, examples, report)
    return examples, report.but(warnings=[*report.warnings, *warnings]), preparation


def find_examples(run: Run, workspace: Workspace) -> tuple[list[Example], DatasetReport, Preparation]:
    """The part of a scan that needs no tokenizer."""
    data = run.spec.data
    family = family_of(run.model)
    keys = CacheKeys(run)
    preparation = Preparation(run, workspace.open_store(run.spec.storage.cache))
    groups: dict[str, str] = {}
    examples: list[Example] = []
    problems: list[Problem] = []
    kept_windows: list[KeptWindow] = []
    remarks: list[str] = []
    masked_sets: list[DataSet] = []
    report = DatasetReport(layout="")
    scan_kind = PromptScan if run.spec.train.distillation else SetScan
    for index, (data_set, buckets) in enumerate(
        zip(data.all_sets, buckets_by_set(data, run.scheme()), strict=True)
    ):
        files = SetFiles(run.spec, data_set, family, workspace)
        scan = scan_kind(files, index, buckets, keys, groups, preparation, kept_windows)
        examples += scan.examples()
        kept_windows += scan.kept_windows
        remarks += map(data_set.place, files.dataset.remarks)
        masked_sets += [data_set] if scan.has_masks else []
        problems += _placed(scan.problems, data_set)
        notes = scan.notes
        unused_files = (kind.but(example=data_set.place(kind.example)) for kind in notes.unused_files())
        report = report.but(
            sets=[*report.sets, scan.report()],
            left_out_windows=[*report.left_out_windows, *_placed(scan.left_out, data_set)],
            passed_over=[*report.passed_over, *unused_files],
            unused_columns=[*report.unused_columns, *map(data_set.place, notes.unused_columns)],
            unused_indexes=[*report.unused_indexes, *map(data_set.place, notes.unused_indexes)],
            index_warnings=[*report.index_warnings, *map(data_set.place, notes.warnings())],
            fallback_captions=report.fallback_captions + scan.fallback_captions,
            clips_with_repeated_frames=report.clips_with_repeated_frames + scan.clips_with_repeated_frames,
        )
        del scan, files
    _refuse_idle_mask_folders(data.all_sets, masked_sets)
    report = report.but(
        layout=counted(len(report.sets), "set") if data.sets else report.sets[0].layout,
        filtered_out=sum(set_report.filtered_out for set_report in report.sets),
        left_out=len(report.left_out_windows),
        further_missing_windows=sum(set_report.further_missing_windows for set_report in report.sets),
        further_rejected_windows=sum(set_report.further_rejected_windows for set_report in report.sets),
        footage_seconds=sum(set_report.footage_seconds for set_report in report.sets),
        rejected_seconds=sum(set_report.rejected_seconds for set_report in report.sets),
        videos_of_unknown_length=sum(set_report.videos_of_unknown_length for set_report in report.sets),
        warnings=[*report.index_warnings, *remarks],
    )
    examples = preparation.completed(examples, problems)
    return examples, account_for(report, examples, problems, data.fps), preparation


def _placed(problems: list[Problem], data: DataSet) -> list[Problem]:
    """The problems with their set's name before their paths, if it has one."""
    if not data.name:
        return problems
    return [replace(problem, path=data.place(problem.path)) for problem in problems]


def _refuse_idle_mask_folders(sets: Sequence[DataSet], masked_sets: Sequence[DataSet]) -> None:
    """Raises if no set finds a mask in a `maskFolder`. Of several sets that share one, some may find none."""
    in_use = {data.mask_folder for data in masked_sets}
    for data in sets:
        if data.masks and data.mask_folder and data.mask_folder not in in_use:
            raise UserError(
                data.place(
                    f"data.maskFolder, {mask_root(data)}, has no picture or video with a clip's name,"
                    " such as a.png for a.mp4"
                )
            )


def _count_truncated(run: Run, examples: Sequence[Example], workspace: Workspace) -> int:
    family = family_of(run.model)

    @functools.cache
    def pipeline() -> Any:
        folders = functools.partial(folder_from_source, run.model, run.spec.model.source, workspace)
        with workspace.progress.keep_alive():
            return assemble(family.pipeline, folders, {"tokenizer": torch.float32}, torch.device("cpu"))

    cache = workspace.open_store(run.spec.storage.cache)
    lengths = ScanCache(cache, CacheKeys(run).scans[0], workspace.progress).map(
        lambda caption: family.text_encoder.count_tokens(pipeline(), caption.text),
        [caption for example in examples for caption in example.captions if caption.key != TO_BE_GENERATED],
        topic=f"lengths-{run.scheme().texts}",
        key=lambda caption: caption.key.rpartition("/")[2][:32],
        returns=int,
        at_once=1,
    )
    for length in lengths:
        if isinstance(length, Rejected):  # Only the tokenizer's own files can be at fault.
            raise UserError(str(length))
    return sum(isinstance(length, int) and length > run.spec.data.text_tokens for length in lengths)


def _warnings(
    model: PinnedModel, data: Data, examples: Sequence[Example], report: DatasetReport
) -> Iterator[str]:
    limits = family_of(model).limits
    # Buckets for shots are derived before their lengths are known.
    guessed = {
        bucket
        for data_set in data.all_sets
        if data_set.derives_buckets and data_set.windows == "shots"
        for bucket in data_set.buckets
    }
    for bucket in data.buckets:
        if trained_on := limits.warning(bucket):
            yield f"the bucket {bucket} is outside what the model was trained on: {trained_on}"
        if (
            report.used
            and bucket not in guessed
            and not {str(bucket), str(bucket.but(frames=1))} & report.buckets.keys()
        ):
            yield f"no clip goes to the bucket {bucket}"
    if count := report.truncated_captions:
        captions = sum(1 + len(example.other_captions) for example in examples)
        share = f"{count} of {captions} captions ({count / captions:.1%})"
        yield f"{share} are cut at data.textTokens ({data.text_tokens})"
    if sided := [example for example in examples if example.has_mirror and _names_a_side(example)]:
        yield (
            f"the captions of {counted(len(sided), 'mirrored clip')}, such as {sided[0].path}, say left or"
            " right, which is wrong in half of their draws; put them in a set without data.mirror"
        )
    if count := report.clips_with_repeated_frames:
        yield f"frames repeat in {counted(count, 'clip')} with a rate below data.fps ({data.fps:g})"
    if report.without_sound and (sounds := [kind for kind in report.passed_over if kind.extension in SOUNDS]):
        yield (
            f"{report.without_sound:,} of {counted(report.used, 'clip')} train without sound, and files like"
            f" {sounds[0].example} are not used; a table's column audio gives a clip its sound file"
        )
    for settings, set_report in zip(data.all_sets, report.sets, strict=True):
        unused = set_report.footage_seconds - set_report.rejected_seconds - set_report.used_seconds
        if unused > max(set_report.used_seconds, _LEAST_UNUSED_SECONDS) and not (
            settings.windows or settings.window_seconds
        ):
            share = f"{duration(unused)} of {duration(set_report.footage_seconds)} of footage"
            yield settings.place(
                f"{share} is not used; set data.windows to all, shots or random"
                " for more than each video's start"
            )


def _names_a_side(example: Example) -> bool:
    return any(_LEFT_OR_RIGHT.search(caption.text) for caption in example.captions)
