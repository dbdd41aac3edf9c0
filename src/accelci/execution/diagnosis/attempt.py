"""One test on one gang: merges what the ranks say into one outcome, and knows when to stop waiting. Pure."""

from collections import Counter
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from accelci.execution.diagnosis.failures import death, fold, is_aftershock
from accelci.execution.model import messages
from accelci.report.text import name_ranks
from accelci.results import Failure, Outcome


class _Grace(Enum):
    """How long the other ranks get, in seconds, once one has reported trouble."""

    PEERS = 1.0  # to report their own side of a failure
    SKIP = 2.0  # more, since taking a slow skip for a split would fail a sound test
    NARROW_XFAIL = 9.0  # a peer may still fail in a way that the mark does not excuse
    TEARDOWN = 10.0


TEARDOWN_SECONDS = _Grace.TEARDOWN.value


class MergedOutcome(NamedTuple):
    outcome: Outcome
    failures: tuple[Failure, ...] = ()
    reason: str = ""
    reports: tuple[str, ...] = ()  # pytest's own, from the rank that decided


class AttemptTracker:
    def __init__(self, size: int, ranked: bool, start: float, timeout: float, ends_by_exit: bool) -> None:
        self.start = start
        self.timeout = timeout
        self.deadline = self._limit = start + timeout
        self.spent = False  # the gang cannot take another test
        self.stop_reason = ""  # why pytest wants no further test to run
        self._size = size
        self.ranked = ranked
        self._ends_by_exit = ends_by_exit
        self._errors: list[tuple[int, messages.Error]] = []
        self._unexpected_passes: list[tuple[int, messages.Error]] = []
        self._skips: dict[int, str] = {}
        self._xfails: dict[int, str] = {}
        self._ran: set[int] = set()
        self._finished: set[int] = set()
        self._past_body: set[int] = set()
        self._grace: _Grace | None = None
        self._died = self._narrow_xfail = self._rerun = False
        self._reports: dict[int, list[str]] = {}

    @property
    def over(self) -> bool:
        return len(self._finished) == self._size

    @property
    def hung(self) -> bool:
        """Asked at the deadline: whether nothing that a rank said explains the wait."""
        return not self.over and self._grace is None

    def is_busy(self, rank: int | None) -> bool:
        return rank not in self._finished

    def note(self, rank: int, message: messages.Message, now: float) -> None:
        match message:
            case messages.Reports():
                for report in message.reports:
                    self._note_report(rank, report)
                if isinstance(message, messages.Asking):
                    self._past_body.add(rank)
                elif isinstance(message, messages.Done):
                    self._finished.add(rank)
                    self.spent |= message.spent
                    self.stop_reason = self.stop_reason or message.stop_reason
            case messages.Raised():
                self._errors.append((rank, message.error))
            case messages.Exited():
                self._finished.add(rank)
                self.spent = True
                explained = self._ends_by_exit and any(rank == failed for failed, _ in self._errors)
                if (message.code or not self._ends_by_exit) and not explained:
                    self._died = True
                    self._errors.append((rank, death(message.code, message.at)))
        # The ranks may now be in different collectives.
        self.spent |= self.ranked and bool(self._errors or self._xfails)
        if (grace := self._due_grace()) is not self._grace:
            self._grace = grace
            slowness = now - self.start if grace in (_Grace.SKIP, _Grace.NARROW_XFAIL) else 0
            self.deadline = min(self._limit, now + grace.value + slowness) if grace else self._limit

    def _due_grace(self) -> _Grace | None:
        if self._size == 1:
            return None
        if self._died or (self._ends_by_exit and self._errors):
            return _Grace.PEERS
        troubles = Counter([*(rank for rank, _ in self._errors), *self._xfails])
        if not troubles:
            return _Grace.SKIP if 0 < len(self._skips) < self._size else None
        if len(troubles) == self._size and len(set(troubles.values())) == 1:
            return None  # all alike, so nobody is left waiting
        if len(self._past_body) == self._size:
            return _Grace.PEERS if self._finished else _Grace.TEARDOWN
        return _Grace.NARROW_XFAIL if self._narrow_xfail and not self._errors else _Grace.PEERS

    def _note_report(self, rank: int, report: messages.Report) -> None:
        if report.serialised:
            self._reports.setdefault(rank, []).append(report.serialised)
        if report.error:
            (self._unexpected_passes if report.outcome == "xpassed" else self._errors).append(
                (rank, report.error)
            )
        elif report.outcome == "xfailed":
            self._xfails[rank] = report.reason
            self._narrow_xfail |= report.narrow
        elif report.outcome == "skipped" and report.when != "teardown":
            self._skips[rank] = report.reason
        elif report.outcome == "rerun":
            self._rerun = True
        elif report.when == "call":
            self._ran.add(rank)

    def finding(self, workspace: Path, hang: Failure | None) -> MergedOutcome:
        # Where xfail has excused the cause, it excuses what the cause did to the others.
        errors = [(r, e) for r, e in self._errors if not (self._xfails and is_aftershock(e))]
        errors = errors or ([] if self._xfails else self._unexpected_passes)
        if errors:
            failures = (
                *self._early_leavers(errors),
                *fold([(self._label(r), e) for r, e in errors], workspace),
            )
            reports = self._own_reports(errors[0][0])
            return MergedOutcome(Outcome.FAILED, (*failures, hang) if hang else failures, reports=reports)
        if hang:
            return MergedOutcome(Outcome.TIMED_OUT, (hang,))
        if self._skips and len(self._skips) < self._size:
            self.spent = True
            return MergedOutcome(Outcome.FAILED, (self._split_skip(),))
        for outcome, reasons in ((Outcome.XFAILED, self._xfails), (Outcome.SKIPPED, self._skips)):
            for rank, reason in reasons.items():
                return MergedOutcome(outcome, reason=reason, reports=self._own_reports(rank))
        if not self._ends_by_exit and len(self._ran) < self._size:
            return MergedOutcome(
                Outcome.SKIPPED, reason="pytest did not call the test", reports=self._own_reports(0)
            )
        return MergedOutcome(Outcome.FLAKY if self._rerun else Outcome.PASSED, reports=self._own_reports(0))

    def _label(self, rank: int) -> int | None:
        return rank if self.ranked else None

    def _own_reports(self, rank: int) -> tuple[str, ...]:
        return tuple(self._reports.get(rank, ()))

    def _early_leavers(self, errors: list[tuple[int, messages.Error]]) -> tuple[Failure, ...]:
        left = tuple(sorted(self._finished - {rank for rank, _ in errors}))
        if not left or not self._ends_by_exit or not all(is_aftershock(error) for _, error in errors):
            return ()
        return (Failure(ranks=left, message="exited with code 0 while other ranks were still talking to it"),)

    def _split_skip(self) -> Failure:
        skipped = sorted(self._skips)
        others = [rank for rank in range(self._size) if rank not in self._skips]
        return Failure(
            ranks=tuple(skipped),
            message=f"skipped ({self._skips[skipped[0]]}), but {name_ranks(others)} did not skip",
            detail="A test must skip on all of its ranks or on none. Make the condition the same on each.",
        )
