"""Every message between the supervisor and the test interpreter. `codec` puts them on the wire.

Annotations are evaluated on Python 3.9, so they use `Optional`.
"""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, Optional

from accelci.worker.failure_kinds import FailureKind, Step
from accelci.worker.registry import Stack

MESSAGE_TYPES: dict[str, Any] = {}


class Message:
    """One line on a socket. Its class name is its type on the wire."""

    def __init_subclass__(cls) -> None:
        MESSAGE_TYPES[cls.__name__] = cls


@dataclass
class Error:
    """An exception, a failed report or the end of a process, as one rank saw it."""

    kind: FailureKind
    at: float  # on the host's monotonic clock
    message: str
    detail: str = ""
    frames: tuple[tuple[str, int], ...] = ()  # outermost first


@dataclass
class Uncaught:
    """An exception that has ended a process of a gang. The process adds it to a file."""

    error: Error
    rank: Optional[int]  # as its launcher has told it
    in_test: bool  # a pytest test has started the process


@dataclass
class Crashed(Message):
    """From any process: accelci's own code has failed."""

    traceback: str


# Between the supervisor and a container's first process, or a zygote.


@dataclass
class ContainerReady(Message):
    """The container's first process is running."""

    env: dict[str, str] = field(repr=False)
    python: str
    device_files: list[str] = field(default_factory=list, repr=False)


@dataclass
class StartZygote(Message):
    """Start this interpreter in the container."""

    argv: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: str
    as_root: bool = False


@dataclass
class ZygoteReady(Message):
    """The zygote has finished its imports."""

    software: dict[str, str]
    driver_started: bool
    variables: list[str]  # that the imports read


@dataclass
class ExtendZygote(Message):
    """In place of `StartGang`: import these modules too, answer with `ZygoteReady`, and be a zygote."""

    modules: tuple[str, ...]
    env: dict[str, str] = field(repr=False)
    cwd: str


@dataclass
class NotPreloaded(Message):
    """The answer to `ExtendZygote` if each rank must import one of the modules itself."""

    module: str
    reason: str


# Between the supervisor and a gang's parent.


@dataclass
class StartGang(Message):
    """Fork one rank for each entry of `rank_env`."""

    cwd: str
    scratch: str
    env: dict[str, Optional[str]] = field(repr=False)  # changes to the zygote's
    rank_env: list[dict[str, Optional[str]]] = field(repr=False)
    python: str
    cold: bool = False  # each rank starts `python` afresh
    command: tuple[str, ...] = ()  # run this program, and no task
    script: str = ""  # its folder goes first on sys.path, in place of `cwd`
    store_port: int = 0  # host the ranks' TCPStore here


@dataclass
class DumpStacks(Message):
    """Answer with `Stacks`."""


@dataclass
class ListPorts(Message):
    """Answer with `Ports`."""


@dataclass
class ListActivity(Message):
    """Answer with `Activity`."""


@dataclass
class ProcessActivity:
    """How busy one process is."""

    pid: int
    cpu_seconds: float
    awake_threads: list[int]  # that are not asleep in the kernel, or are stopped


@dataclass
class Activity(Message):
    """How busy the gang's processes are."""

    processes: list[ProcessActivity]


@dataclass
class ProcessStack:
    """Where one process of a gang is."""

    pid: int
    rank: Optional[int]  # the rank that it is, or stems from
    is_rank: bool
    launcher_rank: Optional[int]
    command: str
    stopped: bool
    dump: str
    awaited_lock: str = ""  # the file of torch's build lock, if it waits for one


@dataclass
class Stacks(Message):
    """The Python stacks of the gang's processes."""

    processes: list[ProcessStack]


@dataclass
class Ports(Message):
    """The TCP ports that the gang's processes use."""

    listening: list[int]
    fixed: list[int]  # those of them that the kernel did not pick
    dialled: list[int]  # on this host, and not its own


@dataclass
class RankExited(Message):
    """A rank's process has ended."""

    rank: int
    code: int  # negative for a signal
    at: float


@dataclass
class ForkServerLog(Message):
    """What the gang's fork server has decided, for ACCELCI_DEBUG."""

    text: str


@dataclass
class ParentSignalled(Message):
    """A signal has asked the gang's parent to stop, so it is ending the ranks."""


@dataclass
class GangEnded(Message):
    """No process of the gang is left."""


# A rank's first message is its task.


@dataclass
class RunScript(Message):
    """Run a file or `-m module` as `python` would."""

    argv: list[str]
    stack: Optional[Stack] = None  # whose devices to synchronise after the last line


@dataclass
class Probe(Message):
    """Check the devices, one `ProbeStage` at a time."""

    stack: Stack
    store: str
    devices: int
    timeout: float


@dataclass
class ProbeStage(Message):
    """Make this check, and answer with `ProbePassed` or `DeviceFault`."""

    step: Optional[Step]  # None: exit


@dataclass
class Worker:
    """The worker of pytest-xdist that a process stands in for, if its suite shares devices."""

    number: int
    count: int  # 0 leaves it to the suite's arguments
    run: str


@dataclass
class OnlyFiles:
    """The files that a process collects. It still imports the suite's others, unless they are inert."""

    files: dict[str, str]  # each with the one whose tests follow in the whole suite, if any
    inert: tuple[str, ...]


@dataclass
class RunPytest(Message):
    """Start pytest, answer with `Collection`, then obey `RunTest` until `EndSession`."""

    args: list[str]
    scratch: str
    coverage: str
    stack: Stack
    devices: int
    seed: int  # for plugins that shuffle tests
    group_timeout: float
    in_gang: bool = False
    as_worker: bool = False  # of pytest-xdist's --dist=each
    worker: Optional[Worker] = None
    suite_scratch: str = ""  # a folder that all the suite's processes share
    join_group: bool = False  # bind the device and set up the process group
    has_collectives: bool = True  # otherwise the devices' library is broken, and the group is for the CPU
    isolated: bool = False  # the process runs one test
    serialise_reports: bool = False
    owns_basetemp: bool = True  # otherwise the pytest that started accelci has cleared `--basetemp`
    known_digests: tuple[str, ...] = ()
    only: Optional[OnlyFiles] = None
    has_terminal: bool = False  # on which a debugger can open


@dataclass
class WriteReports(Message):
    """Start pytest, and feed it the `MergedResult` lines of a file."""

    args: list[str]
    scratch: str
    coverage: str
    spool: str
    count: int
    controls: str = ""  # the suite's scratch folder, if it must first act as pytest-xdist's controller


# From a rank.


@dataclass
class Raised(Message):
    """An exception that nothing caught is ending this rank."""

    error: Error


@dataclass
class NeedsColdStart(Message):
    """A new process would have imported something differently than the zygote did."""

    cause: str  # what the suite does, such as "imports its own x.py"


@dataclass
class ProbePassed(Message):
    """This rank has passed the stage."""

    used: float = 0.0  # the share of its device's memory, once it has allocated


@dataclass
class DeviceFault(Message):
    """This rank cannot use its device."""

    step: Step
    detail: str


@dataclass
class Item:
    """One collected test."""

    name: str
    nproc: int = 0  # 0: unmarked
    backends: tuple[tuple[str, ...], ...] = ()  # each limit on its backends
    timeout: float = 0.0
    fresh: bool = False
    own_group: bool = False
    reruns: int = 0
    rerun_delay: float = 0.0
    filters_reruns: bool = False  # only some exceptions are retried, and no crash or hang
    order_keys: tuple[str, ...] = ()  # tests that share a key must run one by one, in pytest's order
    is_dependency: bool = False  # pytest-dependency records its result
    nodes: int = 0  # 0 leaves it to the suite


@dataclass
class CollectionProblem:
    """A file or folder that failed, or skipped itself, as it was collected."""

    name: str
    reason: str = ""  # of a skip
    error: Optional[Error] = None


@dataclass
class PytestOptions:
    """The options of a suite that the supervisor must act on."""

    maxfail: int = 0
    root: str = ""  # the folder that node ids are relative to
    writes_reports: bool = False
    reports_need_conftest: bool = True
    has_last_failed: bool = False
    fail_on_flaky: bool = False
    max_reruns: Optional[int] = None  # for the whole suite
    each: Optional[int] = None  # the workers that xdist's --dist=each asks for; 0 for any count
    workers: int = 0  # that xdist's other modes ask for
    dist: str = ""  # that mode, if one is named


@dataclass
class Collection(Message):
    """What one pytest process collected."""

    digest: str
    items: Optional[list[Item]]  # None if the supervisor knows the digest
    options: PytestOptions
    problems: tuple[CollectionProblem, ...] = ()
    variables: tuple[str, ...] = ()  # that start-up and collection read
    own_variables: tuple[
        str, ...
    ] = ()  # those that a test module or conftest read, and not a library's import
    ran_children: bool = False  # which may have read any variable
    pid: int = 0
    # The files whose import changes nothing for other files. None if every process must collect the whole
    # suite.
    inert_files: Optional[tuple[str, ...]] = None


# One test: RunTest, any Reports, BodyEnded, NextTest, any Reports, TestEnded.


@dataclass
class RunTest(Message):
    """Run this test."""

    test: str
    dependencies: tuple[tuple[str, bool], ...] = ()  # earlier tests, and whether each passed


class ReportOutcome(str, Enum):
    """How one phase of a test ended on one rank."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    XPASSED = "xpassed"  # under a strict mark
    RERUN = "rerun"  # it failed, and a plugin runs it again in this process


@dataclass
class Report:
    """One of pytest's reports."""

    outcome: ReportOutcome
    when: str
    reason: str = ""
    error: Optional[Error] = None
    serialised: str = ""
    narrow: bool = False  # an xfail that excuses only some failures
    forbids_retry: bool = False  # by pytest-rerunfailures' filters


@dataclass
class Reports(Message):
    """Reports that must not wait for the test's end."""

    test: str
    reports: list[Report]


@dataclass
class BodyEnded(Reports):
    """The rank waits for `NextTest`, to know which fixtures to keep."""


@dataclass
class NextTest(Message):
    """The test that will follow; None if the session will end."""

    test: Optional[str]


@dataclass
class Synchronising(Reports):
    """The test is over, and the rank waits for the work that it has left on its devices."""


class Scope(str, Enum):
    """The scope of a fixture that outlives a test."""

    NONE = "none"
    FILE = "file"
    SESSION = "session"


@dataclass
class TestEnded(Reports):
    """The test's last reports."""

    unfit: bool = False  # the process cannot run another test
    stop_reason: str = ""  # why pytest wants no further test to run
    groups: tuple[int, ...] = ()  # torch's counts of the process groups made and held; empty if it has none
    has_threads: bool = False  # beside the main one
    open_scope: Scope = Scope.NONE  # of the widest fixture whose teardown is still to come
    changed: tuple[str, ...] = ()  # the settings and variables that the test has left changed


@dataclass
class TeardownFailed(Message):
    """Fixtures that are wider than a test failed at a point where plain pytest would have kept them."""

    after: str  # the test that ran last
    error: Error


@dataclass
class EndSession(Message):
    """Tear down, run the session's hooks and exit."""

    has_failures: bool  # otherwise pytest must forget those that were excused or retried


@dataclass
class FixturesEnded(Message):
    """Every fixture is torn down. Only the session's hooks and the exit are left."""


@dataclass
class MergedResult(Message):
    """One test's result over all ranks, for pytest's reporting plugins."""

    name: str
    outcome: Literal["passed", "failed", "skipped"]
    text: str
    duration: float
    reports: tuple[str, ...] = ()  # pytest's own, from the rank that decided
    names_ranks: bool = False  # `text` says more than those reports
    sections: tuple[tuple[str, str], ...] = ()


# Between the supervisor and any process of a gang in which a debugger stops.


@dataclass
class DebuggerStopped(Message):
    """A debugger wants the terminal, and waits for `DebuggerAnswer`."""

    rank: Optional[int]
    frames: tuple[tuple[str, int], ...]  # outermost first


@dataclass
class DebuggerAnswer(Message):
    """What the debugger is to do. "prompt" lends it the terminal until `DebuggerResumed`."""

    action: Literal["prompt", "continue", "quit"]
    label: str = ""  # names the test and the rank


@dataclass
class DebuggerResumed(Message):
    """The user has left the prompt."""

    has_quit: bool = False
    is_stepping: bool = False  # so it is likely to stop again at once
