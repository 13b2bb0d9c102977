"""Checks a caption as it is edited, so that no scan of the saved table rejects it or reads it otherwise."""

import unicodedata
from collections.abc import Sequence

from vft.common.errors import UserError
from vft.spec.trigger import TRIGGER_MARK, has_trigger_mark

MOST_CAPTIONS = 256
MOST_BYTES = 60 * 1000
"""A scan takes 64 KiB, which leaves room for the trigger word."""


def checked_captions(typed: str | Sequence[str], *, has_trigger_word: bool) -> list[str]:
    """Each line is a caption. Runs of white space become one space, as they do in any scan."""
    lines = (line for text in ([typed] if isinstance(typed, str) else typed) for line in text.split("\n"))
    captions = [" ".join(line.split()) for line in lines if line.strip()]
    if not captions:
        raise UserError("a caption cannot be empty; write one, or leave the window out")
    if len(captions) > MOST_CAPTIONS:
        raise UserError(f"each line is a caption, and a window can have {MOST_CAPTIONS}, not {len(captions)}")
    for caption in captions:
        for char in (char for char in caption if unicodedata.category(char) in {"Cc", "Cs"}):
            raise UserError(f"the caption has the character U+{ord(char):04X}, which is not text; remove it")
        if len(caption.encode()) > MOST_BYTES:
            raise UserError(f"the caption is longer than {MOST_BYTES:,} bytes; shorten it")
        if has_trigger_mark(caption) and not has_trigger_word:
            raise UserError(
                f"the caption has {TRIGGER_MARK}, and the job has no data.triggerWord to put there"
            )
    return captions
