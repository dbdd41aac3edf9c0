"""What earlier runs of a pull request's commit found."""

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from accelci.github.context import Head
from accelci.plan.model import Job, JobState, Plan
from accelci.plan.names import Names
from accelci.report.verdict import JobStatus, Row, assess
from accelci.results import FAILING
from accelci.steps.remote import Collector

if TYPE_CHECKING:
    from accelci.github.client import Client


class History(Struct, kw_only=True):
    """The latest run of each workflow for the same pull request, commit and base branch."""

    rows: list[Row] = []
    reusable: dict[str, Row] = {}  # by job: the rows whose results may count for the new plan
    runs: set[str] = set()  # those that were read, also for other pull requests and bases
    had_another_base: bool = False

    def failed_targets(self) -> dict[str, list[str]]:
        """The targets that are red on this commit, each with the suites that it was given."""
        return {row.job.target: row.job.suites for row in self.rows if _is_red(row)}

    def rows_to_keep(self, plan: Plan) -> dict[str, Row]:
        """Return, by job, the earlier rows that cover all that the plan asks of it, passed or failed."""
        series = defaultdict(list)
        for job in plan.jobs:
            if job.state in (JobState.RUN, JobState.OFFLINE) and plan.covers(job.required):
                series[job.series].append(job)
        # Shards are cut by one run's timings, so they are kept together or not at all.
        whole = (jobs for jobs in series.values() if all(map(self._has_results, jobs)))
        return {job.id: self.reusable[job.id] for jobs in whole for job in jobs}

    def _has_results(self, job: Job) -> bool:
        row = self.reusable.get(job.id)
        finished = row and row.results and all(result.finished for result in row.results)
        return bool(row and finished and set(job.fitting_suites) <= set(row.job.suites))


def read_history(
    client: "Client", names: Names, head: Head, plan: Plan, warn: Callable[[str], None]
) -> History:
    def is_alike(earlier: Plan) -> bool:
        return (earlier.pull, earlier.base_branch) == (plan.pull, plan.base_branch) and not earlier.error

    collector = Collector(client, names, warn)
    evidence = collector.commit(head, is_alike, own_run=plan.run_id, skip_own=True)
    report = assess(evidence)

    def is_reusable(row: Row) -> bool:
        job = row.job
        # A job that failed after its tests had passed leaves green results, which must not stand alone.
        if row.status in (JobStatus.INCOMPLETE, JobStatus.CANCELLED):
            return False
        if job.required and report.unexplained.keys() - {"lint"}:
            return False
        return all(p.config_digest == plan.config_digest for p in evidence.plans if p.covers(job.required))

    seen = [earlier for earlier in (*evidence.plans, *collector.passed_over) if earlier.pull]
    return History(
        rows=report.rows,
        reusable={row.job.id: row for row in report.rows if is_reusable(row)},
        runs={earlier.run_id for earlier in seen},
        had_another_base=any(p.pull == plan.pull and p.base_branch != plan.base_branch for p in seen),
    )


def _is_red(row: Row) -> bool:
    """Whether a row shows a failure.

    A job that was cancelled before any failure does not, but nor does it clear an earlier failure.
    """
    if row.results and all(result.finished for result in row.results):
        return bool(row.status.exit_code)
    return row.job.failed_before or not FAILING.isdisjoint(row.counts())
