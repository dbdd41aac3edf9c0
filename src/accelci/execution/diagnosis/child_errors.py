"""Moves a failure from a launcher's line to the line at which the process that it started failed. Pure."""

import re
import signal
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
from msgspec.structs import replace

from accelci.execution.diagnosis.causes import CHILD_FAILED
from accelci.execution.diagnosis.failures import death, is_peer_gone, own_line
from accelci.results import EXCEPTIONS, Attempt, Failure, FailureKind
from accelci.worker.protocol import Uncaught

_PREFIXES = re.compile(r"^(?:E {3,7})?(?: *\[rank\d+\]: )?", re.MULTILINE)  # pytest's and torch's
_TRACEBACK = re.compile(
    r'Traceback \(most recent call last\):\n(?P<frames>(?: *File ".*\n(?: {4,}.*\n)*)+) *(?P<error>.*)'
)
_FRAME = re.compile(r'^ *File "(.*)", line (\d+)', re.MULTILINE)
_CHAINED = re.compile(r"(another exception occurred|the following exception):[E\s]*\Z")
_CAPTURED = re.compile(r"\n\nCaptured \w+ \w+:\n")  # the sections that follow pytest's traceback
_FAILING_LINES = re.compile(r"^[>E] .*|^ +assert .*", re.MULTILINE)
# `multiprocessing.Process` prints its traceback itself, under this heading.
_PROCESS_HEADING = re.compile(r"^Process [^\s:][^\n]*:\n(?=Traceback)", re.MULTILINE)
_KILLED = death(-signal.SIGKILL, 0).message


class _ChildError(NamedTuple):
    """The exception that ended a process which the test or command has started."""

    message: str
    frames: Sequence[tuple[str, int]]
    rank: int | None = None
    traceback: str = ""  # unless the failure or the output shows it already


def with_child_errors(attempt: Attempt, uncaught: Sequence[Uncaught], workspace: Path) -> Attempt:
    """Point each failure at the line where a child process failed, if one did.

    `uncaught` are the exceptions that ended the gang's processes during the attempt, in order.
    """
    printed = click.unstyle("\n".join(part.text for part in attempt.output))
    failures = tuple(_located(failure, uncaught, printed, workspace) for failure in attempt.failures)
    return replace(attempt, failures=failures)


def _located(failure: Failure, uncaught: Sequence[Uncaught], printed: str, workspace: Path) -> Failure:
    is_killed = failure.kind is FailureKind.SIGNAL and failure.message == _KILLED
    if is_killed or is_peer_gone(failure.message):  # Lightning kills rank 0 once another rank has failed
        candidates = list(_recorded(each for each in uncaught if each.rank is not None))
    elif failure.kind in EXCEPTIONS or (failure.kind is FailureKind.EXIT and not failure.detail):
        candidates = _embedded(failure.detail)
        if failure.kind is FailureKind.EXIT or _is_about_a_child(failure.message, failure.detail):
            candidates += [*_recorded(uncaught), *_of_processes(printed)]
    else:
        return failure
    for child in candidates:
        path, line = own_line(child.frames, workspace)
        if not path or is_peer_gone(child.message) or CHILD_FAILED.search(child.message):
            continue
        cause = child.message if child.rank is None else f"rank {child.rank}: {child.message}"
        detail = "\n\n".join(filter(None, [failure.detail, child.traceback]))
        failure = replace(failure, path=path, line=line, detail=detail)
        if is_killed:
            message = f"{cause} (its launcher then killed the other ranks)"
            return replace(failure, kind=FailureKind.ERROR, ranks=(), message=message)
        is_named = child.message in failure.message
        return failure if is_named else replace(failure, message=f"{failure.message.rstrip('.:')}: {cause}")
    return failure


def _is_about_a_child(message: str, detail: str) -> bool:
    lines = _FAILING_LINES.findall(_CAPTURED.split(detail)[0])
    return any(map(CHILD_FAILED.search, [message, *lines]))


def _from_text(traceback: re.Match[str]) -> _ChildError:
    frames = [(path, int(line)) for path, line in _FRAME.findall(traceback["frames"])]
    return _ChildError(traceback["error"].strip()[:1000], frames)


def _embedded(detail: str) -> list[_ChildError]:
    """Return the tracebacks inside an exception's message, where launchers and pools put a child's."""
    text = _PREFIXES.sub("", _CAPTURED.split(detail)[0])
    found: list[_ChildError] = []
    is_embedded, end = False, 0
    for traceback in _TRACEBACK.finditer(text):
        between, end = text[end : traceback.start()], traceback.end()
        if not _CHAINED.search(between):
            is_embedded = bool(between.strip())
        elif is_embedded := is_embedded and '"""' not in between:  # a pool's quotation ends there
            found.pop()  # the last of a chain is the one that ended the process
        if is_embedded:
            found.append(_from_text(traceback))
    return found


def _recorded(uncaught: Iterable[Uncaught]) -> Iterator[_ChildError]:
    """Yield the recorded errors, the likeliest cause first.

    That is the first rank to fail. Of other processes the last comes first, since an earlier one may have
    been meant to fail.
    """
    for each in sorted(uncaught, key=lambda e: (1, -e.error.at) if e.rank is None else (0, e.error.at)):
        error = each.error
        yield from (child._replace(traceback=error.detail) for child in _embedded(error.detail))
        if not _is_about_a_child(error.message, error.detail):
            yield _ChildError(error.message.partition("\n")[0], error.frames, each.rank, error.detail)


def _of_processes(printed: str) -> Iterator[_ChildError]:
    for section in _PROCESS_HEADING.split(printed)[1:]:
        yield from _embedded(f"Process:\n{section}")[:1]
