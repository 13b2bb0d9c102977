"""The earlier releases: their sources from the repository's history, and the fixtures that they wrote."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.harness.tools import ROOT

IMAGE = "registry.example.com/team/videofinetune-trainer:0.1.0"
BUCKET = "release-fixtures"
LORA = "exports/final/pytorch_lora_weights.safetensors"


@dataclass(frozen=True)
class Release:
    """A release is known by its commit, because the first two both call themselves 0.1.0."""

    commit: str
    dropped_packages: tuple[str, ...] = ()
    """What the release's image had, and today's lacks."""

    @property
    def fixtures(self):
        return Path(__file__).with_name(f"{self.commit}.tar.xz")

    def unpack_fixtures(self, folder, *patterns):
        """Python's tarfile extracts safely only from 3.11.4, which is later than Debian 12's."""
        command = ["tar", "--extract", "--wildcards", "--file", self.fixtures, *patterns]
        subprocess.run(command, cwd=folder, check=True)

    def is_in_history(self):
        command = ["git", "-C", ROOT, "cat-file", "-e", self.commit]
        return subprocess.call(command, stderr=subprocess.DEVNULL) == 0

    def check_out(self, folder):
        """Gives the environment in which Python imports the release's packages, and not today's."""
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", self.commit])
        Path(folder).mkdir(exist_ok=True)
        subprocess.run(["tar", "--extract"], input=archive, cwd=folder, check=True)
        for package in self.dropped_packages:
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
            subprocess.run([*install, "--constraint", folder / "constraints.txt", package], check=True)
        paths = [folder, folder / "operator", folder / "trainer_image"]
        return {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONSAFEPATH": "1"}


FIRST = Release("fd07bce")
SECOND = Release("0d2c6c4", dropped_packages=("scenedetect-headless",))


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
