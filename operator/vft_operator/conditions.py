"""The status's conditions. Helm, Flux and other users of kstatus read Ready, Reconciling and Stalled."""

from collections.abc import Mapping
from datetime import datetime

from vft.protocol.status import CHANGES_UNUSED, ENDED, Condition, Phase, Status
from vft.protocol.sweep_status import SweepStatus


def with_conditions(status: Status, now: datetime) -> Status:
    return status.but(conditions=conditions_from(_messages(status), status, now))


def conditions_from(
    messages: Mapping[str, str | None], status: Status | SweepStatus, now: datetime
) -> tuple[Condition, ...]:
    """`messages` has the message of each condition, or None for one that does not hold."""
    before = {condition.type: condition for condition in status.conditions}
    conditions = []
    for kind, message in messages.items():
        holds = message is not None
        old = before.get(kind)
        unchanged = old and (old.status == "True") == holds
        conditions.append(
            Condition(
                type=kind,
                status="True" if holds else "False",
                reason=status.phase,
                message=message or (status.message if kind == "Ready" else ""),
                last_transition_time=old.last_transition_time if old and unchanged else now,
                observed_generation=status.observed_generation,
            )
        )
    return tuple(conditions)


def _messages(status: Status) -> dict[str, str | None]:
    """The message of each condition, or None for one that does not hold.

    A run is ready once its spec has passed a scan, so that those who wait for that need not wait for days.
    """
    phase, plan = status.phase, status.plan
    is_being_checked = plan is None and phase not in {*ENDED, Phase.SUSPENDED}
    holding = {
        **{ending.value: phase is ending for ending in (Phase.SUCCEEDED, Phase.FAILED, Phase.SUSPENDED)},
        "Ready": not is_being_checked and phase is not Phase.FAILED,
        "Reconciling": is_being_checked,
        "Stalled": phase is Phase.FAILED,
    }
    messages = {kind: status.message if holds else None for kind, holds in holding.items()}
    return messages | {CHANGES_UNUSED: plan.unused_changes if plan and phase is Phase.SUCCEEDED else None}
