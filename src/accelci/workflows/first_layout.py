"""Renders a workflow as the first release did.

Those have no checksum, so only a comparison can show an edit.
"""

import zlib

import msgspec
from msgspec import Struct

from accelci.config.model import Config, Install
from accelci.plan.names import Names
from accelci.plan.select import conditions
from accelci.workflows.rendering import fill


class FirstShape(Struct, kw_only=True):
    """The settings that those workflows were rendered from, in the order of their fingerprint."""

    layout: int = 1
    branches: list[str]
    schedule: list[str]
    on_label: bool
    secrets: dict[str, bool]
    optional: list[str]
    runs_on: list[str]
    install: Install
    lint: bool

    @classmethod
    def of(cls, config: Config) -> "FirstShape":
        some = {name: False for target in config.targets.values() for name in target.secrets}
        return cls(
            branches=config.branches,
            schedule=config.schedule,
            on_label=any(when.labels for when in conditions(config)),
            secrets=some | dict.fromkeys(config.secrets, True),
            optional=[name for name, target in config.targets.items() if not target.required],
            runs_on=config.control_runs_on,
            install=config.install,
            lint=config.lint.enabled,
        )

    @property
    def fingerprint(self) -> str:
        return f"{zlib.crc32(msgspec.json.encode(self)):08x}"

    def stamp(self, names: Names) -> str:
        return f"# Written by `accelci init` from {names.config} ({self.fingerprint})."

    def workflow(self, kind: str, names: Names, action: str) -> str:
        return fill(kind, self, names, action, "templates/first_layout")
