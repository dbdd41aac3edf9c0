"""The single lines that a terminal shows, with their colours. Pure."""

import textwrap

import click

from accelci.job import labelled
from accelci.report.text import printable
from accelci.results import Case, Fault, JobResult, Outcome

# The word that starts a case's line, its colour, and the words for a count of such cases.
STATUS = {
    Outcome.PASSED: ("PASS", "green", "passed"),
    Outcome.FLAKY: ("FLAKY", "yellow", "flaky"),
    Outcome.FAILED: ("FAIL", "red", "failed"),
    Outcome.TIMED_OUT: ("TIMEOUT", "red", "timed out"),
    Outcome.INFRASTRUCTURE: ("HOST", "magenta", "lost to the host"),
    Outcome.XFAILED: ("XFAIL", "yellow", "xfailed"),
    Outcome.SKIPPED: ("SKIP", "yellow", "skipped"),
    Outcome.NOT_RUN: ("NOT RUN", "yellow", "not run"),
    Outcome.CANCELLED: ("CANCELLED", "yellow", "cancelled"),
}
MARGIN = " " * 13  # the width of the first column


def one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def indented(text: str) -> str:
    return textwrap.indent(printable(text).strip("\n"), "    ")


def status(word: str, colour: str) -> str:
    return click.style(f"{word:>12}", fg=colour, bold=True)


def styled_name(suite: str, name: str) -> str:
    suite_part = click.style(one_line(suite), fg="magenta")
    return (
        suite_part if name == suite else f"{suite_part} {click.style(one_line(name), fg='blue', bold=True)}"
    )


def case_line(case: Case, count: str = "") -> str:
    word, colour, _ = STATUS[case.outcome]
    seconds = f"{case.duration:8.3f}s" if case.attempts else " " * 9
    devices = case.attempts[-1].devices if case.attempts else ()
    remarks = [f"on {','.join(devices)}" * bool(devices), _tally(case), case.reason]
    note = click.style(one_line(" ".join(filter(None, remarks))), dim=True)
    return f"{status(word, colour)} [{seconds}] {count}{styled_name(case.suite, case.name)} {note}"


def _tally(case: Case) -> str:
    if not (repeats := case.repeats):
        return ""
    return f"(failed {repeats.failures} of {repeats.runs} run{'s' * (repeats.runs != 1)})"


def job_name(result: JobResult) -> str:
    return one_line(labelled(result.job, result.emulated))


def fault_line(fault: Fault) -> str:
    word = status("HOST", "magenta") if fault.fatal else status("NOTE", "yellow")
    return f"{word} {one_line(fault.cause)} {one_line(fault.fix)}"


def command_hint(label: str, command: str, margin: str = "  ") -> str:
    return click.style(f"{margin}{label}: {one_line(command)}", dim=True)
