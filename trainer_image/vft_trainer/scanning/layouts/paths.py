"""One spelling for the paths of a dataset."""

import posixpath
import unicodedata


def normalised_path(path: str) -> str:
    """macOS writes accents in two parts, and cameras extensions in capitals."""
    stem, ending = posixpath.splitext(unicodedata.normalize("NFC", path))
    return stem + ending.lower()


def stem_of(path: str) -> str:
    """The path without its ending."""
    return posixpath.splitext(normalised_path(path))[0]
