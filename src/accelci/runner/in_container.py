"""Jobs in throw-away containers."""

import contextlib
import re
import socket
import threading
from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, cast

from docker.models.containers import Container
from requests import RequestException

from accelci import containers
from accelci.backends.model import Backend, Device, Environment
from accelci.containers.engine import address
from accelci.containers.mounts import Mount, bind
from accelci.errors import UsageError
from accelci.host.environment import changed
from accelci.host.leases import Lease
from accelci.runner.sandbox import LAUNCH, RUNNER_VARIABLES, TAIL_BYTES, Sandbox
from accelci.runner.settings import Settings, proxies
from accelci.runner.state import StateDirectory

_LABEL = "accelci.runner"
_PROGRAM, _FOLDER = "/opt/accelci-runner", "/tmp/runner"
_PROBE = 'for program; do command -v "$program" >/dev/null && echo "found:$program"; done'
_PROBE_SECONDS = 100
_DRAIN_SECONDS = 5


class _OutputTail:
    """Follows a container's output through the SDK. Owns that stream, its thread and the last bytes."""

    def __init__(self, container: Container) -> None:
        self._bytes: deque[int] = deque(maxlen=TAIL_BYTES)
        self._stream = container.attach(stream=True)
        self._reader = threading.Thread(target=self._follow, daemon=True)
        self._reader.start()

    def _follow(self) -> None:
        with contextlib.closing(self._stream):
            self._bytes.extend(chain.from_iterable(self._stream))

    def read(self) -> bytes:
        """Return the last bytes. Call once the container is gone."""
        self._reader.join(_DRAIN_SECONDS)
        return bytes(self._bytes)


class Containers:
    """Makes sandboxes that are containers. Owns the connection to the Docker engine."""

    def __init__(self, settings: Settings, state: StateDirectory, backend: Backend, env: Environment) -> None:
        self._settings, self._state, self._backend, self._env = settings, state, backend, env
        self._mounts = containers.parse_mounts(settings.mounts)
        if not address(env).startswith("unix://"):
            raise UsageError(
                f"Slots need this host's own engine, not {address(env)}.",
                "Unset DOCKER_HOST, or name a socket.",
            )
        self._client = containers.connect(env)

    @property
    def _labels(self) -> dict[str, str]:
        return {_LABEL: self._state.identity}

    def check(self, credential: str) -> None:
        private = {credential: "the credential", self._settings.state_dir: "the service's own files"}
        containers.keep_out(self._mounts, self._env, private)
        for mount in self._mounts:
            if mount["Type"] == "bind" and not Path(mount["Source"]).exists():
                raise UsageError(
                    f"Cannot mount {mount['Source']}: it does not exist.", "Create it, or drop the mount."
                )
            if Path(_FOLDER).is_relative_to(mount["Target"]):
                raise UsageError(
                    f"With a mount at {mount['Target']}, all jobs would share one runner's folder.",
                    "Mount it elsewhere, and name that place with --env TMPDIR=PATH.",
                )

    def provide(self, say: Callable[[str], None]) -> None:
        containers.ensure_image(self._client, self._settings.image, say)
        containers.prepare_volumes(self._client, self._settings.image, self._mounts, labels=self._labels)

    def prepare(self, say: Callable[[str], None]) -> None:
        self.provide(say)
        image = self._settings.image
        needs = [names for names in (("bash",), ("python3", "python"), self._backend.tools) if names]
        command = ["sh", "-c", _PROBE, "sh", "sh", *(name for names in needs for name in names)]
        with containers.engine_errors(f"start {image}"):
            probe = self._create(command, self._backend.discover(self._env)[:1], [])
            try:
                probe.start()
                with contextlib.suppress(RequestException):  # an entrypoint that serves for ever
                    probe.wait(timeout=_PROBE_SECONDS)
                found = re.findall(r"found:(\S+)", probe.logs().decode(errors="replace"))
            finally:
                containers.remove(probe)
        if not found:
            raise UsageError(
                f"The entrypoint of {image} does not run the command that it is given.",
                'Use an image whose entrypoint ends in `exec "$@"`, or that has none.',
            )
        if missing := [names[0] for names in needs if set(names).isdisjoint(found)]:
            raise UsageError(
                f"Jobs need {' and '.join(missing)}, not on the PATH of {image}.", "Add it to the image."
            )

    def start(self, name: str, program: Path, lease: Lease) -> Sandbox:
        with containers.engine_errors("start a runner's container"), contextlib.ExitStack() as on_failure:
            container = self._create(
                [*LAUNCH, _PROGRAM, _FOLDER],
                lease.devices,
                [bind(program, _PROGRAM, read_only=True)],
                name=f"accelci-{name}",
                stdin_open=True,
                auto_remove=True,
                log_config={"type": "none"},
            )
            on_failure.callback(containers.remove, container)
            tail = _OutputTail(container)
            with (
                self._attach(container, "stdin") as tether,
                self._attach(container, "stdout", "stderr") as out,
            ):
                sandbox = Sandbox(
                    tether.makefile("wb"),
                    out.fileno(),
                    lease,
                    lambda: containers.remove(container),
                    tail.read,
                )
            on_failure.callback(sandbox.destroy)
            container.start()
            on_failure.pop_all()
        return sandbox

    def sweep(self) -> None:
        ours: Any = {"label": f"{_LABEL}={self._state.identity}"}
        with containers.engine_errors("list its containers"):
            for container in self._client.containers.list(all=True, filters=ours, ignore_removed=True):
                containers.remove(container)

    def _create(
        self, command: list[str], devices: Sequence[Device], mounts: list[Mount], **options: Any
    ) -> Container:
        settings = self._settings
        ours = {"ACCELCI_BACKEND": settings.backend, containers.IMAGE_VARIABLE: settings.image}
        _, masks = containers.seen_inside(self._backend, devices)
        variables = changed(RUNNER_VARIABLES | proxies(self._env) | settings.env | ours, masks)
        return self._client.containers.create(
            settings.image,
            command,
            labels=self._labels,
            init=True,
            cap_drop=["MKNOD", "NET_RAW"],
            **containers.device_options(self._backend, devices, self._env, self._mounts + mounts, variables),
            **options,
        )

    def _attach(self, container: Container, *streams: str) -> socket.socket:
        """Attach to a container's streams.

        Returns a plain blocking socket, with the SDK's own objects closed.
        """
        stream = cast(Any, container).attach_socket(params=dict.fromkeys(("stream", *streams), 1))
        ours = socket.fromfd(stream.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
        ours.setblocking(True)
        stream._response.close()
        return ours
