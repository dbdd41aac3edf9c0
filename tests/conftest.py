import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from accelci.worker.registry import STACKS

pytest_plugins = [
    "support.project",
    "support.github.fixtures",
    "support.docker_engine",
    "support.fast_tier",
    "support.real_runner.fixtures",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

_MASKS = {name for stack in STACKS.values() for name in stack.mask_variables}


@pytest.fixture(autouse=True)
def isolated_host(tmp_path_factory, monkeypatch):
    """Keep the real machine's leases, caches, masks and CI variables out of every test."""
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "RUNNER_", "ACTIONS_", "ACCELCI_", "PYTEST_XDIST")) or name in _MASKS:
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("host")
    monkeypatch.setenv("ACCELCI_LOCK_DIR", str(home / "leases"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
