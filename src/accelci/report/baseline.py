"""A branch's latest results, reduced to what later runs need: failures and durations."""

from collections import defaultdict

from msgspec import Struct, field

from accelci.plan.model import Failing
from accelci.report.completeness import run_order
from accelci.report.verdict import JobStatus, Report, Row
from accelci.results import FAILING
from accelci.timings import Timings

BASELINE_FILE = "baseline.json"


class Baseline(Struct, kw_only=True):
    """The content of baseline.json: a branch's failing tests and its durations."""

    format: int = 1
    failing: Failing = {}
    runs: dict[str, str] = {}  # the run that each entry of `failing` comes from
    timings: Timings = field(default_factory=Timings)

    def update(self, report: Report) -> None:
        """Suites that did not run, partial or unfinished jobs and overtaken runs change nothing."""
        series: dict[str, list[Row]] = defaultdict(list)
        for row in report.rows:
            series[row.job.series].append(row)
        fresh = Timings()
        for name, rows in series.items():
            whole = all(
                row.status in (JobStatus.PASSED, JobStatus.FAILED) and not row.partial for row in rows
            )
            if whole and run_order(rows[0].run_id) >= run_order(self.runs.get(name, "")):
                self._replace(name, rows, fresh)
        for target, suites in fresh.seconds.items():
            self.timings.seconds.setdefault(target, {}).update(suites)

    def _replace(self, name: str, rows: list[Row], timings: Timings) -> None:
        results = [result for row in rows for result in row.results]
        failing: dict[str, list[str]] = {suite: [] for result in results for suite in result.suites}
        for result in results:
            timings.record(result.label, result.cases)
            for case in result.cases:
                if case.outcome in FAILING:
                    failing.setdefault(case.suite, []).append(case.key)
        self.failing.setdefault(name, {}).update(failing)
        self.runs[name] = rows[0].run_id
