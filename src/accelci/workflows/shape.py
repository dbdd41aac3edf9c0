"""The few settings of the config that a workflow file contains. All others reach it through the matrix."""

import re
import zlib
from pathlib import Path

import msgspec
from msgspec import Struct

from accelci.config.model import DEFAULT_RETENTION_DAYS, Config, FailureIssue, Install
from accelci.config.steps import Steps
from accelci.files import text_of
from accelci.plan.names import Names
from accelci.plan.select import conditions

# Raise this when workflows from an earlier version lack something, so that the plan reports them as old.
_LAYOUT = 2
_STAMP = re.compile(r"^# Written by `accelci init` from (.+) \(([0-9a-f]{8})\)\.", re.MULTILINE)


class Shape(Struct, kw_only=True):
    """The settings that the workflows are rendered from. Their stamp holds its fingerprint."""

    layout: int = _LAYOUT
    branches: list[str]
    tags: list[str]
    schedule: list[str]
    on_label: bool
    on_ready: bool
    secrets: dict[str, bool]  # whether every target gets it
    optional: list[str]
    runs_on: list[str]
    install: Install
    lint: bool
    steps: Steps  # the top level's
    own_jobs: dict[str, Steps]  # the targets that each get a job, with all their steps
    issue: FailureIssue | None
    retention_days: int | None  # None for the action's default

    @classmethod
    def of(cls, config: Config) -> "Shape":
        some = {name: False for target in config.targets.values() for name in target.secrets}
        return cls(
            branches=config.branches,
            tags=config.tags,
            schedule=config.cron_lines,
            on_label=any(when.labels for when in conditions(config)),
            on_ready=not all(when.drafts for when in conditions(config)),
            secrets=some | dict.fromkeys(config.secrets, True),
            optional=[name for name, target in config.targets.items() if not target.required],
            runs_on=config.control_runs_on,
            install=config.install,
            lint=config.lint.enabled,
            steps=config.steps,
            own_jobs=_own_jobs(config),
            issue=FailureIssue() if config.failure_issue is True else config.failure_issue or None,
            retention_days=None if config.retention_days == DEFAULT_RETENTION_DAYS else config.retention_days,
        )

    def has_steps(self, required: bool) -> bool:
        """Whether the workflow for the required targets, or that for the optional ones, holds any step."""
        own = (steps for name, steps in self.own_jobs.items() if (name not in self.optional) == required)
        return not all(steps.is_empty for steps in (self.steps, *own))

    @property
    def fingerprint(self) -> str:
        return f"{zlib.crc32(msgspec.json.encode(self)):08x}"

    def stamp(self, names: Names) -> str:
        return f"# Written by `accelci init` from {names.config} ({self.fingerprint})."


def _own_jobs(config: Config) -> dict[str, Steps]:
    """Return the targets that get a workflow job of their own, with their steps.

    A matrix has one set of permissions, so the required targets share a job only while none has steps.
    """
    apart = any(target.required and target.steps not in (None, Steps()) for target in config.targets.values())
    return {name: config.steps_of(t) for name, t in config.targets.items() if apart or not t.required}


def read_stamp(workflow: Path) -> tuple[str, str] | None:
    """The config that a workflow was written from, and its fingerprint then."""
    found = _STAMP.search(text_of(workflow))
    return (found[1], found[2]) if found else None


def is_stale(config: Config, names: Names) -> bool:
    stamp = read_stamp(Path(names.workflow()))
    return stamp is not None and stamp[0] == names.config and stamp[1] != Shape.of(config).fingerprint
