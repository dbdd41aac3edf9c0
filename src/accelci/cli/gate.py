from pathlib import Path

import click

from accelci.cli.messages import say, warn
from accelci.cli.options import config_option, read_dash
from accelci.errors import UsageError
from accelci.github import commands
from accelci.github.context import read_context
from accelci.plan.names import Names
from accelci.report import signals, wording
from accelci.report.escaping import one_line
from accelci.report.triage import Triage, triage
from accelci.report.verdict import Report
from accelci.steps.freshness import mark_outdated
from accelci.steps.reporting import read_own_run

places_argument = click.argument(
    "places",
    metavar="DIR...",
    nargs=-1,
    type=click.Path(path_type=Path),
    callback=lambda _c, _p, given: given or (Path("accelci-results"),),
)
needs_option = click.option(
    "--needs",
    metavar="JSON",
    default="",
    callback=read_dash,
    help="How the jobs before this one ended: a workflow's `toJSON(needs)`; `-` reads stdin.",
)


@click.command("gate")
@places_argument
@config_option
@needs_option
@click.pass_context
def command(ctx: click.Context, places: tuple[Path, ...], config_path: Path, needs: str) -> None:
    """Exit 0 only if everything required ran and passed."""
    context = read_context()
    own = read_own_run(places, context, Names(config_path), needs=needs, target="", derive=True)
    mark_outdated(own.evidence.plans, context, warn)
    report = own.assess()
    if report.plan is None and not report.status.exit_code:
        raise UsageError(
            "There is neither a plan nor a config, so it is not known what had to run.",
            "Run this after the plan job, or in a checkout.",
        )
    sorted_out = triage(report)
    for cause in (sorted_out.new + sorted_out.old)[:20]:
        hit = cause.hits[0]
        say(one_line(f"{hit.case.name} on {wording.where(hit)}: {hit.failure.message}", 600))
    headline = print_verdict(report, sorted_out)
    if commands.in_actions() and report.status.exit_code:
        click.echo(commands.annotation("error", headline, title="accelci gate"))
    ctx.exit(report.status.exit_code)


def print_verdict(report: Report, sorted_out: Triage) -> str:
    for line in signals.verdict_lines(report, sorted_out):
        say(line)
    headline = one_line(wording.headline(report, sorted_out), 600)
    colour = "red" if report.status.exit_code else "green"
    click.echo(click.style(commands.disarm(f"accelci: {headline}"), fg=colour, bold=True))
    return headline
