"""Finds what was changed by hand in a generated workflow, and says where in the config that belongs."""

import contextlib
import difflib
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from accelci.config import parse_config
from accelci.config.model import Config
from accelci.config.workflow_syntax import COUNTERPARTS
from accelci.errors import UsageError
from accelci.files import text_of
from accelci.github.git import git
from accelci.plan.names import Names
from accelci.workflows.first_layout import FirstShape
from accelci.workflows.pins import with_newer_pins, without_pins
from accelci.workflows.reference import NO_ACTION, action_in
from accelci.workflows.shape import read_stamp

_CHECKSUM = re.compile(r"^# Checksum ([0-9a-f]{8}), .*\n", re.MULTILINE)
_HEADER = re.compile(r"^# (Written by `accelci init`|Checksum |It cannot start until).*\n", re.MULTILINE)
_VERSIONS = 50  # of a file, to look through in git
_STEP_KEYS = ("uses", "run", "with", "shell")
_PLACES = COUNTERPARTS | {
    **dict.fromkeys(_STEP_KEYS, COUNTERPARTS["uses"] + " If the config has this step, change it there."),
    **dict.fromkeys(("branches", "schedule", "tags", "types"), COUNTERPARTS["on"]),
    **dict.fromkeys(("submodules", "lfs", "fetch-depth"), "Give the checkout's options in `checkout`."),
    "env": "Give variables in `env`, and name secrets in `secrets`.",
    "permission": COUNTERPARTS["permissions"],
    "job": "Put a job of your own in another workflow file.",
}


class Edit(NamedTuple):
    """A difference between a workflow and what `init` wrote."""

    path: Path
    diff: list[str]
    exact: bool  # otherwise the diff may also hold changes of the config or of accelci

    def describe(self) -> str:
        if self.exact:
            title = f"{self.path} was edited by hand:"
        else:
            title = f"{self.path} differs from what `init` writes, by hand edits or changes of the config:"
        return "\n".join([title, *self.diff, *(f"  -> {place}" for place in self._places())])

    def _places(self) -> list[str]:
        keys = [_key(line[1:]) for line in self.diff if line.startswith("+")]
        if "job" in keys:
            keys = keys[: keys.index("job") + 1]
        if set(_STEP_KEYS).intersection(keys):  # these are then keys of the step
            keys = [key for key in keys if key not in ("name", "if", "env", "continue-on-error")]
        places = dict.fromkeys(_PLACES[key] for key in keys if key in _PLACES)
        return list(places) or [
            "The config has no setting for this. To keep it, maintain the workflow by hand."
        ]


def with_checksum(text: str) -> str:
    stamp, _, rest = text.partition("\n")
    return f"{stamp}\n# Checksum {_checksum(text)}, by which `accelci init` notices a hand edit.\n{rest}"


def find_edit(kind: str, new: str | None, config: Config, names: Names) -> Edit | None:
    """Return the hand edit that would be lost if `new` replaced this workflow."""
    path = Path(names.workflow(kind))
    stamp = read_stamp(path)
    if stamp is None or stamp[0] != names.config:
        return None
    present = text_of(path)
    if new is not None and _essence(present) == _essence(new):
        return None
    if recorded := _CHECKSUM.search(present):
        if _checksum(present) == recorded[1]:
            return None
        versions = [new or "", *_committed(path)]
        original = next((text for text in versions if _checksum(text) == recorded[1]), None)
    else:
        shapes = (FirstShape.of(each) for each in _configs(config, names))
        shape = next((each for each in shapes if each.fingerprint == stamp[1]), None)
        original = shape.workflow(kind, names, action_in(present) or NO_ACTION) if shape else None
        if original and _essence(original) == _essence(present):
            return None
    before = with_newer_pins(original or new or "", present)
    diff = difflib.unified_diff(_lines(before), _lines(present), lineterm="", n=2)
    return Edit(path, list(diff)[2:], exact=original is not None)


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in _HEADER.sub("", text).strip().split("\n")]


def _essence(text: str) -> str:
    """Return the text without what may change and lose nothing: the header, pins and trailing spaces."""
    return without_pins("\n".join(_lines(text)))


def _checksum(text: str) -> str:
    return f"{zlib.crc32(_essence(text).encode()):08x}"


def _committed(path: Path) -> Iterator[str]:
    """Yield the file's versions in git, the latest first."""
    for commit in (git("log", f"-{_VERSIONS}", "--format=%H", "--", str(path)) or "").split():
        yield git("show", f"{commit}:{path}") or ""


def _configs(config: Config, names: Names) -> Iterator[Config]:
    yield config
    for text in _committed(Path(names.config)):
        with contextlib.suppress(UsageError):  # no workflow was written from a config that does not load
            yield parse_config(text.encode(), Path(names.config))


def _key(line: str) -> str:
    if re.fullmatch(r" *[a-z-]+: (read|write|none)( +#.*)?", line):
        return "permission"
    found = re.match(r"( *)(?:- )?([\w-]+):(.*)", line)
    key = found[2].replace("_", "-") if found else ""
    is_job = found and len(found[1]) == 2 and not found[3].strip() and key not in _PLACES
    return "job" if is_job else key
