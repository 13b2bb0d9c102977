"""Writes a page where the user asks for it, over nothing but an earlier page."""

from collections.abc import Callable
from pathlib import Path

from vft.common.errors import UserError, explaining_os_errors
from vft.report.full_files import FilesOfAPage, Linker, unlinked

_IN_EVERY_PAGE = (
    b"""style-src 'unsafe-inline'; img-src data:; media-src data:">\n<link rel="icon" href="data:,">"""
)
"""From the head in parts.html.jinja. Pages that users already have contain it too."""
_HEAD_BYTES = 1024


def write_linked_page(file: Path, render: Callable[[Linker], bytes], *, full_size: bool) -> None:
    """With `full_size`, the page links to its samples' full files, and those in S3 are copied beside it."""
    files = FilesOfAPage(file)
    write_page(file, render(files.link if full_size else unlinked))
    files.fetch()


def write_page(file: Path, page: bytes) -> None:
    with explaining_os_errors(f"cannot write {file}"):
        if file.is_file():
            with file.open("rb") as earlier:
                head = earlier.read(_HEAD_BYTES)
            if head and _IN_EVERY_PAGE not in head:
                raise UserError(f"{file} exists and is not one of our pages; move it, or name another file")
        file.write_bytes(page)
