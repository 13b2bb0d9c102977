"""`vft fetch`: chooses one of a run's exports and downloads it."""

from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from vft import paths, runfiles
from vft.errors import UserError
from vft.manifests import ExportManifest, Mirror, StoredFile
from vft.prefetch import prefetched
from vft.runfiles import Damaged, Run
from vft.store import Store, open_store
from vft.store.base import sha256_of

_PIECE_BYTES = 8 << 20
_PIECES_AHEAD = 8


def choose_export(output: Store, which: str) -> tuple[str, ExportManifest]:
    """The folder and the manifest of an export. `which` is final, best or a step."""
    if which not in {"final", "best"} and not which.isdecimal():
        raise UserError(f"--step is {which!r}, and must be final, best or a number")
    steps = runfiles.committed(output, paths.EXPORTS)
    others = f"--step takes {', '.join(map(str, steps))}" if steps else "it has no export yet"
    if which == "final":
        if not output.present([paths.RESULT]):
            raise UserError(f"{output.url()} holds no finished run; {others}")
        return paths.FINAL_EXPORT, _manifest(output, paths.FINAL_EXPORT)
    folders = [paths.export(step) for step in steps if which == "best" or step == int(which)]
    if not folders:
        raise UserError(f"{output.url()} has no such export; {others}")
    found = [(folder, _manifest(output, folder)) for folder in folders]
    return min(found, key=lambda each: (each[1].held_out_loss is None, each[1].held_out_loss))


def download(output: Store, export: str, manifest: ExportManifest, folder: Path) -> list[Path]:
    """Downloads an export. A file in `folder` is replaced only by a complete copy with the right checksum."""
    total = sum(file.size for file in manifest.files)
    try:
        _refuse_to_overwrite(folder, manifest)
        with tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=None) as bar:
            for file in manifest.files:
                _download(output, export, file, folder / file.path, bar.update)
        open_store(str(folder), patient=False).write(paths.MANIFEST, runfiles.to_json(manifest))
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from error
    return [folder / file.path for file in manifest.files]


def _manifest(output: Store, folder: str) -> ExportManifest:
    manifest = runfiles.load(output, f"{folder}/{paths.MANIFEST}", ExportManifest)
    recipe = manifest.recipe
    # Release 0.1.0 did not name the mirror in its exports.
    if recipe.commit and not recipe.mirror and (run := runfiles.find_intact(output, paths.RUN, Run)):
        return manifest.but(recipe=recipe.but(mirror=Mirror.of(run)))
    return manifest


def _refuse_to_overwrite(folder: Path, manifest: ExportManifest) -> None:
    """Raises unless all that would be replaced is from an earlier fetch.

    Of that, only weights may have changed since.
    """
    try:
        earlier = runfiles.find(open_store(str(folder), patient=False), paths.MANIFEST, ExportManifest)
    except Damaged:
        raise _would_overwrite(folder / paths.MANIFEST) from None
    fetched = {file.path: file.sha256 for file in earlier.files} if earlier else {}
    for file in manifest.files:
        if file.path in fetched and file.path.endswith(".safetensors"):
            continue
        target = folder / file.path
        if target.is_file() and sha256_of(target) not in {file.sha256, fetched.get(file.path)}:
            raise _would_overwrite(target)


def _would_overwrite(file: Path) -> UserError:
    return UserError(
        f"fetching would overwrite {file}, which is not from a fetch; move it, or name a new folder"
    )


def _download(
    output: Store, export: str, file: StoredFile, target: Path, advance: Callable[[int], object]
) -> None:
    if target.is_file() and sha256_of(target) == file.sha256:
        advance(file.size)
        return
    entry = output.stat(f"{export}/{file.path}")
    target.parent.mkdir(parents=True, exist_ok=True)
    # Named for its content, so that a later fetch continues only the same file.
    draft = target.with_name(f"{target.name}.{file.sha256[:12]}.part")
    with draft.open("ab") as copy:
        advance(copy.tell())
        for piece in prefetched(
            lambda offset: output.read_range(entry.key, entry.stamp, offset, _PIECE_BYTES),
            range(copy.tell(), entry.size, _PIECE_BYTES),
            ahead=_PIECES_AHEAD,
        ):
            advance(copy.write(piece))
    if sha256_of(draft) != file.sha256:
        draft.unlink()
        raise file.mismatch(output, export)
    draft.replace(target)
