"""Renders the workflows, and keeps them in step with the config."""

import re
from pathlib import Path

from msgspec.structs import replace

from accelci.config.model import Config
from accelci.config.steps import Steps
from accelci.errors import UsageError
from accelci.files import text_of
from accelci.plan.expand import expand
from accelci.plan.names import Names
from accelci.workflows.edits import with_checksum
from accelci.workflows.pins import with_newer_pins
from accelci.workflows.rendering import fill
from accelci.workflows.shape import Shape, read_stamp

# GitHub's runner refuses `$/` with no path.
_ACTION = re.compile(r"[\w.-]+/[\w./-]+@[\w./+-]+|(\./|\$/[\w.-])[\w./-]*", re.ASCII)


def render(config: Config, names: Names, action: str, reusable: bool = False) -> dict[Path, str | None]:
    """Return each workflow's text, or None for one that this config no longer needs."""
    if not _ACTION.fullmatch(action):
        raise UsageError(
            f"'{action}' does not name an action.", "Write OWNER/REPO@REF, or $/. for this repository."
        )
    expand(config)  # refuses a matrix that GitHub would
    shape = Shape.of(config)
    if reusable:  # it serves other repositories' configs
        shape = replace(shape, steps=Steps(), own_jobs={})

    def text(kind: str) -> str:
        path = Path(names.workflow(kind))
        present = text_of(path) if read_stamp(path) else ""
        return with_checksum(with_newer_pins(fill(kind, shape, names, action), present))

    return {
        Path(names.workflow(kind)): text(kind) if kind != "optional" or shape.optional else None
        for kind in kinds(reusable)
    }


def kinds(reusable: bool) -> list[str]:
    return ["reusable"] if reusable else ["required", "optional", "comment", "command"]


def changes(workflows: dict[Path, str | None], names: Names, force: bool) -> dict[Path, str | None]:
    """Return the workflows that differ from their files.

    A file that `init` did not write from this config is never removed, and is replaced only with `force`.
    """
    changed = {}
    for path, text in workflows.items():
        stamp = read_stamp(path)
        foreign = path.exists() and (stamp is None or stamp[0] != names.config)
        if foreign and text is not None and not force:
            raise UsageError(
                f"{path} was not written from {names.config}.",
                "If you maintain it by hand, `init` is not needed. "
                "Otherwise move it away, or replace it with --force.",
            )
        current = text_of(path) if path.exists() else None
        if current != text and not (foreign and text is None):
            changed[path] = text
    return changed
