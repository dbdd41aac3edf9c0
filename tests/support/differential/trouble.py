"""What a generated project's tests, fixtures and hooks do. It is copied into each project.

Every process appends what it does to one journal. Names are bound at import, since tests patch the modules.
"""

import atexit
import builtins
import json
import os
import resource
import signal
import socket
import sys
import time
from os import _exit, close, getpid, write
from os import open as open_descriptor
from pathlib import Path

import pytest

RECORD = Path(os.environ.get("TROUBLE_RECORD", "."))
# Plain pytest ends at a crash or at pytest.exit, so there they raise, and the other tests get an outcome.
IN_REFERENCE = "TROUBLE_REFERENCE" in os.environ
SHARED_TEARDOWNS_PASS = "TROUBLE_SHARED_TEARDOWNS_PASS" in os.environ

ERRORS = {
    "fail": AssertionError,
    "error": RuntimeError,
    "disconnect": ConnectionError,
    "unsupported": NotImplementedError,
}
CRASHES = ("os._exit 0", "os._exit 3", "signal SIGKILL", "signal SIGSEGV", "signal SIGABRT", "signal SIGTERM")


def _refuse(*args, **keywords):
    raise OSError("patched out")


PATCHES = {
    "json": (json, {"dumps": lambda *a, **k: "{}", "loads": lambda *a, **k: []}),
    "json classes": (json.JSONEncoder, {"encode": lambda *a: "null"}),
    "stopped clock": (time, {"time": lambda: 0.0, "monotonic": lambda: 0.0, "sleep": lambda seconds: None}),
    "endless clock": (time, {"monotonic": lambda: float("inf"), "perf_counter": lambda: float("nan")}),
    "socket": (socket, {"socket": _refuse, "create_connection": _refuse, "socketpair": _refuse}),
    "socket methods": (socket.socket, {"send": _refuse, "sendall": _refuse, "recv": _refuse}),
    "os descriptors": (os, {"write": lambda fd, data: len(data), "read": lambda fd, count: b""}),
    "os process": (os, {"getpid": lambda: 2**30, "_exit": _refuse, "kill": _refuse, "urandom": bytes}),
    "open": (builtins, {"open": _refuse}),
}


class Now:
    """Where this process is in its run. The project's conftest.py keeps it current."""

    test = ""  # the latest to start
    in_setup = False
    rank = 0
    world_size = 1
    leaked = False
    events = ()  # noted since the reference last asked


def note(event, detail=""):
    Now.events += (event,)
    journal = open_descriptor(RECORD / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    write(journal, f"{event}\t{getpid()}\t{Now.test}\t{detail}\n".encode())
    close(journal)


def act(*steps, rank=None):
    """Take the first step on the first attempt, and so on; the last repeats. `rank` picks one rank."""
    if rank is not None and Now.rank != rank % Now.world_size:
        return
    earlier = 0
    if len(steps) > 1:
        with (RECORD / f"{Now.test.replace('/', '-')}-{Now.rank}").open("ab") as attempts:
            earlier = attempts.tell()
            attempts.write(b".")
        if rank is None and Now.world_size > 1:  # no rank may be stopped before it has counted the attempt
            sys.modules["torch.distributed"].barrier()
    take(steps[min(earlier, len(steps) - 1)])


def take(step):
    verb, _, argument = step.partition(" ")
    if verb in ERRORS:
        raise ERRORS[verb](f"planned: {step}")
    if verb in ("skip", "xfail"):
        getattr(pytest, verb)(f"planned: {step}")
    elif verb == "importorskip":
        pytest.importorskip("a_missing_module")
    elif verb == "leak":
        Now.leaked = True
    elif verb == "sys.exit":
        sys.exit(int(argument))
    elif verb == "atexit":
        atexit.register(at_session_end, argument)
    elif verb == "pytest.exit":
        _end_pytest("stop", step, lambda: pytest.exit("planned", int(argument) if argument else None))
    elif step in CRASHES:
        _end_pytest("crash", step, lambda: _die(step))
    else:
        assert step == "pass", step


def _end_pytest(event, step, end):
    note(event, step)
    if IN_REFERENCE:
        raise RuntimeError(f"in place of {step}")
    end()


def _die(step):
    verb, argument = step.split()
    if verb == "os._exit":
        _exit(int(argument))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.raise_signal(signal.Signals[argument])


def at_session_end(step):
    """A crash here is real in the reference too, since every test has its outcome by now."""
    if step in CRASHES:
        note("session fault", step)
        _die(step)
    take(step)


def patch(name, assign=setattr):
    owner, replacements = PATCHES[name]
    for attribute, replacement in replacements.items():
        assign(owner, attribute, replacement)


def fixture(request, setup="pass", teardown="pass"):
    """The body of a fixture. With parameters, only the one called "bad" takes the steps."""
    if getattr(request, "param", "bad") != "bad":
        setup = teardown = "pass"
    take(setup)
    if request.scope == "function" or teardown == "pass":
        yield
        take(teardown)
    else:
        set_up_shared(request.fixturename)
        yield
        fail_shared_teardown(request.fixturename)


def set_up_shared(name):
    note("shared set-up", name)


def fail_shared_teardown(name):
    if not SHARED_TEARDOWNS_PASS:
        # A fixture with parameters is also torn down in the set-up of a test that needs another.
        note("shared teardown", f"{name} {'before' if Now.in_setup else 'after'}")
        raise RuntimeError(f"planned: teardown of {name}")
