"""`vft init`: a commented job file."""

import json
import re
import shlex
from pathlib import Path

import jinja2

from vft import names
from vft.errors import UserError
from vft.formatting import printable
from vft.spec.manifest import load_manifest
from vft.store import absolute


def write_job(file: Path, *, name: str, model: str, data: str, output: str | None) -> None:
    if not re.fullmatch(names.NAME_PATTERN, name):
        raise UserError(f"--name {names.NAME_RULE}")
    if output is None:
        output = f"s3://{data.split('/')[2]}/runs/{name}" if data.startswith("s3://") else f"runs/{name}"
    # Paths become absolute: pods need that, and the job file may lie elsewhere.
    values = {"name": name, "data": absolute(data), "output": absolute(output)}
    values["model"] = absolute(model) if "://" not in model and Path(model).expanduser().exists() else model
    template = jinja2.Environment(loader=jinja2.PackageLoader("vft"), keep_trailing_newline=True)
    text = template.get_template("job.yaml.jinja").render(
        {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()},
        file=printable(shlex.quote(file.name)),
        in_s3=any(value.startswith("s3://") for value in values.values()),
    )
    try:
        with file.open("x", encoding="utf-8") as target:
            target.write(text)
    except OSError as error:
        raise UserError(f"cannot create {file}: {error.strerror}") from error
    try:
        load_manifest(file)
    except UserError:
        file.unlink()
        raise
