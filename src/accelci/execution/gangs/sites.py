"""Where the test interpreter runs. `container` has the other implementation."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from typing import IO, Protocol

from accelci.backends.model import Environment
from accelci.errors import InfrastructureError


class Site(Protocol):
    """A place that can start the test interpreter."""

    # Any Python there, for processes that only fork and exec.
    plain_python: str
    # Whether accelci has sized its /dev/shm.
    is_ours: bool

    def find_python(self, wanted: str, env: Environment) -> str: ...

    def for_setup(self) -> "Site":
        """Return the site that `setup` runs on, which may differ in its user."""

    def spawn(
        self,
        argv: list[str],
        env: dict[str, str],
        cwd: Path,
        stdin: tuple[socket.socket, socket.socket],
        output: IO[bytes],
    ) -> subprocess.Popen[bytes] | None:
        """Start a process on the second end of a socket pair. Returns it if it is our own child."""


class BareMetal:
    """Starts the test interpreter on this host, as our own child."""

    plain_python = sys.executable
    is_ours = False

    def for_setup(self) -> Site:
        return self

    def find_python(self, wanted: str, env: Environment) -> str:
        for name in [wanted] if wanted else ["python", "python3"]:
            if found := shutil.which(os.path.expanduser(name), path=env.get("PATH")):  # noqa: PTH111
                return str(Path(found).absolute())
        raise InfrastructureError(
            f"The test interpreter '{wanted or 'python'}' was not found.",
            "Put it on PATH, or name it with `python:` in the config or with --python.",
        )

    def spawn(
        self,
        argv: list[str],
        env: dict[str, str],
        cwd: Path,
        stdin: tuple[socket.socket, socket.socket],
        output: IO[bytes],
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=stdin[1].fileno(),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise InfrastructureError(
                f"Cannot start {argv[0]}: {error.strerror}.", "Check the interpreter, or name another."
            ) from error


BARE_METAL = BareMetal()
