"""The part of the dispatcher that keeps a suite on one gang once its processes clash over a file."""

from collections import Counter
from collections.abc import Sequence

from accelci.execution.diagnosis.causes import FILE_TROUBLE, first_cause
from accelci.execution.model.work import SuiteRun, Test
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.scheduling.assignments import GangState
from accelci.execution.scheduling.culprits import Ran
from accelci.execution.scheduling.queue import TestQueue
from accelci.results import FAILING, Attempt, FailureKind, Fault
from accelci.worker.protocol import Scope

_MAX_FALSE_ALARMS = 3
_OF_FIXTURES = (FailureKind.SETUP, FailureKind.SHARED_TEARDOWN)


class FixedPaths:
    """Recovers from conflicts over files. It owns the tests whose next attempt shows if there was one."""

    def __init__(self, queue: TestQueue, recorder: ResultRecorder) -> None:
        self._queue = queue
        self._recorder = recorder
        self._suspects: dict[SuiteRun, set[tuple[str, str]]] = {}
        self._confirmed: set[SuiteRun] = set()
        self._false_alarms: Counter[SuiteRun] = Counter()
        self._tried: set[tuple[str, str]] = set()

    def may_explain(
        self, gang: GangState, attempt: Attempt, test: Test | None, open_scope: Scope | None
    ) -> bool:
        """Whether a gang beside this one may have caused a failure. `test` is None around the tests."""
        suite = gang.seat.lane.key.suite
        may_rerun = suite.config.find_culprits and self._false_alarms[suite] < _MAX_FALSE_ALARMS
        if not (gang.had_company and may_rerun and first_cause(attempt, FILE_TROUBLE)):
            return False
        # A second run would break a declared order, and a changed setting is the likelier cause.
        if any(ran.test.chain or ran.changed for ran in gang.history):
            return False
        if test is None:
            return True
        is_known = self._recorder.known_failures.reason_for(test.name)
        # With no fixture involved, a pass on the second try could hide a test that is just flaky.
        has_fixture = attempt.failures[0].kind in _OF_FIXTURES or {gang.open_scope, open_scope} - {
            Scope.NONE,
            None,
        }
        return bool(has_fixture) and not (test.prelude or test.chain or is_known or test.key in self._tried)

    def suspect(self, test: Test) -> None:
        """Keep the test's suite on one gang, at least until the test has run again."""
        self._tried.add(test.key)
        self._suspects.setdefault(test.kind.suite, set()).add(test.key)
        self._queue.keep_on_one_gang(test.kind.suite, True)

    def note_attempt(self, test: Test, attempt: Attempt) -> None:
        suite = test.kind.suite
        suspects = self._suspects.get(suite, set())
        if test.prelude or test.key not in suspects:
            return
        suspects.remove(test.key)
        if attempt.outcome not in FAILING:
            self.confirm(suite)
        elif not suspects and suite not in self._confirmed:
            self._false_alarms[suite] += 1
            self._queue.keep_on_one_gang(suite, False)

    def end_session_again(self, history: Sequence[Ran]) -> None:
        """Run a gang's tests again with no other gang beside them, for the teardowns that follow them."""
        self.confirm(history[0].test.kind.suite)
        self._queue.repeat([ran.test for ran in history])

    def confirm(self, suite: SuiteRun) -> None:
        """Keep the suite on one gang for the rest of the job."""
        self._confirmed.add(suite)
        self._queue.keep_on_one_gang(suite, True)
        cause = (
            f"The processes of suite '{suite.name}' seem to use the same path, so they now run one at a time."
        )
        fix = "Use pytest's `tmp_path_factory` for it, or spare the first try with `spread: false`."
        self._recorder.fault(Fault(cause=cause, fix=fix))
