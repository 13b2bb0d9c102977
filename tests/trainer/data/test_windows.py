"""Which stretches of a long video are used, and what the report says of the rest."""

import pytest

from tests.harness.footage import plain, write_clip
from vft.spec import Bucket
from vft_trainer.data.buckets import Buckets
from vft_trainer.data.windows import all_windows, random_windows
from vft_trainer.decoding.media_info import MediaInfo

ONE_SECOND = Buckets([Bucket(frames=8, height=16, width=16)], 8, [])


def starts(windows):
    return [start for start, _ in windows]


def test_a_limit_spreads_the_windows_over_the_film():
    film = MediaInfo(16, 16, 100)
    assert starts(all_windows(ONE_SECOND, film, 0, apart=None, most=4)) == [12, 37, 62, 87]
    assert starts(all_windows(ONE_SECOND, film, 95, apart=2, most=9)) == [95, 97, 99]


@pytest.mark.parametrize(
    ("seconds", "most", "count"), [(100, None, 8), (100, 3, 3), (1.25, None, 2), (1, 9, 1)]
)
def test_random_windows_are_few_and_lie_inside_the_video(seconds, most, count):
    found = starts(random_windows(ONE_SECOND, MediaInfo(16, 16, 2 + seconds), 2, seed="a", most=most))
    assert len(set(found)) == len(found) == count
    assert all(2 <= start <= 1 + seconds for start in found)


def test_random_starts_are_seeded():
    a, again, b = (random_windows(ONE_SECOND, MediaInfo(16, 16, 100), 0, seed=each, most=4) for each in "aab")
    assert a == again != b


@pytest.fixture
def film_job(job, tmp_path):
    write_clip(tmp_path / "films/film.mp4", plain((9, 9, 9), frames=8 * 45))
    return job.but(data={"source": str(tmp_path / "films")})


@pytest.mark.parametrize(
    ("data", "used", "draws", "seconds"),
    [
        ({"windows": "first"}, 1, 1, 1.125),
        ({"windows": "all"}, 40, 40, 45),
        ({"windows": "all", "maxWindows": 4}, 4, 4, 4.5),
        ({"windowSeconds": 0.5}, 88, 88, 44.625),
        ({"windows": "random", "maxWindows": 2, "repeats": 3}, 2, 3, 2.25),
    ],
)
def test_the_report_counts_windows_draws_and_footage(film_job, data, used, draws, seconds):
    _, report = film_job.but(data=data).scan_dataset()
    assert (report.used, report.draws_an_epoch, report.footage_seconds) == (used, draws, 45)
    assert (report.used_seconds, report.warnings) == (seconds, [])


def test_a_film_of_which_only_the_start_is_used_is_remarked_on(film_job):
    (warning,) = film_job.scan_dataset()[1].warnings
    assert warning.startswith("44s of 45s of footage is not used; set data.windows")


def test_runs_with_other_seeds_share_their_random_windows(film_job):
    job = film_job.but(data={"windows": "random"})
    assert job.scan_dataset()[0] == job.but(train={"seed": 1}).scan_dataset()[0]
