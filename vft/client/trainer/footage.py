"""The trainer's part in a review of footage. Unlike the rest of this package, any thread may call it.

Listing and showing windows needs only the decoders, which load in a second. Conditions, sound, bringing a
window back and saving a table need the model's family, and so torch.
"""

import functools
import importlib.util
import threading
from collections.abc import Callable, Iterable, Iterator

from vft.client.trainer.loading import trainer_loaded
from vft.common.errors import UserError
from vft.runs.footage_edits import Recovered
from vft.runs.footage_scan import FootageScan
from vft.runs.footage_windows import ExampleFacts, ListedWindow, SavedTable

_importing = threading.Lock()


def require_decoders() -> None:
    if not all(map(importlib.util.find_spec, ("av", "pyarrow", "torch"))):
        raise UserError(
            "footage is decoded as the trainer decodes it, so it needs the package installed with its"
            " [trainer] extra"
        )


def listed_windows(scan: FootageScan) -> Iterator[ListedWindow]:
    from vft_trainer.commands.footage import listing

    return listing.windows_of(scan)


def facts_of(example: str) -> ExampleFacts:
    from vft_trainer.commands.footage import listing

    return listing.facts_of(example)


def measures_of(scan: FootageScan, window: ListedWindow) -> dict[str, float]:
    from vft_trainer.commands.footage import playback

    return playback.measures_of(scan, window)


def stamps_of(scan: FootageScan, window: ListedWindow, view: str | None) -> list[str]:
    """What changes whenever a file that this view of the window is decoded from does."""
    from vft_trainer.commands.footage import playback

    return playback.stamps_of(scan, window, view)


def thumbnail_of(scan: FootageScan, window: ListedWindow) -> bytes:
    from vft_trainer.commands.footage import playback

    return playback.thumbnail_of(scan, window)


def clip_of(scan: FootageScan, window: ListedWindow, view: str | None) -> bytes:
    from vft_trainer.commands.footage import playback

    if window.example and (view or facts_of(window.example).has_sound):
        _require_families()
        from vft_trainer.commands.footage import conditions

        return conditions.clip_of(scan, window, view)
    return playback.clip_of(scan, window)


def recovery_of(scan: FootageScan) -> Callable[[ListedWindow], Recovered]:
    """A function that finds the example of a window which the scan has dropped, or raises to say why not."""
    _require_families()
    from vft_trainer.commands.footage.recovery import Recovery

    return Recovery(scan).recover


def save_tables(scan: FootageScan, kept: Callable[[int], Iterable[ListedWindow]]) -> dict[int, SavedTable]:
    """`kept` gives the windows of the set with an index. A set without any gets no table."""
    _require_families()
    from vft_trainer.commands.footage import tables

    return tables.save(scan, kept)


def _require_families() -> None:
    with _importing:
        _import_families()


@functools.cache
def _import_families() -> None:
    """Only the first call changes the environment, and only while it imports."""
    with trainer_loaded():
        from vft_trainer.commands.footage import conditions, recovery, tables  # noqa: F401
