"""Renders the HTML report: one file that loads nothing else.

The results are embedded as JSON. The scripts in page/ build the page from it, and only ever set text.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from accelci.report import artifacts, log_sections, usage, wording
from accelci.report.evidence import ResultKey, result_key
from accelci.report.markdown import Frame
from accelci.report.text import headline, printable
from accelci.report.triage import Hit, Triage
from accelci.report.verdict import Report, Row
from accelci.results import Attempt, Conflict, JobResult, Outcome

# They are joined in this order into one script, so each can use what the others define.
_SCRIPTS = ("elements", "results", "address", "tests", "details", "timeline", "logs", "tables", "main")
_LOG_BYTES = 256 * 2**10  # from the end of each log
_ALL_LOG_BYTES = 24 * 2**20
_ARTIFACT_NAMES = 100
_OUTCOME_NUMBERS = {outcome: number for number, outcome in enumerate(Outcome)}
_CONFLICTS = {
    Conflict.MEMORY: "Other tests shared its devices and may have used the memory, so it ran again apart.",
    Conflict.FILE: "Another test may have used the same file at the same time, so it ran again apart.",
}


def render(report: Report, triage: Triage, frame: Frame, folders: Mapping[ResultKey, Path]) -> str:
    """Return the page. `folders` says where each result's logs are."""
    page = resources.files("accelci.report") / "page"
    script = "\n".join(['"use strict";', *((page / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)])
    style = (page / "report.css").read_text("utf-8")
    data = msgspec.json.encode(_Data(report, triage, folders).build(frame)).replace(b"<", b"\\u003c").decode()
    return Template((page / "report.html").read_text("utf-8")).substitute(
        script=script, script_hash=_hash(script), style=style, style_hash=_hash(style), data=data
    )


def _hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _artifacts(row: Row, result: JobResult, frame: Frame) -> dict[str, Any]:
    assert result.artifacts
    files, rest = artifacts.listed(result.artifacts, _ARTIFACT_NAMES)
    return {
        "title": f"{row.job.name}: {artifacts.totals(result.artifacts)}",
        "url": artifacts.url(result, frame.run_url),
        "files": [(printable(file.name), artifacts.fate(file)) for file in files],
        "rest": rest,
    }


def _attempt_details(attempt: Attempt) -> dict[str, Any]:
    return {
        "failures": [
            (printable(headline(f)), printable(f.detail), f.path and f"{f.path}:{f.line}")
            for f in attempt.failures
        ],
        "output": [(output.rank, printable(output.text), output.log) for output in attempt.output],
        "note": _CONFLICTS[attempt.conflict] if attempt.conflict else "",
    }


class _Data:
    """Builds the JSON that the page shows. Owns the table of test names and the byte limit of all logs."""

    def __init__(self, report: Report, triage: Triage, folders: Mapping[ResultKey, Path]) -> None:
        self._report = report
        self._triage = triage
        self._folders = folders
        self._tests: dict[tuple[str, str, int], int] = {}
        self._job_names: Counter[str] = Counter()
        self._log_room = _ALL_LOG_BYTES
        base = report.plan.base.branch if report.plan and report.plan.base else ""
        tagged = {
            f"also fails on {base}": [hit for cause in triage.old for hit in cause.hits],
            "fixed by this change": triage.fixed,
            "listed in known-failures, but passed": triage.unexpected_passes,
        }
        self._tags = {id(hit.case): tag for tag, hits in tagged.items() for hit in hits}

    def build(self, frame: Frame) -> dict[str, Any]:
        report = self._report
        # Red jobs go first, so that their logs are the ones that fit, and the ones that the page opens with.
        red_first = sorted(report.rows, key=lambda row: not row.status.exit_code)
        pairs = [(row, result) for row in red_first for result in row.results]
        jobs = [self._job(row, result) for row, result in pairs]
        troubles = [text for _, text in wording.troubles(report)]
        faults = wording.faults(report, fatal=True) + wording.faults(report, fatal=False)
        return {
            "name": frame.name,
            "commit": frame.commit,
            "runUrl": frame.run_url,
            "green": not report.status.exit_code,
            "headline": wording.headline(report, self._triage),
            "notes": [*report.problems, *troubles, *faults, *report.notes],
            "outcomes": [(outcome.value, wording.OUTCOME_WORDS[outcome]) for outcome in Outcome],
            "usage": {
                "columns": usage.COLUMNS,
                "explanation": usage.EXPLANATION,
                "rows": [(*use, use.fullness) for use in usage.usage(report)],
            },
            "jobs": jobs,
            "artifacts": [_artifacts(row, result, frame) for row, result in pairs if result.artifacts],
            "findings": sorted(report.findings, key=lambda finding: not finding.blocks),
            "tests": list(self._tests),
        }

    def _job(self, row: Row, result: JobResult) -> dict[str, Any]:
        # Addresses name a job, and one whose suites were run one by one has several results.
        self._job_names[row.job.name] += 1
        part = self._job_names[row.job.name]
        return {
            "name": row.job.name + f", part {part}" * (part > 1),
            "target": row.job.label,
            "optional": not row.job.required,
            "status": row.status.value,
            "runner": result.runner,
            "duration": result.duration,
            "devices": result.devices,
            "software": result.software,
            "cases": [self._case(Hit(row.job, case, result)) for case in result.cases],
            "logs": self._logs(result),
        }

    def _case(self, hit: Hit) -> tuple[Any, ...]:
        case = hit.case
        test = self._tests.setdefault((case.suite, case.name, case.nproc), len(self._tests))
        attempts = [
            (_OUTCOME_NUMBERS[a.outcome], round(a.start, 3), round(a.duration, 3), a.devices)
            for a in case.attempts
        ]
        brief = (test, _OUTCOME_NUMBERS[case.outcome], attempts)
        if case.outcome is Outcome.PASSED and len(attempts) < 2 and id(case) not in self._tags:
            return brief
        config = self._report.plan.config if self._report.plan else ""
        details = {
            "tag": self._tags.get(id(case), ""),
            "reason": printable(case.reason),
            "attempts": [_attempt_details(attempt) for attempt in case.attempts],
            "reproduce": wording.reproduce(hit, config) if case.failures else "",
        }
        return (*brief, details)

    def _logs(self, result: JobResult) -> list[dict[str, Any]]:
        """List the logs that have any output, starting with those of attempts that did not pass."""
        if not result.logs:
            return []
        folder = self._folders.get(result_key(result))
        cited = {output.log for case in result.cases for a in case.attempts for output in a.output}
        tests = {case.name for case in result.cases}
        logs = []
        for name in sorted(result.logs, key=lambda name: name not in cited):
            end = log_sections.read_end(folder, name, min(_LOG_BYTES, self._log_room)) if folder else None
            if end and end.is_empty:
                continue
            self._log_room -= len(end.data) if end else 0
            sections, skipped = (end.sections(tests), end.skipped) if end else ([], 0)
            logs.append({"name": name, "title": result.logs[name], "sections": sections, "skipped": skipped})
        return logs
