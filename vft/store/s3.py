import contextlib
import io
import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import boto3
import botocore.loaders
import botocore.session
import tenacity
from boto3.exceptions import Boto3Error
from botocore import exceptions as aws
from botocore.config import Config
from urllib3.exceptions import HTTPError

from vft.errors import ExplainedError, Unavailable, UserError
from vft.store.base import Entry, Missing, Store

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENT_SECONDS, BRIEF_SECONDS = 600, 20

_API_DESCRIPTIONS = botocore.loaders.create_loader()
"""Shared, since each session would parse megabytes of JSON again."""

_PASSING = {"IncompleteBody", "RequestTimeout", "Throttling"}
_BAD_CREDENTIALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
_CREDENTIALS_HINT = "on a cluster they come from storage.secretName, elsewhere from the AWS_* variables"


class S3Store(Store):
    def __init__(
        self,
        url: str,
        *,
        endpoint: str | None,
        region: str | None,
        patient: bool,
        on_request: Callable[[], None],
    ) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.rstrip('/')}/" if prefix.rstrip("/") else ""
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=tenacity.stop_after_delay(PATIENT_SECONDS if patient else BRIEF_SECONDS),
            wait=tenacity.wait_random_exponential(multiplier=0.25, max=4),
            before_sleep=_log_first_failure,
            reraise=True,
        )
        config = Config(
            # botocore's own retries cover one part of a transfer. They cannot ride out an outage: they
            # draw on a small quota, and do not cover a body that breaks off.
            retries={"mode": "standard", "total_max_attempts": 2},
            connect_timeout=10,
            read_timeout=30,
            max_pool_connections=32,
            # Many stores refuse boto3's newer checksums. What we write carries checksums of its own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        session = botocore.session.Session()
        session.register_component("data_loader", _API_DESCRIPTIONS)
        try:
            self._s3 = boto3.Session(botocore_session=session).client(
                "s3", endpoint_url=endpoint, region_name=region, config=config
            )
        except (aws.BotoCoreError, ValueError) as error:
            raise UserError(f"cannot open {url}: {error}") from error
        self._s3.meta.events.register("before-send", lambda **_: on_request())

    def url(self, key: str = "") -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}".rstrip("/")

    def list(self, folder: str = "") -> Iterator[Entry]:
        query = self._below(folder)
        while True:
            page = self._ask("list", folder, lambda: self._s3.list_objects_v2(**query))
            for item in page.get("Contents", []):
                if not item["Key"].endswith("/"):
                    key = item["Key"].removeprefix(self._prefix)
                    yield Entry(key, item["Size"], _identity(item["ETag"], item["Size"]))
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def identity(self, key: str) -> str:
        head = self._ask("read", key, lambda: self._s3.head_object(**self._at(key)))
        return _identity(head["ETag"], head["ContentLength"])

    def read(self, key: str) -> bytes:
        return self._get(key)

    def open(self, key: str) -> BinaryIO:
        size = self._ask("read", key, lambda: self._s3.head_object(**self._at(key)))["ContentLength"]
        reader = _RangeReader(lambda first, last: self._get(key, Range=f"bytes={first}-{last}"), size)
        return io.BufferedReader(reader, buffer_size=1 << 18)

    def download(self, key: str, target: Path) -> None:
        self._ask("read", key, lambda: self._s3.download_file(**self._at(key), Filename=str(target)))

    def write(self, key: str, data: bytes) -> None:
        self._ask("write to", "", lambda: self._s3.put_object(**self._at(key), Body=data))

    def create(self, key: str, data: bytes) -> bool:
        def put() -> bool:
            try:
                self._s3.put_object(**self._at(key), Body=data, IfNoneMatch="*")
            except aws.ClientError as error:
                if error.response["Error"]["Code"] != "PreconditionFailed":
                    raise
                return False
            return True

        return self._ask("write to", "", put)

    def upload(self, key: str, source: Path) -> None:
        def put() -> None:
            with source.open("rb") as file:
                self._s3.upload_fileobj(file, **self._at(key))

        self._ask("write to", "", put)

    def delete(self, key: str) -> None:
        """One by one: deleting in bulk needs a checksum that many stores refuse."""
        self._ask("delete", key, lambda: self._s3.delete_object(**self._at(key)))

    def discard_unfinished(self, folder: str, chosen: Callable[[str], bool]) -> None:
        # The whole bucket's, because MinIO takes a prefix here for a complete key.
        pages = self._s3.get_paginator("list_multipart_uploads").paginate(Bucket=self._bucket)
        for upload in self._ask("list", folder, lambda: pages.build_full_result().get("Uploads", [])):
            key = upload["Key"].removeprefix(self._prefix)
            if upload["Key"].startswith(self._below(folder)["Prefix"]) and chosen(key):
                abort = partial(self._s3.abort_multipart_upload, **self._at(key), UploadId=upload["UploadId"])
                self._ask("delete", key, abort)

    def _get(self, key: str, **options: Any) -> bytes:
        return self._ask("read", key, lambda: self._s3.get_object(**self._at(key), **options)["Body"].read())

    def _below(self, folder: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Prefix": self._prefix + (f"{folder}/" if folder else "")}

    def _ask(self, action: str, key: str, request: Callable[[], T]) -> T:
        return self._retrying.copy()(self._explained(action, key)(request))

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    @contextlib.contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        cannot = f"cannot {action} {self.url(key)}"
        try:
            yield
        except aws.ClientError as error:
            raise self._refusal(error, cannot, key) from error
        except (aws.NoCredentialsError, aws.PartialCredentialsError) as error:
            raise UserError(f"{cannot}: there are no S3 credentials; {_CREDENTIALS_HINT}") from error
        except aws.ParamValidationError as error:
            raise UserError(f"{cannot}: {self._bucket!r} is not a valid bucket name") from error
        except (aws.BotoCoreError, Boto3Error, HTTPError) as error:
            endpoint = self._s3.meta.endpoint_url
            raise Unavailable(f"{cannot}: no answer from {endpoint} ({type(error).__name__})") from error

    def _refusal(self, error: aws.ClientError, cannot: str, key: str) -> ExplainedError:
        """Quotes the store's code and not its message, which may repeat the access key."""
        code, status = error.response["Error"]["Code"], error.response["ResponseMetadata"]["HTTPStatusCode"]
        if code == "NoSuchBucket":
            return UserError(f"{cannot}: the bucket {self._bucket} does not exist")
        if status == 404:
            return Missing(f"{self.url(key)} does not exist")
        if code in _BAD_CREDENTIALS:
            return UserError(f"{cannot}: the store refused the credentials ({code}); {_CREDENTIALS_HINT}")
        if status == 403:
            return UserError(f"{cannot}: access is denied to these credentials")
        failure = Unavailable if status >= 500 or status in {408, 409, 429} or code in _PASSING else UserError
        return failure(f"{cannot}: the store answered {status} {code}")


def _log_first_failure(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 1 and state.outcome:
        log.warning("Waiting for the store: %s", state.outcome.exception())


def _identity(etag: str, size: int) -> str:
    return "etag:{}:{}".format(etag.strip('"'), size)


class _RangeReader(io.RawIOBase):
    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size, self._position = fetch, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        data = self._fetch(self._position, end - 1) if end > self._position else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
