import click

from accelci.github import commands
from accelci.report.text import printable


def say(text: str, err: bool = False) -> None:
    """Print text that a change's author may have written, without terminal escapes or workflow commands."""
    click.echo(commands.disarm(printable(text)), err=err)


def warn(text: str) -> None:
    if commands.in_actions():
        click.echo(commands.annotation("warning", printable(text), title="accelci"), err=True)
    else:
        click.echo(f"{click.style('warning:', fg='yellow', bold=True)} {printable(text)}", err=True)


def complain(text: str) -> None:
    click.echo(f"{click.style('error:', fg='red', bold=True)} {commands.disarm(printable(text))}", err=True)
