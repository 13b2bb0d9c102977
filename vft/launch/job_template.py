"""`vft init`: a commented job file."""

import json
import shlex
import textwrap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from vft.common.errors import explaining_os_errors
from vft.common.formatting import printable, safe_to_show
from vft.launch.draft import Draft
from vft.spec.yaml_file import to_yaml

_WIDTH = 108
_COMMENT_COLUMN = 34
_HEAD = """\
# Check it:  vft check {file}
# Run it:    kubectl apply -f {file}    (or, on this machine: vft run {file})
# `kubectl explain vft.spec` describes every field. What is unset follows the model's own defaults."""

_COMMENTS = {
    "model.secretName": "has HF_TOKEN, for a gated model",
    "model.task": "what the model is given beside the prompt, if it can be trained for several tasks",
    "model.expert": "Wan 2.2 A14B has two denoisers: highNoise and lowNoise; or both",
    "data.resolutions": "shapes follow the footage, at the area of this square",
    "data.frames": "a video gets the longest that it fills",
    "data.captioner": "writes the captions that are missing",
    "data.windows": "first, random, all or shots: which parts of a long video are used",
    "data.triggerWord": "replaces [trigger], or goes in front of a caption",
    "data.fallbackCaption": "stands in for a caption that is missing",
    "data.maxRejectedPercent": "the run fails if more clips than this are unusable",
    "train.lora": "or, in its place, `mode: full`",
    "train.steps": "raise it later to continue",
    "train.epochs": "raise it later to continue",
    "train.globalBatchSize": "the clips in one step, or one for each GPU if unset; it cannot change later",
    "train.basePrecision": "halves the frozen weights, at a small error",
    "compute.nodes": "may change while it runs",
    "compute.gpusPerNode": "all of a node's if unset; 0 trains on the CPU",
    "compute.gpuType": "what `vft check` plans for; H100 if unset",
    "storage.secretName": "has AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "checkpoints.everyMinutes": "the most that a dead node can cost",
    "checkpoints.keepBest": "the checkpoint with the lowest validation loss, to fork from",
    "validation.holdoutClips": "never trained on, for `vft fetch --step best`; it cannot change later",
    "validation.prompts": "rendered into report.html; image-to-video needs `image` too",
}
_OFFERS: dict[str, dict[str, Any]] = {
    "model": {"secretName": "hub-token", "task": "imageToVideo", "expert": "highNoise"},
    "data": {
        "resolutions": [512],
        "frames": [33, 49],
        "captioner": {},
        "windows": "shots",
        "triggerWord": "ohwx",
    },
    "train": {"globalBatchSize": 16, "learningRate": 1e-4, "basePrecision": "int8"},
    "compute": {"gpusPerNode": 8, "gpuType": "RTX-4090"},
    "storage": {"secretName": "s3-credentials", "endpoint": "https://s3.example.com"},
    "validation": {"holdoutClips": 32, "prompts": [{"text": "A ferry leaves the quay"}]},
}
"""The fields that are shown as comments where the job does not set them."""


def write_job(file: Path, name: str, draft: Draft, improve: Callable[[Draft], Draft]) -> Draft:
    """Writes the draft to a file that must not exist yet, and then what `improve` makes of it."""
    with explaining_os_errors(f"cannot create {file}"), file.open("x", encoding="utf-8") as target:
        target.write(_job_text(file, name, draft))
    draft = improve(draft)
    with explaining_os_errors(f"cannot write {file}"):
        file.write_text(_job_text(file, name, draft), encoding="utf-8")
    return draft


def remark_lines(draft: Draft) -> Iterator[str]:
    """The draft's remarks as lists, each after an empty line. No line has a control character."""
    for heading, paragraphs in draft.remarks().items():
        yield from ("", f"{printable(heading)}:")
        for paragraph in paragraphs:
            yield from textwrap.wrap(
                safe_to_show(paragraph),
                _WIDTH,
                initial_indent="- ",
                subsequent_indent="  ",
                break_long_words=False,
                break_on_hyphens=False,
            )


def _job_text(file: Path, name: str, draft: Draft) -> str:
    lines = [
        _HEAD.format(file=printable(shlex.quote(file.name))),
        *(f"# {line}".rstrip() for line in remark_lines(draft)),
        "apiVersion: videofinetune.dev/v1alpha1",
        "kind: VideoFinetune",
        "metadata:",
        f"  name: {_inline(name)}",
        "spec:",
        *(f"  {line}" for line in _block(draft.spec.as_written(), path="")),
    ]
    return "\n".join(map(_with_comment_aligned, "\n".join(lines).split("\n"))) + "\n"


def _block(section: Mapping[str, Any], path: str) -> Iterator[str]:
    """A mapping's lines. A tab stands before a comment, since no value or remark has one unescaped."""
    fields = {key: value for key, value in section.items() if value is not None}
    for key in sorted(fields, key=lambda key: (key != "source", key == "sets")):
        yield from _field(key, fields[key], f"{path}.{key}".lstrip("."))
    for key, value in _OFFERS.get(path, {}).items():
        if key not in fields and not any(key in data_set for data_set in fields.get("sets", ())):
            yield from (f"# {line}" for line in _field(key, value, f"{path}.{key}"))


def _field(key: str, value: Any, path: str) -> Iterator[str]:
    comment = f"\t{_COMMENTS[path]}" if path in _COMMENTS else ""
    if value and isinstance(value, dict):
        yield f"{key}:{comment}"
        yield from (f"  {line}" for line in _block(value, path))
    elif value and isinstance(value, list) and isinstance(value[0], dict):
        yield f"{key}:{comment}"
        for item in value:
            first, *rest = _block(item, f"{path}[]")
            yield f"  - {first}"
            yield from (f"    {line}" for line in rest)
    else:
        yield f"{key}: {_inline(value)}{comment}"


def _inline(value: Any) -> str:
    if isinstance(value, str):
        return to_yaml(value).removeprefix("---").strip()
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return json.dumps(value).removesuffix(".0")


def _with_comment_aligned(line: str) -> str:
    setting, _, comment = line.partition("\t")
    return f"{setting:{_COMMENT_COLUMN}} # {comment}" if comment else line
