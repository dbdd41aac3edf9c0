from pathlib import Path

import click

from accelci.errors import UsageError
from accelci.github import commands
from accelci.report import evidence
from accelci.report.printed_output import PrintedOutput, cases_named
from accelci.report.terminal_lines import job_name, one_line
from accelci.results import DEFAULT_OUT


@click.command("logs")
@click.argument("test")
@click.option(
    "--rank", "ranks", type=click.IntRange(0), multiple=True, metavar="N", help="Only this rank. Repeatable."
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default=DEFAULT_OUT,
    show_default=True,
    help="The results of a run, or a folder of several.",
)
def command(test: str, ranks: tuple[int, ...], out: Path) -> None:
    """Show what a test printed, by attempt and rank.

    TEST is a test's id or a part of it, a file, or the name of a script or run suite.
    """
    found, folders, _ = evidence.load([out])
    results = [result for result in found.results if evidence.result_key(result) in folders]
    if not results:
        cause = found.unreadable[0] if found.unreadable else f"{out} holds no results of `accelci run`."
        raise UsageError(cause, "Name a results folder with --out.")
    shown: set[tuple[str, str, str]] = set()
    for result in sorted(results, key=lambda result: -result.started):
        folder = folders[evidence.result_key(result)]
        cases = [
            case for case in cases_named(result, test) if (result.job, case.suite, case.key) not in shown
        ]
        shown.update((result.job, case.suite, case.key) for case in cases)
        if cases and len(results) > 1:
            click.echo(commands.disarm(f"From {job_name(result)}, in {one_line(str(folder))}:"))
        output = PrintedOutput(result, folder)
        for case in cases:
            click.echo(commands.disarm("\n".join(output.lines(case, ranks))))
    if not shown:
        raise UsageError(f"No test in {out} matches '{test}'.", "`accelci run --list` shows the tests' ids.")
