"""The `vft` command. Each of its commands parses its arguments, calls `vft.client`, and prints the result."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import typer

from vft.cli import browsing, exports, first_job, jobs, machine, runs, sampling, scoring
from vft.common import scratch
from vft.common.errors import ExplainedError
from vft.common.logs import log_to_stderr

_HELP = """Fine-tune video diffusion models, on a cluster or on this machine.

\b
From clips to weights:
  vft init zai-org/CogVideoX-5b s3://footage/harbour/ --name harbour
  vft check job.yaml               check the clips, and estimate the cost
  kubectl apply -f job.yaml        or, on this machine: vft run job.yaml
  vft status harbour --watch
  vft report harbour               write the curves and samples as a web page
  vft fetch harbour lora/
  vft sample lora/ "A ferry leaves the quay"

\b
From one run to many:
  vft manifest job.yaml --set train.learningRate=2e-4 --set ... | kubectl apply -f -
  vft list s3://runs/
  vft compare harbour harbour-2
  vft ui s3://runs/                browse runs, samples and footage

The commands reach S3 with this machine's credentials, from the AWS_* variables or ~/.aws.
"""

_COMMANDS: tuple[Callable[..., None], ...] = (
    *(first_job.init, jobs.check, jobs.prepare, jobs.run, jobs.manifest),
    *(runs.status, runs.logs, runs.report, runs.list_runs, runs.compare, browsing.ui, runs.delete),
    *(exports.fetch, sampling.sample, scoring.score),
    *(exports.merge, exports.convert, exports.publish, runs.cache),
    *(machine.demo, machine.doctor, machine.version),
)
"""The commands, in the order in which `vft --help` lists them."""

app = typer.Typer(
    help=_HELP,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in _COMMANDS:
    app.command("list" if command is runs.list_runs else None)(command)
app.callback()(machine.main_options)


def main() -> None:
    scratch.remove_when_signalled()
    log_to_stderr()
    try:
        app(prog_name="kubectl vft" if Path(sys.argv[0]).name == "kubectl-vft" else "vft")
    except ExplainedError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        if not scratch.is_full(error):
            raise
        sys.exit(f"error: {scratch.full_message(tempfile.gettempdir())}")
