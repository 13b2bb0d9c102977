"""What a scan leaves for the pods that analyze and caption, and what they leave for the next scan."""

from collections.abc import Collection

from vft.common.errors import UserError
from vft.common.records import Versioned
from vft.runs import paths, record_files
from vft.store import Store


class _Prepared(Versioned):
    key: str
    """One cache entry that the last such stage has finished."""


def note_prepared(output: Store, key: str) -> None:
    output.write(paths.PREPARED, record_files.to_json(_Prepared(key=key)))


def refuse_to_prepare_again(output: Store, cache: Store, lacking: Collection[str]) -> None:
    """Otherwise a cache that the pods do not share would send the run back and forth for good."""
    if prepared := record_files.find_intact(output, paths.PREPARED, _Prepared):
        output.delete(paths.PREPARED)
        if prepared.key in lacking:
            raise UserError(
                f"{cache.url(prepared.key)}, which a pod has just written, is not there;"
                " a folder must be on a volume that every pod mounts"
            )
