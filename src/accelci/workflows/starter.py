"""A first accelci.yml, from what the repository already has."""

import json
from collections.abc import Sequence
from pathlib import Path

from accelci.github.git import git
from accelci.worker import emulation
from accelci.workflows import project_files

CPU_WHEELS = "https://download.pytorch.org/whl/cpu"


def starter_config(backends: Sequence[str]) -> str:
    accelerators = [backend for backend in dict.fromkeys(backends) if backend != "cpu"]
    emulated = [backend for backend in accelerators if backend in emulation.BACKENDS]
    tests = next((name for name in ("tests", "test") if Path(name).is_dir()), ".")
    lines = [
        "# After a change here, run `accelci init` again.",
        f"setup: {_setup()}",
        *([] if project_files.is_package() else ["env: {PYTHONPATH: .}"]),
        *_branches(),
        "",
        "targets:",
        "  cpu: &hosted" if emulated else "  cpu:",
        "    runs-on: ubuntu-latest",
        "    devices: 4",
        f'    axes: {{python: "{project_files.python_version()}"}}',
        f'    env: {{PIP_EXTRA_INDEX_URL: "{CPU_WHEELS}"}}  # torch without CUDA',
        *(f"  {backend}: {{runs-on: [self-hosted, {backend}], devices: 2}}" for backend in accelerators),
        *(f"  {name}-emulated: {{<<: *hosted, backend: {name}, emulate: true}}" for name in emulated),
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
    command = project_files.install_command()
    return json.dumps(command, ensure_ascii=False) if ": " in command or " #" in command else command


def _branches() -> list[str]:
    default = (git("symbolic-ref", "--short", "refs/remotes/origin/HEAD") or "").strip().partition("/")[2]
    return [] if default in ("", "main", "master") else [f"branches: {json.dumps([default])}"]
