"""Which of the collected tests are this job's, after `--test`, `--failed` and shards."""

import functools
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from accelci.config.model import Suite
from accelci.node_ids import is_within
from accelci.results import Rerun
from accelci.shards import ShardFilter


@dataclass(frozen=True)
class Selection:
    """The values of `--test`, the failures to run again, and the job's shard."""

    tests: Sequence[str] = ()
    shard: ShardFilter | None = None
    in_order: bool = False  # of the values of --test
    reruns: Sequence[Rerun] = ()
    may_be_empty: bool = False  # the user's pytest arguments may leave a suite no test
    lists_only: bool = False  # the selected tests are recorded as skipped
    # For one suite: the other names that a value of --test has there, if it is a path.
    spellings: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def for_suite(self, name: str, suite: Suite, workspace: Path, root: str = "") -> "Selection":
        """Return the selection within one suite. `root` is pytest's root folder, once that is known."""
        directory = workspace / suite.working_directory
        script = shlex.split(suite.command)[0] if suite.kind == "script" and self.tests else ""

        def spellings(test: str) -> Iterator[str]:
            file, separator, inside = test.partition("::")
            paths = (workspace / file, directory / file)
            for path in filter(os.path.exists, paths):
                for resolve in (os.path.abspath, os.path.realpath):
                    if script and Path(resolve(directory / script)).is_relative_to(resolve(path)):
                        yield name
                    elif root and Path(resolve(root)).is_relative_to(resolve(path)):
                        yield "."
                    elif root:
                        yield os.path.relpath(resolve(path), resolve(root)) + separator + inside
                return

        return replace(self, spellings={test: tuple(set(spellings(test))) for test in self.tests})

    def matches(self, name: str) -> set[str]:
        """Return the values of `--test` that name this case.

        A file's error matches every test in that file.
        """
        return {
            test
            for test in self.tests
            for spelling in (test, *self.spellings.get(test, ()))
            if is_within(name, spelling) or is_within(spelling, name)
        }

    def turn_of(self, name: str) -> int:
        """Return a test's place in the order that `--in-order` or `--failed` asks for."""
        if self.in_order and self.tests:
            return min(map(self.tests.index, self.matches(name)), default=0)
        return self._turns.get(name, 0)

    def includes(self, suite: str, name: str, placed_with: str = "", nproc: int = 0) -> bool:
        """Whether this job runs a case.

        `placed_with` is another test, whose shard this one must share. An `nproc` of 0 stands for any.
        """
        is_named = not self.tests or bool(self.matches(name))
        is_wanted = is_named and (not self.reruns or self._has_failed(suite, name, nproc))
        return is_wanted and (not self.shard or self.shard.owns(suite, placed_with or name))

    def _has_failed(self, suite: str, name: str, nproc: int) -> bool:
        if not nproc:
            return any(
                rerun.suite == suite and (is_within(name, rerun.name) or is_within(rerun.name, name))
                for rerun in self.reruns
            )
        return (suite, name, nproc) in self._exact or any(
            is_within(name, scope) for scope in self._scopes.get(suite, ())
        )

    @functools.cached_property
    def _exact(self) -> set[tuple[str, str, int]]:
        return {(each.suite, name, each.nproc) for each in self.reruns for name in (*each.needs, each.name)}

    @functools.cached_property
    def _scopes(self) -> dict[str, list[str]]:
        scopes: dict[str, list[str]] = {}
        for rerun in self.reruns:
            if not rerun.nproc:
                scopes.setdefault(rerun.suite, []).append(rerun.name)
        return scopes

    @functools.cached_property
    def _turns(self) -> dict[str, int]:
        """Number the failures that need earlier tests, each straight after those tests.

        They run after all other failures.
        """
        names = (name for each in self.reruns if each.needs for name in (*each.needs, each.name))
        return {name: turn for turn, name in enumerate(dict.fromkeys(names), 1)}
