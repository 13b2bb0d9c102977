"""Analyses in the cache, by their files' content."""

from dataclasses import dataclass

from vft.common.records import Record, Versioned
from vft.runs import record_files
from vft.runs.record_files import Damaged
from vft.spec.resolved_data import Data, DataSet
from vft.store import Missing, Store
from vft_trainer.cache.inventory import EncodeFailure
from vft_trainer.cache.keys import analysis_key
from vft_trainer.decoding.analysis import MEASURES, Analysis
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Rejected


class FileToAnalyze(Record):
    set_index: int
    media: Media
    info: MediaInfo


class FilesToAnalyze(Versioned):
    files: list[FileToAnalyze]
    """From the longest, so that dealing them out in turn is fair."""


def may_need_analysis(data: DataSet) -> bool:
    """A filter needs none if a table has its column."""
    is_filtered = any(limits.column.strip().lower() in MEASURES for limits in data.filters or ())
    return bool(data.windows == "shots" or data.crop_black_bars or data.leave_out or is_filtered)


@dataclass(frozen=True)
class Analyses:
    cache: Store
    data: Data

    def find(self, media: Media) -> Analysis | Rejected | None:
        key = analysis_key(media, self.data.fps)
        try:
            return Analysis.from_bytes(self.cache.read(key))
        except (Missing, Damaged):
            failure = record_files.find_intact(self.cache, self._failure_key(media), EncodeFailure)
            return Rejected(failure.reason) if failure else None

    def add(self, media: Media, found: Analysis | Rejected) -> None:
        if isinstance(found, Rejected):
            self.cache.write(self._failure_key(media), record_files.to_json(EncodeFailure(reason=str(found))))
        else:
            self.cache.write(analysis_key(media, self.data.fps), found.to_bytes())

    def _failure_key(self, media: Media) -> str:
        """It has the time limit, so a higher one gives another try."""
        stem = analysis_key(media, self.data.fps).removesuffix(".npz")
        return f"{stem}.failure-{self.data.decode_timeout_seconds}s.json"
