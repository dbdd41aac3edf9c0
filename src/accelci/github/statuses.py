"""Commit statuses. They also record approvals and which targets are off, since a fork cannot write one."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

if TYPE_CHECKING:
    from accelci.github.client import Client

MAX_DESCRIPTION = 140
EVERY_TARGET = "all targets"  # no target's name holds a space
_OFF = "off"

CommitState = Literal["error", "failure", "pending", "success"]


class CommitStatus(Struct, frozen=True, omit_defaults=True):
    """One line among a commit's checks. A later one with the same context replaces it."""

    context: str
    state: CommitState
    description: str | None = None
    target_url: str | None = None


def read_statuses(client: "Client", commit: str) -> dict[str, CommitStatus]:
    """Return the latest status of each context, by its name in lower case."""
    listed = client.items(f"commits/{commit}/status", CommitStatus, "statuses")
    return {status.context.lower(): status for status in listed}


def write_status(client: "Client", commit: str, status: CommitStatus) -> None:
    client.send("POST", f"statuses/{commit}", msgspec.to_builtins(status))


def record_approval(client: "Client", commit: str, name: str, targets: Iterable[str], approver: str) -> None:
    for target in targets:
        status = CommitStatus(_approval(name) + target, "success", f"Approved by {approver}")
        write_status(client, commit, status)


def approvals(statuses: Mapping[str, CommitStatus], name: str) -> frozenset[str]:
    """Return the approved targets' names in lower case, perhaps with EVERY_TARGET."""
    prefix = _approval(name).lower()
    return frozenset(
        context.removeprefix(prefix)
        for context, status in statuses.items()
        if context.startswith(prefix) and status.state == "success"
    )


def record_switches(client: "Client", commit: str, name: str, off: frozenset[str]) -> bool:
    """Tell a fork's run, which gets no variables, which targets are off. Return whether that has changed."""
    changed = off ^ switched_off(read_statuses(client, commit), name)
    for target in sorted(changed):
        position = _OFF if target in off else "on"
        write_status(client, commit, CommitStatus(_switch(name) + target, "success", position))
    return bool(changed)


def switched_off(statuses: Mapping[str, CommitStatus], name: str) -> frozenset[str]:
    """Return the names, in lower case, of the targets that are recorded as switched off."""
    prefix = _switch(name).lower()
    return frozenset(
        context.removeprefix(prefix)
        for context, status in statuses.items()
        if context.startswith(prefix) and status.description == _OFF
    )


def _switch(name: str) -> str:
    return f"{name} switch / "


def _approval(name: str) -> str:
    return f"{name} approval / "
