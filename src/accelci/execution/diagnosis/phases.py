"""The trackers for a launch, and for the start and the end of a pytest session."""

import signal
from dataclasses import replace
from pathlib import Path

from accelci.execution.diagnosis.failures import is_peer_gone
from accelci.execution.diagnosis.tracking import PEER_GRACE_SECONDS, MergedOutcome, Tracker
from accelci.results import Failure, FailureKind
from accelci.worker.protocol import (
    Collection,
    DeviceFault,
    Error,
    FixturesEnded,
    Message,
    Reports,
    TeardownFailed,
)

# pytest's exit statuses for a session without failures, and for one without tests.
_CLEAN_STATUSES = (0, 5)
_TESTS_FAILED = 1


class ExitTracker(Tracker):
    """Follows processes that pass by exiting with 0: a launch, `setup`, or the replay."""

    def merge(self, workspace: Path, hang: Failure | None) -> MergedOutcome:
        merged = super().merge(workspace, hang)
        left = tuple(sorted(self.finished - {rank for rank, _ in self._errors}))
        if not left or not self._errors or not all(is_peer_gone(e.message) for _, e in self._errors):
            return merged
        message = "exited with code 0 while other ranks were still talking to it"
        cause = Failure(kind=FailureKind.EXIT, ranks=left, message=message)
        return merged._replace(failures=(cause, *merged.failures))

    def _is_expected_exit(self, rank: int, code: int) -> bool:
        return code == 0


class StartTracker(Tracker):
    """Follows pytest's start, until every rank has said what it collected."""

    def __init__(self, size: int, ranked: bool, start: float, timeout: float) -> None:
        super().__init__(size, ranked, start, timeout)
        self.collections: dict[int, Collection] = {}
        self.device_fault: tuple[int, DeviceFault] | None = None

    @property
    def over(self) -> bool:
        return super().over or self.device_fault is not None

    @property
    def succeeded(self) -> bool:
        return len(self.collections) == self.size and not (
            self._errors or self.aborted or self.needs_cold_start
        )

    @property
    def complaints(self) -> list[str]:
        """Why ranks could not use their devices, or import a file."""
        errors = (problem.error for each in self.collections.values() for problem in each.problems)
        fault = [self.device_fault[1].detail] if self.device_fault else []
        return fault + [error.message for error in errors if error]

    def _note_message(self, rank: int, message: Message) -> bool:
        if isinstance(message, DeviceFault):
            self.device_fault = rank, message
        elif isinstance(message, Collection) and rank not in self.collections:
            self.collections[rank] = message
            self.finished.add(rank)
        else:
            return False
        return True


class ShutdownTracker(Tracker):
    """Follows the end of a pytest session: wide fixtures, session hooks and each process's exit status."""

    def __init__(self, size: int, ranked: bool, timeout: float) -> None:
        """It exists from the session's start, since a wide fixture can end after any test."""
        super().__init__(size, ranked, 0.0, timeout)
        self._statuses: tuple[int, ...] = ()
        self._after_trouble = False
        self._fixtures_ended: set[int] = set()
        self._stuck: set[int] = set()

    @property
    def waiting_for(self) -> set[int]:
        """The ranks that are able to end their session, and have not yet."""
        return set(range(self.size)) - self.finished - self._stuck

    @property
    def hung(self) -> bool:
        return not self.over and bool(self.waiting_for) and not self._errors_that_count()

    @property
    def is_troubled(self) -> bool:
        return self._after_trouble or super().is_troubled

    @property
    def is_complete(self) -> bool:
        """Whether every rank has ended its fixtures, and none was cut off by a peer's exit."""
        return len(self._fixtures_ended) == self.size and self._errors == self._errors_that_count()

    def begin(self, now: float, has_failures: bool) -> None:
        """Note that the ranks have been told to end their session."""
        self.start, self.deadline = now, now + self.timeout
        self._statuses = (*_CLEAN_STATUSES, _TESTS_FAILED) if has_failures else _CLEAN_STATUSES

    def allow_for(self, stuck: set[int], exited: set[int], now: float) -> None:
        """Note that the last test left the ranks out of step.

        `stuck` are still in it, and `exited` have gone.
        """
        self._after_trouble = True
        self._stuck = stuck
        self.finished |= exited
        self._set_deadline(now)

    def _note_message(self, rank: int, message: Message) -> bool:
        match message:
            case TeardownFailed():
                detail = f"{message.error.detail}\n\nThe last test before it was {message.after}."
                self._add_error(rank, replace(message.error, detail=detail))
            case FixturesEnded():
                self._fixtures_ended.add(rank)
                self._stuck.discard(rank)
            case Reports() if self._after_trouble:  # the rest of a test that has its outcome
                errors = (report.error for report in message.reports if report.error)
                self._errors += [(rank, e) for e in errors if e.kind is FailureKind.SHARED_TEARDOWN]
                self._stuck.discard(rank)
            case _:
                return False
        return True

    def _is_expected_exit(self, rank: int, code: int) -> bool:
        if rank in self._fixtures_ended:
            return code in self._statuses
        return self._after_trouble and self.size > 1 and code == -signal.SIGABRT  # as a peer has gone

    def _errors_that_count(self) -> list[tuple[int, Error]]:
        return [(r, e) for r, e in self._errors if not (self._after_trouble and is_peer_gone(e.message))]

    def _set_deadline(self, now: float) -> None:
        if not self._statuses:
            return
        if self.waiting_for and not (self.size > 1 and self.exit_codes and self._errors_that_count()):
            self.deadline = self.start + self.timeout
        else:  # a peer's exit frees a rank that waits for it, with some collective libraries
            self.deadline = min(self.deadline, now + PEER_GRACE_SECONDS)
