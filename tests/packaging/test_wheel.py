import subprocess
import sys
import sysconfig
import venv

import numpy as np
import pytest

from tests.harness.footage import frames_of
from tests.harness.tools import ROOT
from vft.runs import history, paths
from vft.store import open_store
from vft_trainer.commands.toy.clips import moving_shapes


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.promise
def test_an_installed_wheel_runs_the_demo_and_the_demo_learns(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
    venv.create(tmp_path / "env", symlinks=True)
    # The dependencies are borrowed. The checkout is not, since a borrowed folder's .pth files are not read.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    install = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python", "install", "--no-deps"]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    printed = subprocess.check_output([tmp_path / "env/bin/vft", "demo"], cwd=tmp_path, text=True)
    assert printed.endswith("The report is vft-demo/runs/demo/report.html\n")
    assert "\nStep 600 is recommended: it has the lowest held-out loss" in printed
    output = open_store(str(tmp_path / "vft-demo/runs/demo"))
    first, *_, last = (step.held_out for step in history.load_metrics(output) if step.held_out)
    assert (last.clips, last.loss < first.loss / 5) == ("heldOut", True)
    for number, clip in enumerate(moving_shapes().values()):
        before, after = (
            np.abs(frames_of(output.url(f"{paths.samples(step)}/{number:03d}.mp4")) - clip.astype(int)).mean()
            for step in (0, 600)
        )
        assert after < before / 3
    steps, prompts, seeds = 7, 2, 2
    assert output.read(paths.REPORT).count(b"<video") == steps * prompts * seeds
    assert "Usage: kubectl vft" in subprocess.check_output(
        [tmp_path / "env/bin/kubectl-vft", "--help"], text=True
    )
