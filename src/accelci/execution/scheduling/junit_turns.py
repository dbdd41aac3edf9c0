"""Keeps launches apart if one could write a file that the other would take for its own. Pure."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import combinations
from pathlib import Path

from accelci.execution.model.work import SuiteRun

_WILDCARD = re.compile(r"[*?[]")


def junit_turns(suites: Sequence[SuiteRun], workspace: Path) -> dict[str, frozenset[str]]:
    """Give each suite its "turns", which act as locks: suites that share one never run at the same time."""
    turns = {
        suite.name: {suite.name} for suite in suites if suite.config.junit or _has_launch_artifacts(suite)
    }
    launches = [suite for suite in suites if suite.config.kind != "pytest"] if turns else []
    for pair in combinations(launches, 2):
        if _may_write_for(*pair, workspace) or _may_write_for(pair[1], pair[0], workspace):
            for suite in pair:
                turns.setdefault(suite.name, set()).add(f"{pair[0].name} or {pair[1].name}")
    return {name: frozenset(names) for name, names in turns.items()}


def _has_launch_artifacts(suite: SuiteRun) -> bool:
    return bool(suite.config.artifacts) and suite.config.kind != "pytest"


def artifacts_overlap(first: SuiteRun, second: SuiteRun, workspace: Path) -> bool:
    """Whether one file could be an artifact of both suites. A pattern may name a folder."""
    ours, theirs = (
        _patterns(suite, workspace, [f"{each}/**" for each in suite.config.artifacts if each[0] != "!"])
        for suite in (first, second)
    )
    return any(_overlap(one, other) for one in ours for other in theirs)


def _may_write_for(writer: SuiteRun, reader: SuiteRun, workspace: Path) -> bool:
    if writer.config.junit:
        theirs = _patterns(reader, workspace, reader.config.junit)
        ours = _patterns(writer, workspace, writer.config.junit)
        return any(_overlap(one, other) for one in ours for other in theirs)
    # The suite does not declare what it writes, so it may write anything that a wildcard matches.
    return any(
        _WILDCARD.search(each) or Path(each).name in writer.config.command for each in reader.config.junit
    )


def _patterns(suite: SuiteRun, workspace: Path, patterns: Sequence[str]) -> list[tuple[str, ...]]:
    folder = workspace / suite.config.working_directory
    return [Path(os.path.normpath(folder / pattern)).parts for pattern in patterns]


def _overlap(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether some path could match both globs; True if in doubt."""
    for ours, theirs in zip(first, second, strict=False):
        if "**" in (ours, theirs):
            return True
        if not _names_overlap(ours, theirs):
            return False
    return len(first) == len(second)


def _names_overlap(first: str, second: str) -> bool:
    if not (_WILDCARD.search(first) and _WILDCARD.search(second)):
        return fnmatchcase(first, second) or fnmatchcase(second, first)
    shorter, longer = sorted((_WILDCARD.split(first)[0], _WILDCARD.split(second)[0]), key=len)
    return longer.startswith(shorter)
