from pathlib import Path

import click

from accelci.cli.messages import say, warn
from accelci.cli.options import config_option
from accelci.cli.writing import writing
from accelci.config import load_config, parse_config
from accelci.config.model import Config
from accelci.errors import ExitCode, UsageError
from accelci.files import text_of
from accelci.github.git import git
from accelci.plan.names import Names
from accelci.plan.select import Facts, work
from accelci.worker import emulation
from accelci.worker.registry import STACKS
from accelci.workflows import generate
from accelci.workflows.edits import find_edit
from accelci.workflows.pins import replaced_pins
from accelci.workflows.reference import NO_ACTION, known_action
from accelci.workflows.starter import emulated_target, starter_config


@click.command("init")
@config_option
@click.option(
    "--action",
    metavar="OWNER/REPO@REF",
    help="The copy of accelci's action that the workflows use.  [default: the one that they use now, or "
    "the commit that accelci was installed from]",
)
@click.option(
    "--backend",
    "backends",
    type=click.Choice(list(STACKS), case_sensitive=False),
    multiple=True,
    help="Give a new config a target for this backend. Repeatable.",
)
@click.option(
    "--reusable", is_flag=True, help="Write a workflow that the owner's other repositories can call."
)
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if the workflows are out of date.")
@click.option(
    "--force",
    is_flag=True,
    help="Replace workflows that were edited by hand, or not written from this config.",
)
@click.pass_context
def command(
    ctx: click.Context,
    config_path: Path,
    action: str | None,
    backends: tuple[str, ...],
    reusable: bool,
    check: bool,
    force: bool,
) -> None:
    """Write accelci.yml, if there is none, and the workflows for it."""
    names = Names(config_path)
    _check_place(config_path, names, backends)
    starter = "" if config_path.exists() or check else starter_config(backends)
    config = parse_config(starter.encode(), config_path) if starter else load_config(config_path)
    own = [Path(names.workflow(kind)) for kind in ["reusable"] * reusable + ["required"]]
    action = action or known_action(own + sorted(own[0].parent.glob("accelci*-command.yml")))
    changed = generate.changes(generate.render(config, names, action or NO_ACTION, reusable), names, force)
    _show_edits(changed, config, names, reusable, refuse=not (force or check))
    if reusable and not all(config.steps_of(target).is_empty for target in config.targets.values()):
        warn("The reusable workflow cannot run `steps`, so its plan job fails for a config that has some.")
    if not reusable:
        _warn_of_idle_schedules(config)
    if starter:  # only now, so that a refusal leaves nothing behind
        _write(config_path, starter)
    for path, text in changed.items():
        if check:
            click.echo(f"{path} is out of date. Run `accelci init`.")
        else:
            _write(path, text)
    if not changed:
        click.echo("The workflows are up to date.")
    elif check:
        ctx.exit(ExitCode.FAILED)
    elif action and not reusable:
        click.echo(f'Commit these files, and make "{names.name} gate" a required check.')
    if changed:
        _offer_emulation(config)
    if not action:
        warn(
            "GitHub will refuse these workflows until they name a copy of accelci that you trust. "
            "Run `accelci init --action OWNER/accelci@COMMIT`."
        )


def _show_edits(
    changed: dict[Path, str | None], config: Config, names: Names, reusable: bool, refuse: bool
) -> None:
    """Show the hand edits that these changes drop. With `refuse`, stop if there is one."""
    kinds = {Path(names.workflow(kind)): kind for kind in generate.kinds(reusable)}
    edits = [edit for path, text in changed.items() if (edit := find_edit(kinds[path], text, config, names))]
    for edit in edits:
        say(edit.describe())
        if changed[edit.path] is None:
            say("  The config no longer needs this workflow, so `init` removes it.")
    if edits and refuse:
        raise UsageError(
            "Nothing was written, since these edits would be lost.",
            f"Move them into {names.config}, and run `accelci init --force`. To maintain a workflow by "
            "hand, remove its first line and do not run `init` again.",
        )


def _warn_of_idle_schedules(config: Config) -> None:
    if config.failure_issue and not config.cron_lines:
        warn("`failure-issue` is about scheduled runs, and the config has none. Add a `schedule`.")
    for line in config.cron_lines:
        if not work(config, Facts(event="schedule", cron=line)):
            warn(f"The schedule `{line}` would run nothing. `accelci plan --cron '{line}'` says why.")


def _offer_emulation(config: Config) -> None:
    """Print the emulated targets that the config could add.

    An existing config is the user's, so it is not edited.
    """
    for backend in emulation.BACKENDS:
        if {target.emulate for target in config.targets.values() if target.backend == backend} == {False}:
            click.echo(f"To test {backend} without hardware, add this target:  {emulated_target(backend)}")


def _check_place(config_path: Path, names: Names, backends: tuple[str, ...]) -> None:
    if (git("rev-parse", "--show-prefix") or "").strip():
        raise UsageError("Workflows belong in the repository's top folder.", "Run `accelci init` there.")
    if Path(names.config).parts[0] == ".." or not names.config.isprintable():
        raise UsageError(f"A workflow could not find {config_path}.", "Keep the config in the repository.")
    if names.name.endswith(("-optional", "-comment", "-command", "-reusable")):
        raise UsageError(
            f"{names.workflow()} is the name of another config's workflow.", "Rename the config."
        )
    if backends and config_path.exists():
        raise UsageError(f"--backend is for a new config, and {config_path} exists.", "Add the target there.")


def _write(path: Path, text: str | None) -> None:
    present = text_of(path)
    with writing(path.parent):
        if text is None:
            path.unlink()
        else:
            path.write_text(text, "utf-8")
    click.echo(f"{'Removed' if text is None else 'Wrote'} {path}")
    for old, new in dict(replaced_pins(present, text or "")).items():
        say(f"  It now uses {new} in place of {old}.")
