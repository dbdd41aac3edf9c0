"""The short forms of a report: commit statuses, annotations, and the verdict's lines in a log."""

from collections import Counter
from collections.abc import Callable, Iterator

from accelci.config.model import MAX_JOBS
from accelci.github.commands import annotation
from accelci.github.statuses import MAX_DESCRIPTION, CommitState, CommitStatus
from accelci.report import wording
from accelci.report.escaping import one_line, shorten
from accelci.report.places import by_test
from accelci.report.text import printable
from accelci.report.triage import Triage
from accelci.report.verdict import JobStatus, Report, worst

_MAX_ANNOTATIONS = 10  # GitHub shows no more per level and step
_STATES: dict[JobStatus, CommitState] = {
    JobStatus.PASSED: "success",
    JobStatus.OFF: "success",
    JobStatus.UNSELECTED: "success",
    JobStatus.WAITING: "pending",
    JobStatus.RUNNING: "pending",
    JobStatus.INFRASTRUCTURE: "error",
    JobStatus.OFFLINE: "error",
    JobStatus.CANCELLED: "error",
}
_NOTHING_TO_SAY = (JobStatus.RUNNING, JobStatus.OFF, JobStatus.UNSELECTED)


def target_context(name: str, target: str) -> str:
    return f"{name} / {one_line(target, 64)}"


def gate_status(report: Report, name: str, is_running: bool, run_url: str) -> CommitStatus:
    """Return a commit status with the gate job's name.

    Where a required name has both a check and a status, GitHub needs both to pass.
    """
    status = JobStatus.RUNNING if is_running else report.status
    state = _STATES.get(status, "failure")
    if state == "success" and report.plan and report.plan.draft:
        return CommitStatus(
            f"{name} gate", "pending", "Some tests wait until the pull request is ready", run_url or None
        )
    text = "Passed" if state == "success" else status.value.capitalize()
    if state == "success" and any(
        row.job.emulated and row.job.required and row.results for row in report.rows
    ):
        text += ", with emulated devices"
    return CommitStatus(f"{name} gate", state, text, None if is_running else run_url or None)


def statuses(report: Report, name: str, run_url: Callable[[str], str]) -> Iterator[tuple[CommitStatus, bool]]:
    """Yield a commit status per target, and whether it is only worth posting to replace an earlier one."""
    event = report.plan.event if report.plan else None
    # Another event may test less of the same commit, so its status must not replace the pull request's.
    part = f", {one_line(report.plan.part, 64)}" if report.plan and report.plan.part else ""
    suffix = "" if event in (None, "pull-request", "merge-queue") else f" ({event}{part})"
    for rows in list(report.by_target().values())[:MAX_JOBS]:
        status = worst(row.status for row in rows)
        if status in _NOTHING_TO_SAY and not rows[0].run_id:
            continue  # its own workflow may have posted the outcome already
        if status is JobStatus.UNSELECTED and part:
            continue  # another partial run may have found it red
        totals = wording.totals(sum((row.counts() for row in rows), Counter()))
        settled = status in (JobStatus.PASSED, JobStatus.FAILED)
        text = totals if settled else ": ".join(filter(None, [status.value.capitalize(), totals]))
        text = f"Emulated, not hardware: {text}" if rows[0].job.emulated else text
        commit_status = CommitStatus(
            target_context(name, rows[0].job.target) + suffix,
            _STATES.get(status, "failure"),
            one_line(text + ("" if rows[0].job.required else " (optional)"), MAX_DESCRIPTION),
            run_url(rows[0].run_id) or None,
        )
        yield commit_status, status in _NOTHING_TO_SAY


def annotations(triage: Triage) -> Iterator[str]:
    """Yield an annotation per cause, at its failing line.

    What the change broke is an error; the rest are warnings.
    """
    located = [(cause, True) for cause in triage.new if cause.hits[0].job.required]
    others = [cause for cause in triage.new if not cause.hits[0].job.required] + triage.old
    for cause, blocking in located[:_MAX_ANNOTATIONS] + [
        (cause, False) for cause in others[:_MAX_ANNOTATIONS]
    ]:
        hit = cause.hits[0]
        failure = hit.failure
        test, *rest = by_test(cause.hits)
        more = f", and {wording.count(len(rest), 'other test')}" * bool(rest)
        lines = [one_line(failure.message, 600), cause.contrast, shorten(failure.detail, 2400)]
        yield annotation(
            "error" if blocking else "warning",
            printable("\n\n".join(filter(None, lines))),
            title=one_line(f"{one_line(test.name, 160)} on {test.where(6)}{more}", 250),
            file=one_line(failure.path, 500),
            line=failure.line,
        )


def verdict_lines(report: Report, triage: Triage) -> list[str]:
    lines = [text for _, text in wording.troubles(report)]
    lines += [*wording.faults(report, fatal=True), *report.problems, *report.notes]
    lines += [f"{hit.case.name} on {hit.job.name}: {hit.case.reason}" for hit in triage.not_emulated[:20]]
    if triage.nowhere:
        lines.append(f"{wording.count(len(triage.nowhere), 'test')} ran on no target:")
        lines += [f"- {hit.case.name}: {hit.case.reason}" for hit in triage.nowhere[:20]]
    lines += [
        f"{hit.case.name} passed on {hit.job.name}; take it off known-failures."
        for hit in triage.unexpected_passes[:20]
    ]
    lines += [f"{f.path}:{f.line}: {f.severity} {f.rule}: {f.message}" for f in report.findings[:20]]
    return [one_line(line, 600) for line in lines]
