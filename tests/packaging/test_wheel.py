import re
import subprocess
import sys
import sysconfig
import venv

import pytest
from PIL import Image

from tests.harness.tools import ROOT


@pytest.mark.slow
def test_an_installed_wheel_runs_the_demo_and_the_demo_learns(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
    venv.create(tmp_path / "env", symlinks=True)
    # The dependencies are borrowed. The checkout is not, since a borrowed folder's .pth files are not read.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    install = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python", "install", "--no-deps"]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    printed = subprocess.check_output([tmp_path / "env/bin/vft", "demo"], cwd=tmp_path, text=True)
    errors = re.findall(r"error ([\d.]+) before, ([\d.]+) after", printed)
    assert len(errors) == 2
    assert all(float(after) < float(before) / 3 for before, after in errors)
    with Image.open(tmp_path / "vft-demo/before-after.png") as picture:
        assert picture.width > picture.height > 500
