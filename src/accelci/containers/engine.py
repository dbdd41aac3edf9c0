"""The connection to the engine, and its failures in a user's words."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from accelci.backends.model import Environment
from accelci.errors import InfrastructureError

if TYPE_CHECKING:
    from docker import DockerClient
    from docker.models.containers import Container

DEFAULT_ADDRESS = "unix:///var/run/docker.sock"
_TIMEOUT_SECONDS = 120
_REMOVAL_SECONDS = 30
# The advice for an error, by a phrase in the engine's message.
_FIXES = {
    "could not select device driver": "Install the NVIDIA Container Toolkit, then restart Docker.",
    "no space left": "Free some space, for example with `docker system prune`.",
    "executable file not found": "Use an image that has this program.",
    "bind source path does not exist": "Create that path on the engine's host, or drop the mount.",
}


def address(env: Environment) -> str:
    return env.get("DOCKER_HOST") or DEFAULT_ADDRESS


def connect(env: Environment = os.environ) -> "DockerClient":
    import docker

    try:
        return docker.from_env(timeout=_TIMEOUT_SECONDS, environment={**env, "DOCKER_HOST": address(env)})
    except docker.errors.DockerException as error:
        if any(isinstance(cause, PermissionError) for cause in _causes(error)):
            raise InfrastructureError(
                f"This user may not use the Docker engine at {address(env)}.",
                "Run `sudo usermod -aG docker $USER`, then log in again or restart the runner.",
            ) from error
        raise InfrastructureError(
            f"No Docker engine answers at {address(env)}.",
            "Install Docker and start it (`sudo systemctl start docker`), or set DOCKER_HOST to its socket.",
        ) from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


@contextmanager
def engine_errors(doing: str, fix: str = "See the engine's log: `journalctl -u docker`.") -> Iterator[None]:
    """Turns the SDK's exceptions into InfrastructureError. `doing` completes "Docker could not ..."."""
    from docker.errors import DockerException
    from requests import RequestException
    from urllib3.exceptions import HTTPError  # streamed replies raise these unwrapped

    try:
        yield
    except (DockerException, RequestException, HTTPError) as error:
        if isinstance(error, DockerException):
            said = " ".join(str(getattr(error, "explanation", None) or error).split()).rstrip(".")
        else:
            said = "the engine stopped answering"
        known = next((text for words, text in _FIXES.items() if words in said), fix)
        raise InfrastructureError(f"Docker could not {doing}: {said}.", known) from error


def remove(container: "Container") -> None:
    """Remove a container, and return once it is gone, even if someone else removes it."""
    from docker.errors import APIError, NotFound

    deadline = time.monotonic() + _REMOVAL_SECONDS
    with engine_errors("remove a container"), suppress(NotFound):
        while time.monotonic() < deadline:
            try:
                return container.remove(force=True, v=True)
            except APIError as error:
                if error.status_code != 409:  # the engine is removing it already
                    raise
            time.sleep(0.02)
        raise InfrastructureError(
            f"The container {container.name} does not end.",
            "It may be stuck in the driver: reset its devices.",
        )
