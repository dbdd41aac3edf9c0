"""Results, judged against the plan. Green means that everything required ran and passed. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum

from msgspec import Struct

from accelci.errors import ExitCode
from accelci.plan.model import Job, JobState, Plan
from accelci.report.evidence import Ending, Evidence, LintFinding
from accelci.results import RAN, JobResult, Outcome, Verdict


class JobStatus(Enum):
    """Of a job, a target or a whole report. The one that matters most comes first."""

    FAILED = "failed"
    NO_TESTS = "ran no test"
    INFRASTRUCTURE = "infrastructure fault"
    OFFLINE = "no runner online"
    CANCELLED = "cancelled"
    INCOMPLETE = "did not finish"
    MISSING = "did not report"
    WAITING = "waiting for approval"
    RUNNING = "running"
    PASSED = "passed"
    OFF = "switched off"
    UNSELECTED = "not selected"

    @property
    def exit_code(self) -> ExitCode:
        if self in (JobStatus.PASSED, JobStatus.OFF, JobStatus.UNSELECTED):
            return ExitCode.PASSED
        hosts = self in (JobStatus.INFRASTRUCTURE, JobStatus.OFFLINE)
        return ExitCode.INFRASTRUCTURE if hosts else ExitCode.FAILED


_OF_STATE = {
    JobState.WAITING: JobStatus.WAITING,
    JobState.OFFLINE: JobStatus.OFFLINE,
    JobState.OFF: JobStatus.OFF,
    JobState.UNSELECTED: JobStatus.UNSELECTED,
}
_OF_VERDICT = {
    Verdict.PASSED: JobStatus.PASSED,
    Verdict.FAILED: JobStatus.FAILED,
    Verdict.NO_TESTS: JobStatus.NO_TESTS,
    Verdict.INFRASTRUCTURE: JobStatus.INFRASTRUCTURE,
    Verdict.INCOMPLETE: JobStatus.INCOMPLETE,
}


def worst(statuses: Iterable[JobStatus]) -> JobStatus:
    seen = set(statuses)
    return next((status for status in JobStatus if status in seen), JobStatus.UNSELECTED)


class Row(Struct):
    """One job's status, and the results that it rests on."""

    job: Job
    status: JobStatus
    reason: str = ""  # what the status and the results leave unsaid
    results: list[JobResult] = []  # several if its suites were run one by one
    run_id: str = ""  # empty if we know nothing of the workflow that runs it

    def counts(self) -> Counter[Outcome]:
        return sum((result.counts() for result in self.results), Counter())


class Report(Struct, kw_only=True):
    """The verdict on a commit: a row per job, and what is wrong besides them."""

    plan: Plan | None
    rows: list[Row]
    status: JobStatus
    problems: list[str] = []  # red, but no job's doing
    notes: list[str] = []
    findings: list[LintFinding] = []

    @property
    def results(self) -> list[JobResult]:
        return [result for row in self.rows for result in row.results]

    def by_target(self) -> dict[str, list[Row]]:
        targets = defaultdict(list)
        for row in self.rows:
            targets[row.job.target].append(row)
        return targets


def assess(evidence: Evidence, running: Mapping[str, int] | None = None) -> Report:
    """`running` gives the current attempt of each run that is still in progress."""
    return _Assessor(evidence, running or {}).report()


def run_order(run_id: str) -> tuple[int, str]:
    return len(run_id), run_id


class _Assessor:
    """Matches one body of evidence with its plans, to build the report."""

    def __init__(self, evidence: Evidence, running: Mapping[str, int]) -> None:
        self._evidence = evidence
        self._running = running
        self._results: dict[str, list[JobResult]] = defaultdict(list)
        for result in evidence.results:
            self._results[result.job].append(result)

    def report(self) -> Report:
        plan, optional = self._plan(required=True), self._plan(required=False)
        rows = [self._row(job, plan) for job in plan.jobs if job.required] if plan else []
        if optional:
            rows += [self._row(job, optional) for job in optional.jobs if not job.required]
        rows += self._unplanned(rows, plan)
        _check_shards(rows)
        statuses = [row.status for row in rows if row.job.required]
        problems = list(self._problems(plan, statuses))
        if self._running and not (plan and plan.covers(required=True)):
            statuses.append(JobStatus.RUNNING)
        notes = [*(plan.notes if plan else []), *self._notes(plan, rows)]
        return Report(
            plan=plan,
            rows=rows,
            status=worst([*statuses, *(status for status, _ in problems)]),
            problems=[text for _, text in problems],
            notes=notes,
            findings=self._evidence.findings or [],
        )

    def _plan(self, required: bool) -> Plan | None:
        """The latest plan of the workflow that runs such jobs, or else the other workflow's forecast."""
        return max(
            self._evidence.plans,
            key=lambda plan: (plan.covers(required), run_order(plan.run_id), plan.run_attempt),
            default=None,
        )

    def _row(self, job: Job, plan: Plan) -> Row:
        results = _latest(result for result in self._results.get(job.id, []) if _answers(result, job, plan))
        if results:
            return Row(job, *_judge(job, results), results, results[0].run_id or plan.run_id)
        if job.state in _OF_STATE:
            return Row(job, _OF_STATE[job.state], job.reason, [], plan.run_id * plan.covers(job.required))
        if not plan.covers(job.required):
            ended = any(
                e.optional is not job.required for e in self._evidence.endings if e.run_id != plan.run_id
            )
            return Row(job, JobStatus.MISSING if ended else JobStatus.RUNNING)
        ending = self._ending(plan, job)
        if ending is None and plan.run_id in self._running:
            return Row(job, JobStatus.RUNNING, "", [], plan.run_id)
        cancelled = ending and any(outcome == "cancelled" for _, outcome in ending.needs)
        return Row(job, JobStatus.CANCELLED if cancelled else JobStatus.MISSING, "", [], plan.run_id)

    def _ending(self, plan: Plan, job: Job) -> Ending | None:
        attempt = self._running.get(plan.run_id, plan.run_attempt)
        endings = (
            ending
            for ending in self._evidence.endings
            if ending.run_id == plan.run_id
            and ending.attempt >= attempt
            and ending.target in ("", job.target)
        )
        return max(endings, key=lambda ending: (ending.attempt, len(ending.needs)), default=None)

    def _unplanned(self, planned: list[Row], plan: Plan | None) -> Iterator[Row]:
        ids = {row.job.id for row in planned}
        optional = {row.job.target for row in planned if not row.job.required}
        for name, found in self._results.items():
            results = _latest(result for result in found if plan is None or _same_commit(result, plan))
            # Beside a run's own plan, only plain JUnit files count. They name no backend.
            if name not in ids and results and (plan is None or plan.derived or not results[0].backend):
                first = results[0]
                job = Job(
                    id=name,
                    target=first.target,
                    backend=first.backend,
                    axes=first.axes,
                    shard=first.shard,
                    required=first.target not in optional,
                )
                yield Row(job, *_judge(job, results), results, first.run_id)

    def _problems(self, plan: Plan | None, statuses: list[JobStatus]) -> Iterator[tuple[JobStatus, str]]:
        explained = set()
        if plan and plan.error:
            yield JobStatus.FAILED, f"No plan could be made: {plan.error}"
            explained.add("plan")
        if found := sum(finding.blocks for finding in self._evidence.findings or []):
            yield JobStatus.FAILED, f"The portability lint found {found} problem{'s' * (found > 1)}."
            explained.add("lint")
        if {status for status in statuses if status.exit_code} - {JobStatus.WAITING, JobStatus.OFFLINE}:
            explained |= {"test", "workflow"}
        needs = self._required_needs()
        planned = plan and plan.covers(required=True)
        if planned and needs.get("workflow") == "cancelled":
            explained.add("workflow")  # if every job reported, only its turn to write was dropped
        broken = {job: outcome for job, outcome in needs.items() if outcome not in ("success", "skipped")}
        for job in sorted(broken.keys() - explained):
            name = job if job == "workflow" else f"{job} job"
            if broken[job] == "cancelled":
                yield JobStatus.CANCELLED, f"The {name} was cancelled."
            elif broken[job] == "action_required":
                yield JobStatus.WAITING, "GitHub holds the workflow until a maintainer approves it."
            else:
                yield JobStatus.INCOMPLETE, f"The {name} failed; see its log."
        if needs and not broken and not planned:
            yield JobStatus.MISSING, "The run's plan was not found. Re-run all its jobs."
        if plan is None:
            yield from ((JobStatus.INCOMPLETE, text) for text in self._evidence.unreadable)

    def _required_needs(self) -> dict[str, str]:
        endings = [ending for ending in self._evidence.endings if not ending.optional]
        latest = max(((run_order(ending.run_id), ending.attempt) for ending in endings), default=None)
        started = [(run_order(p.run_id), p.run_attempt) for p in self._evidence.plans if p.covers(True)]
        if latest is None or latest < max(started, default=latest):
            return {}
        return dict(need for e in endings if (run_order(e.run_id), e.attempt) == latest for need in e.needs)

    def _notes(self, plan: Plan | None, rows: list[Row]) -> Iterator[str]:
        if plan is None:
            return
        yield from self._evidence.unreadable
        if strays := sorted({r.job for r in self._evidence.results if not _same_commit(r, plan)}):
            yield f"Results for another commit were ignored: {', '.join(strays)}."
        ended = (ending.attempt for ending in self._evidence.endings if ending.run_id == plan.run_id)
        if self._running.get(plan.run_id, 1) > max(ended, default=1):
            yield "A re-run is in progress."


def _same_commit(result: JobResult, plan: Plan) -> bool:
    return not (result.commit and plan.commits) or result.commit in plan.commits


def _answers(result: JobResult, job: Job, plan: Plan) -> bool:
    """A result that is older than the plan was run under other decisions, such as another split of tests."""
    if not _same_commit(result, plan):
        return False
    if plan.derived:
        return True
    if job.state is JobState.KEPT:
        return result.run_id == job.kept_from
    made_by_it = result.run_id == plan.run_id and result.run_attempt >= plan.run_attempt
    return job.state is JobState.RUN and made_by_it


def _latest(results: Iterable[JobResult]) -> list[JobResult]:
    """The last attempt's results; of those that ran the same suite, the last."""
    ordered = sorted(results, key=lambda r: (run_order(r.run_id), r.run_attempt, r.started), reverse=True)
    kept = ordered[:1]
    for result in ordered[1:]:
        same_attempt = (result.run_id, result.run_attempt) == (kept[0].run_id, kept[0].run_attempt)
        if same_attempt and not set(result.suites) <= {suite for newer in kept for suite in newer.suites}:
            kept.append(result)
    return kept


def _judge(job: Job, results: list[JobResult]) -> tuple[JobStatus, str]:
    status = worst(_OF_VERDICT[result.verdict()] for result in results)
    if status is not JobStatus.PASSED:
        return status, ""
    if other := next((result.backend for result in results if result.backend != job.backend), None):
        return JobStatus.INCOMPLETE, f"it ran on {other}, not on {job.backend}"
    ran = {suite for result in results for suite in result.suites}
    if lacking := [suite for suite in job.suites if suite not in ran and suite not in job.left_out]:
        return JobStatus.INCOMPLETE, f"it did not run {', '.join(lacking)}"
    return status, ""


def _check_shards(rows: list[Row]) -> None:
    """One shard may be left with nothing to run, but not all of them; and none may be absent."""
    series = defaultdict(list)
    for row in rows:
        if row.job.shard:
            series[row.job.series, row.job.shard.count].append(row)
    for (_, count), shards in series.items():
        if any(row.status is not JobStatus.PASSED for row in shards):
            continue
        if len(shards) < count:
            shards[0].status, shards[0].reason = (
                JobStatus.INCOMPLETE,
                f"{len(shards)} of {count} shards reported",
            )
        elif not any(case.outcome in RAN for row in shards for r in row.results for case in r.cases):
            for row in shards:
                row.status = JobStatus.NO_TESTS
