"""Tells the administrator's webhook that a run or a sweep has ended."""

import asyncio
import logging
from datetime import timedelta
from http import HTTPStatus

import aiohttp

from vft.protocol import names
from vft.protocol.status import Status
from vft.protocol.sweep_status import SweepStatus
from vft_operator.api import Body

log = logging.getLogger(__name__)

URL_VARIABLE = "VFT_WEBHOOK_URL"
TRIED_FOR = timedelta(hours=1)
"""How long a webhook that fails is tried."""

_FIELDS = {
    *("phase", "message", "started_at", "finished_at", "gpu_hours"),
    *("export", "step", "cost", "currency"),  # Only a run has these.
    "leader",  # Only a sweep has this.
}
_SECONDS = 5


def announce(url: str, namespace: str, name: str, status: Status | SweepStatus) -> bool:
    """Whether the webhook has taken it. The URL may hold a token, so it is never logged."""
    kind = names.SWEEP_KIND if isinstance(status, SweepStatus) else names.KIND
    body = {
        # Chat services show this field, and would act on mentions or links in a run's own words.
        "text": f"{kind} {namespace}/{name}: {status.phase}",
        "kind": kind,
        "namespace": namespace,
        "name": name,
        **status.model_dump(mode="json", include=_FIELDS, exclude_none=True),
    }
    try:
        answer = asyncio.run(_post(url, body))
    except (aiohttp.ClientError, TimeoutError) as error:
        log.warning("The webhook was not told of %s/%s: %s", namespace, name, type(error).__name__)
        return False
    if answer >= HTTPStatus.MULTIPLE_CHOICES:
        log.warning("The webhook was not told of %s/%s: it answered %d", namespace, name, answer)
    return answer < HTTPStatus.MULTIPLE_CHOICES


async def _post(url: str, body: Body) -> int:
    """Posts through any proxy that the environment names, and gives the answer's status."""
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_SECONDS), trust_env=True) as session,
        session.post(url, json=body, allow_redirects=False) as response,
    ):
        return response.status
