"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
