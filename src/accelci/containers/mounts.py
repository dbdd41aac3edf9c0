"""Mounts as users write them."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelci.backends.model import Environment
from accelci.containers.engine import DEFAULT_ADDRESS, address, engine_errors
from accelci.errors import UsageError

if TYPE_CHECKING:
    from docker import DockerClient

# A mount in the form that the engine's API takes, and so the SDK's `mounts=` too.
Mount = dict[str, Any]

_VOLUME_NAME = re.compile(r"[A-Za-z0-9][\w.-]+", re.ASCII)
_FORM = "Write HOST:CONTAINER or HOST:CONTAINER:ro, where HOST is a path (/, ./ or ~/) or a cache's name."


def bind(source: str | Path, target: str | Path, read_only: bool = False) -> Mount:
    return {"Type": "bind", "Source": str(source), "Target": str(target), "ReadOnly": read_only}


def parse_mounts(written: Sequence[str]) -> list[Mount]:
    """Parse mounts that are written as HOST:CONTAINER[:ro].

    A bare name is a volume, which the engine keeps between jobs. `./` is the working directory.
    """
    mounts: dict[str, Mount] = {}
    for text in written:
        mount = _parse(text)
        if mounts.setdefault(mount["Target"], mount) != mount:
            raise UsageError(f"Two mounts go to {mount['Target']}.", "Keep one of them.")
    return list(mounts.values())


def _parse(text: str) -> Mount:
    parts = re.fullmatch(r"([^:\0]+):([^:\0]+)(?::(ro|rw))?", text.strip(), re.IGNORECASE)
    if not parts:
        raise UsageError(f"Cannot read the mount '{text}'.", _FORM)
    source, read_only = parts[1], (parts[3] or "").lower() == "ro"
    target = posixpath.normpath("/" + parts[2].lstrip("/"))
    if not parts[2].startswith("/") or target == "/":
        raise UsageError(
            f"The mount '{text}' has no valid path in the container.",
            "Give an absolute path below /, such as /data.",
        )
    if source.startswith(("/", ".", "~")):
        return bind(posixpath.abspath(posixpath.expanduser(source)), target, read_only)
    if not _VOLUME_NAME.fullmatch(source):
        raise UsageError(f"In the mount '{text}', '{source}' is neither a path nor a cache's name.", _FORM)
    return {**bind(source, target, read_only), "Type": "volume"}


def keep_out(mounts: Sequence[Mount], env: Environment, private: Mapping[str, str] | None = None) -> None:
    """Refuses a mount that holds the engine's socket, or a path in `private`, which says what each is."""
    sockets = (each.removeprefix("unix://") for each in (DEFAULT_ADDRESS, address(env)))
    paths = {path: "the engine's socket" for path in sockets if path.startswith("/")} | dict(private or {})
    for source in (Path(mount["Source"]) for mount in mounts if mount["Type"] == "bind"):
        for path, what in paths.items():
            if Path(path).resolve().is_relative_to(source.resolve()):
                raise UsageError(
                    f"Mounting {source} would give every job {what}.", "Mount a narrower folder."
                )


def make_mount_points(mounts: Sequence[Mount], workspace: Path) -> None:
    """Make the mount points that lie in the workspace. The engine would leave them there as root's."""
    for mount in mounts:
        target = Path(mount["Target"])
        around = [other for other in mounts if Path(other["Target"]) in target.parents]
        if not around:
            continue
        nearest = max(around, key=lambda other: len(other["Target"]))
        point = Path(nearest["Source"], target.relative_to(nearest["Target"]))
        if point.is_relative_to(workspace) and not os.path.lexists(point):
            point.parent.mkdir(parents=True, exist_ok=True)
            if mount["Type"] == "volume" or Path(mount["Source"]).is_dir():
                point.mkdir()
            elif Path(mount["Source"]).exists():  # or the engine says that it is missing
                point.touch()


def prepare_volumes(client: "DockerClient", image: str, mounts: Sequence[Mount], **options: Any) -> None:
    """Makes the caches that are new. The engine would give them to root, and jobs run as other users."""
    caches = [{**mount, "ReadOnly": False} for mount in mounts if mount["Type"] == "volume"]
    if not caches:
        return
    with engine_errors("create a cache volume"):
        known = {volume.name for volume in client.volumes.list()}
        if new := [mount for mount in caches if mount["Source"] not in known]:
            others = [mount for mount in mounts if mount["Type"] != "volume"]
            options |= {"mounts": others + new, "user": "0", "network_mode": "none"}
            # An empty volume is reset from the image at every mount, so it gets a file as well.
            script = 'for cache; do chmod 777 "$cache" && : > "$cache/.accelci-cache" || exit; done'
            command = ["-c", script, "sh", *(mount["Target"] for mount in new)]
            client.containers.run(image, command, entrypoint="/bin/sh", remove=True, **options)
