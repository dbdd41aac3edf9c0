"""Questions to git about the checkout."""

import subprocess
from pathlib import Path

from accelci.errors import UsageError


def git(*arguments: str) -> str | None:
    """The command's output; None if it failed."""
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace")


def merge_base(ref: str, directory: Path = Path()) -> str:
    """The latest commit that HEAD shares with `ref`."""
    base = git("-C", str(directory), "merge-base", "--end-of-options", ref, "HEAD")
    if base is None:
        raise UsageError(f"git finds no commit that HEAD shares with '{ref}'.", "Fetch it, or name another.")
    return base.strip()
