"""What every wait for a gang's ranks has in common: their errors, a deadline, and one merged outcome."""

import math
import signal
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from accelci.backends.model import Device
from accelci.execution.diagnosis.failures import death, fold
from accelci.results import Attempt, Failure, FailureKind, Outcome
from accelci.worker.protocol import Error, Message, NeedsColdStart, Raised, RankExited

# How long the other ranks get to report their own side of a failure.
PEER_GRACE_SECONDS = 1.0


@dataclass(frozen=True)
class Aborted:
    """The supervisor has given up on the gang: a message was unreadable, or a monitor or crash ended it."""

    outcome: Outcome
    failure: Failure


GangEvent = Message | Aborted


class MergedOutcome(NamedTuple):
    """The one outcome of what all ranks did."""

    outcome: Outcome
    failures: tuple[Failure, ...] = ()
    reason: str = ""
    reports: tuple[str, ...] = ()  # pytest's own, from the rank that decided
    forbids_retry: bool = False  # by pytest-rerunfailures' filters

    def attempt(self, start: float, end: float, devices: Iterable[Device], world_size: int) -> Attempt:
        """Build the attempt with this outcome. `start` and `end` count from the job's start."""
        return Attempt(
            outcome=self.outcome,
            start=round(start, 4),
            duration=round(end - start, 4),
            devices=tuple(device.id for device in devices),
            world_size=world_size,
            failures=self.failures,
        )


def protocol_error(text: str, rank: int | None = None) -> Aborted:
    failure = Failure(
        kind=FailureKind.NO_RESULT,
        ranks=() if rank is None else (rank,),
        message=f"accelci could not follow what the process sent: {text}",
        detail="Look for code that writes to a file descriptor which it did not open.",
    )
    return Aborted(Outcome.FAILED, failure)


class Tracker:
    """Follows the ranks through one phase of their life. It owns their errors and the phase's deadline.

    A rank has finished only once it has said so, and a message that does not belong aborts the phase.
    """

    def __init__(self, size: int, ranked: bool, start: float, timeout: float) -> None:
        self.size = size
        self.ranked = ranked  # accelci started the processes as ranks, so failures name them
        self.start = start
        self.timeout = timeout
        self.deadline = self._limit = start + timeout
        self.finished: set[int] = set()
        self.exit_codes: dict[int, int] = {}
        self.aborted: Aborted | None = None
        self.needs_cold_start: NeedsColdStart | None = None
        self.first_trouble = math.inf  # when a rank first failed, on the host's monotonic clock
        self._errors: list[tuple[int, Error]] = []
        self._raised: set[int] = set()

    @property
    def over(self) -> bool:
        return len(self.finished) == self.size or bool(self.aborted or self.needs_cold_start)

    @property
    def hung(self) -> bool:
        """Whether the ranks hang, with no report from any that explains the wait. Call at the deadline."""
        return not self.over and not self._errors

    @property
    def is_troubled(self) -> bool:
        """Whether a rank has reported something after which the others may well be left waiting."""
        return bool(self._errors)

    @property
    def done_with_calls(self) -> set[int]:
        """The ranks that are alive, and will issue no further collective in this phase."""
        return set()

    def note(self, rank: int, event: GangEvent, now: float) -> None:
        match event:
            case Aborted():
                self.aborted = self.aborted or event
            case NeedsColdStart():
                self.needs_cold_start = event
            case Raised():
                self._raised.add(rank)
                self._add_error(rank, event.error)
            case RankExited():
                self.finished.add(rank)
                self.exit_codes[rank] = event.code
                is_explained = rank in self._raised and event.code >= 0
                if not self._is_expected_exit(rank, event.code) and not is_explained:
                    self.first_trouble = min(self.first_trouble, event.at)
                    self._errors.append((rank, _death(event)))
            case _ if not self._note_message(rank, event):
                text = f"{type(event).__name__} came out of order"
                self.aborted = self.aborted or protocol_error(text, self._label(rank))
        self._set_deadline(now)

    def postpone(self, seconds: float) -> None:
        """Leave this much time out of the phase's duration and its limits."""
        self.start += seconds
        self.deadline += seconds
        self._limit += seconds

    def merge(self, workspace: Path, hang: Failure | None) -> MergedOutcome:
        """Return the outcome. `hang` says where the ranks were, if the phase has run out of time."""
        errors = self._errors_that_count()
        failures = fold([(self._label(rank), error) for rank, error in errors], workspace)
        if self.aborted and self.aborted.failure.kind is FailureKind.DEBUGGER:  # as under --pdb
            return MergedOutcome(self.aborted.outcome, (*failures, self.aborted.failure))
        if self.aborted:
            return MergedOutcome(self.aborted.outcome, (self.aborted.failure, *failures))
        if self.needs_cold_start:  # a phase that can be run again never gets here
            text = (
                f"{self.needs_cold_start.cause}, too late to start it cold. Set `warm: false` for the suite"
            )
            failures += (Failure(kind=FailureKind.NO_RESULT, message=text),)
        if failures:
            return MergedOutcome(Outcome.FAILED, (*failures, hang) if hang else failures)
        return MergedOutcome(Outcome.TIMED_OUT, (hang,)) if hang else MergedOutcome(Outcome.PASSED)

    def _add_error(self, rank: int, error: Error) -> None:
        self.first_trouble = min(self.first_trouble, error.at)
        self._errors.append((rank, error))

    def _note_message(self, rank: int, message: Message) -> bool:
        """Take in one of this phase's own messages. Returns False if it is none."""
        return False

    def _is_expected_exit(self, rank: int, code: int) -> bool:
        return False

    def _errors_that_count(self) -> list[tuple[int, Error]]:
        return self._errors

    def _set_deadline(self, now: float) -> None:
        if self._errors and self.size > 1:
            self.deadline = min(self.deadline, now + PEER_GRACE_SECONDS)

    def _label(self, rank: int) -> int | None:
        return rank if self.ranked else None


def _death(exited: RankExited) -> Error:
    """Describe a rank's exit as an error.

    A death by signal sorts first, since peers notice it sooner than we do. An abort does not, since it often
    follows from a peer's error.
    """
    error = death(exited.code, exited.at)
    return replace(error, at=-math.inf) if exited.code < 0 and exited.code != -signal.SIGABRT else error
