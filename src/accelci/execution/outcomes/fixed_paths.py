"""The part of the dispatcher that runs a suite on one gang only, once its processes conflict over a file."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from accelci.execution.diagnosis.causes import FILE_EXISTS, FILE_TROUBLE, first_cause
from accelci.execution.model.work import SuiteRun, Test
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.scheduling.assignments import GangState
from accelci.execution.scheduling.culprits import Ran
from accelci.execution.scheduling.queue import TestQueue
from accelci.results import FAILING, Attempt, FailureKind, Fault
from accelci.worker.changed_paths import CONNECTED, MADE, REMOVED, STARTED_IN, Change, read_changes
from accelci.worker.protocol import Scope

_MAX_FALSE_ALARMS = 3
_OF_FIXTURES = (FailureKind.SETUP, FailureKind.SHARED_TEARDOWN)
_PATH = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s'":,]+)""")


def shows_clash(cause: str, own: Sequence[Change], others: Sequence[Change]) -> bool:
    """Whether other gangs have done to the path in this error just what would cause it."""
    start = next((change for change in own if change.action == STARTED_IN), None)
    if start is None:
        return False
    named = {Path(os.path.normpath(start.path / "".join(found))) for found in _PATH.findall(cause)}

    def paths(action: str, changes: Sequence[Change] = others, since: float = 0) -> set[Path]:
        return {change.path for change in changes if change.action == action and change.time >= since}

    if "database is locked" in cause:
        return any(path.name != ":memory:" for path in paths(CONNECTED) & paths(CONNECTED, own))
    if "Directory not empty" in cause:
        return any(path.parent in named for path in paths(MADE, since=start.time))
    if FILE_EXISTS.search(cause) or "Text file busy" in cause:
        return bool(named & paths(MADE))
    removed = paths(REMOVED, since=start.time)
    return any(not removed.isdisjoint([path, *path.parents]) for path in named)


def _has_clashed(gang: GangState, cause: str) -> bool:
    if (scratch := gang.scratch) is None:
        return False
    others = [
        change
        for folder in scratch.parent.glob("[0-9]*")
        if folder != scratch
        for change in read_changes(folder)
    ]
    return shows_clash(cause, read_changes(scratch), others)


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
        """Whether another gang has done what would explain a failure. `test` is None around the tests."""
        suite = gang.seat.lane.key.suite
        may_rerun = suite.config.find_culprits and self._false_alarms[suite] < _MAX_FALSE_ALARMS
        if not (gang.had_company and may_rerun and (cause := first_cause(attempt, FILE_TROUBLE))):
            return False
        # A second run would break a declared order, and a changed setting is the likelier cause.
        if any(ran.test.chain or ran.changed for ran in gang.history):
            return False
        if not _has_clashed(gang, cause):
            if test is None:  # a test's own result names the key
                self._note_doubt(suite)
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

    def _note_doubt(self, suite: SuiteRun) -> None:
        cause = (
            f"A process of suite '{suite.name}' failed with a file error while the suite's other processes "
            "were running."
        )
        fix = "accelci saw none of them change that path. If they do share it, set `spread: false`."
        self._recorder.fault(Fault(cause=cause, fix=fix))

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
        """Run a gang's tests again with no other gang beside them, so that their teardowns run again too."""
        self.confirm(history[0].test.kind.suite)
        self._queue.repeat([ran.test for ran in history])

    def confirm(self, suite: SuiteRun) -> None:
        """Keep the suite on one gang for the rest of the job."""
        self._confirmed.add(suite)
        self._queue.keep_on_one_gang(suite, True)
        cause = (
            f"The processes of suite '{suite.name}' seem to use the same path, so they now run one at a time."
        )
        fix = (
            "Use pytest's `tmp_path_factory` for it, or set `spread: false` to run them one at a time "
            "from the start."
        )
        self._recorder.fault(Fault(cause=cause, fix=fix))
