"""The nodes that no run may use. They are the keys of a ConfigMap, since the operator may not write nodes."""

import logging
import re
from collections.abc import Mapping
from datetime import datetime

from pydantic import AwareDatetime, ValidationError

from vft.common.records import Versioned
from vft_operator import nodes
from vft_operator.api import Api, Body, ForbiddenError, Kind
from vft_operator.config import ObjectName

log = logging.getLogger(__name__)

_NODE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


class Exclusion(Versioned):
    reason: str
    pool: str | None = None
    run: str | None = None
    """The namespace and name of the one that blamed the node."""
    is_certain: bool = True
    ends_with_the_node: bool = False
    """Set for a node that Karpenter removes once it is empty. Its replacement must not be held up."""
    until: AwareDatetime | None = None


Exclusions = Mapping[str, Exclusion]
"""By node."""


def in_force(exclusions: Exclusions | None, now: datetime) -> dict[str, Exclusion]:
    return {node: entry for node, entry in (exclusions or {}).items() if not entry.until or now < entry.until}


def read(api: Api, place: ObjectName) -> Exclusions | None:
    """None if the operator may not, as under a role that our chart did not make."""
    try:
        body = api.get(Kind.CONFIG_MAP, place.namespace, place.name) or {}
    except ForbiddenError:
        return None
    return _exclusions(api, body)


def add(api: Api, place: ObjectName, new: Exclusions, known: Exclusions, now: datetime) -> bool:
    """False if the list is no longer the `known` one, against which the pool's limits were checked.

    It also drops the exclusions that are over.
    """
    data = {node: exclusion.model_dump_json(exclude_none=True) for node, exclusion in new.items()}
    if (body := api.get(Kind.CONFIG_MAP, place.namespace, place.name)) is None:
        is_added = api.create(Kind.CONFIG_MAP, {"metadata": place.to_dict(), "data": data}) is not None
    elif _exclusions(api, body) == known:
        over = (key for key, text in body.get("data", {}).items() if _parsed(text).until)
        dropped = {key: None for key in over if key not in in_force(known, now)}
        is_added = api.patch_if_unchanged(Kind.CONFIG_MAP, body, {"data": dropped | data})
    else:
        is_added = False
    for node, exclusion in new.items() if is_added else ():
        log.warning("Node %s is excluded until %s: %s", node, exclusion.until, exclusion.reason)
    return is_added


def _exclusions(api: Api, body: Body) -> Exclusions:
    """A node's name is in lower case. A key that can name no node would make every Job invalid."""
    listed = {key.lower(): _parsed(text) for key, text in body.get("data", {}).items()}
    return {
        node: exclusion
        for node, exclusion in listed.items()
        if _NODE_NAME.fullmatch(node) and not (exclusion.ends_with_the_node and nodes.is_gone(api, node))
    }


def _parsed(text: str) -> Exclusion:
    try:
        return Exclusion.model_validate_json(text)
    except ValidationError:  # An administrator's own words.
        return Exclusion(reason=text)
