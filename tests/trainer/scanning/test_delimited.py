"""A CSV or TSV gives each caption whole, or is refused with the cause."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vft.common.errors import UserError
from vft_trainer.scanning.layouts.notes import Notes
from vft_trainer.scanning.layouts.rows import rows_of


@pytest.fixture(scope="module")
def captions(tmp_path_factory):
    file = tmp_path_factory.mktemp("tables") / "table"

    def read(text, *quoting):
        file.write_bytes(text.encode())
        rows = rows_of(file, "a.csv", {"video", "caption", "repeats", "mask"}, Notes(), *quoting)
        return [row["caption"] for _, row in rows]

    return read


CUT = "line 3 may have its caption cut short at the ',' after 'a disc'"
MIXED = 'video\tcaption\na.mp4\t"a ""blue"" disc"\nb.mp4\t"Stop" says a sign\n'
SWALLOWED = 'video,caption\na.mp4,"a square\nb.mp4,a disc of 5"\n'
REFUSED = {
    "a longer row": ("video,caption,note\na.mp4,a\nb.mp4,a disc,blue\nc.mp4,b", CUT),
    "longer than a later row": ("video,caption,note\n\nb.mp4,a disc,blue\nc.mp4,b", CUT),
    "an empty cell too many": ("video,caption,note\na.mp4,a,\nb.mp4,a disc,blue,\nc.mp4,b,c", CUT),
    "rows of one length": ("video,caption,note\na.mp4,a,b\nb.mp4,a disc, blue", CUT),
    "a number after the comma": ("video,caption,repeats\na.mp4,a,2\nb.mp4,a disc, 1999", CUT),
    "an earlier column": ("video,title,caption\na.mp4,Oslo, Norway,\n", "line 2 may have its title cut"),
    "a caption pushed on": ("video,title,caption,note\na.mp4,Oslo, Norway,a quay", "may have its title cut"),
    "semicolons": ("video;caption;note\na.mp4;a disc; blue", "cut short at the ';'"),
    "a tab": ("video\tcaption\tnote\na.mp4\ta\t\nb.mp4\ta disc\tblue\t\n", "line 3 may have its caption cut"),
    "swallowed rows": (SWALLOWED, "line 2 has a cell that holds what looks like further rows"),
    "a slip in a quoted TSV": (
        MIXED,
        "line 3 has a quotation mark that is not closed.* data.quoting to none",
    ),
    "an open cell in a quoted TSV": (
        'video\tcaption\na.mp4\t"a, b"\nb.mp4\t"c, d\n',
        "line 3 has a quotation",
    ),
    "rows above the header": ("a.mp4,a\nvideo,caption\nb.mp4,b", "line 1 lists a clip above the header"),
}
READ = {
    "numbers left out": ("video,caption,repeats\na.mp4,a dog\nb.mp4,a cat,3", ["a dog", "a cat"]),
    "files left out": ("video,caption,mask\na.mp4,a dog\nb.mp4,a cat,masks/b.png", ["a dog", "a cat"]),
    "notes left out": ('video,caption,note\na.mp4,a dog\nb.mp4,"a cat", grey', ["a dog", "a cat"]),
    "commas at the end": ("video,caption\na.mp4,a dog\nb.mp4,a cat,,", ["a dog", "a cat"]),
    "spaces throughout": ("video,caption,note\na.mp4, a dog, brown", ["a dog"]),
    "a captioner's space": ("video,label,caption,fps\na.mp4,dog, The dog runs.,24", ["The dog runs."]),
    "trimmed tabs": ("video\tcaption\tnote\na.mp4\ta dog\nb.mp4\ta cat\tgrey", ["a dog", "a cat"]),
    "a TSV without quoting": ('video\tcaption\na.mp4\t"Go\nb.mp4\ta disc of 5"', ['"Go', 'a disc of 5"']),
    "joined files": ("\ufeffvideo,caption\na.mp4,a dog\n" * 2, ["a dog", "a dog"]),
}


@pytest.mark.parametrize(("text", "words"), REFUSED.values(), ids=REFUSED)
def test_a_table_that_may_be_misread_is_refused(captions, text, words):
    with pytest.raises(UserError, match=words):
        captions(text)


@pytest.mark.parametrize(("text", "expected"), READ.values(), ids=READ)
def test_an_untidy_table_with_one_reading_is_read(captions, text, expected):
    assert captions(text) == expected


def test_the_quoting_setting_settles_each_doubt(captions):
    assert captions(MIXED, "none") == ['"a ""blue"" disc"', '"Stop" says a sign']
    assert captions(SWALLOWED, "none") == ['"a square', 'a disc of 5"']
    assert captions(SWALLOWED, "standard") == ["a square\nb.mp4,a disc of 5"]
    assert captions("video,caption,speech\na.mp4,a man, Hello", "standard") == ["a man"]


@settings(max_examples=200, deadline=None, database=None, derandomize=True)
@given(
    texts=st.lists(st.text('ab ,;"\t\n', max_size=8).map(str.strip), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_program_writes_is_read_back(captions, texts, delimiter, quoting):
    writer = csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([("video", "caption", "note"), *(("a.mp4", text, text[::-1]) for text in texts)])
    assert captions(file.getvalue()) == texts
