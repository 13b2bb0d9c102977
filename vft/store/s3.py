import bisect
import collections
import contextlib
import logging
import mimetypes
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import boto3
import botocore.loaders
import botocore.session
import tenacity
from boto3.exceptions import Boto3Error
from botocore import exceptions as aws
from botocore.config import Config
from urllib3.exceptions import HTTPError

from vft.errors import ExplainedError, Unavailable, UserError
from vft.store.base import Entry, Missing, Store, opened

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
            signature_version="s3v4",  # Links would otherwise be signed in a way that AWS has retired.
            connect_timeout=10,
            read_timeout=30,
            max_pool_connections=64,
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
            yield from self._entries(page)
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def stat(self, key: str) -> Entry:
        head = self._ask("read", key, lambda: self._s3.head_object(**self._at(key)))
        size = head["ContentLength"]
        return Entry(key, size, _stamp(head["ETag"], size), head["LastModified"].timestamp())

    def present(self, keys: Iterable[str]) -> set[str]:
        folders = collections.defaultdict(set)
        for key in keys:
            folders[key.rpartition("/")[0]].add(key)
        return {key for folder, wanted in folders.items() for key in self._look_for(folder, wanted)}

    def identity(self, key: str, stamp: str) -> str:
        return stamp

    def read(self, key: str) -> bytes:
        return self._ask("read", key, lambda: self._s3.get_object(**self._at(key))["Body"].read())

    def read_range(self, key: str, stamp: str, offset: int, length: int) -> bytes:
        def get() -> bytes:
            answer = self._s3.get_object(**self._at(key), Range=f"bytes={offset}-{offset + length - 1}")
            content = answer["Body"].read()
            if _stamp(answer["ETag"], answer["ContentRange"].rpartition("/")[2]) != stamp:
                raise self.changed(key)
            return content

        return self._ask("read", key, get)

    def download(self, key: str, target: Path) -> None:
        self._ask("read", key, lambda: self._s3.download_file(**self._at(key), Filename=str(target)))

    def write(self, key: str, data: bytes) -> None:
        kind = mimetypes.guess_type(key)[0] or "application/octet-stream"  # Or a browser would not show it.
        self._ask("write to", "", lambda: self._s3.put_object(**self._at(key), Body=data, ContentType=kind))

    def create(self, key: str, data: bytes | Path) -> bool:
        def put() -> bool:
            try:
                with opened(data) as body:
                    self._s3.put_object(**self._at(key), Body=body, IfNoneMatch="*")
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

    def link(self, key: str, seconds: int) -> str:
        return self._ask(
            "read", key, lambda: self._s3.generate_presigned_url("get_object", self._at(key), seconds)
        )

    def _look_for(self, folder: str, wanted: set[str]) -> Iterator[str]:
        """Starts each page at the next key in doubt, so it needs no more requests than keys or pages."""
        in_order, seen = sorted(wanted), ""
        while (position := bisect.bisect_right(in_order, seen)) < len(in_order):
            after = self._prefix + max(seen, in_order[position][:-1])
            request = partial(self._s3.list_objects_v2, **self._below(folder), StartAfter=after)
            page = self._ask("list", folder, request)
            yield from (entry.key for entry in self._entries(page) if entry.key in wanted)
            if not page.get("IsTruncated"):
                return
            seen = page["Contents"][-1]["Key"].removeprefix(self._prefix)

    def _entries(self, page: Any) -> Iterator[Entry]:
        for item in page.get("Contents", []):
            if not item["Key"].endswith("/"):
                key, size = item["Key"].removeprefix(self._prefix), item["Size"]
                yield Entry(key, size, _stamp(item["ETag"], size), item["LastModified"].timestamp())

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
        if status == 416:  # The range was inside the file when it was listed.
            return self.changed(key)
        if code in _BAD_CREDENTIALS:
            return UserError(f"{cannot}: the store refused the credentials ({code}); {_CREDENTIALS_HINT}")
        if status == 403:
            return UserError(f"{cannot}: access is denied to these credentials")
        failure = Unavailable if status >= 500 or status in {408, 409, 429} or code in _PASSING else UserError
        return failure(f"{cannot}: the store answered {status} {code}")


def _log_first_failure(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 1 and state.outcome:
        log.warning("Waiting for the store: %s", state.outcome.exception())


def _stamp(etag: str, size: object) -> str:
    return "etag:{}:{}".format(etag.strip('"'), size)
