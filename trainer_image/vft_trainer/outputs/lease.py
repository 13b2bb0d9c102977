"""Says which attempt may write. One on a node that was cut off can outlive the start of its successor."""

from pathlib import Path

from vft.common.errors import SupersededError
from vft.common.records import Versioned
from vft.runs import paths, record_files
from vft.store import Store


class _Holder(Versioned):
    writer_id: str


class Lease:
    def __init__(self, output: Store, writer_id: str) -> None:
        self.output = output
        self.writer_id = writer_id

    def take(self, note: Path | None = None) -> None:
        """`note` is a file that outlasts a restart in place, after which only the pod's own lease is taken.

        Otherwise a gang that was cut off and replaced could take the lease back.
        """
        if note and note.exists():
            Lease(self.output, note.read_text()).check()
        self.output.write(paths.LEASE, record_files.to_json(_Holder(writer_id=self.writer_id)))
        if note:
            note.write_text(self.writer_id)

    def check(self) -> None:
        if record_files.load(self.output, paths.LEASE, _Holder).writer_id != self.writer_id:
            raise SupersededError(f"another attempt has taken over {self.output.url()}, so this one stops")

    def commit(self, key: str, record: Versioned) -> None:
        self.create_or_replace(key, record_files.to_json(record))

    def create_or_replace(self, key: str, content: bytes) -> None:
        """Writes a file, conditionally first, so that losing the lease just then cannot hurt a successor."""
        self.check()
        if not self.output.create(key, content):
            self.check()
            self.output.write(key, content)
