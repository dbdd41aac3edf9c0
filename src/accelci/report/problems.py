"""What is wrong in a config's scheduled runs, kept from one run to the next. Pure.

Each run tests only some suites of some jobs. It changes what is known about those, and nothing else.
"""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from accelci.plan.model import JobState, Plan, Scope
from accelci.report import wording
from accelci.report.completeness import run_order
from accelci.report.cut_short import suites_cut_short
from accelci.report.escaping import one_line
from accelci.report.triage import Hit, triage
from accelci.report.verdict import JobStatus, Report, Row
from accelci.results import FAILING, RAN

PROBLEMS_FILE = "problems.json"
_REMEMBERED_RUNS = 200
_CONFIG = "config"  # the part that says which other parts are scheduled


class Problem(Struct, kw_only=True, omit_defaults=True):
    """A failed test, or something that kept tests from giving a result."""

    parts: list[str]  # the problem stays until each of these has run without it
    text: str
    test: str = ""
    place: str = ""
    passed_at: str = ""  # the last commit that is known to be without it
    failed_at: str = ""  # the first commit with it
    first_run: str = ""
    last_run: str = ""


class ScheduledRun(Struct, kw_only=True):
    """One attempt of a scheduled run of one workflow."""

    id: str
    attempt: int
    commit: str
    scope: Scope
    plan: Plan | None  # as it was saved, with the jobs of both workflows
    report: Report

    @property
    def ran_tests(self) -> bool:
        return any(case.ran for result in self.report.results for case in result.cases)


class Problems(Struct, kw_only=True):
    """The content of problems.json. A part is one suite of one job with its shards, or a workflow's plan."""

    format: int = 1
    current: dict[str, Problem] = {}  # by what makes it the same problem in another run
    latest: dict[str, str] = {}  # by part: the run that last had it
    attempts: dict[str, int] = {}  # by run: the last attempt that was added
    issue: int = 0
    must_close: bool = False  # the issue has listed problems since accelci last closed it

    def add(self, run: ScheduledRun) -> None:
        """Update the problems from one run.

        Runs may come in any order: one that is older than a part's latest changes nothing in that part.
        """
        kept = sorted({*self.attempts, run.id}, key=run_order)[-_REMEMBERED_RUNS:]
        attempts = self.attempts | {run.id: run.attempt}
        self.attempts = {run_id: attempts[run_id] for run_id in kept}
        if run.plan and run.plan.scheduled and self._take(_CONFIG, run):
            self._drop_unscheduled(run.plan)
        found = _Findings(run)
        own = {part for part in found.parts if self._take(part, run)}
        before = self.current
        self.current = {}
        for key, problem in before.items():
            cleared = own if key in found.passed else own & found.settled(key, problem)
            self._keep(key, problem, [part for part in problem.parts if part not in cleared])
        for key, problem in found.problems.items():
            if parts := [part for part in problem.parts if part in own]:
                earlier = self.current[key].parts if key in self.current else []
                first = before.get(key, problem)
                again = replace(first, text=problem.text, place=problem.place, last_run=run.id)
                self._keep(key, again, sorted({*earlier, *parts}))

    def _take(self, part: str, run: ScheduledRun) -> bool:
        """Record the run as the part's latest, unless a later run has tested that part."""
        is_latest = run_order(run.id) >= run_order(self.latest.get(part, ""))
        if is_latest:
            self.latest[part] = run.id
        return is_latest

    def _keep(self, key: str, problem: Problem, parts: list[str]) -> None:
        if parts:
            self.current[key] = replace(problem, parts=parts)

    def _drop_unscheduled(self, plan: Plan) -> None:
        """Drop the problems of parts that the config no longer schedules, since no run would clear them."""
        valid = {
            _part(job.series, suite) for job in plan.jobs for suite in plan.scheduled.get(job.target, ())
        }
        generated = {"required", *("optional" for job in plan.jobs if not job.required)}
        valid |= {
            _part("", scope) for scope in ({"all"} if plan.scope == "all" else generated | {plan.scope})
        }
        before, self.current = self.current, {}
        for key, problem in before.items():
            self._keep(key, problem, [part for part in problem.parts if part in valid])


def _part(series: str, suite: str) -> str:
    return f"{series}\n{suite}"


def _test_key(hit: Hit) -> str:
    return f"{_part(hit.job.series, hit.case.suite)}\n{hit.case.key}"


class _Findings:
    """What one run shows: its problems, and the parts that it tested well enough to clear earlier ones."""

    def __init__(self, run: ScheduledRun) -> None:
        self.problems: dict[str, Problem] = {}
        self.passed: set[str] = set()  # keys of tests
        self._run = run
        self._plan_part = _part("", run.scope)
        self.parts = {self._plan_part}
        has_plan = run.plan is not None and not run.plan.error
        self._reported = {self._plan_part} if has_plan else set()  # parts whose jobs gave full results
        self._complete: set[str] = set()  # those of them in which a test with no result is gone or skipped
        hits: dict[str, list[Hit]] = defaultdict(list)
        sorted_out = triage(run.report)
        for hit in (hit for cause in sorted_out.new + sorted_out.old for hit in cause.hits):
            hits[hit.job.series].append(hit)
        for series, rows in _attempted(run.report).items():
            self._read_job(series, rows, hits[series])
        tested = sorted(self.parts - {self._plan_part}) or [self._plan_part]
        for text in run.report.problems:
            key = f"{self._plan_part}\n{text if has_plan else ''}"
            self.problems.setdefault(key, self._problem(tested, text))

    def settled(self, key: str, problem: Problem) -> set[str]:
        """The parts in which this run would have shown the problem, if it were still there."""
        is_of_one_suite = problem.test and key.startswith(f"{problem.parts[0]}\n")
        return self._complete if is_of_one_suite else self._reported

    def _read_job(self, series: str, rows: list[Row], hits: list[Hit]) -> None:
        parts = {suite: _part(series, suite) for suite in rows[0].job.fitting_suites}
        everywhere = list(parts.values()) or [self._plan_part]
        self.parts.update(everywhere)
        for hit in hits:
            # `setup` fails outside any suite, and keeps them all from running.
            where = [parts[hit.case.suite]] if hit.case.suite in parts else everywhere
            self.problems[_test_key(hit)] = self._failed_test(hit, where)
        for status, text in _troubles(replace(self._run.report, rows=rows)):
            self.problems[f"{series}\n\n{status.name}"] = self._problem(everywhere, text)
        ran = [Hit(r.job, c) for r in rows for result in r.results for c in result.cases if c.ran]
        self.passed.update(_test_key(hit) for hit in ran if hit.case.outcome in RAN - FAILING)
        if any(row.partial or row.status not in (JobStatus.PASSED, JobStatus.FAILED) for row in rows):
            return
        self._reported.update(everywhere)
        cut_short = suites_cut_short(result for row in rows for result in row.results)
        complete = {hit.case.suite for hit in ran} - cut_short if hits else parts.keys()
        self._complete.update(parts[suite] for suite in complete & parts.keys())

    def _failed_test(self, hit: Hit, parts: list[str]) -> Problem:
        plan, case = self._run.plan, hit.case
        known = plan.base.passed_at.get(hit.job.series, {}).get(case.suite, {}) if plan and plan.base else {}
        return replace(
            self._problem(parts, one_line(hit.failure.message)),
            test=one_line(case.name),
            place=one_line(wording.where(hit), 120),
            passed_at=known.get(case.key, known.get("", "")),
        )

    def _problem(self, parts: list[str], text: str) -> Problem:
        run = self._run
        return Problem(
            parts=parts, text=one_line(text, 600), failed_at=run.commit, first_run=run.id, last_run=run.id
        )


def _attempted(report: Report) -> dict[str, list[Row]]:
    """The rows that the run's own workflow had to run, with each job's shards together."""
    series = defaultdict(list)
    for row in report.rows:
        is_own = report.plan is None or report.plan.covers(row.job.required)
        if is_own and row.job.state not in (JobState.OFF, JobState.UNSELECTED):
            series[row.job.series].append(row)
    return series


def _troubles(report: Report) -> Iterator[tuple[JobStatus, str]]:
    yield from wording.troubles(report)
    if faults := wording.faults(report, fatal=True):
        yield JobStatus.INFRASTRUCTURE, "Host fault on " + " On ".join(faults[:3])
