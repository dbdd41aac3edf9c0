"""The part of the dispatcher that turns each attempt into a result, a retry, or a move to another device."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from accelci.execution.debug import log
from accelci.execution.diagnosis.causes import COLLECTIVE, may_be_due_to
from accelci.execution.investigating import Investigator
from accelci.execution.model.choices import Choices
from accelci.execution.model.work import SuiteRun, Test
from accelci.execution.outcomes.junit_files import after_retry
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.outcomes.retries import final_outcome
from accelci.execution.scheduling.queue import TestQueue
from accelci.execution.state import AttemptEnded, SuiteState
from accelci.host.devices import Host
from accelci.host.links import CollectivesBroken
from accelci.results import FAILING, Attempt, Case, Failure, Fault, Outcome

_PASSING = (Outcome.PASSED, Outcome.FLAKY)
_RETRY_UNDER_REPEAT = "it passed on a retry, which --repeat counts as a failure"


class Settler:
    """Settles attempts for the dispatcher, its only caller. It owns those that await a health check."""

    def __init__(
        self,
        suites: Mapping[SuiteRun, SuiteState],
        queue: TestQueue,
        recorder: ResultRecorder,
        host: Host,
        investigator: Investigator,
        choices: Choices,
    ) -> None:
        self.pending: list[AttemptEnded] = []
        self._suites = suites
        self._queue = queue
        self._recorder = recorder
        self._host = host
        self._investigator = investigator
        self._max_failures = choices.pytest.max_failures
        self._is_repeating = bool(choices.repeat)

    def conclude(self, ended: AttemptEnded) -> None:
        if ended.test.prelude:
            self._queue.resolve(ended.test)
        elif ended.attempt.outcome not in FAILING:
            self._close(ended)
        elif self._host.is_virtual:  # there is no health to ask for, and -x should stop at once
            self._settle_failure(ended)
        else:
            self.pending.append(ended)

    def settle_pending(self, count: int, host_is_down: str = "") -> None:
        settled, self.pending = self.pending[:count], self.pending[count:]
        for ended in settled:
            if host_is_down:
                lost = replace(ended.attempt, outcome=Outcome.INFRASTRUCTURE)
                self._close(AttemptEnded(ended.test, lost, host_is_down))
            else:
                self._settle_failure(ended)

    @property
    def is_urgent(self) -> bool:
        """Whether a pending failure may stop its suite, or decides whether a later test runs."""
        counts = Counter(ended.test.kind.suite for ended in self.pending)
        suites = ((self._suites[run], count) for run, count in counts.items())
        may_stop = any(0 < suite.options.maxfail <= suite.failures + count for suite, count in suites)
        may_stop |= 0 < self._max_failures <= self._recorder.failures + len(self.pending)
        return may_stop or any(ended.test.is_dependency for ended in self.pending)

    def will_stand(self, ended: AttemptEnded) -> bool:
        """Whether this attempt will fail its suite, unless its device turns out to be bad."""
        test, attempt = ended.test, ended.attempt
        if test.prelude or attempt.outcome not in FAILING or attempt.conflict:
            return False
        if self._may_retry(ended) or ended.met_leftovers:
            return False
        case = Case(
            kind=test.case_kind,
            suite="",
            name=test.name,
            nproc=0,
            outcome=attempt.outcome,
            attempts=(attempt,),
        )
        return self._recorder.known_failures.judge(case).outcome in FAILING

    def retry_in_place(self, ended: AttemptEnded) -> bool:
        """Count a retry on the same gang, if the attempt is owed one."""
        if is_owed := not ended.test.prelude and ended.attempt.outcome in FAILING and self._may_retry(ended):
            self._note_retry(ended)
        return is_owed

    def abandon(self, tests: Iterable[Test], outcome: Outcome, reason: str) -> None:
        for test in tests:
            if not test.prelude:
                self._record_parts(test)
                self._recorder.abandon(test, outcome, reason)
            self._queue.resolve(test)

    def record(self, run: SuiteRun, case: Case) -> None:
        """Record a case that needed no attempt, such as a collection error."""
        if case.attempts and (broken := self.excuse(run, case.attempts[-1])):
            case = replace(case, outcome=Outcome.INFRASTRUCTURE, reason=broken.cause)
        self._suites[run].failures += self._recorder.add(case).outcome in FAILING
        self._stop_if_told()

    def _stop_if_told(self) -> None:
        if reason := self._recorder.why_stopped(self._max_failures):
            for suite in self._suites.values():
                suite.stopped = suite.stopped or reason

    def excuse(self, run: SuiteRun, attempt: Attempt) -> CollectivesBroken | None:
        """Blame the host for a failure in collectives that are known to be broken, and return its fault."""
        if broken := self._broken_link(run, attempt):
            self._recorder.fault(Fault(cause=broken.cause, fix=broken.fix, fatal=True))
        return broken

    def _broken_link(
        self, run: SuiteRun, attempt: Attempt, is_certain: bool = False
    ) -> CollectivesBroken | None:
        """Return the known failure of collectives that explains this attempt, if any.

        `is_certain` says that the attempt has used collectives, whatever its failure says.
        """
        if attempt.outcome not in FAILING or not self._host.has_bad_links:
            return None
        links = self._host.links(run.config)
        # A collection error names no devices.
        devices = [d for d in self._host.devices if d.id in attempt.devices or not attempt.devices]
        return links.fault_of(devices) if is_certain or may_be_due_to(attempt, COLLECTIVE) else None

    def _settle_failure(self, ended: AttemptEnded) -> None:
        test, attempt, host = ended.test, ended.attempt, self._host
        run, suite = test.kind.suite, self._suites[test.kind.suite]
        bad = [device for device in host.devices if device.id in attempt.devices and device.key in host.unfit]
        broken = self._broken_link(run, attempt, is_certain=test.kind.needs_collectives)
        can_move = bad or (broken and host.can_link(test.kind.nproc, host.links(run.config)))
        if can_move and test.key not in suite.moved:
            suite.moved.add(test.key)
            self._repeat_for_host(ended)
        elif bad:
            blame = Failure(message=f"{host.label(bad[0])} is the second device to go bad under this test")
            self._close(
                AttemptEnded(test, replace(attempt, failures=(*attempt.failures, blame)), parts=ended.parts)
            )
        elif broken:
            self._recorder.fault(Fault(cause=broken.cause, fix=broken.fix, fatal=True))
            lost = replace(attempt, outcome=Outcome.INFRASTRUCTURE)
            self._close(AttemptEnded(test, lost, broken.cause, parts=ended.parts))
        elif ended.met_leftovers and test.key not in suite.repeated:
            suite.repeated.add(test.key)
            cause = (
                f"{test.name} may have failed because the driver had not yet released an earlier process's "
                "resources."
            )
            self._recorder.fault(Fault(cause=cause, fix="It got one more try, once the devices were ready."))
            self._repeat_for_host(ended)
        elif self._may_retry(ended):
            self._note_retry(ended)
            self._run_again(test)
        else:
            self._close(ended)

    def _repeat_for_host(self, ended: AttemptEnded) -> None:
        self._recorder.note_retry(ended.test, replace(ended.attempt, outcome=Outcome.INFRASTRUCTURE))
        self._run_again(ended.test)

    def _may_retry(self, ended: AttemptEnded) -> bool:
        suite, earlier = self._suites[ended.test.kind.suite], self._recorder.attempts_of(ended.test)
        forbidden = ended.forbids_retry or ended.only_known_failures
        return suite.retries.allows(ended.test, earlier, ended.attempt, forbidden, suite.options)

    def _note_retry(self, ended: AttemptEnded) -> None:
        self._suites[ended.test.kind.suite].retries.note_retry()
        self._keep_parts(ended)
        self._recorder.note_retry(ended.test, ended.attempt)

    def _run_again(self, test: Test) -> None:
        log.debug("%r runs again on a fresh gang", test)
        self._queue.put_back([dataclasses.replace(test, kind=test.kind._replace(fresh=True))])

    def _keep_parts(self, ended: AttemptEnded) -> None:
        if ended.parts:
            parts, nproc = self._suites[ended.test.kind.suite].parts, ended.test.kind.nproc
            parts[nproc] = after_retry(parts.get(nproc, {}), ended.parts)

    def _record_parts(self, test: Test) -> None:
        for part in self._suites[test.kind.suite].parts.pop(test.kind.nproc, {}).values():
            if self._is_repeating and part.outcome is Outcome.FLAKY:
                part.outcome, part.reason = Outcome.FAILED, _RETRY_UNDER_REPEAT
            self.record(test.kind.suite, part)

    def _close(self, ended: AttemptEnded) -> None:
        test, suite = ended.test, self._suites[ended.test.kind.suite]
        self._keep_parts(ended)
        self._record_parts(test)
        earlier = self._recorder.attempts_of(test)
        is_strict = suite.options.fail_on_flaky or self._is_repeating
        outcome, reason = final_outcome(earlier, ended.attempt, ended.reason, is_strict)
        if self._is_repeating and outcome in FAILING and ended.attempt.outcome in _PASSING:
            reason = _RETRY_UNDER_REPEAT
        if ended.only_known_failures:
            outcome, reason = Outcome.XFAILED, "its only failures are known ones"
        case = self._recorder.close(
            test, outcome, ended.attempt, reason, ended.reports, ended.only_known_failures
        )
        if case.outcome in FAILING and not earlier:
            self._investigator.note_failure(case, test, ended.earlier, ended.had_company)
        if test.is_dependency:
            suite.dependencies.append((test.name, ended.attempt.outcome is Outcome.PASSED))
        suite.failures += case.outcome in FAILING
        self._stop_if_told()
        if 0 < suite.options.maxfail <= suite.failures:
            suite.stopped = (
                suite.stopped or f"pytest was told to stop after {suite.options.maxfail} failure(s)"
            )
        self._queue.resolve(test)
