"""Keeps `[trigger]` from being trained on where no word replaces it."""

import re

from vft.common.errors import UserError
from vft.spec.resolved_data import DataSet
from vft.spec.trigger import TRIGGER_MARK

_MARK = re.escape(TRIGGER_MARK)
_WITH_ITS_SEPARATOR = re.compile(rf"^{_MARK}[,.:;]?|(?<=,) ?{_MARK},|,? ?{_MARK}(?=[,.:;]|$)|{_MARK}")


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
