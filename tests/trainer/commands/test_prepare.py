"""A table of `vft prepare` trains on what its job did."""

import json

from tests.harness.stored_runs import command


def test_several_captions_stay_several(job, clips, tmp_path):
    first, second = sorted(clip.name for clip in clips.glob("*.mp4"))
    rows = [{"video": first, "words": ["one", "=2", "[trigger] three"]}, {"video": second, "words": "four"}]
    (clips / "metadata.json").write_text(json.dumps(rows))
    job = job.but(data={"captionColumn": "words", "triggerWord": "zqx"})
    printed = command("prepare", job.file(), tmp_path / "prepared.csv")
    assert printed.endswith("prepared.csv, and remove captionColumn\n")
    again = job.but(data={"source": str(tmp_path / "prepared.csv"), "captionColumn": None})
    examples, report = again.scan_dataset()
    assert [[caption.text for caption in example.captions] for example in examples] == [
        ["zqx one", "zqx =2", "zqx three"],
        ["zqx four"],
    ]
    assert report.unused_columns == []
