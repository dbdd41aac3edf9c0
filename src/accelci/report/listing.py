"""The text of `accelci run --list`."""

from collections.abc import Iterator

import click

from accelci.events import CaseFinished, Event, FaultFound, WaitingForDevices
from accelci.github import commands
from accelci.report.text import failure_text, printable
from accelci.results import FAILING, Case, CaseKind, JobResult, Outcome


def would_run(case: Case) -> bool:
    """Whether a listed case would run.

    A listing records those as skipped, while pytest's own skips at collection are whole files.
    """
    return case.outcome is Outcome.SKIPPED and case.kind is not CaseKind.COLLECTION


def print_obstacles(event: Event) -> None:
    """Print to standard error whatever delays the listing, or keeps it from being complete."""
    match event:
        case CaseFinished(case) if case.failures:
            text = f"{case.suite} {case.name}: {failure_text(case)}"
        case FaultFound(fault):
            text = f"{fault.cause} {fault.fix}"
        case WaitingForDevices(text):
            pass
        case _:
            return
    click.echo(commands.disarm(printable(text)), err=True)


def listing_lines(result: JobResult) -> Iterator[str]:
    """Yield a line for each case, suite by suite, and then the totals."""
    width = max(map(len, result.suites), default=0)
    for suite in result.suites:
        for case in (case for case in result.cases if case.suite == suite and case.outcome not in FAILING):
            nproc = f"nproc {case.nproc}" if case.nproc else ""
            remark = "" if would_run(case) else f"  (will not run: {case.reason})"
            yield f"{suite:<{width}}  {nproc:<8}  {case.name}{remark}"
    count = sum(map(would_run, result.cases))
    yield f"{count:,} test{'s' * (count != 1)} would run on {result.label}."
