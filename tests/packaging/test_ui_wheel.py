"""`vft ui` from a wheel, in a process that can import nothing of the `trainer` extra."""

import subprocess
import sys
import zipfile

import pytest
import urllib3

from tests.harness.shown_runs import SampledRun
from tests.harness.tools import ROOT
from vft.store import open_store

_WITHOUT_THE_TRAINER = (
    "import sys; sys.modules |= dict.fromkeys(['torch', 'numpy', 'pyarrow', 'av', 'PIL', 'vft_trainer']);"
    " import vft; print(vft.__file__); from vft.cli import main; main()"
)


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.promise
def test_the_wheel_serves_each_screen_and_all_its_files_without_the_trainer(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(tmp_path / "unpacked")
    SampledRun(open_store(str(tmp_path / "runs/a"))).train(0.5).render(1, 2, ending=".png")
    screens = ("", "runs", "run", "run/charts", "samples", "choose", "choose/tally", "plotly.js")
    static = (f"static/{file.name}" for file in (ROOT / "vft/ui/static").iterdir())
    command = [sys.executable, "-c", _WITHOUT_THE_TRAINER, "ui", tmp_path / "runs"]
    with subprocess.Popen(command, cwd=tmp_path / "unpacked", stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline().startswith(str(tmp_path / "unpacked"))
            url = server.stdout.readline().strip()
            for path in (*screens, *static):
                assert urllib3.request("GET", url.replace("/?", f"/{path}?run=a&")).status == 200, path
        finally:
            server.terminate()
