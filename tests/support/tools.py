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
    """Return the program's path, or end the test as `missing` does."""
    if path := shutil.which(program):
        return path
    return missing(f"{program} is not on PATH")


def missing(reason):
    """Skip the test for want of a tool, or fail it where ACCELCI_REQUIRE_TOOLS=1."""
    raise pytest.fail.Exception(reason) if _REQUIRED else pytest.skip.Exception(reason)


def git(*arguments, cwd=None):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout.strip()
