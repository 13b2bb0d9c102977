import importlib
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import safetensors.torch

from tests.compatibility.make_fixtures.writer import Writer
from tests.compatibility.release import Release
from tests.harness.s3 import minio


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(release, scratch):
    os.environ |= {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}
    writer, fixtures = Writer(release, scratch), scratch / "fixtures"
    shutil.copytree(writer.sources / "examples", fixtures / "examples")
    shutil.copy(writer.sources / "charts/videofinetune/values.yaml", fixtures)
    with minio(scratch) as s3:
        importlib.import_module(f"{__package__}.release_{release.commit}").write(writer, fixtures, s3)
    for file in fixtures.rglob("expected*.safetensors"):
        trained = [tensor for name, tensor in safetensors.torch.load_file(file).items() if "lora_B" in name]
        assert max(tensor.abs().max() for tensor in trained) > 1e-3, f"{file} hardly differs from its start"
    with tarfile.open(release.fixtures, "w:xz", preset=9) as tar:
        tar.add(fixtures, ".", filter=anonymous)


with tempfile.TemporaryDirectory() as folder:
    main(Release(sys.argv[1]), Path(folder))
