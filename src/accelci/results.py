"""The outcome model, which is stored as results.json. docs/results.md describes the format."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from enum import Enum
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from accelci.errors import ExitCode
from accelci.job import Shard, labelled
from accelci.worker.failure_kinds import FailureKind as FailureKind

FORMAT = 2
RESULTS_FILE = "results.json"
DEFAULT_OUT = "accelci-results"
LAST_FULL_RUN = "last-full-run"  # the folder within `--out` that a partial run moves those results to
ARTIFACTS_FOLDER = "accelci-artifacts"
ARTIFACTS_INDEX = "(accelci index).tsv"  # no suite can have this name
SETUP_NAME = "(setup)"  # of a case, and of the suite that the config's own `setup` is listed under
SHUTDOWN_NAME = "(pytest shutdown)"  # of a case, and of the last section of a log
# Every log starts with this, which is how a later run knows that it may remove the file.
LOG_MARK = b"=== accelci log: "
LOG_HEADING = "=== "  # followed by a test's name, on the line before that test's output
_CHECKSUMS = 2**48  # exact in any JSON reader
_Number = Annotated[int, Meta(ge=0, le=2**62)]


class Outcome(Enum):
    """How a case or one of its attempts ended."""

    PASSED = "passed"
    FLAKY = "flaky"  # passed on a retry
    XFAILED = "xfailed"
    SKIPPED = "skipped"
    NOT_RUN = "not-run"  # this target cannot run it
    FAILED = "failed"
    TIMED_OUT = "timed-out"
    INFRASTRUCTURE = "infrastructure"
    CANCELLED = "cancelled"  # the run ended first

    # Enum's own is written in Python, and a large report calls it millions of times.
    __hash__ = object.__hash__


FAILING = frozenset({Outcome.FAILED, Outcome.TIMED_OUT})
EXCEPTIONS = frozenset({FailureKind.ERROR, FailureKind.SETUP})
RAN = FAILING | {Outcome.PASSED, Outcome.FLAKY, Outcome.XFAILED}


class CaseKind(Enum):
    """What a case is the result of."""

    TEST = "test"
    LAUNCH = "launch"  # a `script` or `run` suite at one width
    COLLECTION = "collection"  # a file or folder that failed or skipped itself on import
    SESSION = "session"  # the test runner around the tests: its start-up, teardown, hooks and reports
    SETUP = "setup"  # the config's `setup`, or a suite's
    STEP = "step"  # one of the config's `steps`


_AROUND_TESTS = (CaseKind.SESSION, CaseKind.SETUP, CaseKind.STEP)


class Verdict(Enum):
    """How a job ended."""

    PASSED = "passed"
    FAILED = "failed"
    NO_TESTS = "no-tests"
    INFRASTRUCTURE = "infrastructure"
    INCOMPLETE = "incomplete"  # cancelled, or killed before it could say so

    @property
    def exit_code(self) -> ExitCode:
        special = {Verdict.PASSED: ExitCode.PASSED, Verdict.INFRASTRUCTURE: ExitCode.INFRASTRUCTURE}
        return special.get(self, ExitCode.FAILED)


class Conflict(Enum):
    """What a failed attempt may have lost to the tests that ran beside it."""

    MEMORY = "memory"  # of the devices that they shared
    FILE = "file"


class Record(Struct, omit_defaults=True, gc=False):
    """Records form a tree, so the collector need not track the 200,000 of a large report."""


class Failure(Record, kw_only=True):
    """One cause of a failed attempt."""

    kind: FailureKind = FailureKind.ERROR
    ranks: tuple[int, ...] = ()  # those with this same error; empty if there was just one process
    message: str  # one line
    detail: str = ""  # the traceback, or the stacks of a hang
    path: str = ""  # the failing line, if it is in the workspace
    line: int = 0


class Output(Record, kw_only=True):
    """What one rank printed."""

    rank: int
    text: str  # the tail of what the rank printed during the attempt
    log: str = ""  # the rank's log file, relative to results.json


class Attempt(Record, kw_only=True):
    """One try at a case."""

    outcome: Outcome
    start: float  # seconds since the job started
    duration: float
    devices: tuple[str, ...]  # ids
    world_size: int  # processes that accelci started
    failures: tuple[Failure, ...] = ()  # the first cause first
    output: tuple[Output, ...] = ()  # kept for attempts that did not pass
    conflict: Conflict | None = None  # if set, the test ran again, apart from the others
    gang: int = 0  # the number in the names of its logs


class Repeats(Record, kw_only=True):
    """How often a test ran and failed under `--repeat`."""

    runs: int
    failures: int


class Case(Record, kw_only=True):
    """One test or launch. Suite, name and nproc together identify it within a job."""

    kind: CaseKind = CaseKind.TEST
    suite: str
    name: str  # pytest's node id, or the suite's name for a launch
    nproc: int  # devices it asks for; 0 for a collection error or skip
    outcome: Outcome
    reason: str = ""  # why it was skipped, not run or cancelled, or what its failure depends on
    attempts: tuple[Attempt, ...] = ()  # the last one decided
    needs: tuple[str, ...] = ()  # the tests that must run before it, for it to fail again
    known_failure: bool = False  # the config lists it, so it is xfailed or an unexpected pass
    imported: bool = False  # read from a `run` suite's own JUnit file, so only its launch can be repeated
    repeats: Repeats | None = None
    seed: int | None = None  # of the round of `--repeat` in which it failed

    @property
    def key(self) -> str:
        return case_key(self.name, self.nproc)

    @property
    def ran(self) -> bool:
        """Whether this is a test or launch that really ran. An excused error in import or set-up is none."""
        if self.outcome not in RAN or self.kind not in (CaseKind.TEST, CaseKind.LAUNCH):
            return False
        before_its_start = (FailureKind.IMPORT, FailureKind.SETUP)
        return not self.known_failure or not any(f.kind in before_its_start for f in self.failures)

    @property
    def is_not_emulated(self) -> bool:
        """Whether it has no result because it needs something that the emulator lacks."""
        return self.outcome is Outcome.NOT_RUN and any(
            f.kind is FailureKind.NOT_EMULATED for f in self.failures
        )

    @property
    def was_collected(self) -> bool:
        """Whether it counts in its suite's `Collected`. Other cases arise only as the tests run."""
        return not self.imported and self.kind not in _AROUND_TESTS

    @property
    def duration(self) -> float:
        return self.attempts[-1].duration if self.attempts else 0.0

    @property
    def failures(self) -> tuple[Failure, ...]:
        """Return the failures of the latest attempt that had any."""
        return next((attempt.failures for attempt in reversed(self.attempts) if attempt.failures), ())


def file_of(case_name: str) -> str:
    return case_name.partition("::")[0]


def log_name(suite: str, gang: int, rank: int) -> str:
    return f"logs/{suite}/{gang}-rank{rank}.log"


def log_heading(case_name: str, turn: int) -> str:
    """Name a section of a log. `turn` counts the attempts at this case that one process has made in a row."""
    return case_name if turn == 1 else f"{case_name} (try {turn} in this process)"


def case_key(case_name: str, nproc: int) -> str:
    """How timings and baselines name a case within its suite."""
    return f"{nproc} {case_name}"


class Fault(Record, kw_only=True):
    """Something wrong with the host or with accelci, and not with the change."""

    cause: str
    fix: str = ""
    device: str = ""
    fatal: bool = False  # otherwise the job worked around it
    detail: str = ""  # the traceback, if accelci itself has failed


class Tally(Struct, frozen=True):
    """The size and checksum of a set of case keys. The tallies of disjoint sets add up to their union's."""

    count: int = 0
    checksum: int = 0

    @classmethod
    def of(cls, keys: Iterable[str]) -> "Tally":
        digests = [hashlib.blake2b(key.encode(), digest_size=6).digest() for key in keys]
        return cls(len(digests), sum(int.from_bytes(digest, "big") for digest in digests) % _CHECKSUMS)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.count + other.count, (self.checksum + other.checksum) % _CHECKSUMS)


class Collected(Struct, frozen=True, kw_only=True):
    """What a job found in one suite. It exists only once the suite's collection is complete."""

    whole: Tally  # all that the job found
    own: Tally  # the part that its shard and `--test` left to it; each must have one result


class ArtifactFile(Record, kw_only=True):
    """A file that tests left for people, or a pattern that matched none."""

    name: str  # within ARTIFACTS_FOLDER
    size: _Number = 0
    reason: str = ""  # why it was left out, if it was


class Artifacts(Record, kw_only=True):
    """The files that a job has kept beside its results."""

    count: _Number = 0
    size: _Number = 0
    left_out: _Number = 0
    files: tuple[ArtifactFile, ...] = ()  # the first of those kept, and of those left out
    upload_id: _Number = 0  # GitHub's, once the action has uploaded them


class RunOptions(Record, kw_only=True):
    """How a job was started, as far as that is needed to judge it and to repeat its failures."""

    seed: int | None = None  # for plugins that shuffle tests
    hash_seed: int | None = None  # PYTHONHASHSEED, if it was not `seed`
    local_target: bool = False  # accelci chose the target, so no image was used
    needs_setup: bool = False  # `setup` ran in a container, which keeps nothing for a later run
    some_suites: bool = False  # `--suite` left out others
    # Each of the rest makes the run a partial one.
    pytest_args: tuple[str, ...] = ()
    filters_tests: bool = False  # those arguments may have left out tests
    only_failed: bool = False
    in_order: bool = False
    timeout: float | None = None
    repeat: int = 0
    chosen_seed: bool = False
    other_python: bool = False  # the Python differs from the job's `python` axis


class Origin(Record, kw_only=True):
    """The job that a failure comes from."""

    target: str
    emulated: bool = False
    axes: dict[str, str] = {}
    is_local: bool = False  # this and the rest are as in `RunOptions`
    needs_setup: bool = False
    hash_seed: int | None = None

    @property
    def job(self) -> object:
        """What tells it from other jobs. The shards of one count as the same."""
        return self.target, self.emulated, tuple(sorted(self.axes.items()))

    @classmethod
    def of(cls, target: str, emulated: bool, axes: dict[str, str], options: RunOptions) -> "Origin":
        return cls(
            target=target,
            emulated=emulated,
            axes=axes,
            is_local=options.local_target,
            needs_setup=options.needs_setup,
            hash_seed=options.hash_seed,
        )


class Rerun(Record, kw_only=True):
    """Something that `--failed` runs again."""

    origin: Origin
    suite: str
    name: str  # a case's name, or a file or folder
    nproc: int  # 0 for all within `name`, at any width
    needs: tuple[str, ...] = ()
    seed: int | None = None
    in_setup: bool = False
    only_with_arguments: bool = False  # every run in which it failed had pytest arguments that choose tests


class JobResult(Struct, kw_only=True):
    """The content of results.json."""

    format: int = FORMAT
    job: str  # the plan's id for this job
    target: str
    backend: str
    emulated: bool = False  # so it says nothing about hardware
    axes: dict[str, str] = {}
    shard: Shard | None = None
    runner: str = ""
    commit: str = ""
    run_id: str = ""
    run_attempt: int = 1
    started: float = 0.0  # Unix time
    duration: float = 0.0
    finished: bool = False
    capacity: Annotated[int, Meta(ge=0, le=2**16)] = 0  # devices that the job could use at once
    devices: dict[str, str] = {}  # id to model name
    software: dict[str, str] = {}  # versions in the test interpreter
    suites: list[str] = []
    definitions: dict[str, str] = {}  # a digest of each suite's config
    only_tests: list[str] = []  # the values of `--test`, which make this a partial run
    options: RunOptions = msgspec.field(default_factory=RunOptions)
    earlier_failures: list[Rerun] = []  # of the runs before this partial one
    collected: dict[str, Collected] | None = None  # by suite; None from format 1 and plain JUnit files
    logs: dict[str, str] = {}  # log file, relative to results.json, to a title
    artifacts: Artifacts | None = None
    faults: list[Fault] = []
    cases: list[Case] = []

    @property
    def label(self) -> str:
        """Its target's name, which says so if the devices were emulated."""
        return labelled(self.target, self.emulated)

    @property
    def origin(self) -> Origin:
        return Origin.of(self.target, self.emulated, self.axes, self.options)

    @property
    def is_partial(self) -> bool:
        return bool(self.alteration) or self.options.some_suites

    @property
    def alteration(self) -> str:
        """Say why this run does not count as complete even for the suites that it ran. Empty if it does."""
        options, tests = self.options, self.only_tests
        more = f" and {len(tests) - 1:,} more" * (len(tests) > 1)
        reasons = {
            "`--failed` limited it to earlier failures": options.only_failed,
            f"`--test` limited it to {''.join(tests[:1])}{more}": tests,
            "`--in-order` changed the order of its tests": options.in_order,
            "it had further pytest arguments": options.pytest_args,
            "`--timeout` changed its time limits": options.timeout,
            "`--repeat` changed how its tests ran": options.repeat,
            "it had a chosen seed": options.chosen_seed,
            "it had another Python than its `python` axis names": options.other_python,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def counts(self) -> Counter[Outcome]:
        return Counter(case.outcome for case in self.cases)

    def verdict(self) -> Verdict:
        """Decide whether the job is green. That needs a result for all that was collected."""
        seen = self.counts().keys()
        if Outcome.INFRASTRUCTURE in seen or any(fault.fatal for fault in self.faults):
            return Verdict.INFRASTRUCTURE
        if not self.finished:
            return Verdict.INCOMPLETE
        if seen & FAILING:
            return Verdict.FAILED
        if Outcome.CANCELLED in seen or self.unaccounted_suites():
            return Verdict.INCOMPLETE
        # One shard may be left with nothing; the report checks that the shards together ran a test.
        return Verdict.PASSED if self.shard or any(case.ran for case in self.cases) else Verdict.NO_TESTS

    def unaccounted_suites(self) -> list[str]:
        """The suites that were never fully collected, or whose results do not add up to that."""
        if self.collected is None:
            return []
        found = Counter(case.suite for case in self.cases if case.was_collected)
        owed = {suite: collected.own.count for suite, collected in self.collected.items()}
        return [suite for suite in self.suites if owed.get(suite) != found[suite]]
