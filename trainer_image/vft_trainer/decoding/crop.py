"""A part of a file's frames, such as what its black bars leave."""

import re
from dataclasses import dataclass, replace

from vft.spec import Bucket
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected

_LEAST_SHARE = 0.25
"""The least share of each side that a crop keeps. The whole frame is decoded at the crop's scale."""
_THINNEST_BAR = 0.01


@dataclass(frozen=True, slots=True)
class Crop:
    """In pixels of the frame as it is displayed."""

    width: int
    height: int
    left: int
    top: int
    frame_width: int
    frame_height: int

    @classmethod
    def inside_bars(cls, rows: float, columns: float, info: MediaInfo) -> "Crop | None":
        """The bars are shares of the height and of the width."""
        width, height = round(info.width), round(info.height)
        left, top = (
            round(side * bar) if bar > _THINNEST_BAR else 0
            for side, bar in ((width, columns), (height, rows))
        )
        return cls(width - 2 * left, height - 2 * top, left, top, width, height) if left or top else None

    @classmethod
    def parse(cls, text: str, info: MediaInfo) -> "Crop":
        if not (found := re.fullmatch(r"(\d{1,5})x(\d{1,5})\+(\d{1,5})\+(\d{1,5})", text)):
            raise Rejected(
                f"has {text[:40]!r} as its crop; write WIDTHxHEIGHT+LEFT+TOP, as in 1920x800+0+140"
            )
        width, height, left, top = map(int, found.groups())
        whole = round(info.width), round(info.height)
        for length, offset, side in zip((width, height), (left, top), whole, strict=True):
            if not _LEAST_SHARE * side <= length <= side - offset:
                raise Rejected(
                    f"has the crop {text}, which must lie in its {whole[0]}x{whole[1]}"
                    " and keep a quarter of each side"
                )
        return cls(width, height, left, top, *whole)

    def __str__(self) -> str:
        return f"{self.width}x{self.height}+{self.left}+{self.top}"

    def applied_to(self, info: MediaInfo) -> MediaInfo:
        return replace(info, width=self.width, height=self.height)

    def whole_frame(self, bucket: Bucket) -> Bucket:
        """The size at which the crop covers the bucket."""
        scale = max(bucket.width / self.width, bucket.height / self.height)
        return bucket.but(height=round(self.frame_height * scale), width=round(self.frame_width * scale))

    def cut(self, whole: Pixels, bucket: Bucket) -> Pixels:
        """The bucket's part from the middle of the crop."""

        def span(middle: float, length: int, side: int) -> slice:
            first = min(max(round(middle * side - length / 2), 0), side - length)
            return slice(first, first + length)

        rows = span((self.top + self.height / 2) / self.frame_height, bucket.height, whole.shape[1])
        columns = span((self.left + self.width / 2) / self.frame_width, bucket.width, whole.shape[2])
        return whole[:, rows, columns].copy()
