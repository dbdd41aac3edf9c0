import gc
from pathlib import Path

import click

from accelci.cli.action import author_option
from accelci.cli.gate import needs_option, places_argument, print_verdict
from accelci.cli.messages import warn
from accelci.cli.options import config_option
from accelci.cli.writing import writing
from accelci.github import commands
from accelci.github.context import Context, read_context
from accelci.github.errors import ApiError
from accelci.plan.names import Names
from accelci.report import evidence, html, markdown, signals
from accelci.report.terminal import print_results
from accelci.report.triage import triage
from accelci.report.verdict import JobStatus, Report
from accelci.steps.freshness import mark_outdated
from accelci.steps.reporting import OwnRun, read_own_run, save_baseline

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("report")
@places_argument
@config_option
@click.option("--publish", is_flag=True, help="Also post the comment and a status per target.")
@click.option("--html", "html_path", type=_FILE, help="Write the HTML report here.")
@click.option("--markdown", "markdown_path", type=_FILE, help="Write the comment's text here.")
@click.option("--no-plan", is_flag=True, help="Judge only the results given, not what the config asks for.")
@click.option(
    "--exit-zero",
    is_flag=True,
    help="Exit 0 whatever the verdict, for a workflow in which a separate gate job fails.",
)
@needs_option
@author_option
@click.option(
    "--target",
    default="",
    metavar="NAME",
    help="The optional target that has just ended, while others are still running.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder in which to save what later workflow runs need.",
)
@click.pass_context
def command(
    ctx: click.Context,
    places: tuple[Path, ...],
    config_path: Path,
    publish: bool,
    html_path: Path | None,
    markdown_path: Path | None,
    no_plan: bool,
    exit_zero: bool,
    needs: str,
    author: str,
    target: str,
    out: Path | None,
) -> None:
    """Merge results, check that they cover all that had to run, and print them.

    DIR holds what `accelci run` wrote, or JUnit files. It defaults to accelci-results.
    """
    gc.disable()  # results hold no cycles, and scanning them is a third of a large report's time
    ctx.call_on_close(gc.enable)
    context, names = read_context(), Names(config_path)
    own = read_own_run(places, context, names, needs=needs, target=target, derive=not no_plan)
    if publish:
        mark_outdated(own.evidence.plans, context, warn)
    report = own.assess()
    sorted_out = triage(report)
    frame = markdown.Frame(name=names.name, commit=context.head.sha, run_url=context.run_url(context.run_id))
    if report.results:
        print_results(report.results, names.config)
    print_verdict(report, sorted_out)
    absent = report.status in (JobStatus.MISSING, JobStatus.INCOMPLETE, JobStatus.PARTIAL)
    if absent and report.plan and report.plan.derived:
        click.echo(
            f"{names.config} says which results are expected. To judge only these results, add --no-plan."
        )
    if commands.in_actions():
        for line in signals.annotations(sorted_out):
            click.echo(line)
    if commands.in_actions() or publish:
        commands.add_summary(markdown.render(report, sorted_out, frame, markdown.SUMMARY))
    if markdown_path:
        _write(markdown_path, markdown.render(report, sorted_out, frame))
    if html_path:
        _write(html_path, html.render(report, sorted_out, frame, own.folders))
    if out:
        _save(own, report, context, names, out)
    if publish:
        from accelci.steps.publishing import Publisher

        Publisher(context, names, author, warn).publish(own.evidence, own.running)
    ctx.exit(0 if exit_zero else report.status.exit_code)


def _write(path: Path, text: str) -> None:
    with writing(path.parent):
        path.write_text(text, "utf-8")


def _save(own: OwnRun, report: Report, context: Context, names: Names, out: Path) -> None:
    with writing(out):
        evidence.save(own.evidence, out)
    try:
        commands.set_outputs({"baseline": save_baseline(report, context, names, out)})
    except ApiError as error:
        warn(f"The branch's baseline was not updated. {error}")
