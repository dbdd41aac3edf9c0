"""Readies the test interpreter for a request."""

import os
from pathlib import Path

from accelci.backends.cpu import usable_cores
from accelci.backends.model import Environment
from accelci.backends.tool import seconds_from
from accelci.execution.gangs.sites import BARE_METAL, Site
from accelci.execution.gangs.zygotes import StartMode, Zygotes
from accelci.execution.model.request import Request
from accelci.host.environment import run_defaults

_PREFLIGHT_SECONDS = 180.0


def preflight_timeout(env: Environment) -> float:
    return seconds_from(env, "ACCELCI_PREFLIGHT_TIMEOUT", _PREFLIGHT_SECONDS)


def setup_environment(request: Request, env: Environment) -> dict[str, str]:
    """Add what only `setup` gets, and put the test interpreter's folder on PATH. That may not exist yet."""
    env = {**request.setup_variables, **env}
    python = request.workspace / os.path.expanduser(request.python)  # noqa: PTH111 - never raises
    return _first_on_path(python.parent, env) if "/" in request.python else env


def _first_on_path(folder: Path, env: Environment) -> dict[str, str]:
    return {**env, "PATH": os.pathsep.join([str(folder), env.get("PATH", os.defpath)])}


def warm_up(request: Request, env: Environment, site: Site = BARE_METAL) -> Zygotes:
    """Start importing torch now, since everything else that we do fits into the time that it takes."""
    python = site.find_python(request.python, env)
    hash_seed = request.seed if request.hash_seed is None else request.hash_seed
    defaults = run_defaults(max(1, usable_cores() // request.limit), hash_seed)
    env = {name: value for name, value in defaults.items() if name not in request.unset_variables} | dict(env)
    if env.get("PYTHONHASHSEED") in ("", "random") or request.hash_seed is not None:
        env["PYTHONHASHSEED"] = str(hash_seed)
    if request.python and "/" in python:  # so that a `run` suite's python and torchrun are that environment's
        env = _first_on_path(Path(python).parent, env)
    backend = request.backend.stack.name
    suites = [
        run.config
        for run in request.suites
        if not run.config.why_not(request.job.target, backend, request.limit, 0)
    ]
    with_pytest = any(suite.kind == "pytest" for suite in suites)
    zygotes = Zygotes(site, python, request.backend, env, request.workspace, with_pytest)
    warm = [
        suite
        for suite in suites
        if suite.warm and (suite.kind != "run" or request.backend.stack.device_type != "cpu")
    ]
    if warm and zygotes.first_mode is StartMode.SHARED:
        zygotes.get(StartMode.SHARED, warm[0].env, request.workspace / warm[0].working_directory)
    return zygotes
