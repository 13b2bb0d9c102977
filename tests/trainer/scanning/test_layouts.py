"""Each layout gives the same two clips with the same two captions, or says why not."""

import io
import json
import os
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.harness.footage import clock, plain, write_clip, write_shard
from vft.common.errors import UserError
from vft.protocol.stages import Stage
from vft.runs import paths
from vft.store import open_store
from vft_trainer.data.source import media_root
from vft_trainer.decoding.reader import MediaReader

RED, BLUE = "a red square, café", 'a "blue" disc'
CSV = 'video,caption\n{}red.mp4,"a red square, café"\n{}blue.mp4,"a ""blue"" disc"\n'
TABLE = CSV.format("", "")
PAIRS = [("red.mp4", RED), ("blue.mp4", BLUE)]


def rows(video, caption, prefix=""):
    return [{video: prefix + path, caption: text} for path, text in PAIRS]


def json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def parquet(records):
    pq.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    folder, shades = tmp_path_factory.mktemp("colours"), {"red": (250, 0, 0), "blue": (0, 0, 250)}
    return {name: write_clip(folder / f"{name}.mp4", plain(rgb)).read_bytes() for name, rgb in shades.items()}


@pytest.fixture
def dataset(job, tmp_path, colours):
    """Writes the files, and the two clips in the folder `at`. Settings may hold {root}."""

    def build(files, at="", source="", **data):
        root = tmp_path / "data"
        clips = {} if at is None else {f"{at}{name}.mp4": name for name in colours}
        for name, content in (clips | files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, dict):
                write_shard(
                    root / name, {key: colours.get(each, each.encode()) for key, each in content.items()}
                )
            elif isinstance(content, str):
                (root / name).write_bytes(
                    colours.get(content) or content.replace("{root}", str(root)).encode()
                )
            else:
                (root / name).write_bytes(content)
        data = {key: each.format(root=root) if isinstance(each, str) else each for key, each in data.items()}
        return job.but(data={"source": str(root / source)} | data)

    return build


def pixels(job, example):
    reader = MediaReader(open_store(media_root(job.spec.data), job.spec.storage), 8)
    return reader.decode(example.target.media, example.bucket, example.target.start)


def pairs(job):
    """Each clip's colour, as it is decoded, with its caption."""
    examples, report = job.scan_dataset()
    assert (report.problems, report.index_warnings) == ([], [])
    return sorted(
        ("red" if pixels(job, each)[0, 0, 0, 0] > 127 else "blue", each.caption) for each in examples
    )


NESTED = [{"video_path": f"./v/{path}", "data": [{"frame_index": 0, "prompt": text}]} for path, text in PAIRS]
LAYOUTS = {
    "sidecars": {"files": {"a/b/red.txt": RED, "a/b/blue.json": json.dumps({"caption": BLUE})}, "at": "a/b/"},
    "labels": {"files": {"labels/red.txt": RED, "labels/blue.txt": BLUE}, "at": "videos/"},
    "lists": {
        "files": {
            "videos.txt": "v/red.mp4\nv/blue.mp4\n",
            "prompts.txt": f"{RED}\n{BLUE}",
            "images.txt": "x",
        },
        "at": "v/",
    },
    "OpenVid": {
        "files": {"data/train/OpenVid-1M.csv": TABLE},
        "at": "video/",
        "source": "data/train/OpenVid-1M.csv",
        "videoRoot": "{root}/video",
    },
    "videofolder": {
        "files": {"train/metadata.parquet": parquet(rows("file_name", "text")), "test/metadata.parquet": "x"},
        "at": "train/",
    },
    "musubi": {
        "files": {"set.jsonl": json_lines(rows("video_path", "caption", "D:\\old\\v\\"))},
        "at": "v/",
        "stripPrefix": "D:\\old",
    },
    "LightX2V": {
        "files": {
            "metadata.json": json.dumps(
                {
                    "samples": [
                        {"video": "red.mp4", "prompt": RED},
                        {"video": "blue.mp4", "prompt_path": "b.txt"},
                    ]
                }
            ),
            "b.txt": BLUE,
        },
        "at": "videos/",
    },
    "diffusion-pipe": {"files": {"captions.json": json.dumps({path: [text, BLUE] for path, text in PAIRS})}},
    "LTX": {"files": {"dataset.json": json.dumps(rows("media_path", "caption"))}},
    "kohya's files": {"files": {"red.caption": RED, "blue.caption": BLUE}},
    "kohya's JSON": {
        "files": {"meta.json": json.dumps({path[:-4]: {"caption": text} for path, text in PAIRS})}
    },
    "nested": {"files": {"harbour.json": json.dumps({"name": "harbour", "data": NESTED})}, "at": "v/"},
    "webdataset": {
        "files": {
            "train/0.tar": {"./x/0.v2.mp4": "red", "./x/0.txt": RED, "./x/0.jpg": "a thumbnail"},
            "train/1.tar": {"0.json": json.dumps({"Caption": BLUE}), "0.MP4": "blue"},
        },
        "at": None,
    },
}
TWO_PAIRS = {
    "videos.txt": "blue.mp4\nred.mp4",
    "prompts.txt": f"{BLUE}\n{RED}",
    "Videos_2.txt": "red.mp4\nblue.mp4",
    "prompts_2.txt": f"{RED}\n{BLUE}",
}
SAVED = {
    "mark and CRLF": {"files": {"metadata.csv": "\ufeff" + TABLE.replace("\n", "\r\n")}},
    "CR": {"files": {"metadata.csv": TABLE.replace("\n", "\r")}},
    "semicolons": {"files": {"metadata.csv": f"File Name ;CAPTION;\nred.mp4;{RED};\nblue.mp4;{BLUE};\n;;\n"}},
    "tabs": {"files": {"METADATA.TSV": f"\n\nvideo\tprompt\n\nred.mp4\t{RED}\n \nblue.mp4\t{BLUE}"}},
    "a title": {"files": {"metadata.csv": 'Video\n"Harbour; 2024",\n,\n' + TABLE}},
    "Excel's sep": {"files": {"metadata.csv": f"sep=|\r\nvideo|caption\nred.mp4|{RED}\nblue.mp4|{BLUE}"}},
    "quoted tabs": {"files": {"metadata.tsv": TABLE.replace(",c", "\tc").replace("4,", "4\t")}},
    "a second pair of lists": {"files": TWO_PAIRS, "source": "Videos_2.txt"},
    "a second list of captions": {"files": TWO_PAIRS, "source": "prompts_2.txt"},
    "an index column": {"files": {"metadata.csv": "," + CSV.format("0,", "1,")}},
    "a line break": {"files": {"metadata.csv": TABLE.replace("square, ", "square,\n")}},
    "absolute paths": {"files": {"metadata.csv": CSV.format("{root}/", "./x/../")}},
    "names": {
        "files": {
            "metadata.csv": CSV.format("--é ", "a\\"),
            "--e\u0301 red.mp4": "red",
            "a/blue.MP4": "blue",
        },
        "at": None,
    },
    "named columns": {
        "files": {
            "t.jsonl": json_lines(row | {"video": "x", "caption": "x"} for row in rows("Clip", "my words"))
        },
        "videoColumn": "clip",
        "captionColumn": "My Words",
    },
    "lists from Windows": {
        "files": {
            "Video.txt": "\ufeffv\\red.mp4\r\n\r\nv\\blue.mp4\r\n\r\n",
            "captions.txt": f"\ufeff{RED.replace(' ', chr(0x2028))}\r\n\r\n{BLUE}",
        },
        "at": "v/",
    },
    "a named list": {
        "files": {"train.txt": "red.mp4\nblue.mp4", "prompt.txt": f"{RED}\n{BLUE}"},
        "source": "train.txt",
    },
    "a named layout": {
        "files": {"metadata.csv": "x", "red.txt": RED, "blue.txt": BLUE},
        "layout": "sidecars",
    },
    "a table that is meant to leave clips out": {
        "files": {"metadata.csv": TABLE, "new.mp4": "red", "new.txt": "new", "red.txt": "other"},
        "layout": "table",
    },
    "a table whose filter on a measure leaves a captioned clip out": {
        "files": {
            "metadata.jsonl": json_lines(
                [row | {"motion": 2} for row in rows("video", "caption")]
                + [{"video": "new.mp4", "motion": 0}]
            ),
            "new.mp4": "red",
            "new.txt": "new",
        },
        "filters": [{"column": "motion", "min": 1}],
    },
    "captions in a terminal's colours": {"files": {"red.txt": f"\x1b[1;32m{RED}\x1b[0m", "blue.txt": BLUE}},
    "a split beside captioned ones": {
        "files": {"train/metadata.csv": TABLE, "test/a.mp4": "red", "test/a.txt": "a", "teaser.png": "x"},
        "at": "train/",
    },
    "splits in a folder": {
        "files": {
            "data/train/metadata.csv": TABLE,
            "data/test/metadata.csv": "video,text\na.mp4,held back",
            "data/test/a.mp4": "red",
            "data/validation/a.mp4": "blue",
        },
        "at": "data/train/",
    },
    "a clip named video": {
        "files": {"video.mp4": "red", "video.txt": RED, "b.mp4": "blue", "b.txt": BLUE, "b.png": "x"},
        "at": None,
    },
    "members that share a key": {
        "files": {
            "0.tar": {"a.1.mp4": "red", "a.2.txt": BLUE, "a.2.mp4": "blue", "a.1.txt": RED},
            "1.tar": "x",
        },
        "source": "0.tar",
    },
}


@pytest.mark.parametrize("case", [*LAYOUTS.values(), *SAVED.values()], ids=[*LAYOUTS, *SAVED])
def test_captions_go_with_their_clips(dataset, case):
    assert pairs(dataset(**case)) == [("blue", BLUE), ("red", RED)]


@pytest.mark.slow
@pytest.mark.parametrize("case", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.release
def test_every_layout_trains_from_s3_and_is_only_read(dataset, s3, case, tmp_path):
    job, bucket = dataset(**case), s3.new_bucket()
    url = s3.put_folder(tmp_path / "data", f"{bucket}/data")
    data = {key: value.replace(str(tmp_path / "data"), url) for key, value in job.settings["data"].items()}
    job = job.but(data=data, train={"steps": 1}, storage={"endpoint": s3.endpoint})
    source = open_store(bucket, job.spec.storage)
    before = list(source.list())
    result = job.run().json(paths.RESULT)
    assert (result["step"], result["latentsEncoded"], result["textsEncoded"]) == (1, 2, 2)
    assert list(source.list()) == before


def misread(job):
    """The first warning, which the status gets too."""
    (warning, *_) = job.scan_dataset()[1].warnings
    job = job.but(data={"maxRejectedPercent": 100, "maxMissingPercent": 100})
    assert job.stage(Stage.SCAN).plan.input_warning == warning
    return warning


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (
            {"files": {"metadata.csv": "Cut from film.mp4\n" + TABLE}},
            "metadata.csv line 1 names a clip above the header",
        ),
        (
            {"files": {"metadata.csv": "video,label\nred.mp4,square"}, "fallbackCaption": "a"},
            "get data.fallbackCaption; set data.captionColumn if one of these has them: label",
        ),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_what_may_be_misread_is_warned_of(dataset, case, words):
    assert words in misread(dataset(**case))


@pytest.mark.parametrize(
    ("written", "trained"),
    [
        ("a dog in the style of [trigger], by [trigger]", "a dog in the style of z+x, by z+x"),
        ("z+x, a cat", "z+x, a cat"),
        ("a cat (z+x)", "a cat (z+x)"),
        ("a z+xy cat", "z+x a z+xy cat"),
    ],
)
def test_a_trigger_word_goes_where_it_is_marked_and_is_not_doubled(dataset, written, trained):
    job = dataset({"red.txt": written, "blue.txt": "a"}, triggerWord="z+x")
    assert pairs(job) == [("blue", "z+x a"), ("red", trained)]


def test_a_sealed_run_keeps_its_warning(dataset):
    job = dataset({"metadata.csv": "video,words\nred.mp4,x"}, fallbackCaption="a").prepare()
    assert "no column of captions" in job.stage(Stage.SCAN).plan.input_warning


def test_the_report_names_the_columns_and_indexes_that_were_not_used(dataset):
    table = "file,video,prompt,caption,Num Views,image,score\n1,red.mp4,a,b,4,red.png,1"
    files = {"metadata.csv": table, "test/metadata.csv": "", "prompts.txt": "", "red.json": "{}"}
    _, report = dataset(files, filters=[{"column": "score"}]).scan_dataset()
    assert report.unused_columns == ["file", "prompt", "num_views", "image"]
    assert report.unused_indexes == ["prompts.txt", "test/metadata.csv"]


def test_a_caption_may_start_with_a_quotation_mark_in_a_tsv_or_be_absent_from_a_first_row(dataset):
    table = 'video\tcaption\nred.mp4\t"Stop" says a sign\nblue.mp4\t"Go'
    job = dataset({"a.tsv": table}, source="a.tsv")
    assert pairs(job) == [("blue", '"Go'), ("red", '"Stop" says a sign')]
    lines = json_lines([{"video": "red.mp4"}, {"video": "blue.mp4", "text": "b"}])
    examples, report = dataset({"a.jsonl": lines}, source="a.jsonl").scan_dataset()
    assert ([each.caption for each in examples], report.problems[0].path) == (["b"], "red.mp4")


def test_numbers_may_have_a_decimal_comma_or_be_marked_as_absent(dataset):
    table = "video;caption;score\n" + "".join(
        f"red.mp4;{each};{each}\n" for each in ("5,5", "4,99", "n/a", "#N/A", "0,512")
    )
    job = dataset({"metadata.csv": table}, filters=[{"column": "score", "min": 5}])
    examples, report = job.scan_dataset()
    assert ([each.caption for each in examples], report.filtered_out) == (["5,5"], 4)
    assert (
        "line 7 has '5,500' as its score"
        in dataset({"metadata.csv": table + "red.mp4;x;5,500"}, filters=[{"column": "score"}]).refusal()
    )


def test_a_list_whose_captions_may_be_anothers_is_refused(dataset):
    job = dataset(
        {name: text for name, text in TWO_PAIRS.items() if name != "prompts_2.txt"}, source="Videos_2.txt"
    )
    assert (
        "prompts.txt may be for videos.txt and not for Videos_2.txt; put its captions in prompts_2.txt"
        in job.refusal()
    )


def test_a_list_of_any_name_does_not_take_anothers_captions_or_first_frames(dataset, job_for):
    job = dataset(
        TWO_PAIRS | {"val.txt": "red.mp4\nblue.mp4", "images.txt": "a.png\nb.png"}, source="val.txt"
    )
    assert "prompts.txt may be for videos.txt and not for val.txt; name it val_videos.txt" in job.refusal()
    job = job_for("LTX I2V").but(data={"source": job.spec.data.source.replace("val.txt", "Videos_2.txt")})
    assert "images.txt may be for videos.txt and not for Videos_2.txt; put its pictures in" in job.refusal()


def test_quoting_settles_a_table_that_is_refused_without_it(dataset):
    files = {"metadata.tsv": 'video\tcaption\nred.mp4\t"Go"\nblue.mp4\t"Stop" says a sign\n'}
    assert "line 3 has a quotation mark that is not closed or doubled" in dataset(files).refusal()
    assert pairs(dataset(files, quoting="none")) == [("blue", '"Stop" says a sign'), ("red", '"Go"')]


OLD = {"old/a.mp4": "red", "old/metadata.csv": "video,text\na.mp4,c"}
BESIDE = {"red.txt": RED, "blue.txt": BLUE}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (OLD | BESIDE, "table old/metadata.csv, which leaves out blue.mp4, red.mp4; set data.layout to"),
        (OLD, "table old/metadata.csv, which leaves out blue.mp4, red.mp4"),
        ({"backup/0.tar": {"a.mp4": "red", "a.txt": "a"}}, "webdataset, which leaves out blue.mp4, red.mp4"),
    ],
    ids=["above it", "without captions", "above shards"],
)
def test_an_old_index_that_hides_clips_is_refused(dataset, files, words):
    assert words in dataset(files).refusal()


def test_an_index_may_select_among_the_clips_beside_it_but_not_hide_later_ones(dataset, tmp_path):
    job = dataset(BESIDE | {"videos.txt": "red.mp4", "prompts.txt": RED})
    assert pairs(job) == [("red", RED)]
    for name in ("videos.txt", "prompts.txt"):
        os.utime(tmp_path / "data" / name, (2000, 2000))
    assert "which leaves out blue.mp4; set data.layout" in job.refusal()


def test_an_index_is_refused_if_a_caption_file_has_been_edited_since(dataset, tmp_path):
    job = dataset({"metadata.csv": TABLE, "red.txt": "another caption", "blue.txt": f"{BLUE}\n"})
    os.utime(tmp_path / "data/metadata.csv", (2000, 2000))
    assert "whose captions differ from the newer ones in red.txt; set data.layout" in job.refusal()
    os.utime(tmp_path / "data/red.txt", (1000, 1000))
    assert pairs(job) == [("blue", BLUE), ("red", RED)]


def test_a_sealed_run_keeps_its_examples_where_a_new_one_is_refused(dataset, tmp_path):
    dataset({"metadata.csv": TABLE}).prepare()
    job = dataset({"new.mp4": "red", "new.txt": "new"})
    os.utime(tmp_path / "data/new.txt", (4e9, 4e9))
    assert "which leaves out new.mp4" in job.stage(Stage.SCAN).plan.input_warning
    assert sorted(example.caption for example in job.examples()) == [BLUE, RED]


def test_dotted_members_keep_to_their_own_captions(dataset):
    members = {"a.1.mp4": "red", "a.2.txt": "two", "my.dog.mp4": "red", "my.cat.txt": "cat"}
    members |= {"my.fox.mp4": "red", "my.fox.txt": "fox", "b.mp4": "red", "b.caption.txt": "b", "b.npy": "x"}
    examples, report = dataset({"0.tar": members}, at=None).scan_dataset()
    assert [(each.path, each.caption) for each in examples] == [
        ("0.tar/my.fox.mp4", "fox"),
        ("0.tar/b.mp4", "b"),
    ]
    assert [each.path for each in report.problems] == ["0.tar/a.1.mp4", "0.tar/my.dog.mp4"]
    assert {each.example: each.count for each in report.passed_over} == {"0.tar/a.2.txt": 2, "0.tar/b.npy": 1}


def test_a_shard_is_read_as_it_would_be_unpacked(dataset, tmp_path):
    job = dataset(
        {"0.tar": {"x/a.mp4": "red", "x/a.txt": "old", "x/b.txt": "hard", "c.txt": "soft"}}, at=None
    )
    links = [("x/b.mp4", tarfile.LNKTYPE, "x/a.mp4"), ("c.mp4", tarfile.SYMTYPE, "x/b.mp4")]
    with tarfile.open(tmp_path / "data/0.tar", "a") as tar:
        for name, kind, target in [*links, ("d.mp4", tarfile.SYMTYPE, "d.mp4")]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            tar.addfile(link)
        (member := tarfile.TarInfo("./x/a.txt")).size = 3
        tar.addfile(member, io.BytesIO(b"new"))
    examples, report = job.scan_dataset()
    assert [(each.caption, pixels(job, each)[0, 0, 0, 0] > 127) for each in examples] == [
        (caption, True) for caption in ("new", "hard", "soft")
    ]
    assert [(each.path, each.reason) for each in report.problems] == [
        ("0.tar/d.mp4", "is a link to no file of its shard")
    ]


LISTED = {"videos.txt": "red.mp4\nblue.mp4\nred.mp4"}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"metadata.csv": TABLE.encode("cp1252")}, "metadata.csv is not UTF-8 (byte 0xe9 in line 2)"),
        ({"metadata.csv": TABLE.encode("utf-16-le")}, "metadata.csv is not UTF-8 (byte 0x0 in line 1)"),
        ({"metadata.csv": TABLE.replace('café"', "café")}, "metadata.csv line 2 has a quotation mark"),
        (
            {"metadata.csv": "Our clips\nred.mp4"},
            "starts with the columns our_clips, and has no column of paths",
        ),
        (
            {"metadata.jsonl": json_lines(rows("video", "words"))},
            "no column of captions; set data.captionColumn",
        ),
        ({"metadata.csv": "video,words\nred.mp4,x"}, "no column of captions; set data.captionColumn"),
        ({"metadata.csv": "video,text,Text\nred.mp4,x,y"}, "line 1 has two columns named text"),
        ({"metadata.csv": "video,caption\n"}, "table metadata.csv, which lists none of the clips in its"),
        ({"metadata.jsonl": json.dumps(rows("video", "text"), indent=1)}, "end its name in .json"),
        ({"metadata.json": json_lines(rows("video", "text"))}, "end its name in .jsonl"),
        ({"metadata.csv": TABLE, "metadata.jsonl": ""}, "several tables (metadata.csv, metadata.jsonl)"),
        ({"metadata.jsonl": json_lines(rows("video", "text")) + "{"}, "metadata.jsonl line 3 is not JSON"),
        ({"metadata.json": "[\n1]"}, "metadata.json item 1 is not an object"),
        ({"metadata.parquet": "version https://git-lfs"}, "metadata.parquet is damaged or not Parquet"),
        (LISTED | {"prompts.txt": "a\nb"}, "videos.txt has 3 lines and prompts.txt has 2"),
        (LISTED | {"prompts.txt": "\nb\nstill b\nc"}, "line 1 is blank in prompts.txt but not in videos.txt"),
        (LISTED | {"prompts.txt": "a", "captions.txt": "a"}, "has both captions.txt and prompts.txt"),
        (LISTED, "has no prompts.txt"),
        ({"0.tar": "x" * 2000}, "0.tar is damaged, compressed or not a tar file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_index_that_cannot_be_trusted_is_refused_with_its_place(dataset, files, words):
    with pytest.raises(UserError) as refusal:
        dataset(files).scan_dataset()
    assert words in str(refusal.value)


def test_a_shard_that_breaks_off_between_members_is_refused(dataset, tmp_path):
    job = dataset({"0.tar": {"a.txt": "x", "a.mp4": "red"}})
    (tmp_path / "data/0.tar").write_bytes((tmp_path / "data/0.tar").read_bytes()[:1024])
    assert "it breaks off after 1 files" in job.refusal()


def test_a_bad_row_costs_only_itself(dataset, tmp_path):
    write_clip(tmp_path / "outside.mp4", plain((1, 1, 1)))
    bad = {
        "../outside.mp4,x": "lies outside the dataset",
        f"{tmp_path}/outside.mp4,x": "lies outside the dataset",
        "s3://other/red.mp4,x": "lies outside the dataset",
        "gone.mp4,x": "is listed, but there is no such file",
        "red.mp4,one, two": "has more cells than the header in metadata.csv line 8",
        "blue.mp4,": "has no caption; write one in metadata.csv line 9",
        ",x": "names no file",
    }
    _, report = dataset({"metadata.csv": TABLE + "\n".join(bad)}).scan_dataset()
    assert (report.listed, report.used, report.missing, report.rejected) == (9, 2, 1, 6)
    reasons = {problem.path: problem.reason for problem in report.problems}
    for row, words in bad.items():
        assert words in reasons[row.partition(",")[0] or "metadata.csv line 10"]


def test_an_empty_line_among_captions_shifts_nothing(dataset):
    examples, report = dataset(LISTED | {"prompts.txt": "a\n\nc"}).scan_dataset()
    assert [example.caption for example in examples] == ["a", "c"]
    assert "write one in prompts.txt line 2" in report.problems[0].reason


def test_rows_are_filtered_and_what_exists_is_used(dataset):
    table = "video,caption,aesthetic score\nred.mp4,x,5.5\nblue.mp4,x,4\nblue.mp4,x,\nblue.mp4,x,9\n"
    files = {"metadata.csv": table + "".join(f"{number}.mp4,x,6\n" for number in range(99))}
    job = dataset(files, filters=[{"column": "Aesthetic Score", "min": 5.5, "max": 8}])
    assert "99 of 100 clips are missing, more than data.maxMissingPercent (0)" in job.refusal()
    job = job.but(data={"maxMissingPercent": 100}).prepare()
    assert [example.path for example in job.examples()] == ["red.mp4"]
    assert job.json(paths.DATASET_REPORT)["filteredOut"] == 3
    other = job.elsewhere("other")
    assert "no column flow, which data.filters" in other.but(data={"filters": [{"column": "flow"}]}).refusal()
    assert "line 2 has 'x' as its caption" in other.but(data={"filters": [{"column": "caption"}]}).refusal()


WINDOWS = [{"frame_index": 4, "prompt": "a"}, {"frame_index": 99, "prompt": "a", "clip_path": "long.mp4"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "starts"),
    [
        ({"source": "long.mp4"}, [0, 1.125]),
        ({"windowSeconds": 0.5}, [0, 0.5, 1]),
        ({"source": "nested.json"}, [0.5, 0]),
    ],
    ids=str,
)
def test_a_long_video_is_cut_into_windows(dataset, tmp_path, settings, starts):
    write_clip(tmp_path / "data/long.mp4", clock([number / 8 for number in range(20)]))
    nested = json.dumps({"data": [{"video_path": "long.mp4", "data": WINDOWS}]})
    job = dataset({"nested.json": nested}, at=None, **settings).but(train={"steps": 1}).run()
    assert [pixels(job, each)[0].mean() / 100 for each in job.examples()] == pytest.approx(starts, abs=0.02)
    assert job.json(paths.RESULT)["latentsEncoded"] == len(starts)


@pytest.mark.slow
def test_pictures_and_gifs_train_among_videos(job, clips):
    first, second = map(Image.fromarray, clock([0, 1]))
    first.save(clips / "moving.GIF", append_images=[second], duration=600)
    second.save(clips / "still.jpg")
    job = job.but(
        data={"fallbackCaption": "a"}, train={"steps": None, "epochs": 1}, compute={"nodes": 2}
    ).run()
    assert job.json(paths.DATASET_REPORT)["buckets"] == {"9x32x32": 3, "1x32x32": 1}
    assert job.json(paths.RESULT)["step"] == 1


def test_a_table_may_name_folders_of_frames(dataset, tmp_path):
    job = dataset({"metadata.jsonl": json.dumps({"video_path": "./a/", "caption": "a fade"})}, at=None)
    (tmp_path / "data/a").mkdir()
    for number, frame in enumerate(clock([each / 10 for each in range(12)])):
        Image.fromarray(frame).save(tmp_path / f"data/a/{number}.png")
    (example,), report = job.scan_dataset()
    assert (pixels(job, example)[:, 0, 0, 0].tolist(), report.passed_over) == (list(range(0, 90, 10)), [])
    assert [each.path for each in job.prepare().examples()] == ["a/"]
