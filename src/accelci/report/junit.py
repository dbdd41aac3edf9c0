"""junit.xml: one case per test or launch, each with exactly one outcome."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, tostring

from accelci.job import labelled
from accelci.report.text import failure_text, headline, printable
from accelci.results import FAILING, Attempt, Case, JobResult, Outcome, Verdict

_ELEMENTS = {
    Outcome.FAILED: "failure",
    Outcome.TIMED_OUT: "failure",
    Outcome.INFRASTRUCTURE: "error",
    Outcome.CANCELLED: "error",
    Outcome.SKIPPED: "skipped",
    Outcome.XFAILED: "skipped",
    Outcome.NOT_RUN: "skipped",
}


def _child(parent: Element, tag: str, text: str = "", **attributes: object) -> Element:
    element = SubElement(parent, tag, {name: printable(str(value)) for name, value in attributes.items()})
    element.text = printable(text) or None
    return element


def _names(case: Case) -> tuple[str, str]:
    """Return a case's classname and name, as pytest itself splits a node id."""
    address, bracket, parameters = case.name.partition("[")
    path, *scopes = address.split("::")
    if not scopes:
        return case.suite, case.name
    return ".".join([path.removesuffix(".py").replace("/", "."), *scopes[:-1]]), scopes[
        -1
    ] + bracket + parameters


def _output(attempt: Attempt) -> str:
    return "\n".join(f"--- rank {part.rank} ---\n{part.text}" for part in attempt.output)


def _add_case(suite: Element, case: Case, shares_name: bool) -> None:
    classname, name = _names(case)
    name += f"[nproc{case.nproc}]" if shares_name else ""
    element = _child(suite, "testcase", classname=classname, name=name, time=f"{case.duration:.3f}")
    if tag := _ELEMENTS.get(case.outcome):
        message = case.reason or next(map(headline, case.failures), "")
        text = "" if tag == "skipped" else failure_text(case)
        _child(element, tag, text, type=case.outcome.value, message=message)
    # Surefire's elements for earlier attempts, which most readers know.
    for attempt in case.attempts[:-1]:
        earlier = "rerunFailure" if case.outcome in FAILING else "flakyFailure"
        message = next(map(headline, attempt.failures), "")
        _child(element, earlier, type=attempt.outcome.value, message=message)
    if case.attempts and case.attempts[-1].output:
        _child(element, "system-out", _output(case.attempts[-1]))


def _totals(element: Element, cases: list[Case]) -> None:
    tags = Counter(_ELEMENTS.get(case.outcome) for case in cases)
    counts = {
        "tests": len(cases),
        "failures": tags["failure"],
        "errors": tags["error"],
        "skipped": tags["skipped"],
    }
    element.attrib |= {name: str(count) for name, count in counts.items()}
    element.set("time", f"{sum(case.duration for case in cases):.3f}")


def _job_case(result: JobResult) -> list[Case]:
    """Return an extra case for a job that broke off or ran nothing, so that it does not read as a pass."""
    verdict = result.verdict()
    if verdict in (Verdict.PASSED, Verdict.FAILED):
        return []
    faults = " ".join(f"{fault.cause} {fault.fix}" for fault in result.faults if fault.fatal)
    outcome = Outcome.INFRASTRUCTURE if verdict is Verdict.INFRASTRUCTURE else Outcome.CANCELLED
    reason = faults or ("no test ran" if verdict is Verdict.NO_TESTS else "the run was cut short")
    if any(_ELEMENTS.get(case.outcome) == "error" for case in result.cases) and not faults:
        return []
    return [Case(suite="(job)", name=result.job, nproc=0, outcome=outcome, reason=reason)]


def junit_xml(result: JobResult) -> bytes:
    cases = [*result.cases, *_job_case(result)]
    suites: dict[str, list[Case]] = {}
    for case in cases:
        suites.setdefault(case.suite, []).append(case)
    root = Element("testsuites", name=printable(labelled(result.job, result.emulated)))
    _totals(root, cases)
    for name, members in suites.items():
        suite = _child(root, "testsuite", name=name, hostname=result.runner)
        _totals(suite, members)
        uses = Counter(case.name for case in members)
        for case in members:
            _add_case(suite, case, uses[case.name] > 1)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml
