"""A decoder that crashes or hangs costs its own clip and no more."""

import time

import pytest

from tests.harness import decoders
from tests.harness.footage import plain, write_clip
from vft import layout
from vft.stages import Stage
from vft_trainer.data import video
from vft_trainer.data.isolation import isolated

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("step", ["probe", "decode"])
def test_only_the_clips_to_blame_are_rejected(job, clips, tmp_path, monkeypatch, step):
    (tmp_path / "flag").touch()
    for name, order in {"crash": "crash", "hang": "hang", "unlucky": f"once {tmp_path}/flag"}.items():
        with write_clip(clips / f"{name}.mp4", plain((9, 9, 9))).open("a") as file:
            file.write(f"ORDER {order}")
    job = job.but(data={"decodeTimeoutSeconds": 2, "maxRejectedPercent": 40})
    with monkeypatch.context() as patch:
        patch.setattr(video, step, getattr(decoders, f"treacherous_{step}"))
        job.prepare()
    assert job.json(layout.DATASET_REPORT)["problems"] == [
        {"path": "crash.mp4", "reason": "crashed its decoder (Segmentation fault); encode it anew"},
        {"path": "hang.mp4", "reason": "kept its decoder busy for more than data.decodeTimeoutSeconds (2)"},
    ]
    assert len(job.samples()) == 3
    patient = job.elsewhere("patient").but(data={"decodeTimeoutSeconds": 9})
    assert patient.stage(Stage.SCAN).plan.encode_pods == 1
    assert len(patient.prepare().samples()) == 5


def test_a_slow_store_is_not_taken_for_a_hang(tmp_path):
    content = write_clip(tmp_path / "a.mp4", plain((9, 9, 9))).read_bytes()

    def fetch(offset, length):
        time.sleep(1.2)
        return content[offset : offset + length]

    assert isolated(video.probe, fetch, len(content), seconds=1).width == 32
