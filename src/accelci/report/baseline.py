"""A branch's latest results, reduced to what later runs need: failures and durations."""

from collections import defaultdict

from msgspec import Struct, field

from accelci.plan.model import Failing, PassedAt, Plan
from accelci.report.completeness import run_order
from accelci.report.cut_short import suites_cut_short
from accelci.report.evidence import decode
from accelci.report.verdict import JobStatus, Report, Row
from accelci.results import FAILING, Case
from accelci.timings import Timings

BASELINE_FILE = "baseline.json"
FORMAT = 2


class Baseline(Struct, kw_only=True):
    """The content of baseline.json: a branch's failing tests and its durations."""

    format: int = FORMAT
    failing: Failing = {}
    passed_at: PassedAt = {}
    suite_runs: dict[str, dict[str, str]] = {}  # the run that each suite of `failing` comes from
    timings: Timings = field(default_factory=Timings)

    def update(self, report: Report) -> None:
        """Take in a report's results.

        Suites that did not run, partial or unfinished jobs, and runs that are older than the stored one
        change nothing.
        """
        series: dict[str, list[Row]] = defaultdict(list)
        for row in report.rows:
            series[row.job.series].append(row)
        fresh = Timings()
        for name, rows in series.items():
            if all(row.status in (JobStatus.PASSED, JobStatus.FAILED) and not row.partial for row in rows):
                self._update_job(name, rows, report.plan, fresh)
        for target, suites in fresh.seconds.items():
            self.timings.seconds.setdefault(target, {}).update(suites)

    def merge(self, other: "Baseline") -> None:
        """Take what another run saved at about the same time, where it is newer than ours."""
        for name, suites in other.failing.items():
            for suite, failing in suites.items():
                run_id = other._run_of(name, suite)
                if run_order(run_id) > run_order(self._run_of(name, suite)):
                    self._set(name, suite, run_id, failing, other.passed_at.get(name, {}).get(suite, {}))
        for target, theirs in other.timings.seconds.items():
            self.timings.seconds[target] = theirs | self.timings.seconds.get(target, {})

    def _update_job(self, name: str, rows: list[Row], plan: Plan | None, timings: Timings) -> None:
        results, run_id = [result for row in rows for result in row.results], rows[0].run_id
        # Failures outside the config's suites, such as that of `setup`, are over unless they are here again.
        outside = self.failing.get(name, {}).keys() - plan.definitions if plan and plan.definitions else ()
        cases: dict[str, list[Case]] = {suite: [] for suite in outside}
        for case in (case for result in results for case in result.cases):
            if case.ran or case.outcome in FAILING:
                cases.setdefault(case.suite, []).append(case)
        newer = [suite for suite in cases if run_order(run_id) >= run_order(self._run_of(name, suite))]
        cut_short = suites_cut_short(results)
        for suite in newer:
            self._update_suite(name, suite, cases[suite], run_id, results[0].commit, suite in cut_short)
        for result in results:
            timings.record(result.label, [case for case in result.cases if case.suite in newer])

    def _update_suite(
        self, name: str, suite: str, cases: list[Case], run_id: str, commit: str, is_cut_short: bool
    ) -> None:
        failing = [case.key for case in cases if case.outcome in FAILING]
        before = self.passed_at.get(name, {}).get(suite, {})
        passed_at = {key: before.get(key, before.get("", "")) for key in failing}
        if is_cut_short:  # what is known about the tests that did not run still holds
            ran = {case.key for case in cases}
            failing += [key for key in self.failing.get(name, {}).get(suite, []) if key not in ran]
            passed_at = before | dict.fromkeys(ran & before.keys(), commit) | passed_at
        else:
            passed_at[""] = commit
        self._set(name, suite, run_id, failing, passed_at)

    def _run_of(self, name: str, suite: str) -> str:
        return self.suite_runs.get(name, {}).get(suite, "")

    def _set(self, name: str, suite: str, run_id: str, failing: list[str], passed_at: dict[str, str]) -> None:
        self.failing.setdefault(name, {})[suite] = failing
        self.passed_at.setdefault(name, {})[suite] = passed_at
        self.suite_runs.setdefault(name, {})[suite] = run_id


class _Format1(Struct):
    """What only format 1 has: one run for all of a job's suites."""

    runs: dict[str, str] = {}


def decode_baseline(data: bytes, origin: str) -> Baseline:
    """Read a baseline of any released format."""
    baseline = decode(data, Baseline, origin, formats=(1, FORMAT))
    if baseline.format == 1:
        runs = decode(data, _Format1, origin).runs
        baseline.suite_runs = {
            name: dict.fromkeys(suites, runs.get(name, "")) for name, suites in baseline.failing.items()
        }
        baseline.format = FORMAT
    return baseline
