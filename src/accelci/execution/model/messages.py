"""What workers tell the supervisor."""

from typing import Literal

import msgspec
from msgspec import Struct


class Message(Struct, tag=True, gc=False):
    pass


class Error(Struct, gc=False):
    at: float  # on the host's monotonic clock
    message: str
    detail: str = ""
    frames: list[tuple[str, int]] = []  # outermost first


class Arrived(Message):
    """The porter is running in the container."""

    env: dict[str, str]
    python: str


class Warm(Message):
    software: dict[str, str]
    driver_started: bool
    variables: list[str]  # that the imports read


class Exited(Message):
    rank: int
    code: int  # negative for a signal
    at: float


class ProcessStack(Struct):
    pid: int
    rank: int | None  # the rank that it is, or stems from
    is_rank: bool
    launcher_rank: int | None
    command: str
    stopped: bool
    dump: str


class Stacks(Message):
    processes: list[ProcessStack]


class Ports(Message):
    listening: list[int]
    fixed: list[int]  # those of them that the kernel did not pick
    dialled: list[int]  # on this host, and not its own


class Clear(Message):
    """No process of the gang is left."""

    raised: dict[int, Error]  # by ranks of the user's own launcher


class Raised(Message):
    error: Error


class Fit(Message):
    pass


class Unfit(Message):
    step: str
    detail: str


class Item(Struct, gc=False):
    name: str
    nproc: int = 0  # 0: unmarked
    backends: list[list[str]] = []
    timeout: float = 0.0
    fresh: bool = False
    own_group: bool = False
    reruns: int = 0


class CollectionProblem(Struct):
    name: str
    reason: str = ""  # of a skip
    error: Error | None = None


class Collected(Message):
    digest: str
    items: list[Item] | None  # None if the supervisor knows the digest
    problems: list[CollectionProblem] = []
    maxfail: int = 0
    writes_reports: bool = False
    has_last_failed: bool = False
    mentions_marker: bool = False
    each: int | None = None  # the workers that xdist's --dist=each asks for; 0 for any count


class Report(Struct, gc=False):
    outcome: Literal["passed", "failed", "skipped", "xfailed", "xpassed", "rerun"]
    when: str
    reason: str = ""
    error: Error | None = None
    serialised: str = ""
    narrow: bool = False  # an xfail that excuses only some failures


class Reports(Message):
    reports: list[Report]


class Asking(Reports):
    """The test's body is over."""


class Done(Reports):
    spent: bool  # the process is unfit for another test
    stop_reason: str = ""


decode = msgspec.json.Decoder(
    Warm | Exited | Stacks | Ports | Clear | Raised | Fit | Unfit | Collected | Reports | Asking | Done
).decode
