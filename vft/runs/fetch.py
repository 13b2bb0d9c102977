"""`vft fetch`: chooses one of a run's exports and downloads it."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from tqdm import tqdm

from vft.common.errors import UserError, explaining_os_errors
from vft.common.prefetch import prefetched
from vft.protocol.sweep_status import TrialState
from vft.runs import paths, ranking, record_files
from vft.runs.fetch_folder import FetchFolder
from vft.runs.manifests import ExportManifest, StoredFile
from vft.runs.run_record import Run, load_run
from vft.runs.sweep_record import SweepRecord, find_sweep
from vft.runs.verdict import RunVerdict
from vft.store import Store

log = logging.getLogger(__name__)

_PIECE_BYTES = 8 << 20
_PIECES_AHEAD = 8


def choose_export(output: Store, which: str | None) -> tuple[str, ExportManifest]:
    """The folder and the manifest of an export. `which` is final, best, recommended, a step, or None."""
    folder = _folder_of(output, which)
    manifest = record_files.load(output, f"{folder}/{paths.MANIFEST}", ExportManifest)
    run = record_files.find_intact(output, paths.RUN, Run) if manifest.recipe.base_files is None else None
    return folder, manifest.but(recipe=manifest.recipe.completed_from(run))


def run_or_best_trial(output: Store) -> tuple[Store, str | None, str | None]:
    """A run's files. For a sweep, its best trial's files and name, and the export that it was ranked by."""
    if output.present([paths.RUN]) or (sweep := find_sweep(output)) is None:
        return output, None, None
    name, step = _choose_winner(output, sweep)
    return output.within(name), name, step


def _choose_winner(output: Store, sweep: SweepRecord) -> tuple[str, str | None]:
    """The name of a sweep's best trial so far, and which of its exports it was ranked by."""
    if (winner := sweep.winning_trial) is None:
        raise UserError(f"{output.url()} has no trial with a result yet ({sweep.phase}: {sweep.message})")
    if not output.within(winner.name).present([paths.RUN]):
        raise UserError(
            f"the files of {winner.name}, the best trial in {output.url()}, have been deleted; name another"
            " trial's folder, as `vft status` ranks them"
        )
    if winner.state is TrialState.FINISHED:
        return winner.name, None
    # A trial that has gone on since may have pruned that export, and then has better ones.
    is_kept = winner.step in record_files.committed(output.within(winner.name), paths.EXPORTS)
    return winner.name, str(winner.step) if is_kept else "best"


def download(
    output: Store,
    export: str,
    manifest: ExportManifest,
    folder: Path,
    made: Mapping[str, bytes] | None = None,
    *,
    show_progress: bool = False,
) -> list[Path]:
    """Downloads an export into `folder`, in place of any that an earlier fetch left there.

    `made` has the content of those of the manifest's files that the stored export lacks.
    """
    with explaining_os_errors(f"cannot write to {folder}"):
        destination = FetchFolder(folder, manifest)
        destination.begin()
        total = sum(file.size for file in destination.lacking)
        with tqdm(
            total=total, unit="B", unit_scale=True, leave=False, disable=None if show_progress else True
        ) as bar:
            for file in destination.lacking:
                if made and file.path in made:
                    destination.write_draft(file, made[file.path])
                else:
                    stored = file.but(path=manifest.usual_path(file.path))
                    _download(output, export, stored, destination.draft(file), bar.update)
        destination.commit()
    return [folder / file.path for file in manifest.files]


def _folder_of(output: Store, which: str | None) -> str:
    if which == "best":
        return ranking.best_export(output)
    if which == "recommended":
        which = str(_recommended_step(output))
    steps = record_files.committed(output, paths.EXPORTS)
    others = f"--step takes {', '.join(map(str, steps))}" if steps else "it has no export yet"
    if which is None or which == "final":
        if not output.present([paths.RESULT]):
            raise UserError(f"{output.url()} holds no finished run; {others}")
        is_final = which or ranking.result_export(output) == paths.FINAL_EXPORT
        return paths.FINAL_EXPORT if is_final else ranking.best_export(output)
    if not which.isdecimal():
        raise UserError(f"--step is {which!r}, and must be final, best, recommended or a number")
    if int(which) not in steps:
        raise UserError(f"{output.url()} has no such export; {others}")
    return paths.export(int(which))


def _recommended_step(output: Store) -> int:
    if (verdict := record_files.find(output, paths.VERDICT, RunVerdict)) is None:
        has_prompts = load_run(output).spec.validation.prompts
        cause = "its samples have not been scored yet" if has_prompts else "that takes validation.prompts"
        raise UserError(f"{output.url()} has no verdict: {cause}")
    if verdict.recommended is None:
        raise UserError(f"{verdict.reason} To fetch a step all the same, give its number")
    if not output.present([paths.RESULT]):
        log.warning("The run has not finished, so its verdict may still change")
    if verdict.strength != 1:
        log.warning("Use it at strength %g, at which it is recommended", verdict.strength)
    return verdict.recommended


def _download(
    output: Store, export: str, file: StoredFile, draft: Path, advance: Callable[[int], object]
) -> None:
    entry = output.stat(f"{export}/{file.path}")
    draft.parent.mkdir(parents=True, exist_ok=True)
    with draft.open("ab") as copy:
        advance(copy.tell())
        for piece in prefetched(
            lambda offset: output.read_range(entry.key, entry.stamp, offset, _PIECE_BYTES),
            range(copy.tell(), entry.size, _PIECE_BYTES),
            ahead=_PIECES_AHEAD,
        ):
            advance(copy.write(piece))
    file.verify(output, export, draft)
