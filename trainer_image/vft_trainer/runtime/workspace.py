"""The stores, the disk and the progress reporter that a stage or a command works with."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vft.spec import Storage
from vft.store import OpenStore, open_store
from vft_trainer.runtime.progress import ProgressDisplay, ProgressReporter


@dataclass(frozen=True)
class Workspace:
    """With it, the scan and the captioner run the same code in a pod and in a command."""

    open_store: OpenStore
    scratch: Path
    progress: ProgressReporter
    model_cache: Path | None = None
    """A volume on which other pods may have left a model's components, or will find them."""


@contextlib.contextmanager
def local_workspace(storage: Storage, *, patient: bool = True) -> Iterator[Workspace]:
    """A command's workspace, which has a temporary folder and shows its progress to the user."""
    stores = partial(open_store, storage=storage, patient=patient)
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        yield Workspace(stores, Path(scratch), ProgressReporter(display=ProgressDisplay()))
