"""`vft check`: what a job would do, found out on a CPU."""

import contextlib
import math
import sys
import tempfile
from pathlib import Path

from vft.formatting import printable
from vft.spec.manifest import load_manifest
from vft.spec.resolved import with_gpus
from vft_trainer.commands.check_report import check_job
from vft_trainer.commands.contact_sheet import draw_sheet
from vft_trainer.data.holdout import hold_out
from vft_trainer.scanning.accounting import enforce_limits


def run(job: Path, sheet: Path, endpoint: str | None, as_json: bool) -> None:
    spec = load_manifest(job).spec
    target = sheet.absolute()
    spec = spec.but(storage=spec.storage.but(endpoint=endpoint or spec.storage.endpoint))
    if spec.compute.gpus_per_node is None:  # Only the cluster knows. Most nodes have 8, if the batch allows.
        share = (spec.train.global_batch_size or 0) // (spec.train.micro_batch_size * spec.compute.nodes)
        spec = with_gpus(spec, math.gcd(share, 8))
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch, contextlib.chdir(job.parent):
        current, examples, report = check_job(spec, Path(scratch))
        words = "\n".join(map(printable, report.lines()))
        print(report.model_dump_json(indent=2) if as_json else words, flush=True)
        if examples:
            draw_sheet(current.spec, examples, target)
            print(f"\nThe contact sheet is {sheet}", file=sys.stderr if as_json else sys.stdout, flush=True)
    enforce_limits(report.dataset, current.spec.data, where="--json lists all")
    hold_out(examples, current.spec.validation.holdout_clips)
