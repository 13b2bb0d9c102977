import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import boto3
from boto3.exceptions import Boto3Error
from botocore import exceptions as aws
from botocore.config import Config

from vft.errors import ExplainedError, Unavailable, UserError
from vft.store.base import Entry, Missing, Store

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
        config = Config(
            # Pauses between attempts average 10 s at most, so 20 of them outlast two minutes.
            retries={"mode": "standard", "total_max_attempts": 20 if patient else 3},
            connect_timeout=10,
            max_pool_connections=32,
            # Many stores refuse boto3's newer checksums. What we write carries checksums of its own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            self._s3 = boto3.Session().client("s3", endpoint_url=endpoint, region_name=region, config=config)
        except (aws.BotoCoreError, ValueError) as error:
            raise UserError(f"cannot open {url}: {error}") from error
        self._s3.meta.events.register("before-send", lambda **_: on_request())

    def url(self, key: str = "") -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}".rstrip("/")

    def list(self, folder: str = "") -> Iterator[Entry]:
        prefix = self._prefix + (f"{folder}/" if folder else "")
        with self._explained("list", folder):
            for page in self._s3.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=prefix
            ):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):
                        key = item["Key"].removeprefix(self._prefix)
                        yield Entry(key, item["Size"], _identity(item["ETag"], item["Size"]))

    def identity(self, key: str) -> str:
        with self._explained("read", key):
            head = self._s3.head_object(**self._at(key))
        return _identity(head["ETag"], head["ContentLength"])

    def read(self, key: str) -> bytes:
        with self._explained("read", key):
            return self._s3.get_object(**self._at(key))["Body"].read()

    def open(self, key: str) -> BinaryIO:
        def fetch(first: int, last: int) -> bytes:
            with self._explained("read", key):
                return self._s3.get_object(**self._at(key), Range=f"bytes={first}-{last}")["Body"].read()

        with self._explained("read", key):
            size = self._s3.head_object(**self._at(key))["ContentLength"]
        return io.BufferedReader(_RangeReader(fetch, size), buffer_size=1 << 18)

    def download(self, key: str, target: Path) -> None:
        with self._explained("read", key):
            self._s3.download_file(**self._at(key), Filename=str(target))

    def write(self, key: str, data: bytes) -> None:
        with self._explained("write to"):
            self._s3.put_object(**self._at(key), Body=data)

    def create(self, key: str, data: bytes) -> bool:
        with self._explained("write to"):
            try:
                self._s3.put_object(**self._at(key), Body=data, IfNoneMatch="*")
            except aws.ClientError as error:
                if error.response["Error"]["Code"] in {"PreconditionFailed", "ConditionalRequestConflict"}:
                    return False
                raise
        return True

    def upload(self, key: str, source: Path) -> None:
        with self._explained("write to"), source.open("rb") as file:
            self._s3.upload_fileobj(file, **self._at(key))

    def delete(self, key: str) -> None:
        with self._explained("delete", key):
            self._s3.delete_object(**self._at(key))

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    @contextlib.contextmanager
    def _explained(self, action: str, key: str = "") -> Iterator[None]:
        cannot = f"cannot {action} {self.url(key)}"
        try:
            yield
        except aws.ClientError as error:
            raise self._refusal(error, cannot, key) from error
        except (aws.NoCredentialsError, aws.PartialCredentialsError) as error:
            raise UserError(f"{cannot}: there are no S3 credentials; {_CREDENTIALS_HINT}") from error
        except aws.ParamValidationError as error:
            raise UserError(f"{cannot}: {self._bucket!r} is not a valid bucket name") from error
        except (aws.BotoCoreError, Boto3Error) as error:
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
        failure = Unavailable if status >= 500 or status in {408, 429} else UserError
        return failure(f"{cannot}: the store answered {status} {code}")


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
