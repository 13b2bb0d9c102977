"""Where the relative paths of a run on this machine start, which `run.json` does not record."""

from pathlib import Path
from typing import TypeVar

from vft.runs.run_record import Run
from vft.spec.resolved_data import Data, DataSet
from vft.store import Store, absolute

_Settings = TypeVar("_Settings", Data, DataSet)


def find_job_folder(run: Run, output: Store, likely: Path | None) -> Path:
    """Finds the folder of the run's job file by the paths that the run has. `likely` wins a tie."""
    spec = run.spec
    footage = (data.video_root or data.source for data in spec.data.all_sets)
    locations = [spec.storage.output, spec.storage.cache, *footage]
    outputs = (Path(place) for place in (output.url(), run.location) if place and "://" not in place)
    candidates = [
        *filter(None, [likely]),
        Path.cwd(),
        *(above for place in outputs for above in place.parents),
    ]
    # Two projects may have the same layout, and only one of them has this output.
    return max(
        candidates,
        key=lambda folder: (
            absolute(str(folder / spec.storage.output)) == output.url(),
            sum((folder / location).exists() for location in locations),
        ),
    )


def with_paths_from(folder: Path, run: Run) -> Run:
    """The run with the absolute paths of its footage, its cache and its output."""

    def located(place: str) -> str:
        return place if "://" in place else absolute(str(folder / Path(place).expanduser()))

    def moved(data: _Settings) -> _Settings:
        places = {"source": data.source, "video_root": data.video_root}
        return data.model_copy(update={name: located(place) for name, place in places.items() if place})

    data, storage = run.spec.data, run.spec.storage
    data = moved(data).but(sets=data.sets and list(map(moved, data.sets)))
    storage = storage.but(output=located(storage.output), cache=located(storage.cache))
    return run.but(spec=run.spec.but(data=data, storage=storage))
