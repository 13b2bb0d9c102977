"""Tells the transient failures of S3 from those that someone must act on, and words them."""

import re

from botocore import exceptions as aws

from vft.common.errors import ExplainedError, Unavailable, UserError
from vft.store.base import Missing

CREDENTIALS_HINT = "on a cluster they come from storage.secretName, elsewhere from the AWS_* variables"

_TRANSIENT = re.compile(
    "IncompleteBody|RequestTimeout|IDPCommunicationError"
    # Throttling, which some stores send as a 400 or a 403.
    "|Throttl|SlowDown|TooManyRequests|(Request|Rate|Bandwidth|Qps)Limit|ThroughputExceeded"
)
_FULL = re.compile("Quota|StorageFull|Insufficient(Capacity|Storage)|cap_exceeded")
_BAD_CREDENTIALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}


def status_of(error: aws.ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


def explain(error: aws.ClientError, cannot: str, url: str) -> ExplainedError:
    """Our error for S3's. It quotes the code and not the message, which may repeat the access key."""
    code = error.response.get("Error", {}).get("Code", "")
    status = status_of(error)
    answer = f"{cannot}: the store answered {status} {code}"
    if code == "NoSuchBucket":
        return UserError(f"{cannot}: the bucket {url.split('/')[2]} does not exist")
    if status == 404:
        return Missing(f"{url} does not exist")
    if code == "RequestTimeTooSkewed":  # Another node's clock may be right.
        return ExplainedError(f"{cannot}: this machine's clock is too far from the store's ({code}); set it")
    if code in _BAD_CREDENTIALS:
        return UserError(f"{cannot}: the store refused the credentials ({code}); {CREDENTIALS_HINT}")
    if _TRANSIENT.search(code):
        return Unavailable(answer)
    failure = Unavailable if status in {408, 409, 429} or (status >= 500 and status != 501) else UserError
    if _FULL.search(code):
        return failure(
            f"{cannot}: the store is full or over its quota ({code}); free some space, or raise it"
        )
    if status == 403 and code in {"AccessDenied", "403"}:
        return UserError(f"{cannot}: access is denied to these credentials")
    return failure(answer)
