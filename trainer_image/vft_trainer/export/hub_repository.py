"""A model's repository on the Hub. Only files that a publish left there, unchanged, are replaced."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors as hub_errors

from vft.common.errors import ExplainedError, Unavailable, UserError
from vft.common.formatting import first_line, some_of
from vft.runs import paths, record_files
from vft.runs.manifests import ExportManifest
from vft.runs.record_files import Damaged
from vft.store import open_store
from vft.store.base import sha256_of
from vft_trainer.export.public_copy import PublicCopy

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30


class HubRepository:
    """The repository as it was when it was opened. The client finds its token in HF_TOKEN, or its login."""

    def __init__(self, name: str, *, public: bool) -> None:
        """Raises if the repository exists, and is not as public or as private as was asked for."""
        self._name = name
        self._public = public
        self._api = hub.HfApi()
        with _explained(name):
            try:
                self._info: hub.ModelInfo | None = self._look()
            except hub_errors.RepositoryNotFoundError as error:
                if isinstance(error, hub_errors.GatedRepoError):
                    raise
                self._info = None
        if self._info:
            self._check_visibility(self._info)

    @property
    def url(self) -> str:
        return f"{self._api.endpoint}/{self._name}"

    @property
    def license(self) -> str | None:
        """The licence that an earlier publish has named."""
        with _explained(self._name):
            earlier = self._earlier_manifest(self._info) if self._info else None
        return earlier.card.license if earlier and earlier.card else None

    def publish(self, copy: PublicCopy, message: str) -> str:
        """Replaces any earlier export with this one in a single commit, and gives that commit's id."""
        with _explained(self._name):
            if self._info is None:
                self._api.create_repo(self._name, private=not self._public)
            before = self._look()
            self._check_visibility(before)  # An organization may decide that for its repositories.
            stale = self._stale_files(before, copy.manifest)
            sources = copy.sources | {paths.MANIFEST: record_files.to_json(copy.manifest)}
            operations: list[hub.CommitOperation] = [
                *(hub.CommitOperationAdd(path, source) for path, source in sources.items()),
                *(hub.CommitOperationDelete(path, is_folder=False) for path in stale),
            ]
            commit = self._api.create_commit(
                self._name, operations, commit_message=message, parent_commit=before.sha
            ).oid
            after = self._look(commit)
            files = copy.manifest.files
            if lacking := [file.path for file in files if self._checksum(after, file.path) != file.sha256]:
                raise ExplainedError(
                    f"{self._name} lacks {some_of(lacking)} after the upload; see whether its .gitignore"
                    " excludes them, and publish again"
                )
        return commit

    def _look(self, commit: str | None = None) -> hub.ModelInfo:
        return self._api.model_info(
            self._name, revision=commit, files_metadata=True, timeout=_TIMEOUT_SECONDS
        )

    def _check_visibility(self, info: hub.ModelInfo) -> None:
        if not info.private and not self._public:
            raise UserError(
                f"{self._name} is public, so nothing was uploaded; give --public if anyone may have this"
                " model, or name another repository"
            )
        if info.private and self._public:
            raise UserError(
                f"{self._name} is private, and making it public would show all its earlier commits too; name"
                " a new repository, or leave out --public"
            )

    def _stale_files(self, info: hub.ModelInfo, manifest: ExportManifest) -> list[str]:
        """The earlier export's files that the new one lacks. Raises if a user's file is in the way."""
        present = {sibling.rfilename for sibling in info.siblings or []}
        published = self._earlier_manifest(info)
        earlier = {file.path: file.sha256 for file in published.files} if published else {}
        new = {file.path: file.sha256 for file in manifest.files}
        stale = []
        for path in sorted(present):
            is_of_weights = path.endswith(".safetensors")
            if path in new:
                if self._checksum(info, path) not in (new[path], earlier.get(path)):
                    raise self._in_the_way(path)
            elif path in earlier and self._checksum(info, path) == earlier[path]:
                stale.append(path)
            elif is_of_weights and (path in earlier or path == paths.LORA_WEIGHTS):
                raise self._in_the_way(path)  # It would be taken for part of this export.
            elif is_of_weights or path in earlier:
                log.warning("Warning: %s in %s is no part of this export, and stays", path, self._name)
        return stale

    def _earlier_manifest(self, info: hub.ModelInfo) -> ExportManifest | None:
        if not any(sibling.rfilename == paths.MANIFEST for sibling in info.siblings or []):
            return None
        with self._downloaded(info, paths.MANIFEST) as file:
            try:
                return record_files.load(open_store(str(file.parent)), file.name, ExportManifest)
            except Damaged:
                raise self._in_the_way(paths.MANIFEST) from None

    def _checksum(self, info: hub.ModelInfo, path: str) -> str | None:
        """The Hub knows the SHA-256 only of large files, so a small one is downloaded."""
        sibling = next((sibling for sibling in info.siblings or [] if sibling.rfilename == path), None)
        if sibling is None:
            return None
        if sibling.lfs:
            return sibling.lfs.sha256
        with self._downloaded(info, path) as file:
            return sha256_of(file)

    @contextlib.contextmanager
    def _downloaded(self, info: hub.ModelInfo, path: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="vft-") as folder:
            yield Path(self._api.hf_hub_download(self._name, path, revision=info.sha, local_dir=folder))

    def _in_the_way(self, path: str) -> UserError:
        return UserError(
            f"{self._name} has a {path} that is not as a publish left it, so nothing was uploaded; rename or"
            " delete that file on the Hub, or name another repository"
        )


@contextlib.contextmanager
def _explained(repository: str) -> Iterator[None]:
    try:
        yield
    except hub_errors.HFValidationError as error:
        raise UserError(f"{repository} is no valid name for a repository: {first_line(error)}") from error
    except hub_errors.HfHubHTTPError as error:
        raise _refusal(repository, error) from error
    except (httpx2.TransportError, ConnectionError, hub_errors.LocalEntryNotFoundError) as error:
        raise Unavailable(f"cannot reach the Hub for {repository} ({type(error).__name__})") from error
    except (RuntimeError, ValueError) as error:  # So the client reports an upload, and a card, that failed.
        reason = " ".join(str(error).split())[:400]
        raise ExplainedError(f"the Hub did not take the export for {repository}: {reason}") from error


def _refusal(repository: str, error: hub_errors.HfHubHTTPError) -> ExplainedError:
    status = error.response.status_code
    answer = f"the Hub answered {status} for {repository}"
    answer += f" ({error.server_message})" if error.server_message else ""
    if status in {401, 403, 404, 409}:
        return UserError(f"{answer}; give a token that may write to it as HF_TOKEN, or run `hf auth login`")
    if status == 412:
        return Unavailable(f"someone changed {repository} during the upload; publish again")
    return (
        Unavailable(f"{answer}; publish again later") if status == 429 or status >= 500 else UserError(answer)
    )
