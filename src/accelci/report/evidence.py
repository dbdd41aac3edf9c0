"""What is known about a commit: plans, results, and how the jobs around them ended."""

import os
from collections.abc import Container, Iterable, Iterator
from itertools import filterfalse
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from accelci.errors import UsageError
from accelci.files import write_atomically
from accelci.plan.model import Plan
from accelci.plan.names import parse_artifact
from accelci.report import junit_input
from accelci.report.escaping import shorten
from accelci.results import ARTIFACTS_FOLDER, ARTIFACTS_INDEX, RESULTS_FILE, Attempt, Case, JobResult, Output
from accelci.results_file import MAX_RESULTS_BYTES, read_results

FORMAT = 1
EVIDENCE_FILE = "evidence.json"
LINT_FILE = "lint.json"
_DETAIL = 4000  # characters of a traceback or an output that are passed on to other workflows
_ALL_DETAILS = 12_000_000

T = TypeVar("T")
ResultKey = tuple[str, str, int, float]


class LintFinding(Struct, frozen=True):
    """A finding as `accelci lint --format json` wrote it."""

    rule: str
    path: str
    line: int
    severity: str
    message: str

    @property
    def blocks(self) -> bool:
        """Whether the finding fails the run. As in `accelci lint`, all do except advice."""
        return self.severity != "advice"


class Ending(Struct, frozen=True, kw_only=True):
    """No more results will come from this attempt of a run: from one optional target, or from any."""

    run_id: str
    attempt: int
    optional: bool = False
    target: str = ""
    needs: tuple[tuple[str, str], ...] = ()  # a job, and GitHub's word for how it ended


class Evidence(Struct, kw_only=True):
    """The content of evidence.json: all that a verdict is made from."""

    format: int = FORMAT
    plans: list[Plan] = []
    results: list[JobResult] = []
    endings: list[Ending] = []
    findings: list[LintFinding] | None = None
    unreadable: list[str] = []

    @property
    def is_optional(self) -> bool:
        """Whether it comes from a workflow that runs no required target."""
        return bool(self.plans) and not any(plan.covers(required=True) for plan in self.plans)

    def merge(self, *later: "Evidence") -> "Evidence":
        parts = (self, *later)
        plans = {(plan.run_id, plan.run_attempt, plan.scope): plan for part in parts for plan in part.plans}
        return Evidence(
            plans=list(plans.values()),
            results=list({result_key(result): result for part in parts for result in part.results}.values()),
            endings=list(dict.fromkeys(ending for part in parts for ending in part.endings)),
            findings=next((part.findings for part in reversed(parts) if part.findings is not None), None),
            unreadable=list(dict.fromkeys(text for part in parts for text in part.unreadable)),
        )


def result_key(result: JobResult) -> ResultKey:
    return result.job, result.run_id, result.run_attempt, result.started


def decode(data: bytes, model: type[T], origin: str, formats: Container[int] = (FORMAT,)) -> T:
    try:
        value = msgspec.json.decode(data, type=model)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"{origin} cannot be read: {error}.") from error
    if getattr(value, "format", FORMAT) not in formats:
        raise UsageError(
            f"{origin} has a format that this accelci does not read.", "Use one version throughout."
        )
    return value


def load(places: Iterable[Path]) -> tuple[Evidence, dict[ResultKey, Path], list[Path]]:
    """Read all evidence below `places`.

    Also returns the folder that holds each result's logs, and the places in which nothing was found.
    """
    listed = {place: list(_files(place)) for place in places}
    files = dict.fromkeys(file for found in listed.values() for file in found)
    junit = [file for file in files if _is_xml(file)]
    parts = [Evidence(results=junit_input.as_results(junit))]
    folders: dict[ResultKey, Path] = {}
    # A job's own file goes after the trimmed copies of it, and a later attempt's after an earlier one's.
    for file in sorted(
        filterfalse(_is_xml, files), key=lambda f: (f.name != EVIDENCE_FILE, parse_artifact(f.parent.name)[2])
    ):
        try:
            parts.append(_read(file))
        except (UsageError, OSError) as error:
            parts.append(Evidence(unreadable=[str(error)]))
        if file.name not in (EVIDENCE_FILE, LINT_FILE):
            folders |= {result_key(result): file.parent for result in parts[-1].results}
    return Evidence().merge(*parts), folders, [place for place, found in listed.items() if not found]


def _is_xml(file: Path) -> bool:
    return file.suffix.lower() == ".xml"


def _files(place: Path) -> Iterator[Path]:
    if place.is_file():
        yield place
    jobs: list[Path] = []  # a job's results already hold what its JUnit files do
    for folder, subfolders, names in os.walk(place):
        # What tests have left is never evidence, whatever its name and wherever it was downloaded to.
        subfolders[:] = [] if ARTIFACTS_INDEX in names else sorted(set(subfolders) - {ARTIFACTS_FOLDER})
        here = Path(folder)
        yield from (here / name for name in (EVIDENCE_FILE, LINT_FILE, RESULTS_FILE) if name in names)
        if RESULTS_FILE in names:
            jobs.append(here)
            subfolders[:] = [name for name in subfolders if name != "logs"]
        elif not any(map(here.is_relative_to, jobs)):
            yield from filter(junit_input.is_junit, filter(_is_xml, (here / name for name in sorted(names))))


def _read(file: Path) -> Evidence:
    if file.name not in (EVIDENCE_FILE, LINT_FILE):
        return Evidence(results=[read_results(file)])
    if file.stat().st_size > MAX_RESULTS_BYTES:
        raise UsageError(f"{file} is over the limit of {MAX_RESULTS_BYTES >> 20} MiB.")
    if file.name == LINT_FILE:
        return Evidence(findings=decode(file.read_bytes(), list[LintFinding], str(file)))
    return decode(file.read_bytes(), Evidence, str(file))


def save(evidence: Evidence, directory: Path) -> None:
    """Write evidence.json.

    It keeps only what a comment can show, so that it stays small enough for another workflow to fetch.
    """
    failing = sum(1 for result in evidence.results for case in result.cases if case.failures)
    limit = max(min(_DETAIL, _ALL_DETAILS // max(failing, 1)), 200)
    results = [
        replace(result, logs={}, cases=[_trim(case, limit) for case in result.cases])
        for result in evidence.results
    ]
    write_atomically(directory / EVIDENCE_FILE, msgspec.json.encode(replace(evidence, results=results)))


def _trim(case: Case, limit: int) -> Case:
    if not case.failures:
        return case
    return replace(case, attempts=tuple(_trim_attempt(attempt, limit) for attempt in case.attempts))


def _trim_attempt(attempt: Attempt, limit: int) -> Attempt:
    failures = tuple(
        replace(
            failure, message=failure.message[:1000], detail="" if index else shorten(failure.detail, limit)
        )
        for index, failure in enumerate(attempt.failures[:3])
    )
    output = telling_output(attempt)
    return replace(attempt, failures=failures, output=tuple(replace(o, text=o.text[-limit:]) for o in output))


def telling_output(attempt: Attempt) -> list[Output]:
    """What the first rank to fail printed, if it left no traceback."""
    if not attempt.failures or attempt.failures[0].detail:
        return []
    own = [output for output in attempt.output if output.rank in attempt.failures[0].ranks]
    return (own or list(attempt.output))[:1]
