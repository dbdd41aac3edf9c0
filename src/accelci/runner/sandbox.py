"""The throw-away sandbox that one runner runs in, and the interface of whatever makes sandboxes."""

import contextlib
import subprocess
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import IO, Protocol

from accelci.host.leases import Lease

LAUNCH = ["bash", "-c", resources.files("accelci.runner").joinpath("launch.sh").read_text(), "launch"]
RUNNER_VARIABLES = {
    "RUNNER_ALLOW_RUNASROOT": "1",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",  # vendors' images have no libicu
    "RUNNER_MANUALLY_TRAP_SIG": "1",
}
TAIL_BYTES = 2000


class Sandbox:
    """One runner's launch.sh. Owns its input, `tether`, and a process that holds the lease until it ends.

    `destroy` raises unless nothing of it is left. Where `output` is not plain text, `read_tail` returns
    the last of that text.
    """

    def __init__(
        self,
        tether: IO[bytes],
        output: int,
        lease: Lease,
        destroy: Callable[[], None],
        read_tail: Callable[[], bytes] | None = None,
    ) -> None:
        self._tether = tether
        self._destroy = destroy
        self._read_tail = read_tail
        self.finished_a_job = False  # known once it is destroyed
        # This process lives as long as the job's output, so it keeps the lease even if we are killed.
        self._tail = subprocess.Popen(
            ["tail", "-c", str(TAIL_BYTES)],
            stdin=output,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=lease.fds,
            start_new_session=True,
        )

    def configure(self, jit_config: str) -> None:
        with contextlib.suppress(ConnectionError):  # it has ended, and will be found so
            self._tether.write(f"{jit_config}\n".encode())
            self._tether.flush()

    def wait(self) -> None:
        """Block until the runner and all that shares its output have ended."""
        self._tail.wait()

    def stop(self) -> None:
        with contextlib.suppress(ConnectionError):
            self._tether.close()

    def destroy(self) -> str:
        """Remove the sandbox, and return the last of its output on one line."""
        self.stop()
        self._destroy()
        self._tail.kill()
        tail = self._tail.communicate()[0]
        text = (self._read_tail() if self._read_tail else tail).decode(errors="replace")
        self.finished_a_job = " completed with result: " in text
        lines = ["".join(filter(str.isprintable, line)).strip() for line in text.splitlines()]
        return " | ".join([line for line in lines if line][-6:])  # run.sh and launch.sh add three


class Sandboxes(Protocol):
    """What makes sandboxes and cleans up after them: containers, or a user on the host."""

    def check(self, credential: str) -> None:
        """Raise if jobs could read the credential. Changes nothing."""

    def provide(self, say: Callable[[str], None]) -> None:
        """Fetch what sandboxes are made from, if the host lacks it. Call before each `start`."""

    def prepare(self, say: Callable[[str], None]) -> None:
        """Do as `provide`, and check that a sandbox starts."""

    def start(self, name: str, program: Path, lease: Lease) -> Sandbox: ...

    def sweep(self) -> None:
        """Remove what an earlier run of this service left behind."""
