"""Gathers a run's files into the page."""

import functools
import json
import statistics
from datetime import UTC, datetime

from vft.common.formatting import redacted
from vft.report import charts
from vft.report.environment import TEMPLATES
from vft.report.full_files import Linker, from_the_output
from vft.report.gallery import Gallery
from vft.runs import history, paths, ranking, record_files, summary
from vft.runs.dataset_report import DatasetReport
from vft.runs.history import StepMetrics
from vft.runs.run_record import load_run
from vft.runs.verdict import load_verdict
from vft.store import Store

_PROBLEMS_SHOWN = 200
_RECENT_STEPS = 50
USES_OF_TIME = {
    "training": "Training",
    "waiting_for_data": "Waiting for data",
    "saving": "Saving",
    "validating": "Validating",
    "start_up": "Start-up",
    "redone": "Redone steps",
    "stalled": "Stalled",
}


class Reporter:
    def __init__(self, output: Store, linker: Linker = from_the_output) -> None:
        self._output = output
        self._gallery = Gallery(output, linker)
        self._is_in_s3 = linker is from_the_output and output.local_path(paths.REPORT) is None

    def publish(self, steps: list[StepMetrics] | None = None, *, finished: bool = False) -> None:
        self._output.write(paths.REPORT, self.page(steps, finished=finished))

    def page(self, steps: list[StepMetrics] | None = None, *, finished: bool = False) -> bytes:
        """Renders the page. `finished` is for the caller that is about to write result.json."""
        output = self._output
        run = load_run(output)
        steps = history.load_metrics(output) if steps is None else steps
        attempts = history.load_attempts(output)
        total = attempts[-1].total_steps if attempts else 0
        spent = history.rank_seconds(attempts)
        status = summary.status_from(output, steps, attempts)
        rates = [step.samples_per_second for step in steps[-_RECENT_STEPS:] if step.samples_per_second]
        saved, exported = (
            record_files.committed(output, folder) for folder in (paths.CHECKPOINTS, paths.EXPORTS)
        )
        verdict = load_verdict(output)
        page = TEMPLATES.get_template("report.html.jinja").render(
            name=output.url().rpartition("/")[2],
            now=datetime.now(UTC),
            run=run,
            settings=redacted(json.dumps(run.spec.to_dict(), indent=2, ensure_ascii=False)),
            status=summary.succeeded(status, output) if finished else status,
            total=total,
            rate=statistics.harmonic_mean(rates) if rates else None,
            evaluations={step.step: step.held_out for step in steps if step.held_out},
            first_loss=ranking.current_curve(steps).get(0),
            evaluation_chart=charts.evaluation_chart(steps, total),
            level_charts=list(charts.level_charts({"": steps}, total)),
            set_charts=list(charts.set_charts(steps, total)),
            charts=list(charts.training_charts(steps, total)),
            gallery=self._gallery.table(run, verdict.recommended if verdict else None),
            is_in_s3=self._is_in_s3,
            verdict=verdict,
            spent={label: spent[use] for use, label in USES_OF_TIME.items()},
            attempts=attempts,
            saved=saved,
            exported=exported,
            dataset=self._dataset,
        )
        return page.encode()

    @functools.cached_property
    def _dataset(self) -> DatasetReport | None:
        report = record_files.find_intact(self._output, paths.DATASET_REPORT, DatasetReport)
        return report and report.but(
            problems=report.problems[:_PROBLEMS_SHOWN],
            left_out_windows=report.left_out_windows[:_PROBLEMS_SHOWN],
        )
