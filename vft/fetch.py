"""`vft fetch`: finds a run's output and downloads its final export."""

import json
import subprocess
from pathlib import Path

from vft import layout, names, runfiles
from vft.errors import UserError
from vft.runfiles import ExportManifest, Result
from vft.spec import Storage
from vft.spec.manifest import load_manifest
from vft.store import Store, default_cache


def locate(run: str, *, namespace: str | None) -> Storage:
    """`run` is a resource's name, a job file, or an output's URL or path."""
    if run.lower().endswith((".yaml", ".yml")):
        return seen_from_here(load_manifest(Path(run)).spec.storage, Path(run))
    return Storage(output=run) if "/" in run else _ask_the_cluster(run, namespace)


def locate_cache(name: str, *, namespace: str | None) -> tuple[str, Storage]:
    """Here a URL or a path is that of the cache itself."""
    storage = locate(name, namespace=namespace)
    return name if storage.output == name else storage.cache or default_cache(storage.output), storage


def seen_from_here(storage: Storage, job: Path) -> Storage:
    """A job file's relative paths start at that file."""
    places = {"output": storage.output, "cache": storage.cache}
    folders = {name: place for name, place in places.items() if place and "://" not in place}
    return storage.but(
        **{name: str(job.parent / Path(place).expanduser()) for name, place in folders.items()}
    )


def _ask_the_cluster(name: str, namespace: str | None) -> Storage:
    """Through kubectl, which already knows the user's context and how to log in to it."""
    scope = [f"--namespace={namespace}"] if namespace else []
    command = ["kubectl", "get", *scope, "--output=json", "--", f"{names.PLURAL}.{names.GROUP}", name]
    advice = "a job file, an s3:// URL or a path such as ./output works without a cluster"
    try:
        answer = subprocess.run(command, capture_output=True, text=True, check=True)
    except FileNotFoundError as error:
        raise UserError(f"finding {name} by name needs kubectl; {advice}") from error
    except subprocess.CalledProcessError as error:
        reason = error.stderr.strip().rpartition("\n")[2]
        raise UserError(f"kubectl could not get {name} ({reason}); {advice}") from error
    return Storage.model_validate(json.loads(answer.stdout)["spec"]["storage"])


def fetch_final(output: Store, folder: Path) -> list[Path]:
    """A file in `folder` is replaced only by a complete copy with the right checksum."""
    if runfiles.find(output, layout.RESULT, Result) is None:
        raise UserError(f"{output.url()} holds no finished run: it has no {layout.RESULT}")
    manifest = runfiles.load(output, f"{layout.FINAL_EXPORT}/{layout.MANIFEST}", ExportManifest)
    try:
        for file in manifest.files:
            target = folder / file.path
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f"{target.name}.part")
            file.fetch(output, layout.FINAL_EXPORT, draft)
            draft.replace(target)
        (folder / layout.MANIFEST).write_bytes(runfiles.to_json(manifest))
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from error
    return [folder / file.path for file in manifest.files]
