"""A run under the served prefix, as a screen starts from it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from vft.client.browsing.prefix import Prefix
from vft.common.errors import UserError
from vft.common.prefetch import prefetched
from vft.report.comparison import MOST_RUNS
from vft.runs.job_folder import find_job_folder
from vft.runs.run_record import Run, load_run
from vft.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class ShownRun:
    name: str
    title: str
    output: Store
    record: Run

    @classmethod
    def open(cls, prefix: Prefix, name: str) -> "ShownRun":
        output = prefix.output(name)
        return cls(name, prefix.title_of(name), output, load_run(output))

    @property
    def ids(self) -> list[str]:
        """The run's id, and those that it had before it was copied or moved."""
        originals = itertools.takewhile(
            lambda ancestor: ancestor.relation == "copy", self.record.lineage[::-1]
        )
        return [self.record.id, *(ancestor.id for ancestor in originals)]

    def step_name(self, step: int, strength: float | None = None) -> str:
        if step:
            return f"Step {step:,}" + ("" if strength in {None, 1} else f" at strength {strength:g}")
        if self.record.spec.train.distillation:
            return "Teacher"
        return "Step 0" if self.record.exported_adapters else "Base model"

    def located(self, location: str) -> str:
        """A location of the spec, wherever `vft ui` was started."""
        if "://" in location:
            return location
        return str(find_job_folder(self.record, self.output, None) / Path(location).expanduser())


def read_each(
    prefix: Prefix, names: Sequence[str], read: Callable[[ShownRun], T]
) -> tuple[list[T], list[str]]:
    """What `read` gives for each run, and a sentence for each that is damaged. It raises if all are."""
    distinct = list(dict.fromkeys(names))
    if not 1 <= len(distinct) <= MOST_RUNS:
        raise UserError(f"pick from 1 to {MOST_RUNS} runs, not {len(distinct)}")

    def attempt(name: str) -> T | UserError:
        try:
            return read(ShownRun.open(prefix, name))
        except UserError as error:
            return error

    results = list(prefetched(attempt, distinct, ahead=MOST_RUNS))
    errors = [result for result in results if isinstance(result, UserError)]
    if len(errors) == len(results):
        raise errors[0]
    return [result for result in results if not isinstance(result, UserError)], list(map(str, errors))
