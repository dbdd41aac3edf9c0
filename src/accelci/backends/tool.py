"""Runs vendor tools. A faulty driver hangs its caller, so each runs in its own process, with a time limit."""

import math
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

from msgspec import Struct

from accelci.backends.model import Environment
from accelci.errors import InfrastructureError, UsageError

DEFAULT_TIMEOUT = 60.0
MAX_OUTPUT_BYTES = 16 * 2**20
_POLL_SECONDS = 0.002
_REAP_SECONDS = 0.5
# A shell script that reads process group ids, and kills those groups once its input closes. That also happens
# when we are killed.
_GUARD = 'while read -r group; do set -- "$@" "-$group"; done; kill -s KILL -- "$@"'
_NO_HARDWARE = re.compile(
    r"\bno (\w+ )?(device|gpu|card)s? (were |was )?(found|discovered|detected|specified)"
    r"|unable to detect any gpu",
    re.IGNORECASE,
)
# nvidia-smi says this first, and then that it found no devices, of a GPU that fell off the bus.
_LOST_HARDWARE = re.compile(r"Unable to determine the device handle.*")
# What a parser raises on text of another shape.
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)

T = TypeVar("T")


class Reply(Struct, frozen=True):
    """What one call of a vendor's tool printed, and how it ended."""

    command: str
    output: str
    errors: str = ""
    failure: str = ""  # how it failed, such as "exited with 18"
    code: int | None = None  # if it exited

    def listing(self, parse: Callable[[str], list[T]]) -> list[T]:
        """Parse the answer to a query that discovery needs. Raises if there is none."""
        if not self.failure:
            with suppress(*_UNREADABLE):
                return parse(self.output)
        said = self.said
        if _NO_HARDWARE.search(said) and not self.lost_hardware:
            return []
        raise InfrastructureError(
            f"`{self.command}` {self.failure or 'printed no device list'}"
            + (f": {said[:300].rstrip('.')}." if said else "."),
            "Run it on the host and check the driver.",
        )

    @property
    def title(self) -> str:
        return f"`{self.command}`"

    def complaint(self) -> str:
        """Say, as a clause, why `optional` gave None."""
        said = self.said[:200].rstrip(".")
        if not said:
            return f"{self.title} {self.failure or 'printed nothing'}"
        return f"{self.title} {self.failure or 'printed what accelci cannot read'} ({said})"

    @property
    def lost_hardware(self) -> str:
        """Return what the tool has said of devices that it can no longer reach. Empty if it said nothing."""
        return "; ".join(line.strip() for line in _LOST_HARDWARE.findall(f"{self.output}\n{self.errors}"))

    @property
    def said(self) -> str:
        """All that the tool printed, on one line."""
        return " ".join(f"{self.output} {self.errors}".split())

    def optional(self, parse: Callable[[str], T]) -> T | None:
        """Parse the answer to an optional query. If this returns None, `complaint` gives the reason."""
        if not self.failure:
            with suppress(*_UNREADABLE):
                return parse(self.output)
        return None


def locate(tool: str, env: Environment) -> Path | None:
    found = shutil.which(tool, path=env.get("PATH", os.defpath))
    return Path(found).absolute() if found else None


def run(tool: str, queries: tuple[str, ...], env: Environment, cwd: str | None = None) -> list[Reply]:
    """Ask `tool` all the queries at once. Each is a line of arguments."""
    path = locate(tool, env)
    if path is None:
        return [Reply(tool, "", failure="is not on PATH") for _ in queries]
    timeout = seconds_from(env, "ACCELCI_TOOL_TIMEOUT", DEFAULT_TIMEOUT)
    deadline = time.monotonic() + timeout
    with ExitStack() as cleanup:
        guard = cleanup.enter_context(_guard())
        running = []
        for query in queries:
            output, errors = (cleanup.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            try:
                process = subprocess.Popen(
                    [path, *query.split()],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=errors,
                    env={**env, "LC_ALL": "C"},
                    cwd=cwd,
                    start_new_session=True,
                )
            except OSError as error:
                return [Reply(str(path), "", failure=f"cannot start ({error.strerror})") for _ in queries]
            cleanup.callback(_end, process)
            guard.write(b"%d\n" % process.pid)
            running.append((f"{tool} {query}".strip(), process, output, errors))
        replies = []
        for command, process, output, errors in running:
            status = _wait(process.pid, deadline)
            code = status.si_status if status and status.si_code == os.CLD_EXITED else None
            replies.append(Reply(command, _text(output), _text(errors), _failure(status, timeout), code))
        return replies


def seconds_from(env: Environment, variable: str, default: float) -> float:
    """Read a time limit from a variable. It must be finite and above 0."""
    written = env.get(variable) or default
    with suppress(ValueError):
        if 0 < float(written) < math.inf:
            return float(written)
    raise UsageError(f"{variable} is '{written}'.", "Give a number of seconds above 0.")


@contextmanager
def _guard() -> Iterator[IO[bytes]]:
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        env={},
        start_new_session=True,
    ) as guard:
        assert guard.stdin
        try:
            yield guard.stdin
        finally:
            guard.kill()


def _wait(pid: int, deadline: float) -> "os.waitid_result | None":
    """Wait for the process without reaping it, so that its group's id stays ours until `_end`."""
    while not (status := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if time.monotonic() > deadline:
            return None
        time.sleep(_POLL_SECONDS)
    return status


def _failure(status: "os.waitid_result | None", timeout: float) -> str:
    if status is None:
        return f"did not answer within {timeout:g} s (ACCELCI_TOOL_TIMEOUT)"
    if status.si_code != os.CLD_EXITED:
        return f"was killed by signal {status.si_status}"
    return f"exited with {status.si_status}" if status.si_status else ""


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    # One that is stuck inside the driver dies only when the driver lets go.
    with suppress(subprocess.TimeoutExpired):
        process.wait(_REAP_SECONDS)


def _text(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), MAX_OUTPUT_BYTES, 0).decode(errors="replace")
