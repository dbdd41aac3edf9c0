"""Results for a terminal or a CI log: a line per test, then what went wrong, then the totals."""

import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

import click

from accelci.events import (
    CaseFinished,
    Event,
    FailureExplained,
    FaultFound,
    JobStarted,
    Printed,
    Progress,
    StillRunning,
    TryingAgain,
    WaitingForDevices,
)
from accelci.github import commands
from accelci.job import labelled
from accelci.report.background_stdout import BackgroundStdout
from accelci.report.text import headline, printable, reproduce_command
from accelci.results import ARTIFACTS_FOLDER, FAILING, Attempt, Case, Fault, JobResult, Outcome, Verdict

_STATUS = {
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
_VERDICTS = {
    Verdict.NO_TESTS: "no test ran, so this is not a pass",
    Verdict.INFRASTRUCTURE: "the host or accelci is at fault, not the change",
    Verdict.INCOMPLETE: "the run was cut short",
}
_MAX_DETAILED = 50
_MAX_LISTED = 200
_MAX_ARTIFACTS = 10
_OUTPUT_LINES = 40


def _line(text: str) -> str:
    return printable(text).replace("\n", " ")


def _status(word: str, colour: str) -> str:
    return click.style(f"{word:>12}", fg=colour, bold=True)


def _test(suite: str, name: str) -> str:
    suite_part = click.style(_line(suite), fg="magenta")
    return suite_part if name == suite else f"{suite_part} {click.style(_line(name), fg='blue', bold=True)}"


def _case_line(case: Case, count: str = "") -> str:
    word, colour, _ = _STATUS[case.outcome]
    seconds = f"{case.duration:8.3f}s" if case.attempts else " " * 9
    devices = (
        f"on {','.join(case.attempts[-1].devices)}" if case.attempts and case.attempts[-1].devices else ""
    )
    note = click.style(_line(" ".join(filter(None, [devices, case.reason]))), dim=True)
    return f"{_status(word, colour)} [{seconds}] {count}{_test(case.suite, case.name)} {note}"


def _name(result: JobResult) -> str:
    return _line(labelled(result.job, result.emulated))


def _fault_line(fault: Fault) -> str:
    status = _status("HOST", "magenta") if fault.fatal else _status("NOTE", "yellow")
    return f"{status} {_line(fault.cause)} {_line(fault.fix)}"


def _indented(text: str) -> str:
    return textwrap.indent(printable(text).strip("\n"), "    ")


class Terminal:
    """Listens to a job's events."""

    def __init__(self, stdout: BackgroundStdout | None = None) -> None:
        self._stdout = stdout
        self._in_actions = commands.in_actions()
        is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        wanted = is_terminal or self._in_actions or bool(os.environ.get("FORCE_COLOR"))
        self._colour = wanted and not os.environ.get("NO_COLOR")
        self._live = is_terminal and not self._in_actions
        self._progress = self._group = self._unfinished_line = ""
        self._job: JobResult | None = None
        self._detailed = 0

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Printed | Progress):
            self._end_printed()
        match event:
            case JobStarted(result):
                self._begin(result)
            case CaseFinished(case, finished, known) if case.outcome is not Outcome.CANCELLED:
                self._say(_case_line(case, f"({finished:>{len(str(known))}}/{known}) "))
                if not self._in_actions:  # there the details come last, outside the folded list
                    self._details(self._job, case)
            case TryingAgain(suite, name, number, attempt):
                why = _line(next(map(headline, attempt.failures), ""))
                word = f"TRY {number} {_STATUS[attempt.outcome][0]}"
                self._say(f"{_status(word, 'yellow')} [{attempt.duration:8.3f}s] {_test(suite, name)} {why}")
            case StillRunning(suite, name, seconds):
                self._say(f"{_status('SLOW', 'yellow')} [>{seconds:7.3f}s] {_test(suite, name)}")
            case FailureExplained(case):
                self._say(f"{_status('CAUSE', 'yellow')} {_test(case.suite, case.name)} {_line(case.reason)}")
                if case.needs:
                    self._reproduce(self._job, case)
            case FaultFound(fault):
                self._say(_fault_line(fault) + (f"\n{_indented(fault.detail)}" if fault.detail else ""))
            case WaitingForDevices(text):
                self._say(f"{_status('Waiting', 'yellow')} {_line(text)}")
            case Printed(title, text):
                self._printed(title, text)
            case Progress(finished, known, running) if self._live and not (
                self._stdout and self._stdout.is_behind()
            ):
                text = f"{'Running':>12} {finished}/{known} {_line(', '.join(running))}"
                self._progress = text[: shutil.get_terminal_size().columns - 1]
                self._write("")

    def passed_check(self, text: str) -> None:
        self._end_printed()
        self._say(f"{_status('OK', 'green')} {_line(text)}")

    def summarise(self, results: Sequence[JobResult], details: bool, out: Path | None = None) -> None:
        self._end_printed()
        self._progress = ""
        self._fold("")
        if details or self._in_actions:
            for result in results:
                for case in result.cases:
                    if case.outcome in FAILING and self._detailed < _MAX_DETAILED:
                        self._say(_case_line(case, f"{_name(result)} " if len(results) > 1 else ""))
                        # No command of ours repeats a result from a plain JUnit file.
                        self._details(result if result.backend else None, case)
        self._say("-" * 12)
        for result in results:
            self._artifacts(result, out)
            self._totals(result)

    def _begin(self, result: JobResult) -> None:
        self._job = result
        models = ", ".join(sorted(set(result.devices.values()))) or "no device"
        suites = f"{len(result.suites)} suite{'s' * (len(result.suites) != 1)}"
        what = (
            f"{suites} on {result.job} ({result.backend}: {result.capacity} x {models}; host {result.runner})"
        )
        self._say(f"{_status('Starting', 'green')} {_line(what)}")
        self._fold("Tests")

    def _artifacts(self, result: JobResult, out: Path | None) -> None:
        if not result.artifacts:
            return
        from accelci.report import artifacts

        place = f" in {out / ARTIFACTS_FOLDER}" if out and result.artifacts.count else f" of {_name(result)}"
        self._say(f"{_status('Artifacts', 'green')}{_line(place)}: {artifacts.totals(result.artifacts)}")
        files, rest = artifacts.listed(result.artifacts, _MAX_ARTIFACTS)
        for line in filter(None, [*(f"{file.name}: {artifacts.fate(file)}" for file in files), rest]):
            self._say(f"{'':13}{_line(line)}")

    def _totals(self, result: JobResult) -> None:
        counts, verdict = result.counts(), result.verdict()
        parts = [
            click.style(f"{counts[outcome]} {words}", fg=colour, bold=True)
            for outcome, (_, colour, words) in _STATUS.items()
            if counts[outcome] or outcome is Outcome.PASSED
        ]
        colour = "green" if verdict is Verdict.PASSED else "red"
        remark = f"; {_VERDICTS[verdict]}" if verdict in _VERDICTS else ""
        totals = f"{_name(result)}: {', '.join(parts)}{remark}"
        if verdict is Verdict.INCOMPLETE and result.finished and (suites := result.unaccounted_suites()):
            totals += f", and the results of {_line(', '.join(suites))} do not add up to what was collected"
        self._say(f"{_status('Summary', colour)} [{result.duration:8.3f}s] {totals}")
        notable = FAILING | {Outcome.FLAKY, Outcome.INFRASTRUCTURE}
        problems = [case for case in result.cases if case.outcome in notable or case.is_not_emulated]
        for case in problems[:_MAX_LISTED]:
            why = "" if case.is_not_emulated else _line(next(map(headline, case.failures), ""))
            self._say(f"{_case_line(case)}\n{'':13}{why[:400]}".rstrip())
        if len(problems) > _MAX_LISTED:
            self._say(f"{'':13}and {len(problems) - _MAX_LISTED} more in results.json")
        for fault in result.faults:
            self._say(_fault_line(fault) + (f" (runner {_line(result.runner)})" if fault.fatal else ""))

    def _details(self, job: JobResult | None, case: Case) -> None:
        if case.outcome not in FAILING or not case.attempts or self._detailed >= _MAX_DETAILED:
            return
        self._detailed += 1
        for failure in case.failures:
            self._say("  " + click.style(_line(headline(failure)), fg="red", bold=True))
            if failure.detail:
                self._say(_indented(failure.detail))
        self._output(case, case.attempts[-1])
        self._reproduce(job, case)
        self._say("")

    def _reproduce(self, job: JobResult | None, case: Case) -> None:
        if job:
            command = reproduce_command(job.target, case, job.emulated)
            self._say(click.style(f"  reproduce: {_line(command)}", dim=True))

    def _output(self, case: Case, attempt: Attempt) -> None:
        """Of the ranks that failed. What the others printed is mostly their answer to that."""
        blamed = {rank for failure in case.failures for rank in failure.ranks}
        for part in attempt.output:
            if attempt.world_size > 1 and blamed and part.rank not in blamed:
                continue
            text = printable(part.text).replace(f"[rank{part.rank}]: ", "")
            for failure in case.failures:  # a script prints the traceback that stands above
                text = text.replace(printable(failure.detail), "")
            lines = text.strip("\n").splitlines()[-_OUTPUT_LINES:]
            if not lines:
                continue
            title = f"output{f' of rank {part.rank}' if attempt.world_size > 1 else ''} ({_line(part.log)})"
            self._fold(title, f"  {title}:")
            self._say(_indented("\n".join(lines)))
            self._fold("")

    def _printed(self, title: str, text: str) -> None:
        if not text:
            return
        if self._group != title:
            self._fold(title, _status("Output", "green") + f" of {_line(title)}")
        # Whole lines only: half a workflow command in each of two writes would slip past the check.
        *lines, rest = printable(self._unfinished_line + text).split("\n")
        self._unfinished_line = rest[-4096:]
        if lines:
            self._say("\n".join(f"    {line}" for line in lines))

    def _end_printed(self) -> None:
        if self._unfinished_line:
            self._printed(self._group, "\n")
        if self._group != "Tests":
            self._fold("")

    def _fold(self, title: str, otherwise: str = "") -> None:
        if self._in_actions:
            self._write(
                f"{commands.END_GROUP}\n" * bool(self._group) + f"{commands.group(title)}\n" * bool(title)
            )
        elif otherwise:
            self._say(otherwise)
        self._group = title

    def _say(self, text: str) -> None:
        self._write(commands.disarm(text) + "\n")

    def _write(self, text: str) -> None:
        text = text if self._colour else click.unstyle(text)
        text = f"\r\x1b[K{text}{self._progress}" if self._live else text
        if self._stdout:
            self._stdout.write(text)
        else:
            encoding = sys.stdout.encoding
            click.echo(text.encode(encoding, errors="replace").decode(encoding), nl=False, color=True)


def print_results(results: Sequence[JobResult]) -> None:
    Terminal().summarise(results, details=True)
