"""Release 0.1.0: its sources from the repository's history, and the fixtures that they wrote."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

from tests.harness.tools import ROOT

COMMIT = "fd07bce"
FIXTURES = Path(__file__).with_name("release-0.1.0.tar.xz")
IMAGE = "registry.example.com/team/videofinetune-trainer:0.1.0"
BUCKET = "release-fixtures"
LORA = "exports/final/pytorch_lora_weights.safetensors"


def is_in_history():
    return subprocess.call(["git", "-C", ROOT, "cat-file", "-e", COMMIT], stderr=subprocess.DEVNULL) == 0


def check_out(folder):
    """Gives the environment in which Python imports the release's packages, and not today's."""
    with tarfile.open(
        fileobj=io.BytesIO(subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT]))
    ) as tar:
        tar.extractall(folder, filter="data")
    paths = [folder, folder / "operator", folder / "trainer_image"]
    return {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONSAFEPATH": "1"}


def fill_bucket(s3, folder):
    """Its name is part of the stored run's identity, so every test gets the same one, emptied."""
    client = s3.client()
    if BUCKET not in {bucket["Name"] for bucket in client.list_buckets()["Buckets"]}:
        client.create_bucket(Bucket=BUCKET)
    for key in keys(s3):
        client.delete_object(Bucket=BUCKET, Key=key)
    for prefix in folder.iterdir():
        s3.put_folder(prefix, f"s3://{BUCKET}/{prefix.name}")


def keys(s3):
    pages = s3.client().get_paginator("list_objects_v2").paginate(Bucket=BUCKET)
    return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


def read(s3, key):
    return s3.client().get_object(Bucket=BUCKET, Key=key)["Body"].read()
