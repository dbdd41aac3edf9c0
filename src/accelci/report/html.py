"""One HTML file that needs nothing else. Results go in as JSON, and the script only ever sets text."""

import base64
import hashlib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from accelci.report import artifacts, usage, wording
from accelci.report.evidence import ResultKey, result_key
from accelci.report.markdown import Frame
from accelci.report.text import headline, printable
from accelci.report.triage import Hit, Triage
from accelci.report.verdict import Report, Row
from accelci.results import Case, JobResult, Outcome

_LOG_BYTES = 256 * 2**10  # the end of each log
_ALL_LOG_BYTES = 24 * 2**20
_ARTIFACT_NAMES = 100
_OUTCOME_NUMBERS = {outcome: number for number, outcome in enumerate(Outcome)}


def render(report: Report, triage: Triage, frame: Frame, folders: Mapping[ResultKey, Path]) -> str:
    page = resources.files("accelci.report") / "page"
    script, style = (page / "report.js").read_text("utf-8"), (page / "report.css").read_text("utf-8")
    data = msgspec.json.encode(_Data(report, triage, folders).build(frame)).decode()
    return Template((page / "report.html").read_text("utf-8")).substitute(
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
        data=data.replace("<", "\\u003c"),
    )


def _artifacts(row: Row, result: JobResult, frame: Frame) -> dict[str, Any]:
    assert result.artifacts
    files, rest = artifacts.listed(result.artifacts, _ARTIFACT_NAMES)
    return {
        "title": f"{row.job.name}: {artifacts.totals(result.artifacts)}",
        "url": artifacts.url(result, frame.run_url),
        "files": [(printable(file.name), artifacts.fate(file)) for file in files],
        "rest": rest,
    }


class _Data:
    """Builds the JSON that the page shows. Owns the table of test names and the budget for logs."""

    def __init__(self, report: Report, triage: Triage, folders: Mapping[ResultKey, Path]) -> None:
        self._report = report
        self._triage = triage
        self._folders = folders
        self._tests: dict[tuple[str, str, int], int] = {}
        self._log_room = _ALL_LOG_BYTES
        tagged = {
            "also fails on the base branch": [hit for cause in triage.old for hit in cause.hits],
            "fixed by this change": triage.fixed,
            "listed in known-failures, but passed": triage.unexpected_passes,
        }
        self._tags = {id(hit.case): tag for tag, hits in tagged.items() for hit in hits}

    def build(self, frame: Frame) -> dict[str, Any]:
        report = self._report
        # Red jobs go first, so that theirs are the logs that fit.
        pairs = [(row, result) for row in report.rows for result in row.results]
        red_first = sorted(pairs, key=lambda pair: not pair[0].status.exit_code)
        logs = {id(result): self._logs(result) for _, result in red_first}
        jobs = [self._job(row, result) | {"logs": logs[id(result)]} for row, result in pairs]
        troubles = [text for _, text in wording.troubles(report)]
        faults = wording.faults(report, fatal=True) + wording.faults(report, fatal=False)
        return {
            "name": frame.name,
            "commit": frame.commit,
            "runUrl": frame.run_url,
            "green": not report.status.exit_code,
            "headline": wording.headline(report, self._triage),
            "notes": [*report.problems, *troubles, *faults, *report.notes],
            "outcomes": [outcome.value for outcome in Outcome],
            "usage": [[*use, use.fullness] for use in usage.usage(report)],
            "jobs": jobs,
            "artifacts": [_artifacts(row, result, frame) for row, result in red_first if result.artifacts],
            "tests": list(self._tests),
        }

    def _job(self, row: Row, result: JobResult) -> dict[str, Any]:
        return {
            "name": row.job.name,
            "target": row.job.label,
            "status": row.status.value,
            "runner": result.runner,
            "duration": result.duration,
            "devices": result.devices,
            "software": result.software,
            "cases": [self._case(row, case) for case in result.cases],
        }

    def _case(self, row: Row, case: Case) -> tuple[Any, ...]:
        test = self._tests.setdefault((case.suite, case.name, case.nproc), len(self._tests))
        attempts = [
            (_OUTCOME_NUMBERS[a.outcome], round(a.start, 3), round(a.duration, 3), a.devices)
            for a in case.attempts
        ]
        brief = (test, _OUTCOME_NUMBERS[case.outcome], attempts)
        if case.outcome is Outcome.PASSED and id(case) not in self._tags:
            return brief
        config = self._report.plan.config if self._report.plan else ""
        details = {
            "note": self._tags.get(id(case), case.reason),
            "failures": [
                (printable(headline(f)), printable(f.detail)) for a in case.attempts for f in a.failures
            ],
            "output": [(o.rank, printable(o.text), o.log) for a in case.attempts for o in a.output],
            "reproduce": wording.reproduce(Hit(row.job, case), config) if case.failures else "",
        }
        return (*brief, details)

    def _logs(self, result: JobResult) -> list[tuple[str, str, str | None]]:
        folder = self._folders.get(result_key(result))
        cited = {output.log for case in result.cases for a in case.attempts for output in a.output}
        names = sorted(result.logs, key=lambda name: name not in cited)
        return [(name, result.logs[name], self._read_log(folder, name) if folder else None) for name in names]

    def _read_log(self, folder: Path, name: str) -> str | None:
        try:
            path = (folder / name).resolve()
            if self._log_room <= 0 or not path.is_relative_to(folder.resolve()) or not path.is_file():
                return None
            skipped = max(path.stat().st_size - _LOG_BYTES, 0)
            with path.open("rb") as file:
                file.seek(skipped)
                data = file.read(_LOG_BYTES)
        except (OSError, ValueError):
            return None
        self._log_room -= len(data)
        gap = f"[the first {skipped:,} bytes are only in the job's own results]\n" if skipped else ""
        return gap + printable(data.decode(errors="replace"))
