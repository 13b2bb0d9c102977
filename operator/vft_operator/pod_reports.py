"""Reads what a run's pods say. A run may bring its own image, so all of it is bounded in size and time."""

import asyncio
import contextlib
import json
import math
import signal
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import aiohttp

from vft.common.formatting import some_of
from vft.common.records import Record
from vft.protocol import names, stages
from vft.protocol.stages import Outcome, Progress, Verdict
from vft.runs import migration
from vft_operator.api import Body

R = TypeVar("R", bound=Record)

_MOST_BYTES = 16_384
_MOST_CHARACTERS = 2_000
_SECONDS_FOR_ALL_PODS = 2
_PODS_AT_ONCE = 128
_LARGEST_INTEGER = 10**15
_LARGEST_FLOAT = 1e300
"""A larger one may be rounded to infinity, which JSON cannot hold."""


def outcome_of(terminated: Body) -> Outcome:
    """How a container has ended, given its state. Kubernetes bounds the message's size."""
    message = terminated.get("message", "")
    finished = terminated.get("finishedAt")
    ended = datetime.fromisoformat(finished) if finished else datetime.now(UTC)
    if outcome := _parsed(message, Outcome):
        return outcome.but(at=min(outcome.at, ended + timedelta(seconds=1)))  # A kubelet gives whole seconds.
    # The supervisor never got to write, and Kubernetes gives the log's end instead.
    if unknown := migration.settings_refused_in(message):
        return stages.image_is_too_old(some_of(unknown))
    code = terminated["exitCode"]
    how = f"{terminated.get('reason', 'Error')}, exit code {code}"
    last_line = "" if code == 128 + signal.SIGKILL else message.strip().rpartition("\n")[2][:300]
    return Outcome(
        verdict=Verdict.CRASHED,
        message=f"the container ended ({how})" + (f": {last_line}" if last_line else ""),
        at=ended,
    )


def fetch_progress(addresses: Sequence[str], port: int = names.PROGRESS_PORT) -> dict[str, Progress]:
    """The progress of those of the pods at these addresses that answer properly and in time."""
    return asyncio.run(_fetch_all(addresses, port)) if addresses else {}


async def _fetch_all(addresses: Sequence[str], port: int) -> dict[str, Progress]:
    found = {}

    async def fetch(session: aiohttp.ClientSession, address: str) -> None:
        host = f"[{address}]" if ":" in address else address
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with session.get(f"http://{host}:{port}/progress", allow_redirects=False) as response:
                content = b""
                while len(content) <= _MOST_BYTES and (chunk := await response.content.read(_MOST_BYTES)):
                    content += chunk
            if len(content) <= _MOST_BYTES and (progress := _parsed(content, Progress)):
                found[address] = progress

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=_PODS_AT_ONCE, force_close=True),
        timeout=aiohttp.ClientTimeout(total=_SECONDS_FOR_ALL_PODS),
        auto_decompress=False,
    ) as session:
        await asyncio.gather(*(fetch(session, address) for address in addresses))
    return found


def _parsed(text: str | bytes, kind: type[R]) -> R | None:
    """None if it is no such record, or has a number that a status could not hold."""
    try:
        record = kind.model_validate_json(text)
        return kind.model_validate_json(json.dumps(_bounded(record.model_dump(mode="json"))))
    except ValueError:
        return None


def _bounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _bounded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_bounded(item) for item in value]
    if isinstance(value, str):
        return value[:_MOST_CHARACTERS]
    if (isinstance(value, int) and abs(value) > _LARGEST_INTEGER) or (
        isinstance(value, float) and (math.isnan(value) or abs(value) > _LARGEST_FLOAT)
    ):
        raise ValueError("a number is out of range")
    return value
