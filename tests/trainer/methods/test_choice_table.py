"""From a run's real samples, through the blind choices of `vft ui`, to a run that trains on them."""

import hashlib

import pytest

from tests.harness.footage import shot, write_clip
from tests.harness.shown_runs import Viewer, picture
from tests.harness.ui import serving
from vft.client import RunHandle
from vft.runs import history, paths

pytestmark = [pytest.mark.slow, pytest.mark.release]

CAPTIONS = ['=1+1, "a ferry"', "['a gull', 'été']"]


@pytest.mark.parametrize(
    ("toy", "fields", "roles", "is_in_s3"),
    [
        ("Wan 2.1", [], set(), True),
        ("Wan FLF2V", ["image", "lastImage"], {"firstFrame", "lastFrame"}, False),
        ("Wan VACE", ["controlVideo"], {"controlVideo"}, False),
        ("Qwen-Image-Edit", ["image"], {"reference"}, False),
    ],
)
def test_the_table_trains_after_the_run_that_made_its_samples_is_deleted(
    job_for, tmp_path, request, toy, fields, roles, is_in_s3
):
    (tmp_path / "given.png").write_bytes(picture(120))
    write_clip(tmp_path / "given.mp4", shot(0, height=32, width=48))
    files = {field: str(tmp_path / ("given.mp4" if "Video" in field else "given.png")) for field in fields}
    job = job_for(toy).but(train={"steps": 1})
    if is_in_s3:
        s3 = request.getfixturevalue("s3")
        job = job.but(storage={"output": f"{s3.new_bucket()}/first", "endpoint": s3.endpoint})
    prompts = [{"text": caption} | files for caption in CAPTIONS]
    first = job.but(validation={"prompts": prompts, "rendering": {"seeds": [0, 1], "steps": 2}}).run()
    with serving(first.output.url(), endpoint=job.spec.storage.endpoint) as served:
        viewer = Viewer(served, run=".", between="seeds")
        assert viewer.judge_all(lambda content: hashlib.sha256(content).digest()) == 2
        table = viewer.table()
    RunHandle(first.spec.storage).delete()

    second = job.elsewhere("taste").but(data={"source": table}, train={"preference": {}}).run()
    examples = second.examples()
    assert sorted(example.caption for example in examples) == sorted(CAPTIONS)
    for example in examples:
        assert example.target.media.key > example.rejected.target.media.key
        listed = (role.rstrip("-0123456789") for role, given in example.conditions.items() if given.media)
        assert set(listed) == roles
    assert second.json(paths.DATASET_REPORT)["warnings"] == []
    assert history.load_metrics(second.output)[-1].figures["rankedRightly"] == 0.5


def test_a_scan_does_not_take_the_choices_among_the_footage_for_clips(job, clips):
    before, _ = job.scan_dataset()
    inside = job.but(
        storage={"output": str(clips / "first"), "cache": str(job.folder / "cache")}, train={"steps": 1}
    )
    inside.but(validation={"prompts": [{"text": "a"}], "rendering": {"seeds": [0, 1], "steps": 2}}).run()
    with serving(clips / "first") as served:
        viewer = Viewer(served, run=".", between="seeds")
        viewer.judge_all(lambda content: content)
        viewer.table()
    after, report = job.scan_dataset()
    assert (len(after), report.problems) == (len(before), [])
    assert "the blind choices" in report.model_dump_json()
