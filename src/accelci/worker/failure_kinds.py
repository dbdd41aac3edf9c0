"""The kinds of failure, shared by the workers' messages and results.json."""

from enum import Enum


class FailureKind(str, Enum):
    """What went wrong. Policies read this, never the message."""

    ERROR = "error"  # an exception or a failed assertion
    SETUP = "setup"  # the same in a fixture, so the test itself never started
    EXIT = "exit"  # a process ended with an exit code that it should not have had
    SIGNAL = "signal"  # a signal ended a process
    TIMEOUT = "timeout"
    DISAGREEMENT = "disagreement"  # only some ranks skipped the test, or called it
    MISMATCH = "mismatch"  # the ranks disagreed about a collective or a message
    DEADLOCK = "deadlock"
    LEFTOVER = "leftover"  # the test left a collective, a message or work on a device unfinished
    PORT_CONFLICT = "port-conflict"  # another test, side by side with it, had its port
    SHARED_TEARDOWN = "shared-teardown"  # of a fixture that is wider than the test
    IMPORT = "import"  # the test's file could not be collected
    NOT_STARTED = "not-started"  # the command, script or folder is missing, or a rank lacks the test
    NO_RESULT = "no-result"  # a message or a JUnit file is missing, unreadable or contradictory
    NOT_EMULATED = "not-emulated"  # it needs something that the emulator lacks
    DEBUGGER = "debugger"  # it reached a breakpoint with no terminal, or the user quit the debugger


class Step(str, Enum):
    """The part of a device check that failed."""

    NO_TORCH = "no torch"
    IMPORT = "import"
    BUILD = "build"
    COUNT = "count"
    ALLOCATE = "allocate"
    LIBRARY = "library"  # torch has none for collectives
    COLLECTIVE = "collective"
    CRASH = "crash"
    DEADLINE = "deadline"
    LOST = "lost"  # accelci's own processes failed, which says nothing about the devices
