"""Sentences that the comment, the statuses, the annotations and the terminal share. Plain text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from accelci.report.reproduce import Locations, reproduce_command
from accelci.report.text import name_ranks
from accelci.report.triage import Cause, Hit, Triage, listing
from accelci.report.verdict import JobStatus, Report, Row
from accelci.results import FAILING, Outcome

ICONS = {
    JobStatus.FAILED: "❌",
    JobStatus.NO_TESTS: "❌",
    JobStatus.INFRASTRUCTURE: "🔧",
    JobStatus.OFFLINE: "🔌",
    JobStatus.CANCELLED: "🚫",
    JobStatus.INCOMPLETE: "❌",
    JobStatus.PARTIAL: "❌",
    JobStatus.MISSING: "❌",
    JobStatus.WAITING: "🔒",
    JobStatus.RUNNING: "⏳",
    JobStatus.PASSED: "✅",
    JobStatus.OFF: "⏸️",
    JobStatus.UNSELECTED: "⏭️",
}
OUTCOME_WORDS = {
    Outcome.FAILED: "failed",
    Outcome.TIMED_OUT: "timed out",
    Outcome.INFRASTRUCTURE: "lost to the host",
    Outcome.CANCELLED: "cancelled",
    Outcome.PASSED: "passed",
    Outcome.FLAKY: "flaky",
    Outcome.XFAILED: "failed as expected",
    Outcome.SKIPPED: "skipped",
    Outcome.NOT_RUN: "not run",
}


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def totals(counts: Counter[Outcome]) -> str:
    return ", ".join(
        f"{counts[outcome]:,} {word}" for outcome, word in OUTCOME_WORDS.items() if counts[outcome]
    )


def duration(seconds: float) -> str:
    return f"{seconds / 60:,.1f} min" if seconds >= 120 else f"{seconds:.1f} s"


def headline(report: Report, triage: Triage) -> str:
    status = report.status
    targets = listing(r.job.label for r in report.rows if r.job.required and r.status is status)
    if not status.exit_code:
        return _green(report, targets)
    if status is JobStatus.FAILED and targets:
        return _failures(report, triage)
    if report.problems and not targets:
        return report.problems[0].partition(":")[0].rstrip(".")
    return {
        JobStatus.NO_TESTS: f"No test ran on {targets}",
        JobStatus.INFRASTRUCTURE: f"Infrastructure fault on {targets}",
        JobStatus.OFFLINE: f"No runner is online for {targets}",
        JobStatus.CANCELLED: f"Cancelled on {targets}",
        JobStatus.INCOMPLETE: f"Did not finish on {targets}",
        JobStatus.PARTIAL: f"Only partial results from {targets}",
        JobStatus.MISSING: f"No results from {targets}",
        JobStatus.WAITING: f"Waiting for approval to run on {targets}",
    }.get(status, f"Running on {targets}" if targets else "Running")


def _green(report: Report, targets: str) -> str:
    optional = [row for row in report.rows if not row.job.required]
    trouble = (JobStatus.FAILED, JobStatus.NO_TESTS, JobStatus.INCOMPLETE, JobStatus.PARTIAL)
    failing = listing(row.job.label for row in optional if row.status in trouble)
    if report.status is JobStatus.PASSED:
        text = f"Passed on {listing(row.job.label for row in report.rows if row.status is JobStatus.PASSED)}"
    else:
        reasons = listing((row.reason for row in report.rows if row.job.required), 2)
        busy = any(row.status not in (JobStatus.OFF, JobStatus.UNSELECTED) for row in optional)
        text = f"Nothing {'required ' * busy}to run" + (f": {reasons}" if reasons else "")
    return text + (f"; optional {failing} failed" if failing else "")


def _failures(report: Report, triage: Triage) -> str:
    new, old = ([h for c in causes for h in c.hits if h.job.required] for causes in (triage.new, triage.old))
    branch = report.plan.base.branch if report.plan and report.plan.base else ""
    if not new:
        return f"No new failures; {count(len(old), 'test also fails', 'tests also fail')} on {branch}"
    noun = "new failure" if triage.compared else "failure"
    return f"{count(len(new), noun)} on {listing(hit.job.label for hit in new)}"


def troubles(report: Report) -> Iterator[tuple[JobStatus, str]]:
    """What a reader must know about jobs, besides the tests that failed in them."""
    groups: dict[tuple[JobStatus, str], list[Row]] = {}
    told_elsewhere = (JobStatus.PASSED, JobStatus.FAILED, JobStatus.INFRASTRUCTURE, JobStatus.RUNNING)
    for row in report.rows:
        if row.reason or row.status not in told_elsewhere:
            groups.setdefault((row.status, row.reason or _advice(row)), []).append(row)
    for (status, reason), rows in sorted(groups.items(), key=lambda g: list(JobStatus).index(g[0][0])):
        planned = status in (JobStatus.WAITING, JobStatus.OFFLINE, JobStatus.OFF, JobStatus.UNSELECTED)
        names = listing(
            (row.job.label if planned else row.job.name) + ("" if row.job.required else " (optional)")
            for row in rows
        )
        if status is JobStatus.OFF:
            yield status, f"{names}: {reason}."
        else:
            yield status, f"{names}: {status.value}" + (f"; {reason}." if reason else ".")


def _advice(row: Row) -> str:
    if row.status is JobStatus.NO_TESTS:
        if row.counts()[Outcome.XFAILED]:
            return "known failures excuse files that could not be imported, and no other test ran"
        if any(case.is_not_emulated for result in row.results for case in result.cases):
            return "the emulator lacks something that the tests need"
        return "every test was skipped" if row.counts() else "no test was collected"
    if row.status is JobStatus.INCOMPLETE:
        return "it was cancelled, timed out or lost its runner"
    return "it never started, or broke before its tests did" if row.status is JobStatus.MISSING else ""


def faults(report: Report, fatal: bool) -> list[str]:
    lines = []
    for row in report.rows:
        for result in row.results:
            host = row.job.name + (f", runner `{result.runner}`" if result.runner else "")
            own = [fault for fault in result.faults if fault.fatal is fatal]
            for fault in own:
                model = result.devices.get(fault.device)
                device = f", device {fault.device}" + (f" ({model})" if model else "") if fault.device else ""
                lines.append(f"{host}{device}: {fault.cause} {fault.fix}".strip())
            if fatal and not own and row.status is JobStatus.INFRASTRUCTURE:
                lost = (Hit(row.job, case) for case in result.cases if case.outcome is Outcome.INFRASTRUCTURE)
                lines += [f"{host}: {hit.failure.message}" for hit in lost]
    return list(dict.fromkeys(lines))


def where(hit: Hit) -> str:
    """Name a failure's job and ranks, such as "npu, rank 1 of 2"."""
    case, ranks = hit.case, hit.failure.ranks
    size = case.attempts[-1].world_size if case.attempts else 0
    if len(ranks) == size > 1:
        return f"{hit.job.name}, {'both' if size == 2 else f'all {size}'} ranks"
    if ranks:
        return f"{hit.job.name}, {name_ranks(ranks)}" + (f" of {size}" if size > 1 else "")
    return hit.job.name + (f", nproc {case.nproc}" if case.nproc > 1 else "")


def reproduce(hit: Hit, config: str) -> str:
    return reproduce_command(hit.result, hit.case, Locations(config)) if hit.result else ""


def failures_in(causes: Sequence[Cause]) -> int:
    return sum(len(cause.hits) for cause in causes)


def failing(counts: Counter[Outcome]) -> int:
    return sum(counts[outcome] for outcome in FAILING)
