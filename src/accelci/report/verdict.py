"""Results, judged against the plan. Green means that everything required ran and passed. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum

from msgspec import Struct

from accelci.errors import ExitCode
from accelci.job import labelled
from accelci.plan.expand import slug
from accelci.plan.model import Job, JobState, Plan
from accelci.report import completeness
from accelci.report.completeness import Selection, run_order
from accelci.report.evidence import Ending, Evidence, LintFinding
from accelci.results import JobResult, Outcome, Verdict


class JobStatus(Enum):
    """Of a job, a target or a whole report. The one that matters most comes first."""

    FAILED = "failed"
    NO_TESTS = "ran no test"
    INFRASTRUCTURE = "infrastructure fault"
    OFFLINE = "no runner online"
    CANCELLED = "cancelled"
    INCOMPLETE = "did not finish"
    PARTIAL = "partial results"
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


_ENDED_WELL = frozenset({"success", "skipped"})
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
    partial: bool = False  # the results do not cover the job, whatever they say

    def counts(self) -> Counter[Outcome]:
        return sum((result.counts() for result in self.results), Counter())


class Report(Struct, kw_only=True):
    """The verdict on a commit: a row per job, and what is wrong besides them."""

    plan: Plan | None
    rows: list[Row]
    status: JobStatus
    problems: list[str] = []  # they fail the report, but no job caused them
    unexplained: dict[str, str] = {}  # workflow jobs that ended badly though no result says why, and how
    notes: list[str] = []
    findings: list[LintFinding] = []

    @property
    def results(self) -> list[JobResult]:
        return [result for row in self.rows for result in row.results]

    def by_target(self) -> dict[str, list[Row]]:
        targets = defaultdict(list)
        for row in self.rows:
            targets[row.job.label].append(row)
        return targets


def assess(evidence: Evidence, running: Mapping[str, int] | None = None) -> Report:
    """Judge the evidence against its plans.

    `running` gives the current attempt of each run that is still in progress.
    """
    return _Assessor(evidence, running or {}).report()


class _Assessor:
    """Matches one body of evidence with its plans, to build the report."""

    def __init__(self, evidence: Evidence, running: Mapping[str, int]) -> None:
        self._evidence = evidence
        self._running = running
        # By job, and whether they are emulated: emulated and hardware results never count for each other.
        self._results: dict[tuple[str, bool], list[JobResult]] = defaultdict(list)
        self._set_aside: list[str] = []
        for result in evidence.results:
            self._results[result.job, result.emulated].append(result)

    def report(self) -> Report:
        plan, optional = self._plan(required=True), self._plan(required=False)
        rows = [self._row(job, plan) for job in plan.jobs if job.required] if plan else []
        if optional:
            rows += [self._row(job, optional) for job in optional.jobs if not job.required]
        rows += self._unplanned(rows, plan)
        _check_series(rows, commit_is_known=bool(plan and plan.commits))
        _check_own_jobs(rows, self._evidence.endings)
        statuses = [row.status for row in rows if row.job.required]
        unexplained = self._unexplained(plan, statuses)
        problems = [*self._plan_problems(plan), *self._problems(plan, unexplained)]
        if self._running and not (plan and plan.covers(required=True)):
            statuses.append(JobStatus.RUNNING)
        notes = [*(plan.notes if plan else []), *self._notes(plan, rows)]
        return Report(
            plan=plan,
            rows=rows,
            status=worst([*statuses, *(status for status, _ in problems)]),
            problems=[text for _, text in problems],
            unexplained=unexplained,
            notes=notes,
            findings=self._evidence.findings or [],
        )

    def _plan(self, required: bool) -> Plan | None:
        """The latest plan of the workflow that runs such jobs, or else the other workflow's forecast."""
        return max(
            # An optional plan that failed has no jobs, so the other workflow's plan says which are missing.
            (
                plan
                for plan in self._evidence.plans
                if required or not plan.error or plan.covers(required=True)
            ),
            key=lambda plan: (plan.covers(required), run_order(plan.run_id), plan.run_attempt),
            default=None,
        )

    def _row(self, job: Job, plan: Plan) -> Row:
        given = self._results.get((job.id, job.emulated), [])
        if found := [result for result in given if _answers(result, job, plan)]:
            row = self._judge(job, completeness.select_results(found, job), plan.run_id)
            if gap := completeness.shortfall(row.results, job):
                _mark_partial(
                    row, f"{gap}. For the whole job, run {completeness.how_to_run(job, plan.config)}"
                )
            return row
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
        reason = _other_commit(given, job, plan)
        if not given and (job.id, True) in self._results:
            command = completeness.how_to_run(job, plan.config)
            reason = f"emulated results do not count for a hardware target. Run {command} there"
        return Row(job, JobStatus.CANCELLED if cancelled else JobStatus.MISSING, reason, [], plan.run_id)

    def _judge(self, job: Job, selection: Selection, run_id: str) -> Row:
        results = selection.counted
        statuses = {_OF_VERDICT[result.verdict()] for result in results}
        if len(statuses) > 1:  # one of several suites may be skipped whole
            statuses.discard(JobStatus.NO_TESTS)
        row = Row(job, worst(statuses), "", results, results[0].run_id or run_id)
        if row.status is JobStatus.INCOMPLETE:
            row.reason = _unaccounted(results)
        elif row.status is JobStatus.PASSED and (
            reason := completeness.carried_failure(results, self._evidence.results)
        ):
            _mark_partial(row, reason)
        suites = {suite for result in results for suite in result.suites}
        parts = (r for r in selection.replaced if r.alteration or set(r.suites) < suites)
        if any(result.verdict() is Verdict.FAILED for result in parts):
            self._set_aside.append(f"A partial run of {job.name} failed, and a later run replaces it.")
        if selection.redundant and row.status is JobStatus.FAILED:
            self._set_aside.append(f"A partial run of {job.name} passed, which does not undo a failure.")
        return row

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
        ids = {(row.job.id, row.job.emulated) for row in planned}
        optional = {row.job.target for row in planned if not row.job.required}
        for (name, emulated), found in self._results.items():
            own = [result for result in found if plan is None or is_of_commit(result, plan)]
            # Beside a run's own plan, only plain JUnit files count. They name no backend.
            if (name, emulated) not in ids and own and (plan is None or plan.derived or not own[0].backend):
                selection = completeness.select_results(own, None)
                first = selection.counted[0]
                job = Job(
                    id=labelled(name, emulated),
                    target=first.target,
                    backend=first.backend,
                    emulated=emulated,
                    axes=first.axes,
                    shard=first.shard,
                    required=first.target not in optional,
                )
                yield self._judge(job, selection, "")

    def _plan_problems(self, plan: Plan | None) -> Iterator[tuple[JobStatus, str]]:
        if plan and plan.error:
            yield JobStatus.FAILED, f"No plan could be made: {plan.error}"
        if plan and plan.outdated and plan.covers(required=True):
            yield JobStatus.INCOMPLETE, f"The plan is out of date: {plan.outdated}"
        if plan and not plan.commits and (commits := completeness.mixed_commits(self._evidence.results)):
            advice = "Give only the results of one commit, or run this in a checkout of that commit."
            yield JobStatus.PARTIAL, f"The results are of several commits: {', '.join(commits)}. {advice}"

    def _unexplained(self, plan: Plan | None, statuses: list[JobStatus]) -> dict[str, str]:
        explained = {"plan"} if plan and plan.error else set()
        if any(finding.blocks for finding in self._evidence.findings or []):
            explained.add("lint")
        needs = self._required_needs()
        if {status for status in statuses if status.exit_code} - {JobStatus.WAITING, JobStatus.OFFLINE}:
            explained |= {"test", "workflow", *(job for job in needs if job.startswith("test-"))}
        if plan and plan.covers(required=True) and needs.get("workflow") == "cancelled":
            explained.add("workflow")  # if every job reported, only its turn to write was dropped
        return {job: needs[job] for job in sorted(needs.keys() - explained) if needs[job] not in _ENDED_WELL}

    def _problems(self, plan: Plan | None, unexplained: dict[str, str]) -> Iterator[tuple[JobStatus, str]]:
        if found := sum(finding.blocks for finding in self._evidence.findings or []):
            yield JobStatus.FAILED, f"The portability lint found {found} problem{'s' * (found > 1)}."
        for job, outcome in unexplained.items():
            name = job if job == "workflow" else f"{job} job"
            if outcome == "cancelled":
                yield JobStatus.CANCELLED, f"The {name} was cancelled."
            elif outcome == "action_required":
                yield JobStatus.WAITING, "GitHub holds the workflow until a maintainer approves it."
            else:
                yield JobStatus.INCOMPLETE, f"The {name} failed; see its log."
        needs = self._required_needs()
        if needs and _ENDED_WELL.issuperset(needs.values()) and not (plan and plan.covers(required=True)):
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
        yield from self._set_aside
        if plan is None:
            if commits := completeness.mixed_commits(result for row in rows for result in row.results):
                yield f"The results are of several commits: {', '.join(commits)}."
            return
        yield from self._evidence.unreadable
        optional = (other for other in self._evidence.plans if other.scope == "optional")
        latest = max(optional, key=lambda other: (run_order(other.run_id), other.run_attempt), default=plan)
        if latest.error and latest is not plan:
            yield f"No plan could be made for the optional targets: {latest.error}"
        if strays := sorted({r.job for r in self._evidence.results if not is_of_commit(r, plan)}):
            yield f"Results for another commit, or for an unknown one, were ignored: {', '.join(strays)}."
        if strays := sorted({r.job for r in self._evidence.results if not _is_of_config(r, plan)}):
            yield f"Results of suites that another config defined were ignored: {', '.join(strays)}."
        if kept := [row.job.target for row in rows if row.job.kept_from and row.status.exit_code]:
            yield (
                f"The results of {', '.join(dict.fromkeys(kept))} are kept from an earlier run. "
                "To test again, re-run all jobs, or comment `/accelci rerun`."
            )
        ended = (ending.attempt for ending in self._evidence.endings if ending.run_id == plan.run_id)
        if self._running.get(plan.run_id, 1) > max(ended, default=1):
            yield "A re-run is in progress."


def is_of_commit(result: JobResult, plan: Plan) -> bool:
    """Whether it is of the plan's commit, if that is known. Plain JUnit files name none, and always count."""
    return not plan.commits or not result.backend or result.commit in plan.commits


def _is_of_config(result: JobResult, plan: Plan) -> bool:
    """Whether each suite that both know by name was defined alike."""
    return all(plan.definitions.get(suite, digest) == digest for suite, digest in result.definitions.items())


def _other_commit(results: list[JobResult], job: Job, plan: Plan) -> str:
    if not results or any(is_of_commit(result, plan) for result in results):
        return ""
    commit = results[0].commit
    theirs = f"are of commit `{commit[:12]}`" if commit else "name no commit"
    command = completeness.how_to_run(job, plan.config)
    return f"its results {theirs}, and this is `{plan.commits[0][:12]}`. Run {command}"


def _answers(result: JobResult, job: Job, plan: Plan) -> bool:
    """Whether a result counts for this job of the plan.

    One that is older than the plan does not, since it was run under other decisions, such as another split of
    tests.
    """
    if not is_of_commit(result, plan) or not _is_of_config(result, plan):
        return False
    if plan.derived:
        return True
    if job.state is JobState.KEPT:
        return result.run_id == job.kept_from
    made_by_it = result.run_id == plan.run_id and result.run_attempt >= plan.run_attempt
    return job.state is JobState.RUN and made_by_it


def _unaccounted(results: list[JobResult]) -> str:
    """Name the suites whose results do not add up to what was collected.

    A job that was cut short is left out, since that is the plainer reason for its missing results.
    """
    ended = (r for r in results if r.finished and Outcome.CANCELLED not in r.counts())
    suites = ", ".join(dict.fromkeys(suite for result in ended for suite in result.unaccounted_suites()))
    return suites and f"the results of {suites} do not add up to what was collected. See the job's log"


def _mark_partial(row: Row, reason: str) -> None:
    row.partial = True
    if row.status in (JobStatus.PASSED, JobStatus.NO_TESTS):
        row.status = JobStatus.PARTIAL
    if row.status in (JobStatus.PARTIAL, JobStatus.FAILED):
        row.reason = reason


def _check_own_jobs(rows: list[Row], endings: list[Ending]) -> None:
    """Fail a passed target if it has a workflow job of its own, and that job still ended badly."""
    red = {row.job.target for row in rows if row.status is not JobStatus.PASSED}
    for row in (row for row in rows if row.job.target not in red):
        job, attempt = f"test-{slug(row.job.target)}", row.results[0].run_attempt
        outcomes = [
            (ending.attempt, outcome)
            for ending in endings
            if ending.run_id == row.run_id and ending.attempt >= attempt
            if (outcome := dict(ending.needs).get(job))
        ]
        if outcomes and (outcome := max(outcomes)[1]) not in _ENDED_WELL:
            row.status = JobStatus.CANCELLED if outcome == "cancelled" else JobStatus.INCOMPLETE
            row.reason = "a job of this target ended badly after its tests had passed. See the job's log"


def _check_series(rows: list[Row], commit_is_known: bool) -> None:
    """Turn a job's green shards red unless they add up. One may have nothing to run, but not all."""
    series = defaultdict(list)
    for row in rows:
        job = row.job
        series[(job.label, frozenset(job.axes.items())) if job.shard else job.id].append(row)
    for parts in series.values():
        if any(row.status is not JobStatus.PASSED for row in parts):
            continue
        results = [result for row in parts for result in row.results]
        sharded = parts[0].job.shard is not None
        mismatch = completeness.shard_mismatch([(row.job, row.results) for row in parts]) if sharded else ""
        if not commit_is_known and (commits := completeness.mixed_commits(results)):
            mismatch = f"they are of several commits ({', '.join(commits)})"
        ran = any(case.ran for result in results for case in result.cases)
        for row in parts:
            if mismatch:
                _mark_partial(row, mismatch)
            elif not ran:
                row.status = JobStatus.NO_TESTS
