from pathlib import Path

import click

from accelci.cli.options import config_option
from accelci.config.lint import Lint
from accelci.errors import ExitCode
from accelci.lint.model import SEVERITIES, Severity
from accelci.lint.output import FORMATS, backends_hint
from accelci.lint.policy import Settings
from accelci.lint.run import lint

_MAX_PATHS_SHOWN = 5


@click.command("lint")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, readable=False, path_type=Path))
@config_option
@click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="NAME",
    help="A backend that the code must work on, such as xpu. Repeat it for more.  [default: the config's]",
)
@click.option("--format", "form", type=click.Choice(list(FORMATS)), default="text", show_default=True)
@click.option(
    "--since", metavar="REF", help="Keep only findings on lines added since the merge base with REF."
)
@click.option(
    "--min-severity",
    type=click.Choice(SEVERITIES),
    default="warning",
    show_default=True,
    help="Print and fail on findings of at least this severity. Advice never fails the run. "
    "JSON and SARIF always hold every finding.",
)
@click.pass_context
def command(
    ctx: click.Context,
    paths: tuple[Path, ...],
    config_path: Path,
    backends: tuple[str, ...],
    form: str,
    since: str | None,
    min_severity: Severity,
) -> None:
    """Find code that works on one backend and breaks on another."""
    named = [name.strip() for given in backends for name in given.split(",")]
    is_default = config_path == Path("accelci.yml")
    has_none = is_default and not config_path.exists()
    settings = Settings(Lint(), named=named) if has_none else Settings.load(config_path, named)
    outcome = lint(paths or [Path()], settings, since)
    click.echo(FORMATS[form](outcome, min_severity))
    if form in ("text", "github"):
        arguments = [] if is_default else ["-c", str(config_path)]
        arguments += ["--since", since] if since else []
        arguments += map(str, paths) if len(paths) <= _MAX_PATHS_SHOWN else ["PATH..."]
        if hint := backends_hint(outcome, arguments):
            click.echo(hint)
    if any(finding.at_least(min_severity) and finding.at_least("warning") for finding in outcome.findings):
        ctx.exit(ExitCode.FAILED)
