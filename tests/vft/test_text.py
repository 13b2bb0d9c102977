import io

import pytest

from vft.common.text import NotTextError, text_lines, text_of

READERS = {"whole": text_of, "by lines": lambda content: "".join(text_lines(io.BytesIO(content), 1000))}

pytestmark = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


@pytest.mark.parametrize("text", ["", "café\r\n港\rquay\n"])
def test_a_byte_order_mark_changes_nothing(read, text):
    assert read(text.encode("utf-8-sig")) == read(text.encode()) == text


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("caf\u00e9\r\n".encode() * 9000 + b"it\x92s", "byte 0x92 in line 9001"),
        (b"\xef\xbb\xbfa\rb\rcaf\xc3", "byte 0xc3 in line 3"),
        (b"\xef\xbb", "byte 0xef in line 1"),
        ("dusk".encode("utf-16"), "byte 0xff in line 1"),
        (b"a\n" + "dusk".encode("utf-16-be"), "byte 0x0 in line 2"),
    ],
    ids=["far down", "cut off", "half a mark", "utf-16", "utf-16 unmarked"],
)
def test_anything_but_utf8_is_refused_with_its_byte_and_line(read, content, words):
    with pytest.raises(NotTextError, match=words):
        read(content)
