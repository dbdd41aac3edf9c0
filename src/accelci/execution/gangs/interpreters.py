"""Readies the test interpreter for a request."""

import os
import random
from pathlib import Path

from accelci.backends.cpu import usable_cores
from accelci.backends.model import Environment
from accelci.errors import UsageError
from accelci.execution.gangs.sites import BARE_METAL, Site
from accelci.execution.gangs.zygotes import StartMode, Zygotes
from accelci.execution.model.request import Request
from accelci.host.environment import run_defaults

_PREFLIGHT_SECONDS = 180.0


def preflight_timeout(env: Environment) -> float:
    text = env.get("ACCELCI_PREFLIGHT_TIMEOUT") or str(_PREFLIGHT_SECONDS)
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"ACCELCI_PREFLIGHT_TIMEOUT is '{text}'.", "Give a number of seconds.") from None


def warm_up(request: Request, env: Environment, site: Site = BARE_METAL) -> Zygotes:
    """Start importing torch now, since everything else that we do fits into the time that it takes."""
    python = site.find_python(request.python, env)
    hash_seed = random.SystemRandom().randrange(1, 2**32)
    env = run_defaults(max(1, usable_cores() // request.limit), hash_seed) | dict(env)
    if env["PYTHONHASHSEED"] in ("", "random"):
        env["PYTHONHASHSEED"] = str(hash_seed)
    if request.python and "/" in python:  # so that a `run` suite's python and torchrun are that environment's
        env["PATH"] = os.pathsep.join([str(Path(python).parent), env.get("PATH", os.defpath)])
    backend = request.backend.stack.name
    suites = [a.suite for a in request.assignments if not a.suite.why_not(backend, request.limit, 0)]
    zygotes = Zygotes(site, python, request.backend, env, any(suite.kind == "pytest" for suite in suites))
    warm = [suite for suite in suites if suite.warm and (suite.kind != "run" or backend != "cpu")]
    if warm and zygotes.first_mode is StartMode.SHARED:
        zygotes.get(StartMode.SHARED, warm[0].env)
    return zygotes
