import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from vft.errors import ExplainedError
from vft.logs import log_to_stderr
from vft.spec.manifest import load_manifest
from vft.spec.resolved import with_gpus
from vft.stages import Stage, Task
from vft_trainer.check.findings import examine
from vft_trainer.check.sheet import draw_sheet
from vft_trainer.data.accounting import enforce_limits
from vft_trainer.pod import Pod
from vft_trainer.training.order import hold_out


def check(job: Path, sheet: Path, *, endpoint: str | None, as_json: bool) -> None:
    spec, target = load_manifest(job).spec, sheet.absolute()
    spec = spec.but(storage=spec.storage.but(endpoint=endpoint or spec.storage.endpoint))
    if spec.compute.gpus_per_node is None:  # Only the cluster knows, and the scan does not depend on it.
        spec = with_gpus(spec, 1)
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch, contextlib.chdir(job.parent):
        pod = Pod(Task(stage=Stage.SCAN, spec=spec, scratch=Path(scratch)), 0)
        run, samples, findings = examine(pod)
        print(findings.model_dump_json(indent=2) if as_json else "\n".join(findings.lines()), flush=True)
        if samples:
            draw_sheet(run, samples, pod, target)
            print(f"\nThe contact sheet is {sheet}", file=sys.stderr if as_json else sys.stdout, flush=True)
    enforce_limits(findings.dataset, run.spec.data, where="--json lists all")
    hold_out(samples, run.spec)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("job", type=Path)
    parser.add_argument("sheet", type=Path)
    parser.add_argument("--endpoint")
    parser.add_argument("--json", dest="as_json", action="store_true")
    log_to_stderr()
    try:
        check(**vars(parser.parse_args()))
    except ExplainedError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command continues the scan.")


if __name__ == "__main__":
    main()
