"""The nodes that no run may use. They are the keys of a ConfigMap, since the operator may not write nodes."""

import logging
from collections.abc import Mapping
from datetime import datetime
from http import HTTPStatus

from pydantic import AwareDatetime, ValidationError

from vft.records import Versioned
from vft_operator.api import Api, ApiError, Kind
from vft_operator.config import ObjectName

log = logging.getLogger(__name__)


class Exclusion(Versioned):
    reason: str
    pool: str | None = None
    run: str | None = None
    """The namespace and name of the one that blamed the node."""
    is_certain: bool = True
    until: AwareDatetime | None = None


Exclusions = Mapping[str, Exclusion]
"""By node."""


def in_force(exclusions: Exclusions | None, now: datetime) -> dict[str, Exclusion]:
    return {node: each for node, each in (exclusions or {}).items() if not each.until or now < each.until}


def read(api: Api, place: ObjectName) -> Exclusions | None:
    """None if the operator may not, as under a role that our chart did not make."""
    try:
        body = api.get(Kind.CONFIG_MAP, place.namespace, place.name) or {}
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return None
    return {node: _parsed(text) for node, text in body.get("data", {}).items()}


def add(api: Api, place: ObjectName, new: Exclusions, known: Exclusions, now: datetime) -> None:
    """Also drops those of the `known` ones whose time is over."""
    data = {node: each.model_dump_json(exclude_none=True) for node, each in new.items()}
    if not api.create(Kind.CONFIG_MAP, {"metadata": place.to_dict(), "data": data}):
        expired = dict.fromkeys(known.keys() - in_force(known, now).keys())
        api.patch(Kind.CONFIG_MAP, place.namespace, place.name, {"data": expired | data})
    for node, each in new.items():
        log.warning("Node %s is excluded until %s: %s", node, each.until, each.reason)


def _parsed(text: str) -> Exclusion:
    try:
        return Exclusion.model_validate_json(text)
    except ValidationError:  # An administrator's own words.
        return Exclusion(reason=text)
