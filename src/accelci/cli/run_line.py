"""Parses the command line of `accelci run`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from accelci.execution.model.pytest_arguments import is_pytest_option
from accelci.execution.outcomes.last_run import forget_green
from accelci.results import DEFAULT_OUT

OWN_WORDS = "accelci.own_words"
PYTEST_WORDS = "accelci.pytest_words"


class RunCommand(click.Command):
    """Splits the arguments at `--`. If it refuses them, it removes an earlier run's green results."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        own = ctx.meta[OWN_WORDS] = args[:end]
        ctx.meta[PYTEST_WORDS] = args[end + 1 :]
        try:
            if (extra := super().parse_args(ctx, list(own))) and not ctx.resilient_parsing:
                words = shlex.join(extra)
                ctx.fail(f"Unexpected argument: {words}. To run only those tests: accelci run -- {words}")
        except click.UsageError as error:
            only_out = click.Command("run", params=[click.Option(["--out"], type=str)], add_help_option=False)
            parsed = only_out.make_context(
                "run", list(own), resilient_parsing=True, ignore_unknown_options=True
            )
            if "--list" not in own:
                forget_green(Path(parsed.params.get("out") or DEFAULT_OUT))
            if isinstance(error, click.NoSuchOption) and (
                is_pytest_option(error.option_name) or not error.possibilities
            ):
                ctx.fail(_hint(error.option_name, own))
            raise
        return []

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- PYTEST_ARGS]"]


def _hint(name: str, words: Sequence[str]) -> str:
    start = next((number for number, word in enumerate(words) if word.startswith(name)), 0)
    example = shlex.join(["accelci", "run", *words[:start], "--", *words[start:]])
    return f"No such option: {name}. pytest's options go after --, as in: {example}"


def read_axes(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    axes: dict[str, str] = {}
    for name, equals, value in (text.partition("=") for text in values):
        if not equals:
            raise click.BadParameter(f"write '{name}' as NAME=VALUE.")
        if axes.setdefault(name, value) != value:
            raise click.BadParameter(f"'{name}' has two values, but one run is one job.")
    return axes
