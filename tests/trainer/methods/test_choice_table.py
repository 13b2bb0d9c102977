"""From a run's real samples, through the blind choices of `vft ui`, to a run that trains on them."""

import hashlib

import pytest

from tests.harness.footage import shot, write_clip
from tests.harness.shown_runs import SampledRun, Viewer, picture, video
from tests.harness.ui import serving
from vft.client import RunHandle
from vft.runs import history, paths
from vft.store import open_store

CAPTIONS = ['=1+1, "a ferry"', "['a gull', 'été']"]


@pytest.mark.slow
@pytest.mark.release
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
    write_clip(tmp_path / "given.mp4", shot(0, 9, height=32, width=64))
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


def table_in(output):
    """Chooses between made-up samples of each caption."""
    SampledRun(open_store(str(output)), prompts=CAPTIONS).render(
        1, 2, content=lambda step, prompt: video(shot(step + len(prompt.text)))
    )
    with serving(output) as served:
        viewer = Viewer(served, run=".")
        viewer.judge_all(lambda content: content)
        return viewer.table()


def test_a_scan_reads_each_pair_with_its_very_caption(job_for, tmp_path):
    job = job_for("Wan 2.1").but(data={"source": table_in(tmp_path / "first")}, train={"preference": {}})
    examples, report = job.scan_dataset()
    assert sorted(example.caption for example in examples if example.rejected) == sorted(CAPTIONS)
    assert (report.problems, report.warnings) == ([], [])


def test_a_scan_does_not_take_the_choices_among_the_footage_for_clips(job, clips):
    before, _ = job.scan_dataset()
    table_in(clips / "first")
    after, report = job.scan_dataset()
    assert (len(after), report.problems) == (len(before), [])
    assert "the blind choices" in report.model_dump_json()
