"""A decoder that crashes or hangs costs its own clip and no more."""

import json
import time

import pytest

from tests.harness import decoders
from tests.harness.footage import plain, write_clip
from vft.protocol.stages import Stage, Verdict
from vft.runs import paths
from vft_trainer.decoding import video
from vft_trainer.decoding.isolation import isolated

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
    assert job.json(paths.DATASET_REPORT)["problems"] == [
        {"path": "crash.mp4", "reason": "crashed its decoder (Segmentation fault); re-encode it"},
        {"path": "hang.mp4", "reason": "kept its decoder busy for more than data.decodeTimeoutSeconds (2)"},
    ]
    assert len(job.examples()) == 3
    patient = job.elsewhere("patient").but(data={"decodeTimeoutSeconds": 9})
    assert patient.stage(Stage.SCAN).plan.encode_pods == 1
    assert len(patient.prepare().examples()) == 5


def test_a_slow_store_is_not_taken_for_a_hang(tmp_path):
    content = write_clip(tmp_path / "a.mp4", plain((9, 9, 9))).read_bytes()

    def fetch(offset, length):
        time.sleep(1.2)
        return content[offset : offset + length]

    assert isolated(video.probe, fetch, len(content), seconds=1).width == 32


@pytest.mark.parametrize(("step", "order"), [("decode", "killed"), ("probe", "no memory")])
def test_a_decoder_that_is_killed_from_outside_is_not_held_against_its_clip(
    job, clips, monkeypatch, step, order
):
    with write_clip(clips / "good.mp4", plain((9, 9, 9))).open("a") as file:
        file.write(f"ORDER {order}")
    with monkeypatch.context() as patch:
        patch.setattr(video, step, getattr(decoders, f"treacherous_{step}"))
        outcome = job.attempt()
    assert (outcome.verdict, "the decoder of good.mp4" in outcome.message) == (Verdict.CRASHED, True)
    assert len(job.prepare().examples()) == 3


@pytest.mark.parametrize(
    ("reason", "used"),
    [
        ("crashed its decoder (Killed); encode it anew", 2),
        ("crashed its decoder (Segmentation fault); encode it anew", 1),
        ("cannot be decoded (TypeError: bad operand type for abs(): 'str')", 2),  # It had odd EXIF.
    ],
)
def test_the_blame_that_an_earlier_release_left_in_a_cache_holds_only_for_a_crash(job, reason, used):
    job = job.but(data={"maxRejectedPercent": 50})
    example = job.run(until=Stage.ENCODE).scan_dataset()[0][0]
    note = {"formatVersion": 1, "reason": reason}
    job.cache.write(
        example.target.key.replace(".safetensors", ".setback-300s.json"), json.dumps(note).encode()
    )
    assert len(job.prepare().examples()) == used
