"""From a caption as it was saved to the text that is encoded."""

import json
import re
import unicodedata
from collections.abc import Mapping

import regex

from vft.common.errors import UserError
from vft.common.text import NotTextError, text_of
from vft.common.words import has_word, whole_word
from vft.spec.resolved_data import DataSet
from vft.spec.trigger import TRIGGER_MARK, with_plain_marks
from vft.store import Store
from vft_trainer.decoding.media import Media, extension
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.scanning.columns import CAPTIONS, by_normalised_name, first_column, normalised_name

MAX_BYTES = 64 * 1024
MOST_CAPTIONS = 256

_COLOUR_CODE = regex.compile(r"\x1b\[[0-9;]*m")
"""What colours a terminal's text. A captioning program may leave it in output that is sent to a file."""
_MARK = re.escape(TRIGGER_MARK)
_WITH_ITS_SEPARATOR = re.compile(rf"^{_MARK}[,.:;]?|(?<=,) ?{_MARK},|,? ?{_MARK}(?=[,.:;]|$)|{_MARK}")


class NoCaption(Rejected):
    """The clip has no caption, and its set has no fallback."""


def normalised_captions(captions: object, where: str, *, per_line: bool = False) -> str:
    """A clip's captions, one on each line, or nothing if it has none. A list holds several."""
    if per_line and isinstance(captions, str):
        captions = captions.splitlines()
    several = captions if isinstance(captions, list) else [captions]
    if len(several) > MOST_CAPTIONS:
        raise Rejected(f"has {len(several)} captions in {where}, and the limit is {MOST_CAPTIONS}")
    return "\n".join(filter(None, (_normalised(caption, where) for caption in several)))


def _normalised(caption: object, where: str) -> str:
    if not isinstance(caption, str | None):
        raise Rejected(f"has a caption, {where}, that is not text but {str(caption)[:40]}")
    try:
        content = (caption or "").encode()
    except UnicodeEncodeError as error:
        raise Rejected(f"has a caption, {where}, that holds half of a Unicode character") from error
    if len(content) > MAX_BYTES:
        raise Rejected(f"has a caption, {where}, that is larger than 64 KiB")
    if b"\0" in content:
        raise Rejected(f"has a caption, {where}, that holds zero bytes; remove them")
    return " ".join((caption or "").split())


def caption_endings(data: DataSet) -> tuple[str, ...]:
    """The endings of a clip's own caption file, in order of preference."""
    return (".json", ".txt", ".caption") if data.caption_column else (".txt", ".json", ".caption")


def read_caption(store: Store, file: Media, column: str | None, per_line: bool) -> str:
    is_json = extension(file.path) == ".json"
    if file.size > MAX_BYTES * (16 if is_json else 1):
        raise Rejected(f"has a caption, {file.path}, that is larger than {'1 MiB' if is_json else '64 KiB'}")
    content = store.read_range(file.key, file.stamp, file.offset, file.size) if file.size else b""
    try:
        text = text_of(content)
    except NotTextError as error:
        raise Rejected(f"has a caption, {file.path}, that {error}") from error
    captions = _field(text, file.path, column) if is_json else text
    return normalised_captions(captions, file.path, per_line=per_line)


def final_captions(captions: str, where: str, data: DataSet) -> list[str]:
    """The texts that are encoded: the captions or the fallback, with any trigger word."""
    if "\x1b" in captions:
        captions = normalised_captions(_COLOUR_CODE.sub("", captions), where, per_line=True)
    if not captions and data.fallback_caption is None:
        raise NoCaption(f"has no caption; write one in {where}, or set data.captioner or fallbackCaption")
    lines = (captions or _normalised(data.fallback_caption, "data.fallbackCaption")).split("\n")
    trigger = _normalised(data.trigger_word, "data.triggerWord")
    return [_with_trigger(with_plain_marks(caption), trigger) for caption in lines]


def without_marks(caption: str, data: DataSet, run_word: str | None, path: str) -> str:
    """A set that goes without the run's trigger word loses its marks. Raises if the run has no word."""
    if TRIGGER_MARK not in caption:
        return caption
    if not run_word:
        raise UserError(
            f"{data.place(path)} has {TRIGGER_MARK} in its caption, and no word replaces it;"
            " set data.triggerWord, or remove the mark"
        )
    return " ".join(_WITH_ITS_SEPARATOR.sub("", caption).split())


def _with_trigger(caption: str, trigger: str) -> str:
    if not trigger:
        return caption
    if TRIGGER_MARK in caption or has_word(caption, trigger):
        return caption.replace(TRIGGER_MARK, trigger)
    if has_word(caption, capitalised := trigger[0].upper() + trigger[1:]):
        # Most tokenizers would make other tokens of it than of the word in a prompt.
        return str(whole_word(capitalised).sub(lambda _: trigger, unicodedata.normalize("NFC", caption)))
    return f"{trigger} {caption}".strip()


def _field(text: str, where: str, column: str | None) -> object:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Rejected(f"has a caption, {where}, that is not JSON ({error})") from error
    if not isinstance(record, Mapping):
        return record
    names = [normalised_name(column)] if column else CAPTIONS
    fields = by_normalised_name(record)
    if (name := first_column(fields, names)) is None:
        raise Rejected(
            f"has no caption among the fields of {where} ({', '.join(record)}); set data.captionColumn"
        )
    return fields[name]
