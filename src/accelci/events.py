"""What happens during a job. The terminal and the pytest replay each read this one stream."""

from collections.abc import Callable
from dataclasses import dataclass

from accelci.results import Attempt, Case, Fault, JobResult


@dataclass(slots=True)
class JobStarted:
    """The host's devices are known."""

    result: JobResult


@dataclass(slots=True)
class RoundStarted:
    """The suites run once more, for `--repeat`."""

    number: int
    count: int


@dataclass(slots=True)
class Progress:
    """How many cases have their result, and which tests are running."""

    finished: int
    known: int
    running: list[str]


@dataclass(slots=True)
class StillRunning:
    """A test is slow."""

    suite: str
    name: str
    seconds: float


@dataclass(slots=True)
class TryingAgain:
    """An attempt has ended, and another will follow."""

    suite: str
    name: str
    number: int  # of the attempt that has just ended
    attempt: Attempt


@dataclass(slots=True)
class CaseFinished:
    """A case has its result."""

    case: Case
    finished: int
    known: int
    reports: tuple[str, ...] = ()  # pytest's own, serialised


@dataclass(slots=True)
class FailureExplained:
    """A failed case has been run again, and its `reason` says what that showed."""

    case: Case


@dataclass(slots=True)
class FaultFound:
    """Something is wrong with the host or with accelci."""

    fault: Fault


@dataclass(slots=True)
class WaitingForDevices:
    """Others hold the devices that the job needs."""

    text: str


@dataclass(slots=True)
class Printed:
    """Output that users should see although nothing failed: of `setup`, or a coverage table."""

    title: str
    text: str


@dataclass(slots=True)
class RanksPrinted:
    """Under `-s`: whole lines of the ranks' output, labelled and safe to show."""

    text: str


@dataclass(slots=True)
class TerminalLent:
    """A debugger is about to use the terminal. No event follows until it has finished."""


Event = (
    JobStarted
    | RoundStarted
    | Progress
    | StillRunning
    | TryingAgain
    | CaseFinished
    | FailureExplained
    | FaultFound
    | WaitingForDevices
    | Printed
    | RanksPrinted
    | TerminalLent
)
Listener = Callable[[Event], None]
