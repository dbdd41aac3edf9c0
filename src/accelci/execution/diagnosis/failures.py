"""Orders and folds the errors of a gang's ranks, so that the cause comes first. Pure."""

import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from accelci.execution.model.messages import Error
from accelci.results import Failure

# What a rank says when another has gone.
_AFTERSHOCK = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Connection was likely closed|Broken pipe"
    r"|remote process exited|ncclRemoteError|communicator was aborted|gloo/transport/.*(Read|Write) error"
    r"|Socket (unexpectedly )?closed|Failed to recv, got 0 bytes",
    re.IGNORECASE,
)
# The last line of a traceback, of pytest's form of one, or of a complaint about the command line.
_CAUSE = re.compile(
    r"^(?:E +|INTERNALERROR> )?(?:ERROR: |\S+: error: |(?=[\w.]*(?:Error|Exception)\b))(.+)", re.MULTILINE
)
_MACHINERY = re.compile(
    r"^<|/(site|dist)-packages/(torch|torch_\w+|_pytest|pytest\w*|pluggy|coverage)[/.]|/accelci/worker/"
    r"|/lib(64)?/python[\d.t]+/(?!site-packages|dist-packages)|/bin/(torchrun|pytest|accelerate|deepspeed)$"
)


def is_machinery(path: str) -> bool:
    """Python's, torch's, pytest's or our own code."""
    return bool(_MACHINERY.search(path))


def in_workspace(path: str, workspace: Path) -> str:
    """The path relative to the workspace, if it is the project's own code; otherwise empty."""
    whole = Path(os.path.normpath(workspace / path))
    if is_machinery(path) or "-packages/" in path or not whole.is_relative_to(workspace):
        return ""
    return str(whole.relative_to(workspace))


def death(code: int, at: float) -> Error:
    if code >= 0:
        return Error(at, f"exited with code {code}")
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    hint = " (often the kernel's answer to running out of memory)" if -code == signal.SIGKILL else ""
    return Error(at, f"died from {name}{hint}")


def with_last_words(failure: Failure, output: str) -> Failure:
    """Adds the cause to a bare exit code, if the process printed one."""
    cause = "" if failure.detail else _last_cause(output)
    return replace(failure, message=f"{failure.message}: {cause}") if cause else failure


def _last_cause(text: str) -> str:
    causes: list[str] = _CAUSE.findall(click.unstyle(text))
    return causes[-1].strip()[:1000] if causes else ""


def _summary(error: Error) -> str:
    """Its first line. numpy leaves that empty, and process pools use it to announce a child's traceback."""
    first, *rest = [line.strip() for line in error.message.splitlines() if line.strip()] or [""]
    if not first.endswith(":") or not rest:
        return first
    wraps_another = any(line.startswith("Traceback (most recent call last)") for line in rest)
    return f"{first} {(wraps_another and _last_cause(error.detail)) or rest[0]}"


def is_aftershock(error: Error) -> bool:
    return bool(_AFTERSHOCK.search(error.message))


def _is_sudden_death(error: Error) -> bool:
    """Peers notice one before the keeper does. An abort, though, is how a watchdog answers others' errors."""
    return error.message.startswith("died from") and "SIGABRT" not in error.message


def fold(errors: Sequence[tuple[int | None, Error]], workspace: Path) -> tuple[Failure, ...]:
    """`errors` pairs each with its rank, or with None if there were no ranks."""
    causes = [(rank, error) for rank, error in errors if not is_aftershock(error)] or errors
    groups: dict[tuple[str, str, int], tuple[Error, set[int]]] = {}
    for rank, error in sorted(causes, key=lambda cause: (not _is_sudden_death(cause[1]), cause[1].at)):
        own = ((in_workspace(path, workspace), line) for path, line in reversed(error.frames))
        path, line = next((place for place in own if place[0]), ("", 0))
        _, ranks = groups.setdefault((_summary(error), path, line), (error, set()))
        ranks.update([] if rank is None else [rank])
    return tuple(
        Failure(ranks=tuple(sorted(ranks)), message=message, detail=error.detail, path=path, line=line)
        for (message, path, line), (error, ranks) in list(groups.items())[:8]
    )
