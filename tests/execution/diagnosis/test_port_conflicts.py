"""Only a failure whose own cause is a port in use is a port conflict."""

import pytest
from support.work import attempt

from accelci.execution.diagnosis.port_conflicts import cross_connected, found_port_taken
from accelci.results import FailureKind, Outcome
from accelci.worker.protocol import Ports

OWN_PORT = 23456
TAKEN = "OSError: [Errno 98] Address already in use"
STORE = "DistNetworkError: The server socket has failed to listen. port: {}, code: -98, name: EADDRINUSE"
TORCHRUN = "E0101 api.py:869] failed (exitcode: 1) local_rank: 0\nChildFailedError:\ntrain.py FAILED\n"


def raised(message, printed=""):
    return attempt(Outcome.FAILED, FailureKind.ERROR, message=message, printed=printed)


def exited(printed):
    return attempt(Outcome.FAILED, FailureKind.EXIT, message="exited with code 1", printed=printed)


CONFLICTS = {
    "raised": raised(TAKEN),
    "torch's store": raised(STORE.format(29500)),
    "printed last": exited(f"ValueError: caught earlier\n{TAKEN}\n"),
    "in colour, under make": exited(f"\x1b[31m{TAKEN}\x1b[0m\nmake[1]: *** [test] Error 1\n"),
    "before a warning": exited(f"{TAKEN}\nwarning: failed to clean up\n"),
    "before Python's warning": exited(f"{TAKEN}\nio.py:4: ResourceWarning: failed to close a file\n"),
    "under torchrun": exited(f"{STORE.format(29500)}\n{TORCHRUN}"),
    "of a child": raised("CalledProcessError: 'serve' returned non-zero exit status 1", TAKEN),
}
OTHERS = {
    "passed": attempt(Outcome.PASSED, printed=TAKEN),
    "printed before an assertion": raised("AssertionError: 3 != 4", TAKEN),
    "printed before a hang": attempt(Outcome.TIMED_OUT, FailureKind.TIMEOUT, printed=TAKEN),
    "printed before another error": exited(f"{TAKEN}\nRuntimeError: shapes differ\n"),
    "only a warning": exited("WARNING: profiler: address already in use\n"),
    "Python's warning": exited("ValueError: no rows\nui.py:8: UserWarning: address already in use\n"),
    "torch's warning": exited("[W101 socket.cpp:464] failed to bind (errno: 98 - Address already in use)\n"),
    "another error under torchrun": exited(f"{TAKEN}\nKeyError: 'lr'\n{TORCHRUN}"),
    "the port that accelci gave it": raised(STORE.format(OWN_PORT)),
}


@pytest.mark.parametrize("name", CONFLICTS)
def test_a_port_in_use_as_the_cause(name):
    assert found_port_taken(CONFLICTS[name], OWN_PORT)


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_mention_of_one(name):
    assert not found_port_taken(OTHERS[name], OWN_PORT)


def test_gangs_are_cross_connected_only_if_one_dials_the_others_port():
    gangs = {
        "host": Ports([7000], [7000], []),
        "guest": Ports([], [], [7000]),
        "db": Ports([7001], [], [5432]),
    }
    assert cross_connected(gangs) == {"host": 7000, "guest": 7000}
