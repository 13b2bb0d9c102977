import contextlib
import math
import sys
import tempfile
from pathlib import Path

from vft.formatting import printable
from vft.spec.manifest import load_manifest
from vft.spec.resolved import with_gpus
from vft.stages import Stage, StageRequest
from vft_trainer.check.findings import examine
from vft_trainer.check.sheet import draw_sheet
from vft_trainer.data.accounting import enforce_limits
from vft_trainer.pod import Pod
from vft_trainer.training.order import hold_out


def run(job: Path, sheet: Path, endpoint: str | None, as_json: bool) -> None:
    spec, target = load_manifest(job).spec, sheet.absolute()
    spec = spec.but(storage=spec.storage.but(endpoint=endpoint or spec.storage.endpoint))
    if spec.compute.gpus_per_node is None:  # Only the cluster knows. Most nodes have 8, if the batch allows.
        share = (spec.train.global_batch_size or 0) // (spec.train.micro_batch_size * spec.compute.nodes)
        spec = with_gpus(spec, math.gcd(share, 8))
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch, contextlib.chdir(job.parent):
        pod = Pod(StageRequest(stage=Stage.SCAN, spec=spec, scratch=Path(scratch)), 0)
        current, samples, findings = examine(pod)
        words = "\n".join(map(printable, findings.lines()))
        print(findings.model_dump_json(indent=2) if as_json else words, flush=True)
        if samples:
            draw_sheet(current, samples, pod, target)
            print(f"\nThe contact sheet is {sheet}", file=sys.stderr if as_json else sys.stdout, flush=True)
    enforce_limits(findings.dataset, current.spec.data, where="--json lists all")
    hold_out(samples, current.spec)
