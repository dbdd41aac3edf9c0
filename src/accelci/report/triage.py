"""Sorts results into new failures, old failures, flaky tests and so on, and groups failures by cause.

It does no I/O.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from accelci.job import labelled
from accelci.plan.model import Job
from accelci.report.causes import cause_of, first_failure
from accelci.report.verdict import Report
from accelci.results import FAILING, Case, Failure, JobResult, Outcome, file_of

_WIDTH_ID = re.compile(r"\[nproc\d+\]|(?<=\[)nproc\d+-|-nproc\d+(?=[-\]])")
_PASSING = (Outcome.PASSED, Outcome.FLAKY)


class Hit(NamedTuple):
    """A case, and the job that it is from."""

    job: Job
    case: Case
    result: JobResult | None = None  # that holds the case, for its reproduce command

    @property
    def failure(self) -> Failure:
        return first_failure(self.case)


class Cause(Struct):
    """Failures that have the same error."""

    hits: list[Hit]  # reports show the details of the first
    contrast: str = ""  # such as "Only on npu; passes on cuda"


class Triage(Struct, kw_only=True):
    """A report's cases, sorted by what they mean for the change."""

    new: list[Cause]  # these do not fail on the base branch, or it has no result for them
    old: list[Cause]  # these fail on the base branch too
    compared: bool  # whether the base branch has results for every suite that fails
    flaky: list[Hit]
    fixed: list[Hit]
    unexpected_passes: list[Hit]
    known_failures: list[Hit]
    not_emulated: list[Hit]
    nowhere: list[Hit]  # tests that every target skipped
    counts: dict[tuple[str, str], Counter[Outcome]]  # by target and suite
    ran: Counter[tuple[str, str]]  # how many of those results are of a test or a launch that ran


def triage(report: Report) -> Triage:
    """Sort every result of a report, comparing it with the base branch if the plan has a baseline."""
    base = report.plan.base.failing if report.plan and report.plan.base else {}
    failed_on_base = {(series, suite): set(keys) for series in base for suite, keys in base[series].items()}
    counts: dict[tuple[str, str], Counter[Outcome]] = defaultdict(Counter)
    ran: Counter[tuple[str, str]] = Counter()
    piles: dict[str, list[Hit]] = defaultdict(list)
    compared = True
    for row in report.rows:
        job, series = row.job, row.job.series
        for result, case in ((each, case) for each in row.results for case in each.cases):
            counts[job.label, case.suite][case.outcome] += 1
            ran[job.label, case.suite] += case.ran
            before = failed_on_base.get((series, case.suite))
            compared &= before is not None or case.outcome not in FAILING
            if pile := _pile(case, bool(before and case.key in before)):
                piles[pile].append(Hit(job, case, result))
    itemised = {_launch(hit) for hit in piles["new"] + piles["old"] if hit.case.imported}
    for pile in ("new", "old"):  # a command's exit code adds nothing to the failures in its JUnit files
        piles[pile] = [
            hit
            for hit in piles[pile]
            if hit.case.imported or hit.case.outcome is Outcome.TIMED_OUT or _launch(hit) not in itemised
        ]
    results = _results_by_test(report, piles["new"] + piles["old"])
    return Triage(
        new=_causes(piles["new"], results),
        old=_causes(piles["old"], results),
        compared=compared,
        flaky=piles["flaky"],
        fixed=piles["fixed"],
        unexpected_passes=piles["unexpected"],
        known_failures=piles["known"],
        not_emulated=[hit for hit in piles["idle"] if hit.case.is_not_emulated],
        nowhere=_nowhere(report, piles["idle"]),
        counts=counts,
        ran=ran,
    )


def _launch(hit: Hit) -> tuple[str, str, int]:
    return hit.job.id, hit.case.suite, hit.case.nproc


def _pile(case: Case, failed_on_base: bool) -> str:
    """Name the list that a result belongs in, or return "" if reports only count it."""
    if case.outcome is Outcome.PASSED:
        return "unexpected" if case.known_failure else "fixed" if failed_on_base else ""
    if case.outcome in FAILING:
        return "old" if failed_on_base else "new"
    if case.outcome in (Outcome.SKIPPED, Outcome.NOT_RUN):
        return "idle"
    return "flaky" if case.outcome is Outcome.FLAKY else "known" if case.known_failure else ""


def _cases(report: Report) -> Iterator[tuple[Job, Case]]:
    return ((row.job, case) for row in report.rows for result in row.results for case in result.cases)


def identity(case: Case) -> tuple[str, str]:
    """Return a test's suite and name, without the part of the name that gives the world size."""
    return case.suite, _WIDTH_ID.sub("", case.name) if "nproc" in case.name else case.name


def _results_by_test(report: Report, failing: list[Hit]) -> dict[tuple[str, str], list[Hit]]:
    """Collect all results, from every job, of the tests that fail anywhere."""
    results: dict[tuple[str, str], list[Hit]] = {identity(hit.case): [] for hit in failing}
    for job, case in _cases(report) if results else ():
        if (found := results.get(identity(case))) is not None:
            found.append(Hit(job, case))
    return results


def _causes(hits: list[Hit], results: dict[tuple[str, str], list[Hit]]) -> list[Cause]:
    """Group failures by their error. Those of required targets come first, and then the largest groups."""
    groups = defaultdict(list)
    for hit in hits:
        groups[cause_of(hit.case)].append(hit)
    ordered = sorted(groups.values(), key=lambda group: (not group[0].job.required, -len(group)))
    causes = []
    for group in ordered:
        of_its_tests = [hit for test in {identity(hit.case) for hit in group} for hit in results[test]]
        causes.append(Cause(group, _contrast(group, of_its_tests)))
    return causes


def _backend(hit: Hit) -> str:
    return labelled(hit.job.backend, hit.job.emulated)


def _contrast(failing: list[Hit], results: list[Hit]) -> str:
    """Say which backends, targets, world sizes or axes set `failing` apart from the same tests' passes."""
    passing = [hit for hit in results if hit.case.outcome in _PASSING]
    # "Only on npu" would be untrue of a test that also fails elsewhere, with another error or as on the base.
    is_all = sum(hit.case.outcome in FAILING for hit in results) == len(failing)
    lead = "Only" if is_all else "Fails this way"
    backends, targets = set(map(_backend, failing)), {hit.job.label for hit in failing}
    widths = {hit.case.nproc for hit in failing}
    alike = [hit for hit in passing if hit.case.nproc in widths]
    phrases = [_split("on {}", backends, set(map(_backend, alike)))]
    if not phrases[0]:
        phrases[0] = _split("on {}", targets, {hit.job.label for hit in alike})
    beside = [hit for hit in passing if hit.job.label in targets]
    phrases.append(_split("with nproc {}", widths, {hit.case.nproc for hit in beside}))
    for axis in failing[0].job.axes:
        values = [{hit.job.axes.get(axis, "unset") for hit in side} for side in (failing, beside)]
        phrases.append(_split(f"with {axis} {{}}", *values))
    return ". ".join(f"{lead} {phrase}" for phrase in phrases if phrase)


def _split(phrase: str, failing: set[str] | set[int], passing: set[str] | set[int]) -> str:
    """Return a phrase such as "on npu; passes on cuda", or "" if a value is on both sides or none passes."""
    if not passing or failing & passing:
        return ""
    fails, passes = (phrase.replace("{}", listing(map(str, sorted(side)))) for side in (failing, passing))
    return f"{fails}; passes {passes}"


def listing(names: Iterable[str], limit: int = 6) -> str:
    """Join the distinct names as "a, b and c". Beyond `limit`, the last ones become "3 more"."""
    words = list(dict.fromkeys(names))
    if len(words) > limit:
        words[limit - 1 :] = [f"{len(words) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _nowhere(report: Report, idle: list[Hit]) -> list[Hit]:
    """Return one result for each skipped or left-out test that no other job ran."""
    width = {row.job.id: result.capacity for row in report.rows for result in row.results}
    # Keep the reason from the job with the most devices, which came closest to running the test.
    widest_last = sorted(idle, key=lambda hit: width[hit.job.id])
    candidates = {(hit.case.suite, hit.case.name, hit.case.nproc): hit for hit in widest_last}
    # One target may have left out a whole suite or file. It counts as run if another ran any test in it.
    wholes = {key[:2]: key for key in candidates if "::" not in key[1]}
    for _, case in _cases(report) if candidates else ():
        if case.ran:
            candidates.pop((case.suite, case.name, case.nproc), None)
            if "::" in case.name:
                for whole in (case.suite, file_of(case.name)):
                    if key := wholes.get((case.suite, whole)):
                        candidates.pop(key, None)
    return list(candidates.values())
