"""A first accelci.yml, from what the repository already has."""

import json
from collections.abc import Sequence
from pathlib import Path

from accelci.github.git import git
from accelci.worker import emulation


def starter_config(backends: Sequence[str]) -> str:
    accelerators = [backend for backend in dict.fromkeys(backends) if backend != "cpu"]
    tests = next((name for name in ("tests", "test") if Path(name).is_dir()), ".")
    lines = [
        "# After a change here, run `accelci init` again.",
        f"setup: {_setup()}",
        *_branches(),
        "",
        "targets:",
        "  cpu: {runs-on: ubuntu-latest, devices: 4}",
        *(f"  {backend}: {{runs-on: [self-hosted, {backend}], devices: 2}}" for backend in accelerators),
        *(f"  {emulated_target(backend)}" for backend in accelerators if backend in emulation.BACKENDS),
        *([] if accelerators else ["  # cuda: {runs-on: [self-hosted, cuda], devices: 8}"]),
        "",
        "suites:",
        "  # A test marked @pytest.mark.nproc(2) runs on 2 ranks. Any other sees `nproc` devices.",
        f"  tests: {{pytest: {tests}, nproc: 1}}",
    ]
    return "\n".join(lines) + "\n"


def emulated_target(backend: str) -> str:
    """Return a target that emulates a backend on a free runner, where forks need no approval."""
    return f"{backend}-emulated: {{backend: {backend}, emulate: true, runs-on: ubuntu-latest, devices: 4}}"


def _setup() -> str:
    if Path("pyproject.toml").exists() or Path("setup.py").exists():
        return "pip install -e . pytest"
    return f"pip install {'-r requirements.txt' if Path('requirements.txt').exists() else 'torch'} pytest"


def _branches() -> list[str]:
    default = (git("symbolic-ref", "--short", "refs/remotes/origin/HEAD") or "").strip().partition("/")[2]
    return [] if default in ("", "main", "master") else [f"branches: {json.dumps([default])}"]
