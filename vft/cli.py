"""The `vft` command."""

import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from vft.common import scratch
from vft.common.errors import ExplainedError, Unavailable, UserError
from vft.common.formatting import counted, printable
from vft.common.logs import log_to_stderr
from vft.launch.cluster import Resource
from vft.launch.job_template import Suggestion, write_job
from vft.launch.local import require_trainer, run_locally
from vft.launch.locate import is_resource, open_cache, open_output, relative_to_job
from vft.launch.show_logs import LogRequest
from vft.protocol.job_file import load_manifest
from vft.protocol.stages import Stage
from vft.protocol.status import ENDED, Phase
from vft.report.comparison import MOST_RUNS, Comparison
from vft.report.page import Reporter
from vft.report.page_file import write_page
from vft.runs import paths, run_list, summary
from vft.runs.cache import measure_usage
from vft.runs.delete import Deletion
from vft.runs.fetch import choose_export, download
from vft.spec import Storage
from vft.spec.model import Expert
from vft.store import open_store

_WATCH_SECONDS = 2
_AT_REST = {*ENDED, Phase.SUSPENDED}
_HELP = """Fine-tune video diffusion models, on a cluster or on this machine.

\b
From clips to weights:
  vft init zai-org/CogVideoX-5b s3://footage/harbour/ --name harbour
  vft check job.yaml               the clips, and what the run will cost
  kubectl apply -f job.yaml        or, on this machine: vft run job.yaml
  vft status harbour --watch
  vft report harbour               curves and samples, in one page
  vft fetch harbour lora/
  vft sample lora/ "A ferry leaves the quay"

\b
From one run to many:
  vft manifest job.yaml --set train.learningRate=2e-4 --set ... | kubectl apply -f -
  vft list s3://runs/
  vft compare harbour harbour-2

S3 credentials are this machine's own: the AWS_* variables or ~/.aws.
"""

_ON_THE_CPU = {"DS_ACCELERATOR": "cpu"}

app = typer.Typer(
    help=_HELP,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


Run = Annotated[
    str, typer.Argument(help="A VideoFinetune's name, its job file, or its output's URL or path.")
]
Base = Annotated[
    str | None,
    typer.Option(
        help="A Hub id, URL or folder, used as it is. Default: the export's, which must be unchanged."
    ),
]
Denoiser = Annotated[str | None, typer.Option(help="Weights to use in place of the run's model.denoiser.")]
JobFile = Annotated[Path, typer.Argument(help="The file that `kubectl apply` would take.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Default: kubectl's.")]
Endpoint = Annotated[str | None, typer.Option(help="The store's URL as seen from here.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="PATH=VALUE", help="Change a field, as in train.learningRate=2e-4. Repeatable."
    ),
]


@app.command()
def init(
    model: Annotated[str, typer.Argument(help="A Hub id, an s3:// prefix or a folder.")],
    data: Annotated[str, typer.Argument(help="An s3:// prefix or a folder of clips, or an index file.")],
    name: Annotated[str, typer.Option(help="The run's name.")] = "finetune",
    output: Annotated[
        str | None, typer.Option(help="Default: runs/NAME, in the data's bucket or here.")
    ] = None,
    file: Annotated[Path, typer.Option("--file", "-f", help="It must not exist yet.")] = Path("job.yaml"),
    endpoint: Annotated[str | None, typer.Option(help="The URL of an S3 store other than AWS.")] = None,
) -> None:
    """Write a commented job file for a model and a dataset.

    Where both can be reached from here, it looks at some clips and chooses a resolution and lengths.
    """
    write_job(file, name=name, model=model, data=data, output=output, endpoint=endpoint, suggest=_suggest)
    typer.echo(f"Wrote {file}. Read it, and then: vft check {file}")


@app.command()
def check(
    job: JobFile,
    overrides: Overrides = None,
    sheet: Annotated[Path, typer.Option(help="Where to draw the contact sheet.")] = Path("contact-sheet.png"),
    endpoint: Endpoint = None,
    measured: Annotated[
        str | None,
        typer.Option(
            metavar="SPEEDS", help="Estimate hours from the speeds that vft doctor printed on a node."
        ),
    ] = None,
    price: Annotated[
        float | None, typer.Option(metavar="NUMBER", help="Of a GPU-hour. Default: the pool's in --values.")
    ] = None,
    values: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="What `helm get values --all` prints. The job gets its pool's GPUs, storage and price.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Scan a job's clips, draw some as the model will see them, and estimate memory, hours and cost.

    It needs only a CPU, and none of the model's weights. What it finds is remembered in the cache, so the
    run's own scan is quick. Exits 0 only if the run would pass its scan.
    """
    _exec_in_trainer(
        "check",
        job=job,
        overrides=overrides or [],
        sheet=sheet,
        endpoint=endpoint,
        measured=measured,
        price=price,
        values=values,
        as_json=as_json,
    )


@app.command()
def prepare(
    job: JobFile,
    file: Annotated[Path, typer.Argument(help="Where to put the table.")] = Path("prepared.csv"),
    overrides: Overrides = None,
    endpoint: Endpoint = None,
) -> None:
    """Write a job's windows, with their captions and measures, as a table to edit and use as data.source.

    What the cache lacks of shots and captions is made on this machine first, on a GPU if it has one.
    """
    if file.suffix.lower() != ".csv":
        raise UserError(f"{file} must end in .csv")
    if file.exists():
        raise UserError(f"{file} exists, and may have your edits; name another file")
    _exec_in_trainer("prepare", job=job, overrides=overrides or [], file=file, endpoint=endpoint)


@app.command()
def run(job: JobFile, overrides: Overrides = None) -> None:
    """Run a job on this machine, with no cluster.

    Relative paths start at the job file. Ctrl-C saves a checkpoint and stops; the same command continues.
    Exits 0 only when the run is complete.
    """
    spec = load_manifest(job, overrides or ()).spec
    run_locally(spec, folder=job.parent)
    output = relative_to_job(spec.storage, job).output.rstrip("/")
    typer.echo("\n".join(summary.closing_lines(open_store(output, spec.storage), output)))


@app.command()
def manifest(job: JobFile, overrides: Overrides = None) -> None:
    """Print a job's VideoFinetune with its --set changes, for `kubectl apply -f -`."""
    typer.echo(load_manifest(job, overrides or ()).as_yaml(), nl=False)


@app.command()
def status(
    name: Run,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Print each change until the run ends.")
    ] = False,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Show how far a run is, how fast it goes, and why it waits.

    With --watch it exits 0 when the run succeeds, and 1 when it fails.
    """
    ask = Resource(name, namespace).status
    if not is_resource(name):
        ask = partial(summary.status_of, open_output(name, namespace=namespace, endpoint=endpoint))
    shown = None
    while True:
        try:
            now = ask()
        except Unavailable as error:  # A watch of days outlasts an outage. Its exit code speaks of the run.
            if shown is None:
                raise
            if (text := f"No news, since {error}") != shown:
                typer.echo(shown := text, err=True)
            time.sleep(_WATCH_SECONDS)
            continue
        words = summary.one_line(now) if watch else "\n".join(summary.lines(now))
        if (text := json.dumps(now.to_dict()) if as_json else words) != shown:
            typer.echo(shown := text)
        if not watch or now.phase in ENDED:
            raise typer.Exit(watch and now.phase is Phase.FAILED)
        time.sleep(_WATCH_SECONDS)


@app.command()
def logs(
    name: Run,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Stream until the pod ends.")] = False,
    failed: Annotated[
        bool, typer.Option("--failed", help="The last failure, though the run went on.")
    ] = False,
    stage: Annotated[Stage | None, typer.Option(help="This stage's last attempt.")] = None,
    pod: Annotated[int | None, typer.Option(min=0, metavar="INDEX", help="This pod of the attempt.")] = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Print the log of the current stage, or of the pod that failed first.

    Pods keep their logs in the run's output, so it also works after they have gone, and after `vft run`.
    """
    request = LogRequest(name, namespace, endpoint, follow=follow, failed=failed, stage=stage, index=pod)
    raise typer.Exit(request.show())


@app.command()
def report(
    name: Run,
    file: Annotated[Path, typer.Argument(help="Where to put the page.")] = Path(paths.REPORT),
    link: Annotated[bool, typer.Option("--link", help="Print a link to the run's own page.")] = False,
    hours: Annotated[int, typer.Option(min=1, max=168, help="How long the link works.")] = 24,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Make one page of a run's curves, samples, clips and time.

    The run keeps the same page up to date in its output. Anyone who has the --link can open it.
    """
    output = open_output(name, namespace=namespace, endpoint=endpoint)
    if link:
        typer.echo(output.link(output.stat(paths.REPORT).key, 3600 * hours))
        return
    _write_page(file, Reporter(output).page())


@app.command("list")
def list_runs(
    prefix: Annotated[str, typer.Argument(help="An s3:// prefix or a folder.")] = ".",
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Show the runs under a prefix, and the settings in which they differ."""
    storage = Storage(output="-").but(endpoint=endpoint)
    runs = run_list.list_runs(open_store(prefix, storage, patient=False))
    listed = {"runs": [each.model_dump(mode="json") for each in runs]}
    typer.echo(json.dumps(listed, indent=2) if as_json else "\n".join(run_list.lines(runs)))


@app.command()
def compare(
    names: Annotated[list[str], typer.Argument(help="Runs, each by its name, job file or output.")],
    file: Annotated[Path, typer.Option("--file", "-f", help="Where to put the page.")] = Path("compare.html"),
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Make one page of several runs' held-out curves, differing settings and samples."""
    if not 2 <= len(names) <= MOST_RUNS:
        raise UserError(f"name from 2 to {MOST_RUNS} runs, not {len(names)}; `vft list` takes any number")
    comparison = Comparison([open_output(name, namespace=namespace, endpoint=endpoint) for name in names])
    for warning in comparison.warnings():
        typer.echo(printable(f"Warning: {warning}"), err=True)
    _write_page(file, comparison.page())


@app.command()
def delete(
    name: Run,
    step: Annotated[int | None, typer.Option(min=1, help="Delete only this step's checkpoint.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Show a run's own files, and delete them: its weights too.

    It refuses a live run. The cache, any files of your own and the VideoFinetune itself stay.
    """
    output = open_output(name, namespace=namespace, endpoint=endpoint)

    def unless_live() -> Deletion:
        if step is not None:
            return Deletion.of_checkpoint(output, step)
        if is_resource(name) and (phase := Resource(name, namespace).status().phase) not in _AT_REST:
            raise UserError(f"{name} is live ({phase}), so nothing was deleted; suspend it first")
        return Deletion.of(output)

    deletion = unless_live()
    typer.echo("\n".join(deletion.lines()))
    if not yes:
        typer.confirm("Delete them for good?", abort=True)
        deletion = unless_live()  # The answer may have taken long.
    deletion.carry_out()
    typer.echo(f"Deleted {counted(len(deletion.own), 'file')}.")


@app.command()
def fetch(
    name: Run,
    folder: Annotated[Path, typer.Argument(help="Where to put the weights.")],
    step: Annotated[
        str | None,
        typer.Option(
            help="final, a step, or best by held-out loss. Default: final, or best if it stopped early."
        ),
    ] = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Download a run's weights and verify them.

    The same command continues a download that broke off. Once the resource is gone, name the output's URL.
    """
    output = open_output(name, namespace=namespace, endpoint=endpoint)
    export, manifest = choose_export(output, step)
    files = [str(path) for path in download(output, export, manifest, folder)]
    found = {"step": manifest.step, "heldOutLoss": manifest.held_out_loss, "files": files}
    typer.echo(
        json.dumps(found) if as_json else "\n".join([f"Step {manifest.step}:", *map(printable, files)])
    )


@app.command()
def sample(
    export: Annotated[Path, typer.Argument(help="An export's folder, as `vft fetch` leaves it.")],
    prompt: Annotated[str, typer.Argument(help="What to render.")],
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="Default: sample.mp4 or sample.png.")
    ] = None,
    image: Annotated[str | None, typer.Option(help="The first frame, or the picture to edit.")] = None,
    last_image: Annotated[str | None, typer.Option(help="The last frame.")] = None,
    control_video: Annotated[str | None, typer.Option(help="For control-to-video.")] = None,
    control_mask: Annotated[str | None, typer.Option(help="White where that is generated anew.")] = None,
    reference: Annotated[
        list[str] | None, typer.Option(help="A reference picture. Repeat it for more.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides the noise.")] = 0,
    frames: Annotated[int | None, typer.Option(help="Default: as trained.")] = None,
    height: Annotated[int | None, typer.Option(help="Default: as trained.")] = None,
    width: Annotated[int | None, typer.Option(help="Default: as trained.")] = None,
    strength: Annotated[float | None, typer.Option(help="Of a LoRA. Default: 1, as trained.")] = None,
    steps: Annotated[int | None, typer.Option(help="Denoising steps. Default: the pipeline's.")] = None,
    guidance_scale: Annotated[float | None, typer.Option(help="1 is none. Default: the pipeline's.")] = None,
    negative_prompt: Annotated[str | None, typer.Option(help="What guidance steers away from.")] = None,
    base: Base = None,
    denoiser: Denoiser = None,
    endpoint: Endpoint = None,
) -> None:
    """Render a prompt with an export, as a run renders its validation samples.

    It uses the stock diffusers pipeline, on a GPU if there is one.
    """
    _exec_in_trainer(
        "sample",
        export=export,
        prompt={"text": prompt, "image": image, "lastImage": last_image, "seed": seed}
        | {"frames": frames, "height": height, "width": width, "strength": strength}
        | {"controlVideo": control_video, "controlMask": control_mask, "references": reference or None},
        rendering={"steps": steps, "guidanceScale": guidance_scale, "negativePrompt": negative_prompt},
        file=file,
        base=base,
        denoiser=denoiser,
        endpoint=endpoint,
    )


@app.command()
def merge(
    lora: Annotated[Path, typer.Argument(help="An export's folder, or a LoRA's safetensors file.")],
    folder: Annotated[Path, typer.Argument(help="Where to put the merged denoiser's folder.")],
    base: Base = None,
    denoiser: Denoiser = None,
    expert: Annotated[Expert | None, typer.Option(help="For Wan 2.2 A14B. Default: the export's.")] = None,
    strength: Annotated[float, typer.Option(help="1 is the strength that it was trained at.")] = 1,
    endpoint: Endpoint = None,
) -> None:
    """Add a LoRA to the weights of its base model's denoiser."""
    _exec_in_trainer(
        "merge",
        lora=lora,
        folder=folder,
        base=base,
        denoiser=denoiser,
        expert=expert,
        strength=strength,
        endpoint=endpoint,
    )


@app.command()
def cache(
    name: Annotated[str, typer.Argument(help="A cache's URL or path, or a run's name or job file.")],
    days: Annotated[float, typer.Option(min=1, help="How long a run holds on to its entries.")] = 30,
    collect: Annotated[bool, typer.Option("--collect", help="Delete what is unused.")] = False,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Show what a cache holds, and what no run has needed for some days.

    Nothing is deleted without --collect.
    """
    store = open_cache(name, namespace=namespace, endpoint=endpoint)
    usage_report = measure_usage(store, days=days, collect=collect)
    typer.echo(usage_report.model_dump_json(indent=2) if as_json else "\n".join(usage_report.lines()))


@app.command()
def demo(folder: Annotated[Path, typer.Argument(help="Where to work.")] = Path("vft-demo")) -> None:
    """Fine-tune a toy CogVideoX, and report what it learned.

    It uses a GPU if there is one, and else two CPU ranks. It needs no cluster or download.
    """
    _exec_in_trainer("demo", folder=folder)


@app.command()
def doctor(
    job: Annotated[Path | None, typer.Argument(help="A job file, whose store is then checked too.")] = None,
    gpus: Annotated[
        int | None, typer.Option(min=0, help="How many GPUs there must be. Default: as many as there are.")
    ] = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
    node: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="Check the fabric between nodes. Give it for each, this one too."),
    ] = None,
    node_rank: Annotated[int | None, typer.Option(help="This machine's place among them, from 0.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Where the first node listens. Default: 29500.")
    ] = None,
    wait: Annotated[
        int | None, typer.Option(min=0, metavar="SECONDS", help="For the other nodes. Default: 300.")
    ] = None,
    rdma: Annotated[bool | None, typer.Option("--rdma", help="Fail if the nodes talk over TCP.")] = None,
    min_gigabytes_per_second: Annotated[
        float | None, typer.Option(min=0, help="Fail if the all-reduce between the nodes is slower.")
    ] = None,
) -> None:
    """Check that this machine can train: its GPUs, the fast paths, and a short run with a resume.

    It needs no model, and no network but for a job's store. Without a GPU it checks what it can. With --node,
    start it on each node, and it checks their GPUs and the fabric between them. Exits 0 unless a check fails.
    """
    options = {
        "hosts": node,
        "rank": node_rank,
        "port": port,
        "waitSeconds": wait,
        "needsRdma": rdma,
        "minGigabytesPerSecond": min_gigabytes_per_second,
    }
    nodes = {name: value for name, value in options.items() if value is not None}
    _exec_in_trainer("doctor", job=job, gpus=gpus, endpoint=endpoint, as_json=as_json, nodes=nodes or None)


@app.command()
def version() -> None:
    """Print the installed version."""
    typer.echo(importlib.metadata.version("videofinetune"))


def _write_page(file: Path, page: bytes) -> None:
    write_page(file, page)
    typer.echo(file.absolute().as_uri())


def _exec_in_trainer(name: str, **arguments: object) -> None:
    """Replaces this process with a command of the trainer's, which imports torch."""
    os.execve(sys.executable, _trainer_command(name, arguments), os.environ | _ON_THE_CPU)


def _suggest(job: Path) -> Suggestion | None:
    """A job file can be written anywhere, so a failure is only reported."""
    try:
        command = _trainer_command("suggest", {"job": job})
        typer.echo("Looking at the model and at some clips", err=True)
        done = subprocess.run(
            command, env=os.environ | _ON_THE_CPU, capture_output=True, text=True, check=True
        )
        return Suggestion.model_validate_json(done.stdout.splitlines()[-1])
    except UserError as error:
        reason = str(error)
    except subprocess.CalledProcessError as error:
        reason = error.stderr.strip().rpartition("\n")[2].removeprefix("error: ")
    typer.echo(f"The clips were not looked at, so the job has the model's own shape: {reason}", err=True)
    return None


def _trainer_command(name: str, arguments: dict[str, object]) -> list[str]:
    require_trainer()
    return [sys.executable, "-P", "-m", "vft_trainer.commands", name, json.dumps(arguments, default=str)]


def main() -> None:
    log_to_stderr()
    try:
        app(prog_name="kubectl vft" if Path(sys.argv[0]).name == "kubectl-vft" else "vft")
    except ExplainedError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        if not scratch.is_full(error):
            raise
        sys.exit(f"error: {scratch.full_message(tempfile.gettempdir())}")
