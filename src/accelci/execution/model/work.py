"""What a job has to run. Nothing here changes once it is made."""

import os
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from accelci.config.model import Suite
from accelci.results import CaseKind, case_key, file_of


class Role(Enum):
    """What a gang's processes do."""

    SCRIPT = "script"
    SHELL = "shell"
    PYTEST_RANKS = "pytest ranks"  # marked tests
    PYTEST_SINGLE = "pytest"  # unmarked tests: one process that sees several devices
    COLLECT_ONLY = "collect"  # one process that looks for marked tests
    COLLECT_AS_RANK = "collect as rank 0"  # the same, with torchrun's variables


def new_seed() -> int:
    return int.from_bytes(os.urandom(4), "big") or 1  # as PYTHONHASHSEED, 0 turns randomisation off


@dataclass(frozen=True, eq=False)
class SuiteRun:
    """A suite, as this job runs it."""

    name: str
    config: Suite
    arguments: list[str]
    # True under plain pytest, which has collected, runs the unmarked tests itself, and needs every report.
    for_pytest: bool = False
    may_use_markers: bool = True  # otherwise no source file of the project shows a sign of them
    # For plugins that shuffle tests, which must do so alike in every process.
    seed: int = field(default_factory=new_seed)
    id: str = field(default_factory=lambda: os.urandom(16).hex())


class GangKind(NamedTuple):
    """What a test needs of its gang. Any gang of a kind can run any test of that kind."""

    suite: SuiteRun
    role: Role
    nproc: int
    fresh: bool = False  # for one test only
    own_group: bool = False
    as_workers: bool = False  # its ranks stand in for those of xdist's --dist=each
    alone: bool = False  # no other gang shares its lease
    experiment: int = 0  # numbers a gang that reruns a failed test, to find its cause
    marked_nodes: int = 0  # if its tests' marker asks for other than the suite's

    @property
    def spreads(self) -> bool:
        """Whether several such gangs may run at once.

        xdist's workers may find each other through a fixed file.
        """
        return self.suite.config.spread and not self.as_workers

    @property
    def has_ranks(self) -> bool:
        return self.role in (Role.SCRIPT, Role.PYTEST_RANKS)

    @property
    def processes(self) -> int:
        return self.nproc if self.has_ranks else 1

    @property
    def nodes(self) -> int:
        """The pretend hosts that its ranks are split over."""
        return 1 if self.as_workers else min(self.marked_nodes or self.suite.config.nodes, self.processes)

    @property
    def reusable(self) -> bool:
        return self.role in (Role.PYTEST_RANKS, Role.PYTEST_SINGLE) and not self.fresh

    @property
    def starts_own_ranks(self) -> bool:
        """Whether its code may open ports of its own choice. Even a conftest can, as it is collected."""
        return self.own_group or not self.has_ranks

    @property
    def joins_group(self) -> bool:
        """Whether accelci binds each rank's device and sets up the process group."""
        return self.role is Role.PYTEST_RANKS and not self.own_group

    @property
    def needs_collectives(self) -> bool:
        """Whether accelci starts several ranks that are meant to talk to each other."""
        return self.processes > 1 and not self.as_workers

    @property
    def collects_as(self) -> "GangKind":
        """Return the one kind that represents all kinds which collect the same tests."""
        return GangKind(self.suite, Role.PYTEST_SINGLE if self.as_workers else self.role, self.nproc)

    def __repr__(self) -> str:
        flags = [name for name in self._field_defaults if getattr(self, name)]
        return f"<{' '.join([self.suite.name, self.role.value, f'x{self.nproc}', *flags])}>"


class Reruns(NamedTuple):
    """What pytest-rerunfailures asks for a test, beside its suite's `retries`."""

    times: int = 0
    delay: float = 0.0
    filtered: bool = False  # only some exceptions are retried, and no crash or hang


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Test:
    """One test or launch, at one width."""

    name: str
    kind: GangKind
    timeout: float
    reruns: Reruns = Reruns()  # noqa: RUF009 - immutable
    chain: str = ""  # a suite's tests with the same chain run one by one, by position
    position: int = 0
    is_dependency: bool = False  # later tests of its chain may ask for its result
    prelude: bool = False  # it has its result already, and runs again only for its effect on another test
    part: str = ""  # of its file, if that need not stay in one process

    @property
    def unit(self) -> str:
        """Tests that share this run in one process, in order."""
        return (
            (self.part or self.file)
            if self.kind.role is Role.PYTEST_SINGLE and not self.kind.fresh
            else self.name
        )

    @property
    def file(self) -> str:
        return file_of(self.name)

    @property
    def key(self) -> tuple[str, str]:
        """What identifies its case within the job."""
        return self.kind.suite.name, case_key(self.name, self.kind.nproc)

    @property
    def case_kind(self) -> CaseKind:
        return CaseKind.LAUNCH if self.kind.role in (Role.SCRIPT, Role.SHELL) else CaseKind.TEST

    def __repr__(self) -> str:
        return f"<{self.name} x{self.kind.nproc}>"
