"""Decides what one <testcase> means. docs/junit.md lists each tool's conventions."""

import re
from typing import NamedTuple
from xml.etree.ElementTree import Element

from accelci.report.junit_input.failures import NO_MESSAGE, message_of, read_failure
from accelci.results import CaseKind, Failure, FailureKind, Outcome

FAILURE_TAGS = ("failure", "error")
RERUN_TAGS = ("rerunfailure", "rerunerror")  # Surefire: further tries of a test that never passed
FLAKY_TAGS = ("flakyfailure", "flakyerror")  # Surefire: earlier tries of a test that passed

# Values of the `status` and `result` attributes.
_FAILED = {"fail", "failed", "failure", "error"}
_SKIPPED = {"notrun", "disabled", "skipped", "suppressed", "filtered"}

_PYTEST_COLLECTION = ("collection failure", "collection skipped")
_UNITTEST_COLLECTION = ("unittest.loader._FailedTest", "unittest.loader.ModuleSkipped")
# What unittest and Java's runners call the code around a class's tests.
_FIXTURE = re.compile(
    r"(setUp|tearDown)(Class|Module)( \(.+\))?|initializationError|executionError|classMethod"
)
_BAZEL_EXIT = re.compile(r"exited with error code ([0-9]{1,3})")
_SHELL_CANNOT_START = (126, 127)


class Meaning(NamedTuple):
    """What a tool reported in one element, apart from its name, time and output."""

    kind: CaseKind
    outcome: Outcome
    failures: tuple[Failure, ...] = ()
    reason: str = ""


def interpret(case: Element, suite_name: str, root: Element) -> Meaning:
    """Interpret a <testcase>. `suite_name` is that of the suite around it, and `root` is the file's."""
    kind = _kind(case, suite_name)
    states = {case.get("status", "").lower(), case.get("result", "").lower()}
    failures = _read(case, kind, FAILURE_TAGS + RERUN_TAGS)
    if interruption := _interruption(case, states):
        return Meaning(CaseKind.SESSION, Outcome.FAILED, (*failures, interruption))
    if failures:
        return Meaning(kind, Outcome.FAILED, failures)
    if states & _FAILED:
        return Meaning(kind, Outcome.FAILED, (Failure(message=NO_MESSAGE),))
    if (skipped := case.find("skipped")) is not None:
        return _skip(case, skipped, kind)
    if states & _SKIPPED:
        is_disabled = "disabled" in states or "DISABLED_" in case.get("classname", "") + case.get("name", "")
        return Meaning(kind, Outcome.SKIPPED, reason="disabled" if is_disabled else "")
    if flaky := _read(case, kind, FLAKY_TAGS):
        return Meaning(kind, Outcome.FLAKY, flaky)
    if _is_gtest_listing(case, root):
        return Meaning(kind, Outcome.SKIPPED, reason="listed, but not run")
    return Meaning(kind, Outcome.PASSED)


def _kind(case: Element, suite_name: str) -> CaseKind:
    name, classname = case.get("name", ""), case.get("classname", "")
    if classname in _UNITTEST_COLLECTION or any(child.get("message") in _PYTEST_COLLECTION for child in case):
        return CaseKind.COLLECTION
    # Surefire with JUnit 4 names a class's own error or skip after the class.
    is_java_class = (
        name == classname == suite_name
        and "status" not in case.attrib
        and any(child.tag in (*FAILURE_TAGS, "skipped") for child in case)
    )
    if not name or is_java_class or _FIXTURE.fullmatch(name) or (classname, name) == ("pytest", "internal"):
        return CaseKind.SESSION
    return CaseKind.TEST


def _interruption(case: Element, states: set[str]) -> Failure | None:
    if "cancelled" in states:
        return Failure(kind=FailureKind.NOT_STARTED, message="the run was interrupted before this test")
    if "interrupted" in states:
        return Failure(message="the run was interrupted during this test")
    # pytest names an entry only when the test has a result.
    if case.attrib.keys() <= {"time"} and not any(child.tag in FAILURE_TAGS for child in case):
        return Failure(message="the run was interrupted during a test, which has no name or result")
    return None


def _read(case: Element, kind: CaseKind, tags: tuple[str, ...]) -> tuple[Failure, ...]:
    return tuple(read_failure(each, _failure_kind(case, kind, each)) for each in case if each.tag in tags)


def _failure_kind(case: Element, kind: CaseKind, failure: Element) -> FailureKind:
    message = failure.get("message", "")
    if kind is CaseKind.COLLECTION:
        return FailureKind.IMPORT
    if exited := _BAZEL_EXIT.fullmatch(message):
        return FailureKind.NOT_STARTED if int(exited[1]) in _SHELL_CANNOT_START else FailureKind.EXIT
    if not _is_ctest(case):
        return FailureKind.ERROR
    # Older releases give no message, but only a test that never started takes no time and prints nothing.
    left_no_trace = not message and case.get("time") == "0" and not case.findtext("system-out")
    if message == "BAD_COMMAND" or left_no_trace:
        return FailureKind.NOT_STARTED
    return FailureKind.TIMEOUT if message == "Timeout" else FailureKind.ERROR


def _skip(case: Element, skipped: Element, kind: CaseKind) -> Meaning:
    message, text = message_of(skipped), (skipped.text or "").strip()
    # ctest writes a test that it could not start as skipped too, and then fails.
    if _is_ctest(case) and message and not message.startswith(("SKIP_", "Disabled")):
        failure = Failure(kind=FailureKind.NOT_STARTED, message=f"ctest could not start it: {message[:500]}")
        return Meaning(kind, Outcome.FAILED, (failure,))
    is_xfail = skipped.get("type") in ("pytest.xfail", "XFAIL") and not message.startswith("[NOTRUN]")
    reason = (text or message) if kind is CaseKind.COLLECTION else (message or text)
    return Meaning(kind, Outcome.XFAILED if is_xfail else Outcome.SKIPPED, reason=reason[:500])


def _is_ctest(case: Element) -> bool:
    has_own_shape = case.get("name") == case.get("classname") and "result" not in case.attrib
    return has_own_shape and case.get("status") in ("fail", "notrun")


def _is_gtest_listing(case: Element, root: Element) -> bool:
    """Whether --gtest_list_tests wrote it. That file has the tests' names, and looks as if they passed."""
    has_no_result = case.attrib.keys().isdisjoint(("status", "time", "classname"))
    return has_no_result and root.get("name") == "AllTests" and "failures" not in root.attrib
