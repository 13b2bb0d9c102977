"""The limits on rejected and missing clips weigh a bad file as they weigh a good one."""

import shutil

import pytest

from tests.harness.footage import plain, write_clip
from vft.common.errors import UserError
from vft_trainer.scanning.accounting import enforce_limits


@pytest.fixture
def films(job, tmp_path):
    """One film of 200 windows, which lasts 21.125 s."""
    write_clip(tmp_path / "films/good.mp4", plain(90, frames=169))
    return job.but(data={"source": str(tmp_path / "films"), "windowSeconds": 0.1005})


def refusal(job):
    _, report = job.scan_dataset()
    with pytest.raises(UserError) as raised:
        enforce_limits(report, job.spec.data, where="here")
    return report, str(raised.value)


def test_a_rejected_film_counts_by_its_windows_and_as_unused_footage(films, tmp_path):
    for number in range(9):
        write_clip(tmp_path / f"films/{number}.mp4", plain(20 * number, frames=169), caption=None)
    report, message = refusal(films)
    assert (
        f"9 clips that would give about {9 * report.used} of {10 * report.used} windows are rejected"
        in message
    )
    assert (report.footage_seconds, report.rejected_seconds) == (211.25, 190.125)
    assert report.used_seconds == 21.125


def test_a_film_that_cannot_be_read_counts_as_an_average_one(films, tmp_path):
    (tmp_path / "films/broken.mp4").write_text("broken")
    report, message = refusal(films)
    assert f"about {report.used} of {2 * report.used} windows is rejected" in message
    assert (report.footage_seconds, report.videos_of_unknown_length) == (21.125, 1)


def test_so_does_one_that_is_missing(films, tmp_path):
    (tmp_path / "films/gone.mp4").symlink_to("nowhere.mp4")
    assert "windows is missing" in refusal(films.but(data={"maxMissingPercent": 10}))[1]


def test_a_short_clip_or_a_picture_counts_once(films, tmp_path):
    write_clip(tmp_path / "films/short.mp4", plain(9, frames=4))
    shutil.copy(tmp_path / "films/good.txt", tmp_path / "films/broken.png")
    _, report = films.scan_dataset()
    assert (report.rejected, report.further_rejected_windows) == (2, 0)
    enforce_limits(report, films.spec.data, where="here")
