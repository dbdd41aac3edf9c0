"""The `accelci` command. Modules here only wire options to features."""

import importlib
from typing import Any

import click

from accelci import __version__
from accelci.errors import AccelciError

# Each is the `command` of the module with its name, imported only when it runs.
COMMANDS = (
    "init",
    "plan",
    "run",
    "logs",
    "report",
    "exec",
    "devices",
    "doctor",
    "runner",
    "lint",
    "gate",
    "schema",
    "action",
)


class _Commands(click.Group):
    """Imports each command as it is needed, and turns accelci's errors into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"accelci.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AccelciError as error:
            from accelci.cli.messages import complain

            complain(str(error))
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
@click.option("-c", "--config", metavar="FILE", help="The config file.  [default: accelci.yml]")
@click.pass_context
def main(ctx: click.Context, config: str | None) -> None:
    """Run multi-device PyTorch tests on every backend."""
    if config:
        ctx.default_map = {name: {"config_path": config} for name in COMMANDS}
