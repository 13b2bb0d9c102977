"""A store in S3."""

import bisect
import contextlib
import copy
import functools
import math
import mimetypes
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
import botocore.loaders
import botocore.session
from botocore import exceptions as aws
from botocore.config import Config
from urllib3.exceptions import HTTPError

from vft.common.errors import ExplainedError, Stale, Unavailable, UserError
from vft.common.grouping import grouped
from vft.common.pod_environment import ADDRESS_VARIABLE
from vft.common.prefetch import prefetched
from vft.common.retry import retried
from vft.spec import Storage
from vft.store.base import Entry, Missing, Store, opened
from vft.store.s3_errors import CREDENTIALS_HINT, explain, status_of

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")

_API_DESCRIPTIONS = botocore.loaders.create_loader()
"""Shared, since each session would parse megabytes of JSON again."""

_PART_BYTES = 8 << 20
_PARTS_AT_ONCE = 10
_MOST_PARTS = 10_000


class S3Store(Store):
    """Files under a prefix.

    A large one moves in parts that are retried singly, so an outage costs no progress.
    """

    def __init__(self, url: str, storage: Storage, *, patient: bool, on_request: Callable[[], None]) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.rstrip('/')}/" if prefix.rstrip("/") else ""
        self._storage = storage
        self._patient = patient
        self._on_request = on_request
        if "@" in self._bucket or (":" in self._bucket and "@" in url):
            raise UserError(f"{url} has credentials in it, and must not; {CREDENTIALS_HINT}")

    @functools.cached_property
    def _s3(self) -> "S3Client":
        """The client. The first request makes it, so that its retries cover an agent for credentials."""
        style = self._storage.addressing_style
        config = Config(
            # botocore's own retries cannot ride out an outage: they draw on a small quota, and do not
            # cover a body that breaks off.
            retries={"mode": "standard", "total_max_attempts": 2},
            signature_version="s3v4",  # Links would otherwise be signed in a way that AWS has retired.
            s3={"addressing_style": style} if style else None,
            connect_timeout=10,
            read_timeout=30,
            max_pool_connections=64,
            # Many stores refuse boto3's newer checksums. What we write carries checksums of its own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        session = botocore.session.Session()
        session.register_component("data_loader", _API_DESCRIPTIONS)
        self._on_request()
        try:
            if session.get_credentials() is None:  # A client would keep that answer for good.
                raise aws.NoCredentialsError
            client = boto3.Session(botocore_session=session).client(
                "s3", endpoint_url=self._storage.endpoint, region_name=self._storage.region, config=config
            )
        except (aws.CredentialRetrievalError, aws.NoCredentialsError, aws.PartialCredentialsError):
            raise
        except (aws.BotoCoreError, ValueError) as error:
            problem = (
                "the endpoint is no http:// or https:// URL" if "Invalid endpoint" in str(error) else error
            )
            raise UserError(f"cannot open {self.url()}: {problem}") from None
        client.meta.events.register("before-send", lambda **_: self._on_request())
        return client

    def url(self, key: str = "") -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}".rstrip("/")

    def within(self, folder: str) -> "S3Store":
        inner = copy.copy(self)  # With the client, once a request has made it.
        inner._prefix = self._below(folder)["Prefix"]
        return inner

    def list(self, folder: str = "") -> Iterator[Entry]:
        start: dict[str, str] | None = {}
        while start is not None:
            page, start = self._page(folder, start)
            yield from self._entries(page)

    def folders(self, folder: str = "") -> Iterator[str]:
        def prefixes() -> Any:
            pages = self._s3.get_paginator("list_objects_v2").paginate(**self._below(folder), Delimiter="/")
            return pages.build_full_result().get("CommonPrefixes", [])

        found = self._request("list", folder, prefixes)
        return (folder["Prefix"].removeprefix(self._prefix).removesuffix("/") for folder in found)

    def stat(self, key: str) -> Entry:
        head = self._head(key)
        size = head["ContentLength"]
        return Entry(key, size, _stamp(head["ETag"], size), head["LastModified"].timestamp())

    def present(self, keys: Iterable[str]) -> set[str]:
        folders = grouped(keys, lambda key: key.rpartition("/")[0])
        return {key for folder, wanted in folders.items() for key in self._look_for(folder, set(wanted))}

    def identity(self, key: str, stamp: str) -> str:
        return stamp

    def read(self, key: str) -> bytes:
        return self._request("read", key, lambda: self._s3.get_object(**self._at(key))["Body"].read())

    def read_range(self, key: str, stamp: str, offset: int, length: int) -> bytes:
        def get() -> bytes:
            answer = self._s3.get_object(**self._at(key), Range=f"bytes={offset}-{offset + length - 1}")
            content = answer["Body"].read()
            if _stamp(answer["ETag"], answer["ContentRange"].rpartition("/")[2]) != stamp:
                raise self.changed(key)
            return content

        return self._request("read", key, get)

    def download(self, key: str, target: Path) -> None:
        try:
            self._download_in_parts(key, target)
        except Stale:  # It was replaced meanwhile.
            self._download_in_parts(key, target)

    def write(self, key: str, data: bytes) -> None:
        kind = mimetypes.guess_type(key)[0] or "application/octet-stream"  # Or a browser would not show it.
        self._request(
            "write to", "", lambda: self._s3.put_object(**self._at(key), Body=data, ContentType=kind)
        )

    def create(self, key: str, data: bytes | Path) -> bool:
        def put() -> bool:
            try:
                with opened(data) as body:
                    self._s3.put_object(**self._at(key), Body=body, IfNoneMatch="*")
            except aws.ClientError as error:
                if status_of(error) != 412:
                    raise
                return False
            return True

        return self._request("write to", "", put)

    def upload(self, key: str, source: Path) -> None:
        if source.stat().st_size <= _PART_BYTES:
            self.write(key, source.read_bytes())
            return
        mark = {"upload": uuid.uuid4().hex}
        for _ in range(2):
            with contextlib.suppress(Missing):
                self._upload_in_parts(key, source, mark)
                return
            # The store no longer knows the upload. It may have completed it, and its answer been lost.
            with contextlib.suppress(Missing):
                if mark["upload"] in self._head(key)["Metadata"].values():
                    return
        raise Unavailable(f"cannot write to {self.url(key)}: the store has twice lost the upload")

    def copy_from(self, source: Store, key: str) -> None:
        """Within S3 the store copies by itself, so a checkpoint needs no disk here."""
        if not isinstance(source, S3Store) or source._storage != self._storage:
            return super().copy_from(source, key)
        origin: Any = source._at(key)
        return self._request("write to", "", lambda: self._s3.copy(origin, **self._at(key)))

    def delete(self, key: str) -> None:
        """Deletes one file. Deleting in bulk needs a checksum that many stores refuse."""
        with contextlib.suppress(Missing):  # As Google's store answers.
            self._request("delete", key, lambda: self._s3.delete_object(**self._at(key)))

    def discard_unfinished(self, folder: str, chosen: Callable[[str], bool]) -> None:
        # The whole bucket's, because MinIO takes a prefix here for a complete key.
        def every_upload() -> Any:
            pages = self._s3.get_paginator("list_multipart_uploads").paginate(Bucket=self._bucket)
            return pages.build_full_result().get("Uploads", [])

        for upload in self._request("list", folder, every_upload):
            key = upload["Key"].removeprefix(self._prefix)
            if upload["Key"].startswith(self._below(folder)["Prefix"]) and chosen(key):
                abort = partial(self._s3.abort_multipart_upload, **self._at(key), UploadId=upload["UploadId"])
                with contextlib.suppress(Missing):
                    self._request("delete", key, abort)

    def link(self, key: str, seconds: int) -> str:
        return self._request(
            "read", key, lambda: self._s3.generate_presigned_url("get_object", self._at(key), seconds)
        )

    def _head(self, key: str) -> Any:
        def head() -> Any:
            try:
                return self._s3.head_object(**self._at(key))
            except aws.ClientError as error:
                if status_of(error) not in {400, 403}:
                    raise
            # The answer to a HEAD has no body to say why, and that to a GET has.
            answer = self._s3.get_object(**self._at(key))
            answer["Body"].close()
            return answer

        return self._request("read", key, head)

    def _download_in_parts(self, key: str, target: Path) -> None:
        entry = self.stat(key)
        read = partial(self.read_range, key, entry.stamp, length=_PART_BYTES)
        with target.open("wb") as file:
            file.writelines(prefetched(read, range(0, entry.size, _PART_BYTES), ahead=_PARTS_AT_ONCE))

    def _upload_in_parts(self, key: str, source: Path, metadata: dict[str, str]) -> None:
        request = partial(self._request, "write to", "")
        size = source.stat().st_size
        length = max(_PART_BYTES, math.ceil(size / _MOST_PARTS))
        begun = request(lambda: self._s3.create_multipart_upload(**self._at(key), Metadata=metadata))
        upload: dict[str, Any] = self._at(key) | {"UploadId": begun["UploadId"]}

        def send(number: int) -> Any:
            with source.open("rb") as file:
                file.seek((number - 1) * length)
                content = file.read(length)
            answer = request(lambda: self._s3.upload_part(**upload, PartNumber=number, Body=content))
            return {"PartNumber": number, "ETag": answer["ETag"]}

        try:
            parts = [*prefetched(send, range(1, math.ceil(size / length) + 1), ahead=_PARTS_AT_ONCE)]
            request(lambda: self._s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts}))
        except ExplainedError:
            with contextlib.suppress(aws.BotoCoreError, aws.ClientError):
                self._s3.abort_multipart_upload(**upload)
            raise

    def _page(self, folder: str, start: dict[str, str]) -> tuple[Any, dict[str, str] | None]:
        """One page of a listing, and where the next one starts if there is one."""
        page = self._request("list", folder, lambda: self._s3.list_objects_v2(**self._below(folder), **start))  # type: ignore[arg-type]
        if not page.get("IsTruncated"):
            return page, None
        if token := page.get("NextContinuationToken"):
            return page, {"ContinuationToken": token}
        last = max((item["Key"] for item in page.get("Contents", [])), default="")
        if last <= start.get("StartAfter", ""):
            raise Unavailable(f"cannot list {self.url(folder)}: the store gives no way to its next page")
        return page, {"StartAfter": last}

    def _look_for(self, folder: str, wanted: set[str]) -> Iterator[str]:
        """Yields the wanted keys that exist.

        Each page starts at the next key in doubt, so it needs no more requests than keys or pages.
        """
        in_order = sorted(wanted)
        seen = ""
        while (position := bisect.bisect_right(in_order, seen)) < len(in_order):
            page, more = self._page(folder, {"StartAfter": self._prefix + max(seen, in_order[position][:-1])})
            while more and not page.get("Contents"):  # As when all its keys have been deleted.
                page, more = self._page(folder, more)
            yield from (entry.key for entry in self._entries(page) if entry.key in wanted)
            if more is None:
                return
            seen = page["Contents"][-1]["Key"].removeprefix(self._prefix)

    def _entries(self, page: Any) -> Iterator[Entry]:
        for item in page.get("Contents", []):
            if not item["Key"].endswith("/"):
                key = item["Key"].removeprefix(self._prefix)
                size = item["Size"]
                yield Entry(key, size, _stamp(item["ETag"], size), item["LastModified"].timestamp())

    def _below(self, folder: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Prefix": self._prefix + (f"{folder}/" if folder else "")}

    def _request(self, action: str, key: str, request: Callable[[], T]) -> T:
        return retried(self._explained(action, key)(request), service="the store", patient=self._patient)

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    @contextlib.contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        cannot = f"cannot {action} {self.url(key)}"
        try:
            yield
        except aws.ClientError as error:
            if status_of(error) == 416:  # The range was inside the file when it was listed.
                raise self.changed(key) from error
            raise explain(error, cannot, self.url(key)) from error
        except aws.CredentialRetrievalError as error:  # Its text may hold the agent's answer.
            raise Unavailable(f"{cannot}: the agent that hands out S3 credentials gave none") from error
        except (aws.NoCredentialsError, aws.PartialCredentialsError) as error:
            # In a pod, a metadata service that is away looks the same. The scan asks first, impatiently.
            failure = Unavailable if self._patient and ADDRESS_VARIABLE in os.environ else UserError
            raise failure(f"{cannot}: there are no S3 credentials; {CREDENTIALS_HINT}") from error
        except aws.ParamValidationError as error:
            raise UserError(f"{cannot}: {self._bucket!r} is not a valid bucket name") from error
        except (aws.BotoCoreError, HTTPError) as error:
            endpoint = self._s3.meta.endpoint_url
            raise Unavailable(f"{cannot}: no answer from {endpoint} ({type(error).__name__})") from error


def _stamp(etag: str, size: object) -> str:
    return "etag:{}:{}".format(etag.strip('"'), size)
