"""Works out which lint settings apply to each file."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from msgspec import Struct
from pathspec import GitIgnoreSpec

from accelci import backends
from accelci.config import Config, load_config
from accelci.config.document import MAX_BYTES, Document
from accelci.config.lint import Level, Lint
from accelci.errors import UsageError, suggest
from accelci.lint.model import UNREADABLE, Audience
from accelci.lint.rules import RULES
from accelci.lint.vendors import BUILT_IN, EVERY, OTHER, Backends

DEFAULT_LEVELS: dict[str, Level] = {UNREADABLE: "error", **{rule.name: rule.severity for rule in RULES}}
_NEED_BACKENDS = frozenset(rule.name for rule in RULES if rule.needs_backends)


class Policy(NamedTuple):
    """The settings for one file: the backends that it has to work on, and each rule's severity."""

    audience: Audience
    levels: dict[str, Level]
    # The rules that are only advice because no backends are named.
    lowered: frozenset[str] = frozenset()


class _LintAlone(Struct):
    """The config of a project that uses nothing of accelci but the linter."""

    lint: Lint


class Settings:
    """The project's lint settings. Gives each file its `Policy`."""

    def __init__(self, lint: Lint, config: Config | None = None, named: Sequence[str] = ()) -> None:
        """`named` holds the backends from the command line, which replace those of the config."""
        named = named or lint.backends
        targets = [target.backend for target in config.targets.values()] if config else BUILT_IN
        versions = [lint.min_torch] if lint.min_torch else _torch_axis(config) if config else []
        audience = Audience(
            _backends(named or list(targets)),
            min(filter(None, map(_version, versions)), default=None),
            assumed=not config and not named,
        )
        self._base = Policy(audience, _levels(lint.rules))
        self._excluded = _patterns(lint.exclude)
        self._overrides = [
            (_patterns(override.paths), _backends(override.backends), _levels(override.rules))
            for override in lint.overrides
        ]

    @classmethod
    def load(cls, path: Path, named: Sequence[str] = ()) -> "Settings":
        try:
            config = load_config(path)
        except UsageError as error:
            try:
                with path.open("rb") as file:
                    lint = Document(path, file.read(MAX_BYTES + 1)).read(_LintAlone).lint
            except (UsageError, OSError):
                raise error from None
            return cls(lint, named=named)
        return cls(config.lint, config, named)

    def policy(self, path: PurePath) -> Policy | None:
        """Return the settings for a file, or None if it is excluded."""
        if self._excluded.match_file(path):
            return None
        audience, levels, _ = self._base
        for patterns, only, changes in self._overrides:
            if patterns.match_file(path):
                audience = audience._replace(backends=only, assumed=False) if only else audience
                levels = levels | changes
        lowered = _NEED_BACKENDS.difference(levels) if audience.assumed else frozenset()
        advice: dict[str, Level] = dict.fromkeys(lowered, "advice")
        return Policy(audience, DEFAULT_LEVELS | advice | levels, lowered)


def _backends(names: Sequence[str]) -> Backends:
    for name in names:
        if name.lower() not in EVERY and name.lower() not in backends.names():
            raise UsageError(f"lint: unknown backend '{name}'.", suggest(name, backends.names()))
    return frozenset(name.lower() if name.lower() in EVERY else OTHER for name in names)


def _levels(rules: dict[str, Level]) -> dict[str, Level]:
    levels = {name.lower().replace("_", "-"): level for name, level in rules.items()}
    for name in sorted(levels.keys() - DEFAULT_LEVELS.keys()):
        raise UsageError(f"lint: unknown rule '{name}'.", suggest(name, DEFAULT_LEVELS))
    return levels


def _patterns(lines: list[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(
            line.removeprefix(".") if line.startswith("./") else line for line in lines
        )
    except (ValueError, re.error) as error:
        raise UsageError(f"lint: {error}.", "Write paths as in .gitignore.") from error


def _torch_axis(config: Config) -> list[str]:
    every = [config.axes, *(target.axes for target in config.targets.values())]
    return [
        value
        for axes in every
        for name, values in axes.items()
        if name.lower() == "torch"
        for value in values
    ]


def _version(text: str) -> tuple[int, ...] | None:
    found = re.match(r"([0-9]{1,4})(?:\.([0-9]{1,4}))?", text)
    return (int(found[1]), int(found[2] or 0)) if found else None
