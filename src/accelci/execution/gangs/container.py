"""Runs a job in one container, which has the job's only lease. The gangs divide its devices among them."""

import asyncio
import contextlib
import copy
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from accelci import containers
from accelci.backends.model import Backend, Device, EnvChanges, Environment
from accelci.config.container import CAPABILITIES, RUNTIME_VARIABLES
from accelci.containers.mounts import bind
from accelci.errors import InfrastructureError
from accelci.execution.gangs import container_guard
from accelci.execution.model.request import Request
from accelci.host.environment import changed
from accelci.host.leases import Lease
from accelci.worker import site
from accelci.worker.codec import Decoder, Encoder
from accelci.worker.protocol import ContainerReady, StartZygote

_SOCKET = "init"
# The runner's variables that the container gets, besides those that the config names. The list is narrow,
# since people give secrets names such as GITHUB_PAT.
_PASSED_IN = re.compile(
    r"CI|RUNNER_(OS|ARCH|NAME)|(HTTPS?|NO)_PROXY|(https?|no)_proxy|(NO|FORCE)_COLOR|PYTHONBREAKPOINT"
    r"|GITHUB_(ACTIONS|(TRIGGERING_)?ACTOR|(API|GRAPHQL|SERVER)_URL|(BASE|HEAD)_REF|REF(_NAME|_TYPE|_PROTECTED)?"
    r"|EVENT_NAME|JOB|REPOSITORY(_OWNER)?|RUN_(ID|NUMBER|ATTEMPT)|SHA|WORKFLOW|WORKSPACE)"
)
_START = 'exec "$(command -v python3 || command -v python || echo "$0")" -ES "$@"'


class Renumbered:
    """A backend whose masks name devices as the container numbers them."""

    def __init__(self, backend: Backend, inside: Sequence[Device]) -> None:
        self._backend = backend
        self._inside = {device.key: device for device in inside}

    def mask(self, devices: Sequence[Device], env: Environment) -> EnvChanges:
        return self._backend.mask([self._inside[device.key] for device in devices], env)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


class Container:
    """The site of a job with an `image`. It owns the container, its guard, and the socket into it."""

    def __init__(self, request: Request, scratch: Path) -> None:
        self.plain_python = "python3"
        self._request = request
        self._as_root = False
        self.is_ours = request.container.ipc == "private"
        self._scratch = scratch
        self._name = f"accelci-{os.urandom(8).hex()}"
        self._mounts = containers.parse_mounts(request.mounts)
        containers.keep_out(self._mounts, os.environ)
        self._loop = asyncio.get_running_loop()
        self._last_output = ""
        self._lost = False
        self._init: socket.socket | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._created: Any = None
        self._settled = False  # no thread is still creating it

    def fetch(self, say: Callable[[str], None]) -> None:
        """Connect to the engine and pull the image, before any device is held."""
        containers.check_paths(self._request.container, self._mounts)
        self._client = containers.connect()
        containers.ensure_image(self._client, self._request.image, say)

    def guard(self, lease: Lease) -> None:
        """Hand the lease to a guard process.

        That holds it until the container is gone, even if we are killed.
        """
        self._guard = subprocess.Popen(
            [sys.executable, "-m", container_guard.__name__, self._name, *map(str, lease.fds)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            # Without this variable, the runner would kill the guard when the job ends.
            env=changed(os.environ, {"RUNNER_TRACKING_ID": None}),
            pass_fds=lease.fds,
            start_new_session=True,
        )
        lease.release()

    def start(self, devices: Sequence[Device], timeout: float) -> tuple[Renumbered, dict[str, str]]:
        """Start the container. Returns the backend and the environment, as they are inside."""
        request = self._request
        folder = os.open(self._scratch, os.O_PATH)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"/proc/self/fd/{folder}/{_SOCKET}")  # the real path may be too long
            os.close(folder)
            listener.listen()
            try:
                # An entrypoint that runs a server or a shell of its own never gets to our command.
                if not (ready := self._run(devices, None, listener, timeout)):
                    self._remove()
                    ready = self._run(devices, [""], listener, timeout)
            finally:
                self._settled = True
        if not ready:
            raise InfrastructureError(
                f"Python did not start in {request.image}: {self._last_output or 'no output'}",
                "The image needs /bin/sh, and Python 3.9 or newer on its PATH.",
            )
        if request.container.runtime:
            containers.check_device_files(ready.device_files, request.backend, devices, request.env)
        (self._scratch / _SOCKET).unlink()
        assert self._init
        self._loop.call_soon_threadsafe(self._loop.add_reader, self._init, self._interrupt)
        self.plain_python = ready.python
        inside, mask = containers.seen_inside(request.backend, devices)
        return Renumbered(request.backend, inside), changed(self._environment(ready.env), mask)

    def _environment(self, image_env: dict[str, str]) -> dict[str, str]:
        request = self._request
        ours = {
            n: v for n, v in request.env.items() if n in request.named_variables or _PASSED_IN.fullmatch(n)
        }
        # For a user who is not root, pip falls back to installing under HOME.
        home = image_env.get("HOME", "/root")
        path = ":".join([*request.added_path, f"{home}/.local/bin", image_env.get("PATH", os.defpath)])
        # A blank variable was meant only for the runtime, and a library might take it for a mask.
        image_env = {n: v for n, v in image_env.items() if v or n not in RUNTIME_VARIABLES}
        env = {"USER": "runner", **image_env, "HOME": home, "PATH": path, **ours}
        return {name: value for name, value in env.items() if name not in request.unset_variables}

    def _run(
        self,
        devices: Sequence[Device],
        entrypoint: list[str] | None,
        listener: socket.socket,
        timeout: float,
    ) -> ContainerReady | None:
        """Run the container, and wait for its first process to connect.

        Returns None if the container ends first, or never gets that far.
        """
        output: deque[bytes] = deque(maxlen=5)
        with containers.engine_errors(f"start {self._request.image}"):
            self._create(devices, entrypoint)
            # The engine drops the log with the container, so we read along. This ends when it does.
            chunks = self._created.attach(stream=True)
            reader = threading.Thread(target=output.extend, args=[chunks], daemon=True)
            reader.start()
            self._created.start()
        deadline = time.monotonic() + timeout
        listener.settimeout(0.05)
        while reader.is_alive() and time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError, ConnectionError):
                connection, _ = listener.accept()
                connection.settimeout(timeout)
                with connection.makefile("rb") as lines:
                    line = lines.readline()
                if isinstance(ready := next(Decoder().feed(line), None), ContainerReady):
                    connection.setblocking(True)
                    self._init = connection
                    return ready
                connection.close()
        self._last_output = b"".join(list(output))[-1000:].decode(errors="replace").strip()
        return None

    def _create(self, devices: Sequence[Device], entrypoint: list[str] | None) -> None:
        request = self._request
        package = Path(site.DIRECTORY).parents[1]
        ours = [bind(request.workspace, request.workspace), bind(self._scratch, self._scratch)]
        mounts = [*ours, bind(package, package, read_only=True), *self._mounts]
        containers.make_mount_points(mounts, request.workspace)
        options = containers.device_options(request.backend, devices, request.env, mounts)
        chosen = request.container
        options = containers.with_options(options, chosen, request.backend, devices)
        settings = {
            "caches": [mount["Target"] for mount in mounts if mount["Type"] == "volume"],
            "capabilities": [CAPABILITIES[name] for name in chosen.cap_add],
            "written_by_root": [mount["Target"] for mount in ours if chosen.setup_as_root],
        }
        command = [site.BOOT, "container_init", str(self._scratch / _SOCKET), json.dumps(settings)]
        self._tell_guard(container_guard.REQUESTED)
        try:
            self._created = self._client.containers.create(
                request.image,
                ["/bin/sh", "-c", _START, request.python or "python", *command],
                name=self._name,
                entrypoint=entrypoint,
                user="0:0",
                userns_mode="host",
                labels={"accelci.job": request.job.id},
                auto_remove=True,  # should the guard be killed too
                **options,
            )
        except Exception as error:
            if getattr(error, "response", None) is not None:  # the engine has refused, and is not just slow
                self._tell_guard(container_guard.GONE)
            raise
        self._tell_guard(
            container_guard.CREATED_FOR_ROOT if chosen.setup_as_root else container_guard.CREATED
        )

    def _tell_guard(self, stage: bytes) -> None:
        assert self._guard and self._guard.stdin
        with contextlib.suppress(BrokenPipeError):
            self._guard.stdin.write(stage)

    def _interrupt(self) -> None:
        """Stop the job because the container has ended, before any test is blamed.

        The container's socket closes before those of its gangs.
        """
        assert self._init
        self._loop.remove_reader(self._init)
        self._lost = True
        for task in asyncio.all_tasks():
            task.cancel()

    def find_python(self, wanted: str, env: Environment) -> str:
        return str(self._request.workspace / wanted) if "/" in wanted else wanted or self.plain_python

    def for_setup(self) -> "Container":
        view = copy.copy(self)
        view._as_root = self._request.container.setup_as_root
        return view

    def spawn(
        self,
        argv: list[str],
        env: dict[str, str],
        cwd: Path,
        stdin: tuple[socket.socket, socket.socket],
        output: IO[bytes],
    ) -> None:
        assert self._init
        try:
            socket.send_fds(self._init, [b"z"], [stdin[1].fileno(), output.fileno()])
            stdin[0].sendall(Encoder(exact=True).encode(StartZygote(argv, env, str(cwd), self._as_root)))
        except ConnectionError as error:
            raise _ended() from error

    def close(self, in_a_hurry: bool) -> None:
        """Remove the container.

        Raises if it ended while the job was running. With `in_a_hurry`, the guard removes it after we have
        exited.
        """
        if self._init:
            self._init.close()
        if self._guard and self._settled and self._created and not in_a_hurry:
            with contextlib.suppress(InfrastructureError):
                if not self._request.container.setup_as_root:  # or the guard lets it end by itself
                    self._remove()
                self._guard.communicate()
        if self._lost:
            raise _ended()

    def _remove(self) -> None:
        if self._created:
            containers.remove(self._created)
            self._created = None
            self._tell_guard(container_guard.GONE)


def _ended() -> InfrastructureError:
    return InfrastructureError(
        "The job's container has ended.", "See whether it ran out of memory or was stopped: `docker events`."
    )
