"""Merges what the ranks say about one test into one outcome, and knows when to stop waiting."""

from collections import Counter
from enum import Enum
from pathlib import Path

from accelci.execution.diagnosis.failures import fold, is_peer_gone
from accelci.execution.diagnosis.tracking import PEER_GRACE_SECONDS, MergedOutcome, Tracker
from accelci.report.text import name_ranks
from accelci.results import Failure, FailureKind, Outcome
from accelci.worker.protocol import (
    BodyEnded,
    Error,
    Message,
    Report,
    ReportOutcome,
    Reports,
    Scope,
    Synchronising,
    TestEnded,
)
from accelci.worker.started_devices import SYNCHRONISE_SECONDS

_SLOW_PEER_SECONDS = 30.0
_DISAGREEMENT = "A test must skip on all of its ranks or on none. Make the condition the same on each."


class _Grace(Enum):
    """How long the ranks get, in seconds, once there is a reason not to wait for the time-out."""

    PEERS = PEER_GRACE_SECONDS
    TEARDOWN = 10.0
    DEVICES_AFTER_FAILURE = 5.0
    DEVICES = SYNCHRONISE_SECONDS  # for the work that a test has left queued, once every rank has ended it


class AttemptTracker(Tracker):
    """Follows one attempt at one pytest test. It owns each rank's reports."""

    def __init__(self, test: str, size: int, ranked: bool, start: float, timeout: float) -> None:
        super().__init__(size, ranked, start, timeout)
        self.test = test
        self.past_body: set[int] = set()
        self.stop_reason = ""  # why pytest wants no further test to run
        self.endings: dict[int, TestEnded] = {}
        self._synchronising: set[int] = set()
        self._unexpected_passes: list[tuple[int, Error]] = []
        self._rerun_errors: list[tuple[int, Error]] = []  # that a plugin has retried in the same process
        self._skips: dict[int, str] = {}
        self._xfails: dict[int, str] = {}
        self._called: set[int] = set()
        self._reports: dict[int, list[str]] = {}
        self._grace: _Grace | None = None
        self._narrow_xfail = self._has_xfailed_body = self._has_stray_calls = False
        self._forbids_retry = self._awaits_peers = False

    @property
    def hung(self) -> bool:
        return not self.over and self._grace is None and not self._awaits_peers

    @property
    def is_out_of_step(self) -> bool:
        """Whether the ranks may now be in different collectives, or one of their processes has gone."""
        disagree = self.over and any(0 < len(ranks) < self.size for ranks in (self._skips, self._called))
        return (
            self._has_stray_calls
            or bool(self.exit_codes)
            or (self.ranked and bool(self._errors or self._xfails or disagree))
        )

    @property
    def stuck(self) -> set[int]:
        """The ranks that are still in the test's body, in a hung teardown, or waiting for a device."""
        tearing_down = set() if self.hung else self.past_body - self._synchronising
        return set(range(self.size)) - self.finished - tearing_down

    @property
    def must_replace_gang(self) -> bool:
        is_unfit = any(ended.unfit for ended in self.endings.values())
        groups_differ = len({ended.groups for ended in self.endings.values()}) > 1
        return self.is_out_of_step or is_unfit or groups_differ or bool(self.aborted or self.needs_cold_start)

    @property
    def depends_on_peers(self) -> bool:
        """Whether the ranks that are still in the test could yet change an xfail or a skip."""
        is_waiting_for_devices = self._grace in (_Grace.DEVICES, _Grace.DEVICES_AFTER_FAILURE)
        return self.is_troubled and not (
            self.over or self.hung or is_waiting_for_devices or self._errors_that_count()
        )

    @property
    def has_xfailed(self) -> bool:
        return bool(self._xfails)

    @property
    def is_troubled(self) -> bool:
        return bool(self._errors or self._xfails or 0 < len(self._skips) < self.size)

    @property
    def done_with_calls(self) -> set[int]:
        return self.finished | self._synchronising

    @property
    def changed(self) -> tuple[str, ...]:
        """The settings and variables that the test has left changed on any rank."""
        return tuple(dict.fromkeys(change for ended in self.endings.values() for change in ended.changed))

    @property
    def open_scope(self) -> Scope | None:
        """Return the widest scope with a teardown still to come.

        None unless every rank has reported its own.
        """
        scopes = [ended.open_scope for ended in self.endings.values()]
        return max(scopes, key=list(Scope).index) if len(scopes) == self.size else None

    def note_out_of_step(self) -> None:
        """Note that the ranks' collectives no longer pair up."""
        self._has_stray_calls = True

    def await_peers(self, now: float) -> None:
        """Give the remaining ranks more time: all of the test's, if any failure of theirs would count."""
        is_any_excused = self._xfails and not self._narrow_xfail
        self._awaits_peers = True
        self.deadline = (
            min(self._limit, 2 * now - self.start + _SLOW_PEER_SECONDS) if is_any_excused else self._limit
        )

    def _note_message(self, rank: int, message: Message) -> bool:
        if not isinstance(message, Reports) or message.test != self.test or rank in self.finished:
            return False
        if isinstance(message, TestEnded):
            if rank not in self.past_body:
                return False
            self.finished.add(rank)
            self.endings[rank] = message
            self.stop_reason = self.stop_reason or message.stop_reason
        elif isinstance(message, Synchronising):
            self._synchronising.add(rank)
        elif isinstance(message, BodyEnded):
            self.past_body.add(rank)
        for report in message.reports:
            self._note_report(rank, report)
        return True

    def _note_report(self, rank: int, report: Report) -> None:
        if report.serialised:
            self._reports.setdefault(rank, []).append(report.serialised)
        if report.error:
            self._forbids_retry |= report.forbids_retry and not is_peer_gone(report.error.message)
            piles = {ReportOutcome.XPASSED: self._unexpected_passes, ReportOutcome.RERUN: self._rerun_errors}
            if report.outcome in piles:
                piles[report.outcome].append((rank, report.error))
            else:
                self._add_error(rank, report.error)
        elif report.outcome is ReportOutcome.XFAILED:
            self._xfails[rank] = report.reason
            self._narrow_xfail |= report.narrow
            self._has_xfailed_body |= report.when != "teardown"
        elif report.outcome is ReportOutcome.SKIPPED and report.when != "teardown":
            self._skips[rank] = report.reason
        elif report.when == "call":
            self._called.add(rank)

    def _set_deadline(self, now: float) -> None:
        if self._awaits_peers:
            if self._errors_that_count():
                super()._set_deadline(now)
        elif (grace := self._due_grace()) is not self._grace:
            self._grace = grace
            self.deadline = min(self._limit, now + grace.value) if grace else self._limit

    def _due_grace(self) -> _Grace | None:
        if len(self.done_with_calls) == self.size and not self.over:
            return _Grace.DEVICES_AFTER_FAILURE if self.is_troubled else _Grace.DEVICES
        if self.size == 1:
            return None
        if self.exit_codes:
            return _Grace.PEERS
        if not self._errors and not self._xfails:
            return _Grace.PEERS if 0 < len(self._skips) < self.size else None
        troubles = Counter([*(rank for rank, _ in self._errors), *self._xfails])
        if len(troubles) == self.size and len(set(troubles.values())) == 1:
            return None  # all alike, so nobody is left waiting
        return _Grace.TEARDOWN if len(self.past_body) == self.size and not self.finished else _Grace.PEERS

    def _errors_that_count(self) -> list[tuple[int, Error]]:
        if self._xfails:  # an xfail that excuses the cause also excuses the other ranks' resulting errors
            errors = [(rank, error) for rank, error in self._errors if not is_peer_gone(error.message)]
        else:
            errors = self._errors
        return errors or ([] if self._has_xfailed_body else self._unexpected_passes)

    def merge(self, workspace: Path, hang: Failure | None) -> MergedOutcome:
        merged = super().merge(workspace, hang)
        if merged.failures:
            errors = self._errors_that_count()
            reports = self._own_reports(errors[0][0]) if errors else ()
            return merged._replace(reports=reports, forbids_retry=self._forbids_retry)
        if self._skips and len(self._skips) < self.size:
            first = min(self._skips)
            return self._disagreement(set(self._skips), f"skipped ({self._skips[first]})", "did not skip")
        if self._grace is _Grace.DEVICES and not self.over:
            return self._devices_still_busy()
        reruns = fold([(self._label(rank), error) for rank, error in self._rerun_errors], workspace)
        for outcome, reasons in ((Outcome.XFAILED, self._xfails), (Outcome.SKIPPED, self._skips)):
            for rank, reason in reasons.items():
                if reruns:  # a retry that does not pass leaves the failure standing
                    return MergedOutcome(Outcome.FAILED, reruns)
                return MergedOutcome(outcome, reason=reason, reports=self._own_reports(rank))
        if not self._called:
            return MergedOutcome(Outcome.SKIPPED, (), "pytest did not call the test", self._own_reports(0))
        if len(self._called) < self.size:
            return self._disagreement(self._called, "ran the test", "did not call it")
        return MergedOutcome(
            Outcome.FLAKY if reruns else Outcome.PASSED, reruns, reports=self._own_reports(0)
        )

    def _devices_still_busy(self) -> MergedOutcome:
        ranks = tuple(sorted(self._synchronising - self.finished)) if self.ranked else ()
        whose = f"the device of {name_ranks(ranks)}" if ranks else "a device"
        failure = Failure(
            kind=FailureKind.LEFTOVER,
            ranks=ranks,
            message=f"{whose} was still busy long after the test had returned",
            detail="Look for a collective that not every rank has joined, or a kernel that never ends.",
        )
        return MergedOutcome(Outcome.FAILED, (failure,))

    def _own_reports(self, rank: int) -> tuple[str, ...]:
        return tuple(self._reports.get(rank, ()))

    def _disagreement(self, ranks: set[int], did: str, others_did: str) -> MergedOutcome:
        others = [rank for rank in range(self.size) if rank not in ranks]
        failure = Failure(
            kind=FailureKind.DISAGREEMENT,
            ranks=tuple(sorted(ranks)),
            message=f"{did}, but {name_ranks(others)} {others_did}",
            detail=_DISAGREEMENT,
        )
        return MergedOutcome(Outcome.FAILED, (failure,))
