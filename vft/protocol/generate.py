"""Writes the files that derive from the spec. Run it from the repository's root: `make generate`."""

import io
import json
from pathlib import Path

from ruamel.yaml import YAML

from vft.protocol.crd import Schema, crd, sweep_crd
from vft.protocol.spec_reference import spec_reference

_NOTICE = "Generated from vft/spec/ by `make generate`. Do not edit."


def _crd_yaml(definition: Schema) -> str:
    yaml = YAML()
    text = io.StringIO()
    yaml.version = (1, 1)  # What kubectl and Helm read.
    yaml.width = 1000
    yaml.dump(json.loads(json.dumps(definition)), text)  # Through JSON, so that shared lists get no anchors.
    return f"# {_NOTICE}\n" + text.getvalue().partition("---\n")[2]


def generated_files() -> dict[Path, str]:
    definitions = {
        definition["metadata"]["name"]: _crd_yaml(definition) for definition in (crd(), sweep_crd())
    }
    return {
        Path(folder, f"{name}.yaml"): text
        for folder in ("crds", "charts/videofinetune/crds")
        for name, text in definitions.items()
    } | {Path("docs/spec.md"): f"<!-- {_NOTICE} -->\n{spec_reference()}"}


if __name__ == "__main__":
    for file, content in generated_files().items():
        file.write_text(content)
