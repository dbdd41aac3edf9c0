import json
import os
from pathlib import Path
from typing import Any, get_args

import click

from accelci.cli.messages import say, warn
from accelci.cli.options import config_option
from accelci.cli.writing import writing
from accelci.config import load_config
from accelci.config.model import Config, EventKind
from accelci.errors import UsageError
from accelci.github import commands
from accelci.github.changes import changed_since
from accelci.github.context import read_context
from accelci.plan.matrix import explain, matrix
from accelci.plan.model import Plan, Scope
from accelci.plan.names import Names
from accelci.plan.outputs import step_outputs
from accelci.report.evidence import Evidence, save
from accelci.steps.planning import EventOverrides, Planner, empty_plan
from accelci.timings import write_timings


@click.command("plan")
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print the jobs that may run now, as GitHub's matrix.")
@click.option("--event", type=click.Choice(get_args(EventKind)), help="Plan as if for this event.")
@click.option("--since", metavar="REF", help="Plan for what has changed since this branch or commit.")
@click.option(
    "--changed", metavar="PATH", multiple=True, help="Plan as if this file had changed. Repeatable."
)
@click.option(
    "--label", "labels", metavar="NAME", multiple=True, help="Plan as if this label were set. Repeatable."
)
@click.option("--draft", is_flag=True, help="Plan as if the pull request were a draft.")
@click.option("--cron", metavar="LINE", default="", help="Plan as if this line of a `schedule` had fired.")
@click.option(
    "--target", "targets", metavar="NAME", multiple=True, help="Plan a manual run of this target. Repeatable."
)
@click.option(
    "--suite", "suites", metavar="NAME", multiple=True, help="Plan a manual run of this suite. Repeatable."
)
@click.option(
    "--scope",
    type=click.Choice(get_args(Scope)),
    default="all",
    help="Plan all targets, or only the required or the optional ones.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Save the plan here for `accelci report`, and set the step's outputs.",
)
def command(
    config_path: Path,
    as_json: bool,
    event: EventKind | None,
    since: str | None,
    changed: tuple[str, ...],
    labels: tuple[str, ...],
    draft: bool,
    cron: str,
    targets: tuple[str, ...],
    suites: tuple[str, ...],
    scope: Scope,
    out: Path | None,
) -> None:
    """List the jobs of the matrix, and say why each one runs or does not."""
    context, names = read_context(), Names(config_path)
    named = [os.path.relpath(path) for path in changed if path]
    files = [*named, *changed_since(since)] if since else named or None
    supposing = EventOverrides(event, files, labels, draft, cron, " ".join(targets), " ".join(suites))
    try:
        config = load_config(config_path)
        planner = Planner(config, names, context, scope)
        plan = planner.plan(supposing)
        entries = _hand_on(planner, plan, config, names, out) if out else matrix(plan, config)
    except UsageError as error:
        if out:  # so that the comment can say what is wrong
            failed = empty_plan(context, names, scope)
            failed.error = str(error)
            with writing(out):
                save(Evidence(plans=[failed]), out)
        raise
    say(explain(plan), err=as_json)
    for note in plan.notes:
        warn(note)
    if as_json:
        click.echo(json.dumps({"include": entries}))


def _hand_on(planner: Planner, plan: Plan, config: Config, names: Names, out: Path) -> list[dict[str, Any]]:
    """Save what the run's later jobs need, set the step's outputs, and return the matrix."""
    planner.compare_with_base()
    kept = planner.keep_earlier_results()
    with writing(out):
        save(Evidence(plans=[plan], results=kept), out)
        write_timings(planner.timings, out / "timings.json")
    timings = names.plan_artifact(plan.scope, plan.run_attempt) if planner.timings.seconds else ""
    entries = matrix(plan, config, timings, planner.cache_facts())
    commands.set_outputs(step_outputs(entries, list(config.suites), plan.draft))
    return entries
