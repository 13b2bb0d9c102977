"""Where a clip's sound comes from, which clips have none, and whose entries a correction outdates."""

import json

import av
import numpy as np
import pytest

from tests.harness.footage import add_sound, plain, tone, write_clip
from vft.protocol.stages import Stage
from vft.runs import paths, record_files
from vft_trainer.cache.entries import read_entry
from vft_trainer.cache.inventory import EncodeFailure, Inventory
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.commands.contact_sheet import draw_sheet
from vft_trainer.runtime.hashing import short_digest
from vft_trainer.stages.pod import Pod


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def job(job_for, data):
    return job_for("LTX-2").but(data={"source": str(data), "maxRejectedPercent": 100})


def clip(path, waveform=None, *, frames=18, codec="pcm_f32le"):
    write_clip(path, plain((ord(path.name[0]), 9, 9), frames=frames))
    if waveform is not None:
        add_sound(path, waveform, codec=codec)


def write_sound(path, waveform):
    with av.open(path, "w") as container:
        stream = container.add_stream("pcm_f32le", rate=48000, layout="mono")
        samples = av.AudioFrame.from_ndarray(waveform, "flt", "mono")
        samples.sample_rate = 48000
        container.mux([*stream.encode(samples), *stream.encode()])


def table(data, *rows):
    (data / "metadata.jsonl").write_text("\n".join(json.dumps({"caption": "a"} | row) for row in rows))


@pytest.mark.slow
def test_a_listed_file_is_heard_in_place_of_the_clips_track_and_is_cut_as_the_clip_is(job, data, tmp_path):
    melody = np.concatenate([tone(hertz, seconds=1.125) for hertz in (500, 2000)], axis=1)
    clip(data / "own.mov", melody)
    clip(data / "hum.mov", tone(100, seconds=2.25))
    clip(data / "mute.mov")
    write_sound(data / "melody.wav", melody)
    table(
        data,
        {"video": "own.mov", "input_audio": "own.mov"},
        {"video": "hum.mov", "audio": "melody.wav"},
        {"video": "mute.mov", "audio": "", "input_audio": "melody"},
    )
    job = job.but(data={"windows": "all"}).prepare()
    examples = job.examples()
    heard = [read_entry(job.cache, example.conditions["audio"].key)[0]["clean"] for example in examples]
    assert not heard[0].equal(heard[1])
    assert all(latent.equal(heard[number % 2]) for number, latent in enumerate(heard))
    assert (len(heard), examples[0].conditions["audio"].media) == (6, None)
    assert job.json(paths.DATASET_REPORT)["withoutSound"] == 0
    run = Pod(job.request(Stage.TRAIN), 0).run
    draw_sheet(run.spec, run.model, examples, tmp_path / "sheet.png")


def test_a_sound_file_that_does_not_fit_rejects_its_clip(job, data):
    for name in "abcdef":
        clip(data / f"{name}.mov")
    write_sound(data / "cut.wav", tone(500, seconds=1.25))
    (data / "notes.wav").write_text("no sound")
    table(
        data,
        {"video": "a.mov", "audio": "cut.wav", "start": 1, "end": 2.25},
        {"video": "b.mov", "audio": "gone.wav"},
        {"video": "c.mov", "audio": "notes.wav"},
        {"video": "d.mov", "audio": "a.mov"},
        {"video": "e.mov", "audio": ["cut.wav", "cut.wav"]},
        {"video": "f.mov", "audio": "wind"},
    )
    assert [problem.reason.partition(" (")[0] for problem in job.scan_dataset()[1].problems] == [
        "has a sound file, cut.wav, that lasts 1.2 s, where the clip's file lasts 2.2 s; cut both to their"
        " segment, or neither",
        "has a sound file, gone.wav, that is listed, but there is no such file",
        "has a sound file, notes.wav, that is damaged or not a sound file",
        "has a sound file, a.mov, that has no sound track",
        "has 2 files as its sound file in metadata.jsonl line 5, and can have only one",
        "has a sound file, wind, that is listed, but there is no such file; if its column means something"
        " else, name it in data.ignoreColumns",
    ]


@pytest.mark.slow
def test_the_report_counts_the_clips_that_train_without_sound(job, data):
    second = tone(500, seconds=1)
    clip(data / "always.mov", tone(500, seconds=2.25))
    clip(data / "early.mov", second)
    clip(data / "late.mov", np.pad(second, ((0, 0), (60000, 0))))
    clip(data / "mute.mov")
    clip(data / "zeros.mp4", 0 * tone(500, seconds=2.25), codec="aac")
    clip(data / "picture.mov", frames=1)
    write_sound(data / "mute.wav", second)
    job = job.but(data={"windows": "all"}).prepare()
    sounds = [example.conditions["audio"] for example in job.examples()]
    assert [sound.is_silent for sound in sounds] == [
        not read_entry(job.cache, sound.key)[0]["is_heard"] for sound in sounds
    ]
    report = job.json(paths.DATASET_REPORT)
    assert (report["withoutSound"], report["sets"][0]["withoutSound"]) == (7, 7)
    assert report["warnings"][-1] == (
        "7 of 11 clips train without sound, and files like mute.wav are not used; a table's column audio"
        " gives a clip its sound file"
    )


def test_only_the_sound_of_a_file_that_is_heard_differently_gets_a_new_key(job, data):
    clip(data / "plain.mov", tone(500, seconds=2))
    clip(data / "surround.mov", tone(500, seconds=2).repeat(6, axis=0))
    kept = {}
    for example in job.scan_dataset()[0]:
        plain_name = short_digest([(example.target.media.identity, 0)], (0.0, 8.0))
        kept[example.path] = [plain_name in key for key in example.latent_keys]
    assert kept == {"plain.mov": [True, True], "surround.mov": [True, False]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reason", "is_tried_again"),
    [
        ("cannot be decoded (ValueError: Frame does not match AudioResampler setup.)", True),
        ("has a damaged sound track (Invalid data found when processing input)", True),
        ("has a damaged sound track after 0.0 s (Invalid data found when processing input)", False),
    ],
)
def test_sound_that_an_earlier_release_gave_up_on_is_tried_again(job, data, reason, is_tried_again):
    clip(data / "a.mov", tone(500, seconds=2))
    pod = Pod(job.run(until=Stage.ENCODE).request(Stage.ENCODE), 0)
    (example,) = pod.examples(paths.CANDIDATES)
    failure = CacheKeys(pod.run).failure(example.conditions["audio"].key)
    job.cache.write(failure, record_files.to_json(EncodeFailure(reason=reason)))
    assert bool(Inventory(pod.run, job.cache).list_missing_entries([example]).examples) == is_tried_again
