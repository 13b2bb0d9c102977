"""`vft init`: a commented job file."""

import json
import re
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jinja2

from vft.common.errors import UserError, explaining_os_errors
from vft.common.formatting import printable
from vft.common.records import Record
from vft.protocol import names
from vft.protocol.job_file import load_manifest
from vft.store import absolute


class Suggestion(Record):
    """What a look at the model and at some of the clips has found."""

    resolution: int
    frames: list[int]
    has_long_videos: bool


def write_job(
    file: Path,
    *,
    name: str,
    model: str,
    data: str,
    output: str | None,
    endpoint: str | None = None,
    suggest: Callable[[Path], Suggestion | None] = lambda _: None,
) -> None:
    """`suggest` is given the file once it is valid without a suggestion."""
    if not re.fullmatch(names.NAME_PATTERN, name):
        raise UserError(f"--name {names.NAME_RULE}")
    if output is None:
        output = f"s3://{data.split('/')[2]}/runs/{name}" if data.startswith("s3://") else f"runs/{name}"
    # Paths become absolute: pods need that, and the job file may lie elsewhere.
    values = {"name": name, "data": absolute(data), "output": absolute(output)}
    values["model"] = absolute(model) if "://" not in model and Path(model).expanduser().exists() else model
    template = jinja2.Environment(loader=jinja2.PackageLoader("vft"), keep_trailing_newline=True)
    render = partial(
        template.get_template("job.yaml.jinja").render,
        {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()},
        endpoint=endpoint and json.dumps(endpoint, ensure_ascii=False),
        file=printable(shlex.quote(file.name)),
        in_s3=any(value.startswith("s3://") for value in values.values()),
    )
    with explaining_os_errors(f"cannot create {file}"), file.open("x", encoding="utf-8") as target:
        target.write(render(seen=None))
    try:
        load_manifest(file)
    except UserError:
        file.unlink()
        raise
    if suggestion := suggest(file):
        file.write_text(render(seen=suggestion), encoding="utf-8")
