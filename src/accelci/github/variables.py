"""The GITHUB_* variables that results record. Cheap to import, since every `accelci run` does."""

import os
import re

from accelci.github.git import git


def run_attempt() -> int:
    """GITHUB_RUN_ATTEMPT, or 1 if that is no attempt's number."""
    text = os.environ.get("GITHUB_RUN_ATTEMPT", "").strip()
    return int(text) if re.fullmatch("[1-9][0-9]{0,5}", text) else 1


def current_commit() -> str:
    """GITHUB_SHA, or else the checkout's HEAD; empty if there is neither."""
    return os.environ.get("GITHUB_SHA") or (git("rev-parse", "--verify", "HEAD") or "").strip()
