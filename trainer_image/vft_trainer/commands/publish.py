"""`vft publish`: uploads an export to the Hub, with its card and without any of the store's addresses."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vft.common.errors import UserError
from vft.runs import paths
from vft.runs.export_names import short_name, step_name
from vft.runs.fetch import choose_export, download
from vft.runs.shipment import shipment_of
from vft.runs.verdict import load_verdict
from vft.store import Store
from vft_trainer.export.hub_repository import HubRepository
from vft_trainer.export.local_export import LocalExport
from vft_trainer.export.public_copy import public_copy

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Publication:
    url: str
    commit: str
    is_public: bool
    step: int
    choice: str
    """A phrase that says why it is this step."""
    files: list[str]
    withheld_samples: int
    """How many samples a fetched card shows, and the published one does not."""


def run(
    source: Store | Path,
    repository: str,
    *,
    step: str | None,
    public: bool,
    samples: bool | None,
    named: bool,
    name: str | None,
    license: str | None,
    show_progress: bool,
) -> Publication:
    """`source` is a run's output, or an export's folder. By default a private repository gets all samples."""
    destination = HubRepository(repository, public=public)
    if samples is None and not public:
        samples = True
    with _on_this_machine(source, step, show_progress=show_progress) as (export, choice):
        manifest = export.manifest
        if named and name is None:
            name = step_name(manifest.card.name if manifest.card else export.folder.name, manifest.step)
        license = license or (manifest.card and manifest.card.license) or destination.license
        copy = public_copy(export, name=name, samples=samples, license=license)
        if manifest.card and manifest.card.has_copied_footage:
            evidence = manifest.card.evidence
            is_recommended = evidence is not None and evidence.recommended_strength is not None
            is_chosen = step is not None or isinstance(source, Path) or is_recommended
            _object_to_copying(manifest.step, refuse=public and not is_chosen)
        commit = destination.publish(copy, f"Publish step {manifest.step}" if manifest.step else "Publish")
    files = [*(file.path for file in copy.manifest.files), paths.MANIFEST]
    return Publication(destination.url, commit, public, manifest.step, choice, files, copy.withheld_samples)


@contextlib.contextmanager
def _on_this_machine(
    source: Store | Path, step: str | None, *, show_progress: bool
) -> Iterator[tuple[LocalExport, str]]:
    """The export, and why it is that one. A run's is fetched into a temporary folder."""
    if isinstance(source, Path):
        if (export := LocalExport.find(source)) is None:
            raise UserError(f"{source} has no {paths.MANIFEST}; name a folder that `vft fetch` has filled")
        yield export, "from the folder"
        return
    step, choice = (step, "as asked") if step is not None else _default_step(source)
    stored, manifest = choose_export(source, step)
    shipment = shipment_of(source, stored, manifest, None)
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        # A card that does not name its run is called after its folder.
        folder = Path(scratch, short_name(source.url()))
        download(source, stored, shipment.manifest, folder, shipment.made, show_progress=show_progress)
        yield LocalExport(folder, shipment.manifest), choice


def _default_step(output: Store) -> tuple[str | None, str]:
    verdict = load_verdict(output)
    if verdict is None:
        return None, "the run's result, as it has no verdict"
    if verdict.recommended is None:
        return None, "the run's result, as its verdict recommends no step"
    return "recommended", "which the run's verdict recommends"


def _object_to_copying(step: int, *, refuse: bool) -> None:
    weights = f"step {step}" if step else "one of the LoRAs in it"
    problem = f"{weights} has rendered copies of its footage, and whoever has its weights can do so too"
    if refuse:
        raise UserError(f"{problem}; choose another with --step, or give --step {step} to publish it anyway")
    log.warning("Warning: %s. The copies themselves are not published", problem)
