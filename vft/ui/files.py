"""Serves videos and pictures in ranges, so that a browser can seek in them."""

import posixpath
import re
from collections.abc import Callable
from functools import partial

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from vft.common.errors import UserError
from vft.store import Store

MEDIA_TYPES = {
    **dict.fromkeys((".mp4", ".m4v", ".mov"), "video/mp4"),
    **dict.fromkeys((".webm", ".mkv"), "video/webm"),
    **dict.fromkeys((".jpg", ".jpeg"), "image/jpeg"),
    **{f".{kind}": f"image/{kind}" for kind in ("png", "webp", "gif", "avif", "bmp")},
}
"""All that is ever served from a store. HTML and SVG are not among them, since they can hold scripts."""

_PIECE_BYTES = 4 << 20
_RANGE = re.compile(r"bytes=(?:(\d{1,18})-(\d{0,18})|-(\d{1,18}))")
_HEADERS = {"Accept-Ranges": "bytes", "Content-Security-Policy": "default-src 'none'; media-src 'self'"}


def media_type_of(key: str) -> str | None:
    return MEDIA_TYPES.get(posixpath.splitext(key)[1].lower())


def stored_media(request: Request, store: Store, key: str) -> Response:
    """A video or a picture from a store. No header tells its name or its age."""
    if not (media_type := media_type_of(key)):
        raise UserError(f"{store.url(key)} is no video or picture that a browser shows")
    entry = store.stat(key)
    return _ranged(request, partial(store.read_range, key, entry.stamp), entry.size, media_type)


def made_media(request: Request, content: bytes, media_type: str) -> Response:
    """A video or a picture that was made in memory."""
    return _ranged(request, lambda start, length: content[start : start + length], len(content), media_type)


def _ranged(request: Request, read: Callable[[int, int], bytes], size: int, media_type: str) -> Response:
    """A long range is answered in part, so that a paused video holds none of the browser's connections."""
    if not (wanted := _RANGE.fullmatch(request.headers.get("range", ""))):
        pieces = (read(start, _PIECE_BYTES) for start in range(0, size, _PIECE_BYTES))
        return StreamingResponse(pieces, 200, _HEADERS | {"Content-Length": str(size)}, media_type)
    first, last, tail = wanted.groups()
    start = int(first) if first else max(size - int(tail), 0)
    end = min(int(last) + 1 if last else size, size, start + _PIECE_BYTES)
    if start >= end:
        return Response(None, 416, _HEADERS | {"Content-Range": f"bytes */{size}"})
    headers = _HEADERS | {"Content-Range": f"bytes {start}-{end - 1}/{size}"}
    return Response(read(start, end - start), 206, headers, media_type)
