"""Samples in a folder of a store. Each has a record, so that a killed pod loses only the one in hand."""

import contextlib
from dataclasses import dataclass
from pathlib import PurePosixPath

from vft.common.prefetch import prefetched
from vft.common.records import Versioned
from vft.runs import record_files
from vft.runs.manifests import RenderedSample, StoredFile
from vft.runs.record_files import Damaged
from vft.spec.rendering import Prompt
from vft.store import Missing, Store

_RECORDS = "records"
_PREVIEWS = "previews"
_READS_AT_ONCE = 16

Encoded = tuple[str, bytes]
"""A file's extension and its content."""


class SampleRecord(Versioned):
    sample: RenderedSample


@dataclass(frozen=True)
class SampleFiles:
    full_size: Encoded
    preview: Encoded


@dataclass(frozen=True)
class SampleFolder:
    """A sample is there if its record and its full-size file are, since that file is written last."""

    store: Store
    folder: str

    def keys_of(self, name: str) -> list[str]:
        """The store's keys for a sample's record and files, without their extensions."""
        return [f"{self.folder}/{below}{name}" for below in (f"{_RECORDS}/", f"{_PREVIEWS}/", "")]

    def samples(self) -> dict[str, RenderedSample]:
        """The samples that are there, and those that failed, by their names."""
        keys = {entry.key for entry in self.store.list(self.folder)}
        names = [name for key in keys if key == self._record_key(name := PurePosixPath(key).stem)]
        found = zip(names, prefetched(self._record, names, ahead=_READS_AT_ONCE), strict=True)
        return {
            name: sample
            for name, sample in found
            if sample and (not sample.file or f"{self.folder}/{sample.file.path}" in keys)
        }

    def read(self, name: str, key: str | None) -> SampleFiles | None:
        """A sample's files, if they are intact and were made as the key says."""
        sample = self._record(name)
        with contextlib.suppress(Damaged, Missing):
            if sample and sample.key == key and sample.file and sample.preview:
                return SampleFiles(self._read(sample.file), self._read(sample.preview))
        return None

    def write(self, name: str, prompt: Prompt, key: str | None, files: SampleFiles) -> RenderedSample:
        (extension, content), (small_extension, small) = files.full_size, files.preview
        file = StoredFile.of_content(content, name + extension)
        preview = StoredFile.of_content(small, f"{_PREVIEWS}/{name}{small_extension}")
        sample = RenderedSample(prompt=prompt, key=key, file=file, preview=preview)
        self.store.delete(f"{self.folder}/{file.path}")  # An earlier one must not pass for this one.
        self.write_record(name, sample)
        self.store.write(f"{self.folder}/{preview.path}", small)
        self.store.write(f"{self.folder}/{file.path}", content)
        return sample

    def write_record(self, name: str, sample: RenderedSample, *, replace: bool = True) -> None:
        write = self.store.write if replace else self.store.create
        write(self._record_key(name), record_files.to_json(SampleRecord(sample=sample)))

    def delete(self, name: str, sample: RenderedSample) -> None:
        for file in filter(None, [sample.file, sample.preview]):
            self.store.delete(f"{self.folder}/{file.path}")
        self.store.delete(self._record_key(name))

    def _record_key(self, name: str) -> str:
        return f"{self.folder}/{_RECORDS}/{name}.json"

    def _record(self, name: str) -> RenderedSample | None:
        record = record_files.find_intact(self.store, self._record_key(name), SampleRecord)
        return record.sample if record else None

    def _read(self, file: StoredFile) -> Encoded:
        return PurePosixPath(file.path).suffix, file.read(self.store, self.folder)
