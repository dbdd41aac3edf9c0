"""Programs that some tests need and pip does not install."""

import os
import shutil
import subprocess

import pytest

# Read on import: each test's environment is cleared of accelci's variables.
_REQUIRED = os.environ.get("ACCELCI_REQUIRE_TOOLS") == "1"
OTHER_PYTHONS = os.environ.get("TEST_PYTHONS", "").split() or [
    pytest.param("", marks=pytest.mark.skip("TEST_PYTHONS names no interpreter"))
]


def require(program):
    """Its path. Without it the test is skipped, or fails where ACCELCI_REQUIRE_TOOLS=1."""
    if path := shutil.which(program):
        return path
    reason = f"{program} is not on PATH"
    raise pytest.fail.Exception(reason) if _REQUIRED else pytest.skip.Exception(reason)


def git(*arguments, cwd=None):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout.strip()
