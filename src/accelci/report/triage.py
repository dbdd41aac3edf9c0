"""Sorts failures by what they mean for the change, and groups those with one cause. Pure."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from accelci.job import labelled
from accelci.plan.model import Job
from accelci.report.verdict import Report
from accelci.results import FAILING, Case, Failure, Outcome, file_of

_WIDTH_ID = re.compile(r"\[nproc\d+\]|(?<=\[)nproc\d+-|-nproc\d+(?=[-\]])")
_NUMBER = re.compile(r"0x[0-9a-f]+|\b\d+(\.\d+)?(e[-+]?\d+)?\b")
# Such a message names its cause, whichever line meets it. An assertion's or a hang's does not.
_SELF_EXPLAINING = re.compile(r"(?!AssertionError)[\w.]*(Error|Exception): .{12}")
_PASSING = (Outcome.PASSED, Outcome.FLAKY)


class Hit(NamedTuple):
    """A case, and the job that it is from."""

    job: Job
    case: Case

    @property
    def failure(self) -> Failure:
        failures = self.case.failures
        return failures[0] if failures else Failure(message=self.case.reason or self.case.outcome.value)


class Cause(Struct):
    """Failures that have the same error."""

    hits: list[Hit]  # the first stands for all
    contrast: str = ""  # where the same tests pass


class Triage(Struct, kw_only=True):
    """A report's cases, sorted by what they mean for the change."""

    new: list[Cause]  # also those for which the base branch has no result
    old: list[Cause]
    compared: bool  # whether the base branch has results for every suite that fails
    flaky: list[Hit]
    fixed: list[Hit]
    unexpected_passes: list[Hit]
    known_failures: list[Hit]
    not_emulated: list[Hit]
    nowhere: list[Hit]  # tests that every target skipped
    counts: dict[tuple[str, str], Counter[Outcome]]  # by target and suite
    ran: Counter[tuple[str, str]]  # the tests and launches among them that really ran


def triage(report: Report) -> Triage:
    base = report.plan.base.failing if report.plan and report.plan.base else {}
    failed_on_base = {(series, suite): set(keys) for series in base for suite, keys in base[series].items()}
    counts: dict[tuple[str, str], Counter[Outcome]] = defaultdict(Counter)
    ran: Counter[tuple[str, str]] = Counter()
    piles: dict[str, list[Hit]] = defaultdict(list)
    compared = True
    for row in report.rows:
        job, series = row.job, row.job.series
        for case in (case for result in row.results for case in result.cases):
            counts[job.label, case.suite][case.outcome] += 1
            ran[job.label, case.suite] += case.ran
            before = failed_on_base.get((series, case.suite))
            compared &= before is not None or case.outcome not in FAILING
            if pile := _pile(case, bool(before and case.key in before)):
                piles[pile].append(Hit(job, case))
    itemised = {_launch(hit) for hit in piles["new"] + piles["old"] if hit.case.imported}
    for pile in ("new", "old"):  # a command's exit code adds nothing to the failures in its JUnit files
        piles[pile] = [
            hit
            for hit in piles[pile]
            if hit.case.imported or hit.case.outcome is Outcome.TIMED_OUT or _launch(hit) not in itemised
        ]
    passes = _passes(report, piles["new"] + piles["old"])
    return Triage(
        new=_causes(piles["new"], passes),
        old=_causes(piles["old"], passes),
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
    if case.outcome is Outcome.PASSED:
        return "unexpected" if case.known_failure else "fixed" if failed_on_base else ""
    if case.outcome in FAILING:
        return "old" if failed_on_base else "new"
    if case.outcome in (Outcome.SKIPPED, Outcome.NOT_RUN):
        return "idle"
    return "flaky" if case.outcome is Outcome.FLAKY else "known" if case.known_failure else ""


def _cases(report: Report) -> Iterator[tuple[Job, Case]]:
    return ((row.job, case) for row in report.rows for result in row.results for case in result.cases)


def _test(case: Case) -> tuple[str, str]:
    """The same at every world size."""
    return case.suite, _WIDTH_ID.sub("", case.name) if "nproc" in case.name else case.name


def _passes(report: Report, failing: list[Hit]) -> dict[tuple[str, str], list[Hit]]:
    passes: dict[tuple[str, str], list[Hit]] = {_test(hit.case): [] for hit in failing}
    for job, case in _cases(report) if passes else ():
        if case.outcome in _PASSING and (found := passes.get(_test(case))) is not None:
            found.append(Hit(job, case))
    return passes


def _causes(hits: list[Hit], passes: dict[tuple[str, str], list[Hit]]) -> list[Cause]:
    groups = defaultdict(list)
    for hit in hits:
        failure = hit.failure
        place = (failure.path, failure.line) if failure.path else (hit.case.suite, 0)
        anywhere = _SELF_EXPLAINING.match(failure.message)
        groups[_NUMBER.sub("N", failure.message[:300]), None if anywhere else place].append(hit)
    ordered = sorted(groups.values(), key=lambda group: (not group[0].job.required, -len(group)))
    return [
        Cause(
            group, _contrast(group, [hit for test in {_test(h.case) for h in group} for hit in passes[test]])
        )
        for group in ordered
    ]


def _backend(hit: Hit) -> str:
    return labelled(hit.job.backend, hit.job.emulated)


def _contrast(failing: list[Hit], passing: list[Hit]) -> str:
    """Names the first property that tells the failures from the passes of the same tests."""
    backends, targets = set(map(_backend, failing)), {hit.job.label for hit in failing}
    widths = {hit.case.nproc for hit in failing}
    alike = [hit for hit in passing if hit.case.nproc in widths]
    phrases = [_only("on {}", backends, set(map(_backend, alike)))]
    if not phrases[0]:
        phrases[0] = _only("on {}", targets, {hit.job.label for hit in alike})
    beside = [hit for hit in passing if hit.job.label in targets]
    phrases.append(_only("with nproc {}", widths, {hit.case.nproc for hit in beside}))
    for axis in failing[0].job.axes:
        values = [{hit.job.axes.get(axis, "unset") for hit in side} for side in (failing, beside)]
        phrases.append(_only(f"with {axis} {{}}", *values))
    return ". ".join(phrase[:1].upper() + phrase[1:] for phrase in phrases if phrase)


def _only(phrase: str, failing: set[str] | set[int], passing: set[str] | set[int]) -> str:
    if not passing or failing & passing:
        return ""
    fails, passes = (phrase.replace("{}", listing(map(str, sorted(side)))) for side in (failing, passing))
    return f"only {fails}; passes {passes}"


def listing(names: Iterable[str], limit: int = 6) -> str:
    words = list(dict.fromkeys(names))
    if len(words) > limit:
        words[limit - 1 :] = [f"{len(words) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _nowhere(report: Report, idle: list[Hit]) -> list[Hit]:
    width = {row.job.id: result.capacity for row in report.rows for result in row.results}
    widest_last = sorted(idle, key=lambda hit: width[hit.job.id])  # its reason says the most
    candidates = {(hit.case.suite, hit.case.name, hit.case.nproc): hit for hit in widest_last}
    # A whole suite or file that one target left out has no width of its own; another may have run its tests.
    wholes = {key[:2]: key for key in candidates if "::" not in key[1]}
    for _, case in _cases(report) if candidates else ():
        if case.ran:
            candidates.pop((case.suite, case.name, case.nproc), None)
            if "::" in case.name:
                for whole in (case.suite, file_of(case.name)):
                    if key := wholes.get((case.suite, whole)):
                        candidates.pop(key, None)
    return list(candidates.values())
