"""Describes pytest's reports for the supervisor."""

from __future__ import annotations

import pytest

from accelci.worker.emulation import gaps
from accelci.worker.failure_kinds import FailureKind
from accelci.worker.protocol import CollectionProblem, Error, Report, ReportOutcome
from accelci.worker.pytest_side import third_party
from accelci.worker.unpatched import Real

# The attribute of a report that lists the gaps in the emulator for which it failed.
LACKED = "accelci_lacked"
_MAX_TEXT = 16_000
_MAX_SERIALISED = 200_000


def _shorten(text: str) -> str:
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]}\n[... cut ...]\n{text[-half:]}"


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return str(getattr(report, "wasxfail", reason)).removeprefix("Skipped: ")[:1000]


def _absolute(path: str) -> str:
    """Make a path absolute. pytest names files relative to the suite's working directory."""
    try:
        return path if path.startswith(("<", "/")) else f"{Real.getcwd()}/{path}"
    except FileNotFoundError:  # the test removed that directory
        return path


def describe_failure(report: pytest.TestReport | pytest.CollectReport, kind: FailureKind) -> Error:
    text = report.longreprtext
    crash = getattr(report.longrepr, "reprcrash", None)
    marked = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    entries = getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", ())
    places = [*(getattr(entry, "reprfileloc", None) for entry in entries), crash]
    message = crash.message if crash else marked[-1] if marked else text
    phase = f"in {report.when}: " if report.when in ("setup", "teardown") else ""
    lacked = getattr(report, LACKED, ()) if gaps.is_raised_in(message) else ()
    return Error(
        kind=FailureKind.NOT_EMULATED if lacked else kind,
        at=Real.monotonic(),
        message=gaps.describe(lacked) if lacked else phase + message.strip()[:1000],
        detail=_shorten("\n\n".join([text, *(f"{title}:\n{body}" for title, body in report.sections)])),
        frames=tuple((_absolute(str(place.path)), place.lineno or 0) for place in places if place)[-100:],
    )


def describe_collection(report: pytest.CollectReport) -> CollectionProblem:
    if report.failed:
        return CollectionProblem(report.nodeid, error=describe_failure(report, FailureKind.IMPORT))
    return CollectionProblem(report.nodeid, reason=_skip_reason(report))


def _outcome(report: pytest.TestReport) -> ReportOutcome:
    if report.failed:
        is_xpass = report.longreprtext.startswith("[XPASS(strict)]")
        return ReportOutcome.XPASSED if is_xpass else ReportOutcome.FAILED
    if report.skipped and not hasattr(report, "context"):  # a skipped subtest does not skip its test
        ran = not getattr(report, "wasxfail", "[NOTRUN]").startswith("[NOTRUN]")
        return ReportOutcome.XFAILED if ran else ReportOutcome.SKIPPED
    return ReportOutcome.RERUN if str(report.outcome) == "rerun" else ReportOutcome.PASSED


def describe_report(
    report: pytest.TestReport, item: pytest.Item, kind: FailureKind, serialise: bool
) -> Report:
    """Convert one of pytest's reports for the supervisor. `kind` is that of its failure, if it has one."""
    described = Report(_outcome(report), str(report.when))
    if report.failed or described.outcome is ReportOutcome.RERUN:
        described.error = describe_failure(report, kind)
        described.forbids_retry = report.failed and third_party.forbids_rerun(item)
    elif described.outcome in (ReportOutcome.SKIPPED, ReportOutcome.XFAILED):
        marks = list(item.iter_markers("xfail"))
        described.reason = _skip_reason(report)
        described.narrow = not marks or any(mark.kwargs.get("raises") for mark in marks)
    if serialise:
        described.serialised = _serialise(report, item.config)
    return described


def _serialise(report: pytest.TestReport, config: pytest.Config) -> str:
    data = config.hook.pytest_report_to_serializable(config=config, report=report)
    text = Real.json_or_repr(data)
    if len(text) > _MAX_SERIALISED:
        longrepr = _shorten(report.longreprtext) if report.failed else data["longrepr"]
        text = Real.json_or_repr({**data, "longrepr": longrepr, "sections": []})
    return text
