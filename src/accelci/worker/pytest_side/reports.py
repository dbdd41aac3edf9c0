"""pytest's reports, as the supervisor reads them."""

from __future__ import annotations

import json
import time
from pathlib import Path

import pytest

from accelci.worker.channel import Json

_MAX_TEXT = 16_000
_MAX_SERIALISED = 200_000


def _shorten(text: str) -> str:
    half = _MAX_TEXT // 2
    return text if len(text) <= _MAX_TEXT else f"{text[:half]}\n[... cut ...]\n{text[-half:]}"


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return str(getattr(report, "wasxfail", reason)).removeprefix("Skipped: ")[:1000]


def _absolute(path: str) -> str:
    """pytest names files relative to the suite's working directory."""
    try:
        return path if path.startswith("<") else str(Path(path).absolute())
    except FileNotFoundError:  # the test removed that directory
        return path


def describe_failure(report: pytest.TestReport | pytest.CollectReport) -> Json:
    text = report.longreprtext
    crash = getattr(report.longrepr, "reprcrash", None)
    marked = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    entries = getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", ())
    places = [*(getattr(entry, "reprfileloc", None) for entry in entries), crash]
    message = crash.message if crash else marked[-1] if marked else text
    phase = f"in {report.when}: " if report.when in ("setup", "teardown") else ""
    return {
        "at": time.monotonic(),
        "message": phase + message.strip()[:1000],
        "detail": _shorten("\n\n".join([text, *(f"{title}:\n{body}" for title, body in report.sections)])),
        "frames": [(_absolute(str(place.path)), place.lineno) for place in places if place][-100:],
    }


def describe_collection(report: pytest.CollectReport) -> Json:
    if report.failed:
        return {"name": report.nodeid, "error": describe_failure(report)}
    return {"name": report.nodeid, "reason": _skip_reason(report)}


def describe_report(report: pytest.TestReport, item: pytest.Item, replayed: bool) -> Json:
    outcome = "rerun" if str(report.outcome) == "rerun" else "passed"  # also for a subtest that did not fail
    if report.failed:
        outcome = "xpassed" if report.longreprtext.startswith("[XPASS(strict)]") else "failed"
    elif report.skipped and not hasattr(report, "context"):
        ran = not getattr(report, "wasxfail", "[NOTRUN]").startswith("[NOTRUN]")
        outcome = "xfailed" if ran else "skipped"
    facts: Json = {"outcome": outcome, "when": report.when}
    if report.failed:
        facts["error"] = describe_failure(report)
    elif outcome in ("skipped", "xfailed"):
        marks = list(item.iter_markers("xfail"))
        facts["reason"] = _skip_reason(report)
        facts["narrow"] = not marks or any(mark.kwargs.get("raises") for mark in marks)
    if replayed:
        facts["serialised"] = _serialise(report, item.config)
    return facts


def _serialise(report: pytest.TestReport, config: pytest.Config) -> str:
    data = config.hook.pytest_report_to_serializable(config=config, report=report)
    text = json.dumps(data, default=repr, skipkeys=True)
    if len(text) > _MAX_SERIALISED:
        longrepr = _shorten(report.longreprtext) if report.failed else data["longrepr"]
        text = json.dumps({**data, "longrepr": longrepr, "sections": []}, default=repr, skipkeys=True)
    return text
