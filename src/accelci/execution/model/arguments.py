"""Splits a suite's arguments into words as a shell does: with quotes, variables and `*`."""

import glob
import re
import shlex
from pathlib import Path

from accelci.backends.model import Environment
from accelci.errors import UsageError

_VARIABLE = r"\$(?P<name>[A-Za-z_]\w*)|\$\{(?P<braced>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}"
_OUTSIDE_QUOTES = re.compile(
    rf"""\\.|'[^']*'|(?P<quoted>"(?:\\.|[^"\\])*")|{_VARIABLE}""", re.ASCII | re.DOTALL
)
_IN_DOUBLE_QUOTES = re.compile(rf"\\.|{_VARIABLE}", re.ASCII | re.DOTALL)


def split_arguments(suite: str, command: str, env: Environment, directory: Path) -> list[str]:
    """Split a command into words, and expand variables.

    `*` expands too where files match, except in an option or in quotes.
    """
    command, words = _expand_variables(suite, command, env), []
    for word in shlex.split(command):
        is_pattern = "*" in word and not word.startswith("-") and word in command.split()
        words += (sorted(glob.glob(word, root_dir=directory)) if is_pattern else []) or [word]  # noqa: PTH207
    return words


def _expand_variables(suite: str, command: str, env: Environment) -> str:
    """Put in each variable's value, quoted so that it stays text."""

    def value(match: re.Match[str]) -> str:
        name = match["name"] or match["braced"]
        if match["default"] is not None:
            return env.get(name) or match["default"]
        if name not in env:  # an empty word could select other tests than were meant, or none
            raise UsageError(
                f"The arguments of suite '{suite}' use ${name}, which is not set.",
                f"Set it, write ${{{name}:-DEFAULT}}, or put it in single quotes if it is plain text.",
            )
        return env[name]

    def in_double_quotes(match: re.Match[str]) -> str:
        if match[0].startswith("\\"):
            return "$" if match[0] == r"\$" else match[0]
        return re.sub(r'["\\]', r"\\\g<0>", value(match))

    def outside_quotes(match: re.Match[str]) -> str:
        if match["quoted"]:
            return _IN_DOUBLE_QUOTES.sub(in_double_quotes, match[0])
        if not match[0].startswith("$"):
            return match[0]
        return re.sub(r"\s+|(\S+)", lambda part: shlex.quote(part[1]) if part[1] else " ", value(match))

    return _OUTSIDE_QUOTES.sub(outside_quotes, command)
