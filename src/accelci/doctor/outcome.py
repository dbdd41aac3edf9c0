"""How a check ends. A check returns what it has shown, or raises `Skipped` or `InfrastructureError`."""

from enum import Enum

from msgspec import Struct

from accelci.errors import InfrastructureError
from accelci.results import Case, JobResult, Outcome

REPORT_IT = "Run this again with --report FILE, and attach that file to a bug report."


class Status(Enum):
    """How a check ended."""

    OK = "ok"
    FAILED = "failed"
    SKIPPED = "skipped"  # nothing was shown


class CheckResult(Struct, kw_only=True):
    """One check's line."""

    name: str
    status: Status
    message: str  # what was shown, the cause of the failure, or the reason for the skip
    fix: str = ""
    detail: str = ""  # a traceback, or what the ranks printed
    seconds: float = 0.0


class Skipped(Exception):
    """The check cannot be made on this host. The message says why."""


class Failed(InfrastructureError):
    """An assumption does not hold. It adds what the processes said to the cause and the next step."""

    def __init__(self, cause: str, fix: str = REPORT_IT, detail: str = "") -> None:
        super().__init__(f"{cause.rstrip('.')}.", fix)
        self.detail = detail


class Interrupted(BaseException):
    """A signal has stopped the checks."""

    def __init__(self, number: int) -> None:
        self.number = number


def cause_of(case: Case) -> str:
    return next((failure.message for failure in case.failures), case.reason or case.outcome.value)


def detail_of(case: Case) -> str:
    printed = (output.text for attempt in case.attempts for output in attempt.output)
    return "\n".join(filter(None, [*(failure.detail for failure in case.failures), *printed]))


def require_passed(result: JobResult, what: str, fix: str = REPORT_IT) -> None:
    """Raise unless every case of the job has passed. `what` starts the message."""
    for case in result.cases:
        if case.outcome is not Outcome.PASSED:
            raise Failed(f"{what} failed: {cause_of(case)}", fix, detail_of(case))
    if not result.cases:
        raise Failed(f"{what} did not run")
