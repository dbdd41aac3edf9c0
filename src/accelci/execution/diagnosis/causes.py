"""Finds the error that made an attempt fail, even if only a child process printed it. Pure."""

import re
from collections.abc import Iterator

from accelci.report.text import printable
from accelci.results import EXCEPTIONS, FAILING, Attempt, Failure, FailureKind

# How torch, the vendors' runtimes and libraries, Python and C++ report a lack of memory.
OUT_OF_MEMORY = re.compile(
    r"out[ _]?of[ _]?(device_|host_)?memory|\bMemoryError|ALLOC_FAILED|bad_alloc|can(no|')t allocate memory"
    r"|Unable to allocate \d|allocation failed|Failed to (\w+ )?[cm]?alloc",
    re.IGNORECASE,
)
# What a driver says while it still serves a process that has ended: CANN's EJ0001, and CUDA's exclusive mode.
DRIVER_BUSY = re.compile(r"Failed to initialize the HCCP process|busy or unavailable")
# Signs that a failure or a hang is in a collective library.
COLLECTIVE = re.compile(
    r"(?i:(?<![a-z])([hmnrx]?ccl|cncl)(?![a-z]))|DistBackendError|No backend type associated|distributed_c10d"
)
FILE_EXISTS = re.compile(r"FileExistsError|File exists|already exists")
# What a process sees when another has made, removed or locked its file.
FILE_TROUBLE = re.compile(
    rf"{FILE_EXISTS.pattern}|FileNotFoundError|No such file or directory|Directory not empty|Text file busy"
    r"|database is locked|Parent directory .* does not exist"
)
# An exception that only passes on the exit status of a child process.
CHILD_FAILED = re.compile(
    r"return[ _]?code|exit[ _]?(code|status)|CalledProcessError|ProcessExitedException|ChildFailedError",
    re.IGNORECASE,
)
_RAISED = (*EXCEPTIONS, FailureKind.IMPORT, FailureKind.SHARED_TEARDOWN)
# An exception as pytest or Python prints it, with the line that continues it, or a frame inside torch.
_TRACEBACK_LINE = re.compile(
    r"^E  .*|^(?:\[rank\d+\]: )?[\w.]+(?:Error|Exception): .*\n?.*|/torch/distributed/\w+\.py", re.MULTILINE
)
_TROUBLE = re.compile(r"error|exception|fail|fatal|in use|bad_alloc", re.IGNORECASE)
# Warnings, and what make and pytest add after the real error.
_NO_CAUSE = re.compile(r"(?i:warn)|^\[?W\d* |^make(\[\d+\])?: |^=+ .* =+$|^\d+ (failed|error)")
# torchrun's summary of its ranks' ends starts with this, and says nothing of the cause.
_TORCHRUN_SUMMARY = re.compile(r"^.*failed \(exitcode: ", re.MULTILINE)


def first_cause(attempt: Attempt, pattern: re.Pattern[str]) -> str:
    """Return the line that gives a failed attempt's first cause, if it matches."""
    if attempt.outcome not in FAILING or not attempt.failures:
        return ""
    first = attempt.failures[0]
    cause = first.message
    if first.kind in (FailureKind.EXIT, FailureKind.SIGNAL) or CHILD_FAILED.search(cause):
        rank = min(first.ranks, default=0)
        printed = "".join(part.text for part in attempt.output if part.rank == rank)
        cause = cause if pattern.search(cause) else _last_trouble(printed or first.detail)
    return cause if pattern.search(cause) else ""


def may_be_due_to(attempt: Attempt, pattern: re.Pattern[str]) -> bool:
    """Whether any error of a failed attempt matches. Its source and its other output do not count."""
    printed = "\n".join(part.text for part in attempt.output)
    errors = (text for failure in attempt.failures for text in _errors(failure, printed))
    return attempt.outcome in FAILING and any(map(pattern.search, errors))


def _errors(failure: Failure, printed: str) -> Iterator[str]:
    """Yield the message, the exceptions and stacks behind it, and a failed process's printed errors."""
    yield failure.message
    if failure.kind not in (*_RAISED, FailureKind.EXIT):
        yield failure.detail  # the stacks of a hang or a crash
    text = printable(f"{failure.detail}\n{printed}")
    yield from _TRACEBACK_LINE.findall(text)
    if failure.kind not in _RAISED or CHILD_FAILED.search(failure.message):
        yield from filter(_is_trouble, text.splitlines())


def _is_trouble(line: str) -> bool:
    return bool(_TROUBLE.search(line)) and not _NO_CAUSE.search(line)


def _last_trouble(printed: str) -> str:
    lines = _TORCHRUN_SUMMARY.split(printable(printed))[0].splitlines()
    return next(filter(_is_trouble, reversed(lines)), "")
