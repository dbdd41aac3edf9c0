"""Compares a run of accelci with plain pytest's. Whatever is not in MEANT is a fault.

The code names the entry that it applies, as in "meant: crash".
"""

from collections import Counter, defaultdict
from itertools import combinations
from typing import NamedTuple

from accelci.results import CaseKind, file_of

MEANT = {
    "collection": "A collection error does not stop the other files. A listed file's import error is "
    "excused, but is no test that ran.",
    "nothing ran": "A run in which no test ran is red. `xfail(run=False)` is a skip.",
    "too wide": "A test that is wider than the target is listed as not run.",
    "crash": "A crash or `os._exit` fails its test, even with code 0 or an xfail mark, and the remaining "
    "tests still run. A known failure or a retry may excuse it; that process's teardowns and hooks are lost.",
    "stop": "`pytest.exit` is always red, and which other tests ran before it may differ.",
    "retry": "A skip or xfail on a retry keeps the failure. With `--fail-on-flaky`, the flaky test fails.",
    "shared fixture": "A fixture that is wider than the test is set up and torn down in each process that "
    "uses it. If that is after the same test as in pytest, a failure goes to that test. An xfail mark then "
    "swallows it, as in pytest, but neither a known failure nor accelci's own retries excuse it. Anywhere "
    "else it is an extra failed case of kind `session`, and the test keeps its own outcome.",
    "session": "A failing session hook or exit handler is an extra failed case of kind `session`.",
    "status": "The exit status is 1 wherever pytest's is not 0.",
}
RAN = {"passed", "flaky", "xfailed", "failed"}


class Difference(NamedTuple):
    """One way in which accelci's run is wrong."""

    kind: str
    text: str


class Reference:
    """Plain pytest's run, as the outcomes that accelci may give each test."""

    def __init__(self, plan, observed):
        self.plan, self.observed = plan, observed
        self.widths = {entry.test: int(entry.detail) for entry in observed.entries("width")}
        self.files = {entry.test: entry.detail for entry in observed.entries("collection")}
        self.shared_failures = {entry.test for entry in observed.entries("shared failure")}
        self.attempts = defaultdict(list)  # per test and attempt, the outcomes of its reports
        for entry in observed.journal:
            if entry.event == "start":
                self.attempts[entry.test].append(set())
            elif entry.event == "report":
                self.attempts[entry.test][-1].add(entry.detail)
        assert self.attempts.keys() == self.widths.keys(), "plain pytest did not survive the project"

    def outcomes(self, name):
        if name in self.files:  # meant: collection
            return {self.files[name]}
        if self.widths[name] > self.plan.devices:  # meant: too wide
            return {"not-run"}
        *earlier, last = self.attempts[name]
        retried_by_accelci = self.widths[name] or self.plan.retries
        if "failed" in last or (name in self.shared_failures and retried_by_accelci):  # meant: shared fixture
            return {"failed"}
        if earlier:  # meant: retry
            is_excused = last == {"passed"} and "--fail-on-flaky" not in self.plan.options
            return {"flaky" if is_excused else "failed"}
        # pytest counts a skip whose teardown xfails as both.
        return last - {"passed"} or {"passed"}


class Comparison:
    """One run of accelci, beside pytest's run as it is and pytest's with no shared teardown failing."""

    def __init__(self, reference, own, actual):
        self.reference, self.own, self.actual = reference, own, actual
        self.plan = reference.plan
        self.names = reference.widths.keys() | reference.files.keys()
        self.cases = {case.name: case for case in actual.result.cases}
        self.stoppers = {entry.test for entry in own.observed.entries("stop")}
        places = _teardown_places(actual)
        self.torn_down_alike = {test for test, _ in places & _teardown_places(reference.observed)}
        self.torn_down_elsewhere = places - _teardown_places(reference.observed)

    def differences(self):
        checks = [self.status(), self.tests(), self.extra_cases(), self.teardowns(), self.order()]
        return [difference for check in checks for difference in check]

    def expected(self, name):
        if name in self.stoppers:  # meant: stop
            return {"failed", "skipped", "xfailed", "cancelled"}
        outcomes = self.own.outcomes(name)
        if name in self.torn_down_alike:  # meant: shared fixture
            outcomes = self.reference.outcomes(name)
        elif self._needs_a_test_torn_down_alike(name):
            outcomes |= self.reference.outcomes(name)
        if self.stoppers:  # meant: stop, which may also come between two attempts
            outcomes |= {"cancelled", "failed"} if "flaky" in outcomes else {"cancelled"}
        return outcomes

    def _needs_a_test_torn_down_alike(self, name):
        depends = any(f.has("depends=") and f.node_id == _function_of(name) for f in self.plan.functions)
        return depends and bool(self.torn_down_alike)

    def reasons_for_red(self):
        expected = {name: self.expected(name) for name in sorted(self.names)}
        reasons = [f"{name} fails" for name, outcomes in expected.items() if outcomes == {"failed"}]
        reasons += [f"the teardown of {what} {test} fails" for test, what in sorted(self.torn_down_elsewhere)]
        if self.stoppers:  # meant: stop
            return ["pytest.exit"]
        if not any(expected[name] & RAN for name in self.reference.widths):  # meant: nothing ran
            reasons.append("no test ran")
        if (
            self.reference.observed.status
            and self.own.observed.status
            and not self._crash_hid_session_fault()
        ):
            status = f"pytest exits {self.own.observed.status}"
            reasons += [status] if not reasons or self.own.observed.entries("session fault") else []
        return reasons

    def _crash_hid_session_fault(self):  # meant: crash
        planned = self.own.observed.entries("session fault")
        return planned and self.actual.entries("crash") and not self.actual.entries("session fault")

    def status(self):
        status, reasons = self.actual.status, self.reasons_for_red()
        if status not in (0, 1):  # meant: status
            yield Difference("exit status", f"exit {status}")
        elif reasons and status == 0:
            yield Difference("false green", "; ".join(reasons))
        elif not reasons and status == 1:
            yield Difference("false red", "plain pytest is green")

    def tests(self):
        for name, count in Counter(case.name for case in self.actual.result.cases).items():
            if count > 1 and name in self.names:
                yield Difference("result count", f"{name} has {count} results")
        processes = Counter(test for test, _ in {(e.test, e.pid) for e in self.actual.entries("start")})
        for name in sorted(self.names - self.cases.keys()):
            if not self.stoppers:  # meant: stop
                yield Difference("result count", f"{name} has no result")
        for name in sorted(self.names & self.cases.keys()):
            case, expected, width = self.cases[name], self.expected(name), self.reference.widths.get(name)
            if case.outcome.value not in expected:
                yield Difference("outcome", f"{name} is {case.outcome.value}, not {' or '.join(expected)}")
            if case.kind is not (CaseKind.COLLECTION if width is None else CaseKind.TEST):
                yield Difference("case kind", f"{name} is of kind {case.kind.value}")
            if width is None:
                continue
            if case.nproc != (width or self.plan.nproc):
                yield Difference("width", f"{name} has nproc {case.nproc}")
            if case.outcome.value == "passed" and processes[name] < max(width, 1):
                yield Difference("width", f"{name} passed, but started in {processes[name]} process(es)")

    def extra_cases(self):
        extra = [case for case in self.actual.result.cases if case.name not in self.names]
        # meant: shared fixture, session, stop. A suite that collects nothing is red in pytest too.
        has_cause = (
            self.torn_down_elsewhere
            or self.actual.entries("session fault")
            or self.stoppers
            or not self.names
        )
        for case in extra:
            if not has_cause or case.outcome.value != "failed":
                message = case.failures[0].message if case.failures else case.reason
                yield Difference("extra case", f"{case.name} is {case.outcome.value}: {message}")
            elif case.kind is not CaseKind.SESSION:
                yield Difference("case kind", f"{case.name} is of kind {case.kind.value}")
        if not extra:
            for test, what in sorted(self.torn_down_elsewhere):
                yield Difference("shared teardown", f"no session case for the teardown of {what} {test}")

    def teardowns(self):
        """A teardown that never runs cannot fail. One rank is enough, as slow peers may be stopped."""
        last_tests = {entry.pid: entry.test for entry in self.actual.entries("start")}
        crashed = {entry.test for entry in self.actual.entries("crash")}  # meant: crash
        owed = Counter((entry.pid, entry.detail) for entry in self.actual.entries("shared set-up"))
        owed.subtract((e.pid, e.detail.split()[0]) for e in self.actual.entries("shared teardown"))
        gangs = defaultdict(list)
        for (pid, fixture), count in owed.items():
            gangs[last_tests[pid], fixture].append(count)
        for (test, fixture), counts in gangs.items():
            if min(counts) > 0 and test not in crashed:
                yield Difference("shared teardown", f"{fixture} was not torn down after {test}")

    def order(self):
        started = list(dict.fromkeys(entry.test for entry in self.actual.entries("start")))
        for first, second in combinations([name for name in self.reference.widths if name in started], 2):
            if started.index(first) > started.index(second) and (rule := self._order_rule(first, second)):
                yield Difference("order", f"{second} started before {first}, despite {rule}")
                return

    def _order_rule(self, *names):
        functions = set(map(_function_of, names))
        if not self.plan.spread:
            return "spread: false"
        if len(functions) == 2 and functions <= set(self.plan.ordered):
            return "pytest-order"
        if len(set(map(file_of, names))) == 1 and not any(map(self.reference.widths.get, names)):
            return "being unmarked tests of one file"
        return ""


def _function_of(name):
    return name.partition("[")[0]


def _teardown_places(observed):
    return {(entry.test, entry.detail) for entry in observed.entries("shared teardown")}
