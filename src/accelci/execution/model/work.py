"""What a job has to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from accelci.config.model import Suite
from accelci.results import Attempt, Case, file_of


def is_within(name: str, scope: str) -> bool:
    """Whether a node id is `scope`, or lies in that folder, file, class or parametrised function."""
    scope = scope.removeprefix("./").rstrip("/")
    return scope in ("", ".", name) or name.startswith((f"{scope}::", f"{scope}/", f"{scope}["))


class Role(Enum):
    SCRIPT = "script"
    SHELL = "shell"
    PYTEST_RANKS = "ranks"  # pytest, marked tests
    PYTEST_SINGLE = "solo"  # pytest, unmarked tests: one process that sees several devices
    COLLECT_ONLY = "survey"  # pytest, collecting only


@dataclass(eq=False)
class SuiteRun:
    """A suite, as this job runs it."""

    name: str
    suite: Suite
    arguments: list[str]
    # Whether a case belongs to this job, after --test and shards.
    selects: Callable[[str], bool] = lambda name: True
    # Under plain pytest, which runs the unmarked tests itself and wants every report.
    for_pytest: bool = False
    maxfail: int = 0
    failures: int = 0
    stopped: str = ""  # why its remaining tests will not run


class GangKind(NamedTuple):
    """What kind of gang a test needs."""

    assignment: SuiteRun
    role: Role
    nproc: int
    fresh: bool = False
    own_group: bool = False
    as_workers: bool = False  # its ranks stand in for those of xdist's --dist=each

    @property
    def spreads(self) -> bool:
        """xdist's workers find each other by their own means, such as a fixed file."""
        return self.assignment.suite.spread and not self.as_workers

    @property
    def processes(self) -> int:
        return self.nproc if self.role in (Role.SCRIPT, Role.PYTEST_RANKS) else 1

    @property
    def reusable(self) -> bool:
        return self.role in (Role.PYTEST_RANKS, Role.PYTEST_SINGLE) and not self.fresh

    @property
    def starts_own_ranks(self) -> bool:
        return self.role in (Role.SHELL, Role.PYTEST_SINGLE) or self.own_group


@dataclass(eq=False, slots=True)
class Test:
    name: str
    recipe: GangKind
    timeout: float
    attempts: tuple[Attempt, ...] = ()
    parts: Sequence[Case] = ()  # the tests inside a launch, from its own JUnit files
    moved: bool = False  # off a device that went bad under it
    retries: int = 0  # its own, beside the suite's
    rehearsal: bool = False  # it has its result, and runs again only for a later test's sake

    @property
    def file(self) -> str:
        return file_of(self.name)
