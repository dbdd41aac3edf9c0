"""What the dispatcher keeps about each suite, and what drivers hand to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci.execution.model.work import GangKind, Test
from accelci.execution.outcomes.retries import RetryPolicy
from accelci.execution.scheduling.collection import Found, SuiteCollection
from accelci.execution.scheduling.culprits import Ran
from accelci.host.leases import Lease
from accelci.results import Attempt, Case
from accelci.worker.protocol import Collection, Item, OnlyFiles, PytestOptions, Scope, Worker


@dataclass(frozen=True, eq=False)
class Grant:
    """The dispatcher's permission to run one gang. Its driver names the gang by it."""

    kind: GangKind
    lease: Lease
    scouts: bool  # it is started to collect, and may then go on to run tests
    cold: bool
    worker: Worker | None = None  # for a process that runs unmarked tests
    only: OnlyFiles | None = None  # the files that it collects, if not all
    has_collectives: bool = True  # otherwise they are known not to work on its devices


class AttemptEnded(NamedTuple):
    """A driver's report of one attempt at a test or launch."""

    test: Test
    attempt: Attempt
    reason: str = ""
    reports: tuple[str, ...] = ()  # pytest's own, serialised
    forbids_retry: bool = False
    gang_is_usable: bool = False
    parts: Sequence[Case] = ()  # the tests inside a launch, from its JUnit files
    changed: tuple[str, ...] = ()  # the settings and variables that it left changed
    open_scope: Scope | None = None  # of the widest fixture with a teardown to come, if the test ended
    earlier: Sequence[Ran] = ()  # what its process ran before it. The dispatcher adds this to a failure.
    had_company: bool = False  # another gang of its suite ran beside its own. The dispatcher adds this too.
    only_known_failures: bool = False  # among those parts, which explains the launch's exit code
    # it may have failed because the driver had not yet released an earlier process's resources
    met_leftovers: bool = False


@dataclass
class SuiteState:
    """One suite's collection, and what its results so far mean for its remaining tests."""

    collection: SuiteCollection
    retries: RetryPolicy
    options: PytestOptions = field(default_factory=PytestOptions)
    stopped: str = ""  # why its remaining tests will not run
    failures: int = 0
    failed_starts: int = 0  # in a row
    is_cold: bool = False
    has_run_tests: bool = False
    idle_shutdown: Attempt | None = None  # the failed end of a session that ran no test
    moved: set[tuple[str, str]] = field(default_factory=set)  # tests whose device has gone bad once
    repeated: set[tuple[str, str]] = field(default_factory=set)  # tests that have met leftovers once
    dependencies: list[tuple[str, bool]] = field(default_factory=list)  # with whether each passed
    parts: dict[int, dict[str, Case]] = field(default_factory=dict)  # of each width's launch

    def absorb(self, kind: GangKind, ranks: Sequence[Collection]) -> list[Found]:
        """Take in what a gang's ranks collected."""
        return self.collection.absorb(kind, ranks)

    def adopt(
        self, items: Sequence[Item], options: PytestOptions, dependencies: dict[str, bool]
    ) -> list[Found]:
        """Take in what plain pytest has collected, with the results of the tests that it has run."""
        self.options = options
        self.dependencies += dependencies.items()
        return self.collection.adopt(items)
