"""Says which attempt may write. One on a node that was cut off can outlive the start of its successor."""

from vft import paths, runfiles
from vft.errors import ExplainedError
from vft.records import Versioned
from vft.store import Store


class _Holder(Versioned):
    writer_id: str


class Lease:
    def __init__(self, output: Store, writer_id: str) -> None:
        self.output = output
        self.writer_id = writer_id

    def take(self) -> None:
        self.output.write(paths.LEASE, runfiles.to_json(_Holder(writer_id=self.writer_id)))

    def check(self) -> None:
        if runfiles.load(self.output, paths.LEASE, _Holder).writer_id != self.writer_id:
            raise ExplainedError(f"another attempt has taken over {self.output.url()}, so this one stops")

    def commit(self, key: str, record: Versioned) -> None:
        self.create_or_replace(key, runfiles.to_json(record))

    def create_or_replace(self, key: str, content: bytes) -> None:
        """Writes a file, conditionally first, so that losing the lease just then cannot hurt a successor."""
        self.check()
        if not self.output.create(key, content):
            self.check()
            self.output.write(key, content)
