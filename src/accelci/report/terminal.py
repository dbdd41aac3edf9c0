"""Shows a run on a terminal or in a CI log: its progress, each cause of failure once, and the summary."""

import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Hashable, Sequence

import click

from accelci.events import (
    CaseFinished,
    Event,
    FailureExplained,
    FaultFound,
    JobStarted,
    Printed,
    Progress,
    RanksPrinted,
    RoundStarted,
    StillRunning,
    TerminalLent,
    TryingAgain,
    WaitingForDevices,
)
from accelci.github import commands
from accelci.report.background_stdout import BackgroundStdout
from accelci.report.causes import cause_of
from accelci.report.reproduce import Locations, logs_command, reproduce_command
from accelci.report.terminal_lines import (
    MARGIN,
    STATUS,
    case_line,
    command_hint,
    fault_line,
    indented,
    job_name,
    one_line,
    status,
    styled_name,
)
from accelci.report.terminal_summary import (
    LINES_PER_CAUSE,
    MAX_LISTED_PASSES,
    counts_text,
    needs_attention,
    summary_lines,
)
from accelci.report.text import headline, printable
from accelci.results import FAILING, Attempt, Case, JobResult, Outcome

_MAX_DETAILED = 50
_OUTPUT_LINES = 40
_SLOW_SECONDS = 30.0  # a test that takes this long always gets its line
_PROGRESS_SECONDS = 30.0


class Terminal:
    """Listens to a job's events."""

    def __init__(
        self,
        stdout: BackgroundStdout | None = None,
        locations: Locations | None = None,
        verbose: bool = False,
    ) -> None:
        self._locations = locations or Locations()
        self._verbose = verbose
        self._stdout = stdout
        self._in_actions = commands.in_actions()
        is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        wanted = is_terminal or self._in_actions or bool(os.environ.get("FORCE_COLOR"))
        self._colour = wanted and not os.environ.get("NO_COLOR")
        self._live = is_terminal and not self._in_actions
        self._progress = self._group = self._unfinished_line = ""
        self._job: JobResult | None = None
        self._detailed: set[Hashable] = set()  # the causes whose details have been shown
        self._seen: Counter[Hashable] = Counter()
        self._counts: Counter[Outcome] = Counter()
        self._has_left_out = False
        self._tenths = 0
        self._next_progress = time.monotonic() + _PROGRESS_SECONDS

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Printed | Progress):
            self._end_printed()
        match event:
            case JobStarted(result):
                self._begin(result)
            case RoundStarted(number, count):
                self._say(f"{status('Round', 'green')} {number} of {count}")
            case CaseFinished(case, finished, known) if case.outcome is not Outcome.CANCELLED:
                self._finished(case, finished, known)
            case TryingAgain():
                self._trying_again(event)
            case StillRunning(suite, name, seconds):
                self._say(f"{status('SLOW', 'yellow')} [>{seconds:7.3f}s] {styled_name(suite, name)}")
            case FailureExplained(case):
                name = styled_name(case.suite, case.name)
                self._say(f"{status('CAUSE', 'yellow')} {name} {one_line(case.reason)}")
                if case.needs:
                    self._reproduce(self._job, case)
            case FaultFound(fault):
                self._say(fault_line(fault) + (f"\n{indented(fault.detail)}" if fault.detail else ""))
            case WaitingForDevices(text):
                self._say(f"{status('Waiting', 'yellow')} {one_line(text)}")
            case RanksPrinted(text):
                self._write(text)
            case TerminalLent():
                self._progress = ""
                self._write("")
                if self._stdout:
                    self._stdout.flush(timeout=1)
            case Printed(title, text):
                self._printed(title, text)
            case Progress(finished, known, running):
                self._show_progress(finished, known, running)

    def passed_check(self, text: str) -> None:
        self._end_printed()
        self._say(f"{status('OK', 'green')} {one_line(text)}")

    def summarise(self, results: Sequence[JobResult], details: bool) -> None:
        self._end_printed()
        self._progress = ""
        self._fold("")
        if details or self._in_actions:
            for result in results:
                for case in filter(self._lacks_details, result.cases):
                    self._say(case_line(case, f"{job_name(result)} " if len(results) > 1 else ""))
                    self._details(result, case)
        self._say("-" * 12)
        for result in results:
            self._say("\n".join(summary_lines(result, self._locations, self._verbose)))

    def _begin(self, result: JobResult) -> None:
        self._job = result
        models = ", ".join(sorted(set(result.devices.values()))) or "no device"
        suites = f"{len(result.suites)} suite{'s' * (len(result.suites) != 1)}"
        what = (
            f"{suites} on {result.job} ({result.backend}: {result.capacity} x {models}; host {result.runner})"
        )
        self._say(f"{status('Starting', 'green')} {one_line(what)}")
        self._fold("Tests")

    def _finished(self, case: Case, finished: int, known: int) -> None:
        self._counts[case.outcome] += 1
        if self._deserves_line(case, known):
            self._say(case_line(case, f"({finished:>{len(str(known))}}/{known}) "))
            if not self._in_actions:  # there the details come last, outside the folded list
                self._details(self._job, case)
        elif not self._has_left_out:
            self._has_left_out = True
            self._say(f"{MARGIN}From here on, some tests get no line. -v lists every test.")
        if self._has_left_out and finished * 10 // known > self._tenths:
            self._log_progress(finished, known, [])

    def _deserves_line(self, case: Case, known: int) -> bool:
        if self._verbose or case.duration >= _SLOW_SECONDS:
            return True
        if not needs_attention(case):
            return known <= MAX_LISTED_PASSES
        return self._is_among_first(case.outcome, cause_of(case)) or known <= 4 * LINES_PER_CAUSE

    def _is_among_first(self, *key: Hashable) -> bool:
        self._seen[key] += 1
        return self._verbose or self._seen[key] <= LINES_PER_CAUSE

    def _trying_again(self, event: TryingAgain) -> None:
        attempt = event.attempt
        case = Case(suite=event.suite, name=event.name, nproc=0, outcome=attempt.outcome, attempts=(attempt,))
        if self._is_among_first(event.number, cause_of(case)):
            why = one_line(next(map(headline, attempt.failures), ""))
            word = status(f"TRY {event.number} {STATUS[attempt.outcome][0]}", "yellow")
            self._say(f"{word} [{attempt.duration:8.3f}s] {styled_name(event.suite, event.name)} {why}")

    def _show_progress(self, finished: int, known: int, running: list[str]) -> None:
        if not self._live:
            if self._has_left_out and time.monotonic() >= self._next_progress:
                self._log_progress(finished, known, running)
        elif not (self._stdout and self._stdout.is_behind()):
            failed = sum(self._counts[outcome] for outcome in FAILING)
            count = f"{finished}/{known}" + f", {failed} failed" * bool(failed)
            text = f"{'Running':>12} {count} {one_line(', '.join(running))}"
            self._progress = text[: shutil.get_terminal_size().columns - 1]
            self._write("")

    def _log_progress(self, finished: int, known: int, running: list[str]) -> None:
        """Print a line of progress.

        A log cannot update a line, so it gets one per tenth of the tests, and every 30 s.
        """
        self._tenths, self._next_progress = finished * 10 // known, time.monotonic() + _PROGRESS_SECONDS
        if not self._live:
            now = f"; running {one_line(', '.join(running))[:200]}" * bool(running)
            self._say(f"{status('Progress', 'green')} {finished}/{known}: {counts_text(self._counts)}{now}")

    def _lacks_details(self, case: Case) -> bool:
        """Whether this is a failure whose cause has not been shown yet."""
        is_open = case.outcome in FAILING and len(self._detailed) < _MAX_DETAILED
        return is_open and self._detail_key(case) not in self._detailed

    def _detail_key(self, case: Case) -> Hashable:
        return (case.suite, case.key, cause_of(case)) if self._verbose else cause_of(case)

    def _details(self, job: JobResult | None, case: Case) -> None:
        if not self._lacks_details(case) or not case.attempts:
            if case.outcome in FAILING and case.failures:
                self._say(MARGIN + one_line(headline(case.failures[0]))[:400])
            return
        self._detailed.add(self._detail_key(case))
        for failure in case.failures:
            self._say("  " + click.style(one_line(headline(failure)), fg="red", bold=True))
            if failure.detail:
                self._say(indented(failure.detail))
        self._output(case, case.attempts[-1])
        if self._locations.out and case.attempts[-1].gang:
            self._say(command_hint("all output", logs_command(case, self._locations)))
        self._reproduce(job, case)
        self._say("")

    def _reproduce(self, job: JobResult | None, case: Case) -> None:
        if job and (command := reproduce_command(job, case, self._locations)):
            self._say(command_hint("reproduce", command))

    def _output(self, case: Case, attempt: Attempt) -> None:
        """Print the output of the ranks that failed. What the others printed mostly follows from that."""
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
            title = (
                f"output{f' of rank {part.rank}' if attempt.world_size > 1 else ''} ({one_line(part.log)})"
            )
            self._fold(title, f"  {title}:")
            self._say(indented("\n".join(lines)))
            self._fold("")

    def _printed(self, title: str, text: str) -> None:
        if not text:
            return
        if self._group != title:
            self._fold(title, status("Output", "green") + f" of {one_line(title)}")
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


def print_results(results: Sequence[JobResult], config: str) -> None:
    Terminal(locations=Locations(config)).summarise(results, details=True)
