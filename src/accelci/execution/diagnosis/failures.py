"""Sorts the errors of a gang's ranks so that the cause comes first, and merges equal ones. Pure."""

import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from accelci.results import EXCEPTIONS, Failure, FailureKind
from accelci.worker.frames import is_machinery
from accelci.worker.protocol import Error

# What a rank says when another has gone.
_PEER_GONE = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Connection was likely closed|Broken pipe"
    r"|remote process exited|ncclRemoteError|communicator was aborted|gloo/transport/.*(Read|Write) error"
    r"|Socket (unexpectedly )?closed|Failed to recv, got 0 bytes",
    re.IGNORECASE,
)
# The last line of a traceback, of pytest's form of one, or of a complaint about the command line.
_CAUSE = re.compile(
    r"^(?:E +|INTERNALERROR> )?(?:ERROR: |\S+: error: |(?=[\w.]*(?:Error|Exception)\b))(.+)", re.MULTILINE
)
# Python raises these for the test's own pipes and sockets. torch never does.
_OWN_CONNECTION = re.compile(r"(in \w+: )?(BrokenPipe|ConnectionReset)Error\b")
_MAX_CAUSES = 8


def in_workspace(path: str, workspace: Path) -> str:
    """The path relative to the workspace, if it is the project's own code; otherwise empty."""
    whole = Path(os.path.normpath(workspace / path))
    if is_machinery(path) or "-packages/" in path or not whole.is_relative_to(workspace):
        return ""
    return str(whole.relative_to(workspace))


def own_line(frames: Sequence[tuple[str, int]], workspace: Path) -> tuple[str, int]:
    """Return the innermost frame in the project's own code. Its path is empty if there is none."""
    own = ((in_workspace(path, workspace), line) for path, line in reversed(frames))
    return next((place for place in own if place[0]), ("", 0))


def death(code: int, at: float) -> Error:
    """Describe a process's end. `code` is negative for a signal."""
    if code >= 0:
        return Error(FailureKind.EXIT, at, f"exited with code {code}")
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    hint = " (often the kernel's answer to running out of memory)" if -code == signal.SIGKILL else ""
    return Error(FailureKind.SIGNAL, at, f"died from {name}{hint}")


def with_printed_cause(failure: Failure, output: str) -> Failure:
    """Add the cause to a bare exit code, if the process printed one."""
    cause = "" if failure.detail else last_cause(output)
    return replace(failure, message=f"{failure.message}: {cause}") if cause else failure


def last_cause(text: str) -> str:
    """Return the last line that names an exception or a wrong command line."""
    causes: list[str] = _CAUSE.findall(click.unstyle(text))
    return causes[-1].strip()[:1000] if causes else ""


def _summary(error: Error) -> str:
    """Return an error's first line, and what follows if that line only introduces it.

    numpy starts with an empty line, and process pools use the first to announce a child's traceback.
    """
    first, *rest = [line.strip() for line in error.message.splitlines() if line.strip()] or [""]
    if not first.endswith(":") or not rest:
        return first
    wraps_another = any(line.startswith("Traceback (most recent call last)") for line in rest)
    return f"{first} {(wraps_another and last_cause(error.detail)) or rest[0]}"


def is_peer_gone(message: str) -> bool:
    """Whether an error only says that another rank has gone."""
    return bool(_PEER_GONE.search(message)) and not _OWN_CONNECTION.match(message)


def fold(errors: Sequence[tuple[int | None, Error]], workspace: Path) -> tuple[Failure, ...]:
    """Merge equal errors, the first cause first. Each comes with its rank, or None if there were no ranks."""
    causes = [(rank, error) for rank, error in errors if not is_peer_gone(error.message)] or errors
    groups: dict[tuple[FailureKind, str, str, int], tuple[Error, set[int]]] = {}
    for rank, error in sorted(causes, key=lambda cause: cause[1].at):
        path, line = own_line(error.frames, workspace)
        _, ranks = groups.setdefault((error.kind, _summary(error), path, line), (error, set()))
        ranks.update([] if rank is None else [rank])
    return tuple(
        Failure(
            kind=kind, ranks=tuple(sorted(ranks)), message=message, detail=error.detail, path=path, line=line
        )
        for number, ((kind, message, path, line), (error, ranks)) in enumerate(groups.items())
        # Policies read the kinds, so the limit must not lose one.
        if number < _MAX_CAUSES or kind not in EXCEPTIONS
    )
