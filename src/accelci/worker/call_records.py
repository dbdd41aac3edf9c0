"""What a process writes to its call log, ahead of each collective, send and receive."""

from dataclasses import dataclass

from accelci.worker.protocol import Message

SEND, RECEIVE, RECEIVE_ANY = "send", "recv", "recv from any"
POINT_TO_POINT = (SEND, RECEIVE, RECEIVE_ANY)
# Added to the name of a log that could not be written to its end.
DAMAGED = ".damaged"


@dataclass
class Record(Message):
    """One line of a call log."""

    at: float  # on the host's monotonic clock


@dataclass
class GroupCreated(Record):
    """The process is about to set up a group. The `Call` that does so follows."""

    group: int  # this process's own number for it
    name: str
    members: tuple[int, ...]  # their ranks in the default group
    rank: int  # in this group
    pid: int
    address: str = ""  # of the store, for a default group only


@dataclass
class Call(Record):
    """The process is about to issue a call. Sizes count elements, and ranks are those within the group."""

    number: int
    group: int
    name: str
    thread: int
    timeout: float
    backend: str = ""
    dtype: str = ""
    sizes: tuple[int, ...] = ()
    reduce_op: str = ""  # empty if it has none, or this torch does not tell
    peer: int = -1  # the root, or the other end
    tag: int = 0
    sends: tuple[int, ...] = ()  # of an all-to-all, to each rank
    receives: tuple[int, ...] = ()
    path: str = ""  # the user's line
    line: int = 0
    is_native: bool = False  # issued from C++, as by DDP, so its wait and its errors are not seen
    on_device: bool = False


@dataclass
class WaitStarted(Record):
    """A thread waits for a call, or for the end of another thread."""

    thread: int
    number: int  # 0 if it is not known which
    timeout: float = 0.0  # in place of the call's
    joined: int = 0  # the other thread


@dataclass
class WaitEnded(Record):
    """A thread's wait has ended."""

    thread: int
    failed: bool = False


@dataclass
class CallRefused(Record):
    """A call has raised as it was issued."""

    group: int
    number: int


@dataclass
class TrackLost(Record):
    """The order of this group's calls is unknown, since two threads raced to issue them.

    With group 0, the whole log ends here.
    """

    group: int
