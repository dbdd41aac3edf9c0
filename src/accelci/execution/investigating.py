"""The part of the dispatcher that reruns failed tests at the end, to find which earlier test is to blame."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from accelci.execution.debug import log
from accelci.execution.diagnosis.port_conflicts import is_port_conflict
from accelci.execution.model.work import GangKind, Reruns, Role, Test
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.scheduling.culprits import Conclusion, Ran, Search, search
from accelci.execution.scheduling.queue import TestQueue
from accelci.results import FAILING, Attempt, Case, FailureKind, Fault, Outcome

# The budget is all the job's devices for this long, or for this share of the time that its tests took.
_MIN_BUDGET_SECONDS = 30.0
_BUDGET_SHARE = 0.1
_MAX_FAILURES = 20
_MIN_TIMEOUT_SECONDS = 10.0
# No earlier test explains these, or a rerun cannot repeat them.
_NOT_INVESTIGATED = (
    FailureKind.NOT_STARTED,
    FailureKind.IMPORT,
    FailureKind.DEBUGGER,
    FailureKind.NO_RESULT,
    FailureKind.SHARED_TEARDOWN,
)


@dataclass
class _Inquiry:
    """The search for one failure's culprit, and the run that it is waiting for."""

    case: Case
    test: Test
    search: Search
    reserved: float = 0.0  # the device-seconds that this run is expected to take
    failed: bool | None = None


class Investigator:
    """Runs the searches for the dispatcher, its only caller. It owns them, and the budget of device time."""

    def __init__(self, queue: TestQueue, recorder: ResultRecorder) -> None:
        self._queue = queue
        self._recorder = recorder
        self._waiting: list[_Inquiry] = []
        self._running: dict[int, _Inquiry] = {}  # by `GangKind.experiment`
        self._numbers = itertools.count(1)
        self._budget = 0.0

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def note_failure(self, case: Case, test: Test, earlier: Sequence[Ran], had_company: bool = False) -> None:
        """Take note of a test that has failed in a process which ran `earlier` before it."""
        is_explained = any(failure.kind in _NOT_INVESTIGATED for failure in case.failures)
        # Unmarked tests may have been written for one process at a time.
        if had_company := had_company and test.kind.role is Role.PYTEST_SINGLE:
            test = replace(test, kind=test.kind._replace(alone=True))
        # Tests that depend on others by declaration must not run out of order.
        if (
            not (earlier or had_company)
            or is_explained
            or test.is_dependency
            or not test.kind.suite.config.find_culprits
        ):
            return
        if len(self._waiting) < _MAX_FAILURES:
            self._waiting.append(_Inquiry(case, test, search(earlier, had_company)))
        else:
            self._note_unchecked()

    def start(self, job_seconds: float, devices: int) -> None:
        self._budget = devices * max(_MIN_BUDGET_SECONDS, _BUDGET_SHARE * job_seconds)
        inquiries, self._waiting = self._waiting, []
        for inquiry in inquiries:
            self._advance(inquiry)

    def note_attempt(self, test: Test, attempt: Attempt) -> None:
        inquiry = self._running[test.kind.experiment]
        if test.name != inquiry.test.name or is_port_conflict(attempt):
            return
        if attempt.outcome is inquiry.case.outcome or attempt.outcome is Outcome.FAILED:
            inquiry.failed = True
        elif attempt.outcome not in FAILING | {Outcome.INFRASTRUCTURE, Outcome.NOT_RUN}:
            inquiry.failed = False

    def run_ended(self, experiment: int, device_seconds: float) -> None:
        inquiry = self._running.pop(experiment)
        self._budget += inquiry.reserved - device_seconds
        self._advance(inquiry)

    def give_up(self) -> None:
        """Start no further run."""
        self._budget = -math.inf

    def _advance(self, inquiry: _Inquiry) -> None:
        """Tell the search how its last run ended, and queue the next that the budget allows."""
        try:
            before = inquiry.search.send(inquiry.failed)
            while (cost := self._cost(inquiry, before)) > self._budget:
                self._note_unchecked()
                before = inquiry.search.send(None)
        except StopIteration as end:
            self._conclude(inquiry, end.value)
            return
        inquiry.reserved, inquiry.failed = cost, None
        self._budget -= cost
        kind = inquiry.test.kind._replace(fresh=True, experiment=next(self._numbers))
        self._running[kind.experiment] = inquiry
        runs = [*before, Ran(inquiry.test, inquiry.case.duration)]
        log.debug("%r runs again after %d test(s)", inquiry.test, len(before))
        self._queue.add_unit([_again(ran, kind) for ran in runs])

    @staticmethod
    def _cost(inquiry: _Inquiry, before: Sequence[Ran]) -> float:
        return (inquiry.case.duration + sum(ran.seconds for ran in before)) * inquiry.test.kind.nproc

    def _conclude(self, inquiry: _Inquiry, conclusion: Conclusion) -> None:
        if conclusion.text:
            self._recorder.explain(inquiry.case, conclusion.text, [ran.test.name for ran in conclusion.needs])

    def _note_unchecked(self) -> None:
        cause = "There was not enough device time to check whether an earlier test caused each failure."
        self._recorder.fault(Fault(cause=cause, fix="To check a failed test, run it alone with --test."))


def _again(ran: Ran, kind: GangKind) -> Test:
    """Return a test as an experiment runs it: with no result, and little more time than it took."""
    timeout = min(ran.test.timeout, _MIN_TIMEOUT_SECONDS + 2 * ran.seconds)
    return replace(ran.test, kind=kind, timeout=timeout, reruns=Reruns(), chain="", prelude=True)
