"""Getting an image, and telling whether we are already in it."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from accelci.backends.model import Environment
from accelci.containers.engine import engine_errors
from accelci.errors import InfrastructureError

if TYPE_CHECKING:
    from docker import DockerClient

# Set in a runner slot or an ARC pod: the image that the host's owner chose.
IMAGE_VARIABLE = "ACCELCI_RUNNER_IMAGE"
_PROGRESS_SECONDS = 10
_STALL_SECONDS = 600
_PULL_FIX = "Check the image's name and the network, and `docker login` on this host if it is private."


def ensure_image(client: "DockerClient", image: str, say: Callable[[str], None]) -> None:
    """Pulls an image that the host lacks, with the login in this user's Docker config."""
    from docker.errors import ImageNotFound

    with engine_errors(f"pull {image}", _PULL_FIX):
        try:
            client.images.get(image)
        except ImageNotFound:
            say(f"pulling {image}")
            for line in progress(_pull(client, image), time.monotonic):
                say(f"pulling {image}: {line}")
            say(f"pulled {image}")


def _pull(client: "DockerClient", image: str) -> Iterator[dict[str, Any]]:
    """The engine's events. The SDK would wait for each without limit, so a thread reads them."""
    from docker.errors import DockerException

    events: queue.SimpleQueue[dict[str, Any] | Exception | None] = queue.SimpleQueue()

    def read() -> None:
        try:
            for event in client.api.pull(image, stream=True, decode=True):
                # Once a pull has begun, the engine reports its failure as one more event.
                failure = _failure(event)
                events.put(DockerException(failure) if failure else event)
            events.put(None)
        except Exception as error:
            events.put(error)

    threading.Thread(target=read, daemon=True).start()
    try:
        while (event := events.get(timeout=_STALL_SECONDS)) is not None:
            if isinstance(event, Exception):
                raise event
            yield event
    except queue.Empty:
        raise DockerException(f"nothing arrived for {_STALL_SECONDS:g} s") from None


def _failure(event: dict[str, Any]) -> str:
    """Return the error that a pull's event reports, if any. Docker's API deprecates `error`."""
    detail = event.get("errorDetail")
    if detail is None:
        return str(event.get("error") or "")
    return str(detail.get("message") or event.get("error") or f"the engine reports the error {detail}")


def progress(events: Iterable[dict[str, Any]], clock: Callable[[], float]) -> Iterator[str]:
    """Turn a pull's events into an occasional line of progress, fit for a log."""
    layers: dict[str, bool] = {}
    received: dict[str, int] = {}
    said_at = clock()
    for event in events:
        layer, status = event.get("id", ""), event.get("status")
        if status in ("Pulling fs layer", "Already exists", "Pull complete"):
            layers[layer] = status != "Pulling fs layer"
        elif status == "Downloading":
            received[layer] = event.get("progressDetail", {}).get("current", 0)
        if layers and clock() - said_at >= _PROGRESS_SECONDS:
            said_at = clock()
            megabytes = sum(received.values()) // 10**6
            yield f"{sum(layers.values())} of {len(layers)} layers ready, {megabytes} MB downloaded"


def full_name(image: str) -> str:
    """Normalise an image's name, so that `python`, `python:latest` and `library/python` are equal.

    A digest takes precedence over a tag.
    """
    name, _, digest = image.strip().partition("@")
    folder, _, last = name.rpartition("/")
    repository, _, tag = last.partition(":")
    folders = folder.split("/") if folder else []
    if folders[:1] in (["docker.io"], ["index.docker.io"]):
        del folders[0]
    path = "/".join([*(folders or ["library"]), repository])
    return f"{path}@{digest}" if digest else f"{path}:{tag or 'latest'}"


def runs_in_place(image: str, env: Environment) -> bool:
    """Whether this job already runs in `image`. A slot or a pod has no engine to start another with."""
    ours = env.get(IMAGE_VARIABLE)
    if not ours:
        return False
    if full_name(ours) == full_name(image):
        return True
    raise InfrastructureError(
        f"The target asks for {image}, but this runner's jobs run in {ours} and cannot start another image.",
        f"Set the target's `image` to {ours}, or have the host's owner serve {image} "
        "(`accelci runner install --image`, or new values from `accelci runner arc`).",
    )
