"""The two places a model comes from, behind one interface: a store (S3 or a folder), and the Hub."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeVar

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors as hub_errors

from vft.common.errors import Unavailable, UserError
from vft.common.retry import retried
from vft.runs.pinned_model import ModelFile
from vft.spec.model import Model
from vft.store import OpenStore, Store

T = TypeVar("T")

_MAX_HEADER_BYTES = 100_000_000


@dataclass(frozen=True)
class NamedModel:
    """A model other than the one that is trained, as a field or an option names it."""

    field: str
    source: str
    revision: str | None = None
    is_needed: bool = True
    """Whether the run cannot do without it, so that a busy Hub is worth a long wait."""


class Source(Protocol):
    @property
    def commit(self) -> str | None: ...

    def paths(self) -> list[str]: ...

    def describe(self, path: str) -> ModelFile: ...

    def read(self, path: str) -> bytes: ...

    def place(self, path: str, target: Path) -> None:
        """Puts the file there, or a link to it."""


def open_source(
    model: Model | NamedModel, open_store: OpenStore, scratch: Path, known: Iterable[ModelFile] = ()
) -> Source:
    """The source that a section of the spec names. In a store, `known` files are not hashed again."""
    if is_hub_id(model.source):
        return HubSource.at_revision(model, scratch, patient=isinstance(model, Model) or model.is_needed)
    if model.revision:
        field = _revision_field(_field_of(model))
        raise UserError(f"{field} applies to Hub models, and {model.source} is not one")
    return StoredSource(open_store(model.source), known=known)


def _field_of(model: Model | NamedModel) -> str:
    return "model.source" if isinstance(model, Model) else model.field


def _revision_field(source_field: str) -> str:
    return f"{source_field.removesuffix('.source')}.revision"


def is_hub_id(source: str) -> bool:
    """Whether a source is on the Hub. A folder named `owner/name` wins, as it does in diffusers."""
    return source.count("/") == 1 and not source.startswith(("/", ".", "~")) and not Path(source).exists()


class StoredSource:
    commit = None

    def __init__(
        self, store: Store, *, hashed: bool = True, known: Iterable[ModelFile] = (), only: str | None = None
    ) -> None:
        """Without `hashed`, files go by their stamps: hashing takes minutes, and only keys need it.

        Files that are `known` from an earlier scan, and still have their stamps, are not hashed again.
        With `only` that one file is looked at, and its folder is not listed.
        """
        self._known = {(file.path, file.stamp): file for file in known}
        self._store = store
        self._hashed = hashed
        self._entries = {entry.key: entry for entry in ([store.stat(only)] if only else store.list())}

    def paths(self) -> list[str]:
        return list(self._entries)

    def describe(self, path: str) -> ModelFile:
        entry = self._entries[path]
        if known := self._known.get((path, entry.stamp)):
            return known
        if path.endswith(".safetensors"):
            with self._store.open(entry) as file:
                if _promised_size(file) != entry.size:
                    raise UserError(f"{self._store.url(path)} is cut short or not safetensors; copy it again")
        identity = self._store.identity(path, entry.stamp) if self._hashed else entry.stamp
        return ModelFile(path=path, size=entry.size, identity=identity, stamp=entry.stamp)

    def read(self, path: str) -> bytes:
        return self._store.read(path)

    def place(self, path: str, target: Path) -> None:
        self._store.link_or_download(path, target)


def read_header(file: BinaryIO) -> tuple[dict[str, Any], Any, int]:
    """The tensors that a safetensors file lists, its metadata, and where the tensors' data starts."""
    length = int.from_bytes(file.read(8), "little")
    header = dict(json.loads(file.read(length if length < _MAX_HEADER_BYTES else 0)))
    metadata = header.pop("__metadata__", None)
    return header, metadata, 8 + length


def _promised_size(file: BinaryIO) -> int | None:
    """The size that a safetensors header gives. A cut copy or an LFS pointer would else be found on a GPU."""
    try:
        tensors, _, start = read_header(file)
        return start + max(int(tensor["data_offsets"][1]) for tensor in tensors.values())
    except (ValueError, TypeError, KeyError):
        return None


@dataclass(frozen=True)
class HubSource:
    """One commit of a repository. The client finds its token in HF_TOKEN."""

    repository: str
    commit: str
    scratch: Path
    patient: bool = True
    field: str = "model.source"
    """The field of the spec that names the repository."""

    @classmethod
    def at_revision(cls, model: Model | NamedModel, scratch: Path, *, patient: bool = True) -> "HubSource":
        field = _field_of(model)
        info = partial(hub.model_info, model.source, revision=model.revision, timeout=30)
        commit = _request(model.source, info, field, patient=patient).sha
        assert commit
        return cls(model.source, commit, scratch, patient=patient, field=field)

    def paths(self) -> list[str]:
        info = self._request(lambda: hub.model_info(self.repository, revision=self.commit, timeout=30))
        return [sibling.rfilename for sibling in info.siblings or []]

    def describe(self, path: str) -> ModelFile:
        url = hub.hf_hub_url(self.repository, path, revision=self.commit)
        found = self._request(lambda: hub.get_hf_file_metadata(url))
        if found.etag is None or found.size is None:
            raise UserError(f"the Hub gave no hash or size for {path} of {self.repository}")
        return ModelFile(path=path, size=found.size, identity=f"hub:{found.etag}")

    def read(self, path: str) -> bytes:
        with self.downloaded(path) as file:
            return file.read_bytes()

    def place(self, path: str, target: Path) -> None:
        """Links the file from the client's own cache, which this machine's other programs share."""
        target.symlink_to(self._download(path))

    @contextlib.contextmanager
    def downloaded(self, path: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            yield self._download(path, folder)

    def _download(self, path: str, folder: str | None = None) -> Path:
        download = partial(hub.hf_hub_download, self.repository, path, revision=self.commit, local_dir=folder)
        return Path(self._request(download))

    def _request(self, request: Callable[[], T]) -> T:
        return _request(self.repository, request, self.field, patient=self.patient)


def _request(repository: str, request: Callable[[], T], field: str, *, patient: bool) -> T:
    """Waits for a Hub that is busy, whose limits count over five minutes, but not for one that is absent."""
    try:
        return retried(
            _explained(repository, field)(request), service="the Hub", patient=patient, longest_pause=30
        )
    except (httpx2.TransportError, hub_errors.LocalEntryNotFoundError, ConnectionError) as error:
        raise Unavailable(f"cannot reach the Hub for {repository} ({type(error).__name__})") from error


@contextlib.contextmanager
def _explained(repository: str, field: str) -> Iterator[None]:
    token = "give a token that may read it as HF_TOKEN (on a cluster, in model.secretName)"
    try:
        yield
    except hub_errors.HFValidationError as error:
        raise UserError(f"{field} {repository} is neither a folder nor a valid Hub id") from error
    except hub_errors.GatedRepoError as error:
        raise UserError(f"the model {repository} is gated: accept its terms, and {token}") from error
    except hub_errors.RevisionNotFoundError as error:
        raise UserError(f"{_revision_field(field)} is no branch, tag or commit of {repository}") from error
    except hub_errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in {401, 403, 404}:
            problem = f"{field} {repository} is no folder, and the Hub shows no such model ({status})"
            raise UserError(f"{problem}; if it is private, {token}") from error
        raise Unavailable(f"the Hub answered {status} for {repository}") from error
    # So a download reports any failure of its first request.
    except hub_errors.LocalEntryNotFoundError as error:
        if not isinstance(error.__cause__, hub_errors.HfHubHTTPError):
            raise
        status = error.__cause__.response.status_code
        raise Unavailable(f"the Hub answered {status} for {repository}") from error
