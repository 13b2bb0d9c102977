"""The one place where a dataset's bytes become text. They must be UTF-8, and nothing is guessed."""

import io
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO, TextIO

_BYTE_ORDER_MARK = "\ufeff"


class NotTextError(Exception):
    """A file is not text. The message continues a sentence that starts with its name: "is not UTF-8 ..."."""

    def __init__(self, byte: int, line: int) -> None:
        remedy = "save the file as UTF-8" if byte else "save the file as UTF-8, without zero bytes"
        super().__init__(f"is not UTF-8 (byte {byte:#x} in line {line}); {remedy}")


def text_of(content: bytes) -> str:
    """A whole file's text, without any byte-order mark at its start."""
    return "".join(_decoded(io.BytesIO(content), lambda text: text.read()))


def text_lines(file: BinaryIO, longest: int) -> Iterator[str]:
    """A file's lines with their endings, of which a longer one comes in pieces. It closes the file.

    Any line may start with a byte-order mark, as it does where files were joined, and loses it.
    """
    return _decoded(file, lambda text: text.readline(longest))


def _decoded(file: BinaryIO, read: Callable[[TextIO], str]) -> Iterator[str]:
    """Decodes the file in the pieces that `read` takes, each of which is a line or all that is left."""
    line = 1
    with io.TextIOWrapper(file, encoding="utf-8", errors="strict", newline="") as text:
        try:
            while piece := read(text):
                if "\0" in piece:  # UTF-16 without a byte-order mark can be valid UTF-8, full of zeros.
                    raise NotTextError(0, line + _line_breaks(piece.partition("\0")[0].encode()))
                yield piece.lstrip(_BYTE_ORDER_MARK)
                line += 1
        except UnicodeDecodeError as error:
            good = error.object[: error.start].partition(b"\0")[0]
            raise NotTextError(error.object[len(good)], line + _line_breaks(good)) from error


def _line_breaks(content: bytes) -> int:
    return content.count(b"\n") + content.count(b"\r") - content.count(b"\r\n")


def is_comment(line: str) -> bool:
    """Whether a line in a file of prompts is a remark. One that starts with a hashtag is a prompt."""
    return re.match(r"\s*#+(\s|$)", line) is not None
