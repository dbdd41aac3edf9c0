"""The last lines of a run.

They say what failed and what to do next, even to someone who reads no others. Pure.
"""

import heapq
from collections import Counter
from collections.abc import Hashable, Iterator
from pathlib import Path

import click

from accelci.report.causes import cause_of
from accelci.report.reproduce import Locations, command_line, logs_command, reproduce_command
from accelci.report.terminal_lines import (
    MARGIN,
    STATUS,
    case_line,
    command_hint,
    fault_line,
    job_name,
    one_line,
    status,
    styled_name,
)
from accelci.report.text import headline
from accelci.reruns import still_failing
from accelci.results import ARTIFACTS_FOLDER, FAILING, Case, JobResult, Outcome, Verdict

MAX_LISTED_PASSES = 100  # a larger run gets a line only for the tests that need attention
LINES_PER_CAUSE = 5
_MAX_CAUSES = 20
_MAX_ARTIFACTS = 10
_SLOWEST = 5
_SLOW_SECONDS = 5.0
_NOTABLE = FAILING | {Outcome.FLAKY, Outcome.INFRASTRUCTURE}
_VERDICTS = {
    Verdict.NO_TESTS: "no test ran, so this is not a pass",
    Verdict.INFRASTRUCTURE: "the host or accelci is at fault, not the change",
    Verdict.INCOMPLETE: "the run was cut short",
}


def counts_text(counts: Counter[Outcome]) -> str:
    return ", ".join(
        click.style(f"{counts[outcome]} {words}", fg=colour, bold=True)
        for outcome, (_, colour, words) in STATUS.items()
        if counts[outcome] or outcome is Outcome.PASSED
    )


def needs_attention(case: Case) -> bool:
    return case.outcome in _NOTABLE or case.is_not_emulated


def summary_lines(result: JobResult, locations: Locations, verbose: bool) -> Iterator[str]:
    """Yield the summary's lines.

    `locations.out` is empty for results that this command has not just written.
    """
    yield from _artifacts(result, locations.out)
    if not verbose:
        yield from _slowest(result)
    if result.options.repeat and (verbose or len(result.cases) <= MAX_LISTED_PASSES):
        yield from (case_line(case) for case in result.cases if case.repeats and not needs_attention(case))
    yield from _problems(result, locations, verbose)
    for fault in result.faults:
        yield fault_line(fault) + (f" (runner {one_line(result.runner)})" if fault.fatal else "")
    if locations.out:
        yield from _next_steps(result, locations)
    yield _totals(result)


def _artifacts(result: JobResult, out: str) -> Iterator[str]:
    if not result.artifacts:
        return
    from accelci.report import artifacts

    place = (
        f" in {Path(out, ARTIFACTS_FOLDER)}" if out and result.artifacts.count else f" of {job_name(result)}"
    )
    yield f"{status('Artifacts', 'green')}{one_line(place)}: {artifacts.totals(result.artifacts)}"
    files, rest = artifacts.listed(result.artifacts, _MAX_ARTIFACTS)
    for line in filter(None, [*(f"{file.name}: {artifacts.fate(file)}" for file in files), rest]):
        yield f"{MARGIN}{one_line(line)}"


def _slowest(result: JobResult) -> Iterator[str]:
    """Name the slow tests of a run that was too large to list them all."""
    if len(result.cases) > MAX_LISTED_PASSES:
        slow = (case for case in result.cases if case.duration >= _SLOW_SECONDS)
        for case in heapq.nlargest(_SLOWEST, slow, key=lambda case: case.duration):
            name = styled_name(case.suite, case.name)
            yield f"{status('Slowest', 'yellow')} [{case.duration:8.3f}s] {name}"


def _problems(result: JobResult, locations: Locations, verbose: bool) -> Iterator[str]:
    """List the tests that need attention by cause. Failures come first, the most common at the top."""
    causes: dict[Hashable, list[Case]] = {}
    for case in filter(needs_attention, result.cases):
        causes.setdefault((case.outcome, cause_of(case), case.needs), []).append(case)
    groups = sorted(causes.values(), key=lambda cases: (cases[0].outcome not in FAILING, -len(cases)))
    shown = groups if verbose else groups[:_MAX_CAUSES]
    for cases in shown:
        first, listed = cases[0], cases if verbose else cases[:LINES_PER_CAUSE]
        yield from map(case_line, listed)
        if len(cases) > len(listed):
            yield f"{MARGIN}and {len(cases) - len(listed):,} more with the same cause"
        if first.failures and not first.is_not_emulated:
            yield MARGIN + one_line(headline(first.failures[0]))[:400]
        if first.outcome in FAILING and (command := reproduce_command(result, first, locations)):
            yield command_hint("reproduce", command, MARGIN)
    if rest := groups[len(shown) :]:
        count = sum(map(len, rest))
        yield f"{MARGIN}and {count:,} more with {len(rest):,} other cause(s), which results.json lists"


def _next_steps(result: JobResult, locations: Locations) -> Iterator[str]:
    failed = next((case for case in result.cases if case.outcome in FAILING), None)
    again = command_line(["run", "--failed", *locations.for_run(), *locations.for_results()])
    if failed:
        yield f"{status('Next', 'cyan')} To run only what has not passed: {one_line(again)}"
        yield f"{MARGIN}To see what a test printed: {one_line(logs_command(failed, locations))}"
    elif result.earlier_failures and (left := len(still_failing(result))):
        yield f"{status('Next', 'cyan')} {left:,} earlier failure(s) have not passed yet: {one_line(again)}"


def _totals(result: JobResult) -> str:
    verdict = result.verdict()
    text = f"{job_name(result)}: {counts_text(result.counts())}"
    if verdict in _VERDICTS:
        text += f"; {_VERDICTS[verdict]}"
    if verdict is Verdict.INCOMPLETE and result.finished and (suites := result.unaccounted_suites()):
        text += f", and the results of {one_line(', '.join(suites))} do not add up to what was collected"
    if result.alteration:
        text += " (a partial run)"
    colour = "green" if verdict is Verdict.PASSED else "red"
    return f"{status('Summary', colour)} [{result.duration:8.3f}s] {text}"
