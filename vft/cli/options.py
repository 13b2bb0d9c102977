"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Run = Annotated[
    str,
    typer.Argument(
        help="The run: its resource's name, its job file, or its output's URL or path. Write a local"
        " folder with a slash, as in ./harbour."
    ),
]
Base = Annotated[
    str | None,
    typer.Option(
        help="The base model to use: a Hub id, a URL or a folder. Default: the model that the export"
        " was trained on, which must not have changed since."
    ),
]
Denoiser = Annotated[str | None, typer.Option(help="Weights to use in place of the run's model.denoiser.")]
JobFile = Annotated[
    Path, typer.Argument(help="The job file, which is the YAML that `kubectl apply` would take.")
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        help="The Kubernetes namespace of the resource. Default: kubectl's current namespace.",
    ),
]
Endpoint = Annotated[
    str | None,
    typer.Option(
        help="The S3 store's URL as seen from this machine, in place of any that the run or the job names."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="PATH=VALUE",
        help="Change a field of the job, as in train.learningRate=2e-4. Repeat it for more fields.",
    ),
]
