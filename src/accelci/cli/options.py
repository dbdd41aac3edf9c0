import sys
from pathlib import Path

import click


def read_dash(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    """Read standard input if the value is `-`. Linux allows only 128 KiB in one argument or variable."""
    return sys.stdin.buffer.read().decode("utf-8-sig", "replace") if value == "-" else value


config_option = click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default="accelci.yml",
    show_default=True,
    help="The config file.",
)
emulate_option = click.option(
    "--emulate", is_flag=True, help="Use emulated npu or mlu devices, which need only stock torch."
)
python_option = click.option("--python", metavar="PATH", help="The test interpreter.  [default: python]")
setup_option = click.option("--setup", is_flag=True, help="Run the config's `setup` first, as a CI job does.")
