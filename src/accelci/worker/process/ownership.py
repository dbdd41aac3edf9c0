"""Gives the runner's user an account in the container, and the files that a `setup` made as root."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import sys
from collections.abc import Iterable
from pathlib import Path


def add_account(owner: os.stat_result) -> None:
    """List the user in /etc/passwd, unless the image does. HCCL does not start for a user who is missing."""
    with contextlib.suppress(KeyError):
        pwd.getpwuid(owner.st_uid)
        return
    home = os.environ.get("HOME", "/root")
    try:
        with Path("/etc/passwd").open("a") as file:  # its last line may lack an end
            file.write(f"\nrunner:x:{owner.st_uid}:{owner.st_gid}::{home}:/bin/sh\n")
    except OSError as error:  # most programs need no account
        print(f"accelci: cannot add the runner's user to /etc/passwd: {error}", file=sys.stderr)


def hand_over(folders: Iterable[str], owner: os.stat_result, since: float) -> None:
    """Change the owner of what has changed since then. Links and other mounts are not followed."""
    mounts = _mount_points()
    pending = [os.path.realpath(folder) for folder in folders]
    for folder in pending:
        _change_owner(folder, owner, since)
    while pending:
        with contextlib.suppress(FileNotFoundError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.path not in mounts:
                    _change_owner(entry.path, owner, since)
                    pending += [entry.path] * entry.is_dir(follow_symlinks=False)


def _change_owner(path: str, owner: os.stat_result, since: float) -> None:
    with contextlib.suppress(FileNotFoundError):  # the supervisor has just removed it
        status = os.lstat(path)
        # Change files of any other owner, not only root: as root, tar keeps an archive's owners.
        if status.st_uid != owner.st_uid and status.st_ctime >= since:
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _mount_points() -> set[str]:
    fields = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return {os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), f)) for f in fields}
