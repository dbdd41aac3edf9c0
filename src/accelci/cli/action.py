"""Steps of action.yml that nobody runs by hand."""

import os
import re
import tempfile
from pathlib import Path

import click

from accelci.cli.options import config_option, read_dash
from accelci.errors import ExitCode, InfrastructureError, UsageError
from accelci.github import commands
from accelci.github.variables import run_attempt

_STEPS = ("plan", "start", "run", "finish", "gate", "report", "lint", "comment", "wait", "respond", "issue")
_WAIT_SECONDS = 350 * 60  # GitHub ends a hosted job after six hours

author_option = click.option(
    "--author",
    metavar="LOGIN",
    default="github-actions[bot]",
    show_default=True,
    help="The account that GITHUB_TOKEN posts as. Only this account's comment is edited.",
)
_scope_option = click.option("--scope", type=click.Choice(["all", "required", "optional"]), default="all")


@click.group("action", hidden=True)
def command() -> None:
    """Steps of the GitHub action."""


@command.command()
@config_option
@click.argument("step", type=click.Choice(_STEPS))
@_scope_option
@click.option("--job", default="")
def prepare(config_path: Path, step: str, scope: str, job: str) -> None:
    """Name the step's folder and artifacts."""
    from accelci.plan.names import Names

    names, attempt = Names(config_path), run_attempt()
    if step in ("run", "finish") and not job:
        raise UsageError(
            f"`command: {step}` needs to know its job.", "Give `job: ${{ toJSON(matrix) }}`, or `target`."
        )
    artifacts = {
        "plan": names.plan_artifact(scope, attempt),  # type: ignore[arg-type]
        "run": names.result_artifact(job, attempt),
        "finish": names.result_artifact(job, attempt),
        "lint": names.lint_artifact(attempt),
        "report": names.merged_artifact(attempt),
        "issue": names.issue_artifact,
    }
    commands.set_outputs(
        {
            "folder": tempfile.mkdtemp(prefix="accelci-", dir=os.environ.get("RUNNER_TEMP")),
            "artifact": artifacts.get(step, ""),
            "pattern": names.evidence_pattern,
            "files": names.files_artifact(job, attempt) if step == "run" else "",
            "html": names.html_artifact(attempt),
        }
    )


@command.command()
@click.argument("file", type=click.Path(path_type=Path))
def start(file: Path) -> None:
    """Record the environment that the job has before its own steps."""
    from accelci.host.exports import record_environment

    record_environment(os.environ, file)


@command.command()
@config_option
@click.option("--job", required=True, callback=read_dash)
@click.option("--results", default="")
@click.option("--steps", default="")
@click.option("--out", type=click.Path(path_type=Path), required=True)
def finish(config_path: Path, job: str, results: str, steps: str, out: Path) -> None:
    """Write the job's results again, with those of its own steps that failed."""
    from accelci.steps.step_failures import record_failures

    record_failures(steps, config_path, job, Path(results) if results else None, out)


@command.command()
@click.argument("directory", type=click.Path(path_type=Path))
@click.argument("variables")
def redact(directory: Path, variables: str) -> None:
    """Take exported credentials, and the values of the variables in this list, out of the results."""
    from accelci.host.exports import exported
    from accelci.steps import redaction

    named = [os.environ.get(name, "") for name in variables.split()]
    redaction.redact(directory, [*named, *exported(os.environ).credentials().values()])


@command.command()
@click.argument("directory", type=click.Path(path_type=Path))
@click.argument("upload_id", type=click.IntRange(min=1))
def link(directory: Path, upload_id: int) -> None:
    """Note in the results which upload holds the suites' artifacts."""
    from accelci.results import RESULTS_FILE
    from accelci.results_file import read_results, write_results

    result = read_results(directory / RESULTS_FILE)
    if result.artifacts:
        result.artifacts.upload_id = upload_id
        write_results(result, directory)


@command.command()
@config_option
@author_option
@click.pass_context
def comment(ctx: click.Context, config_path: Path, author: str) -> None:
    """Bring a pull request's comment up to date, for the run that this workflow follows."""
    from accelci.cli.messages import warn
    from accelci.github.context import read_context
    from accelci.github.payloads import Run
    from accelci.plan.names import Names
    from accelci.steps.publishing import Publisher

    context = read_context()
    run = context.event.workflow_run or context.required_client().get(
        f"actions/runs/{_run_id(context.input('run'))}", Run
    )
    publisher = Publisher(context, Names(config_path), author, warn)
    if run.event == "pull_request":
        publisher.follow(run)
    ctx.exit(ExitCode.INFRASTRUCTURE if publisher.failed else ExitCode.PASSED)


@command.command()
@config_option
def wait(config_path: Path) -> None:
    """Wait for the end of the run that this workflow follows."""
    from accelci.github.context import read_context
    from accelci.steps.remote import wait_for_end

    context = read_context()
    if not wait_for_end(context, _run_id(context.input("run")), _WAIT_SECONDS):
        raise InfrastructureError("The run has not ended.", "Once it has, re-run this workflow.")


def _run_id(text: str) -> int:
    if not re.fullmatch("[0-9]{1,19}", text.strip()):
        raise UsageError(
            "This step needs another workflow's run to report on.",
            "Trigger it with `workflow_run`, or give a run's id.",
        )
    return int(text)


@command.command()
@config_option
def respond(config_path: Path) -> None:
    """Carry out an /accelci command from a comment. For the `issue_comment` event."""
    from accelci.cli.messages import say
    from accelci.github.context import read_context
    from accelci.plan.names import Names
    from accelci.steps.responding import Responder

    Responder(read_context(), Names(config_path), say).respond()


@command.command()
@click.argument("directory", type=click.Path(path_type=Path))
@config_option
@author_option
@_scope_option
@click.option("--needs", default="", callback=read_dash)
@click.option("--labels", default="", help="The labels of a new issue, one per line.")
@click.option("--assignees", default="", help="The assignees of a new issue, one per line.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True)
def issue(
    directory: Path,
    config_path: Path,
    author: str,
    scope: str,
    needs: str,
    labels: str,
    assignees: str,
    out: Path,
) -> None:
    """Open, update or close the issue about scheduled runs, from this run's artifacts in DIRECTORY."""
    import msgspec

    from accelci.cli.messages import say, warn
    from accelci.cli.writing import writing
    from accelci.config.model import FailureIssue
    from accelci.files import write_atomically
    from accelci.github.context import read_context
    from accelci.github.errors import ApiError
    from accelci.plan.names import Names
    from accelci.report.problems import PROBLEMS_FILE
    from accelci.steps.issue import IssueKeeper
    from accelci.steps.reporting import read_own_run

    context, names = read_context(), Names(config_path)
    if context.event_name != "schedule":
        raise UsageError("The issue is about scheduled runs.", "Add `if: github.event_name == 'schedule'`.")
    settings = FailureIssue(labels=_lines(labels), assignees=[name.lstrip("@") for name in _lines(assignees)])
    own = read_own_run([directory], context, names, needs=needs, target="", derive=False)
    try:
        keeper = IssueKeeper(context, names, settings, author, warn)
        problems = keeper.update(own.evidence, scope)  # type: ignore[arg-type]
    except ApiError as error:
        fix = "The next scheduled run tries again."
        if error.status in (403, 404, 410) and not error.rate_limited:
            fix = "Turn on the repository's issues, and give this job `issues: write` and `actions: read`."
        raise InfrastructureError(f"The issue was not updated. {error.cause}", fix) from error
    with writing(out):
        write_atomically(out / PROBLEMS_FILE, msgspec.json.encode(problems))
    where = f" See {context.server_url}/{context.repository}/issues/{problems.issue}" * bool(problems.issue)
    say(f"Problems in scheduled runs: {len(problems.current):,}.{where}")


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
