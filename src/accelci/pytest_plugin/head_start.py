"""Builds the request for plain `pytest`, and starts importing torch for it during collection."""

import os
import sys
from dataclasses import replace

import pytest

from accelci.config.model import MAX_DEVICES, Suite
from accelci.errors import AccelciError
from accelci.execution.gangs.interpreters import warm_up
from accelci.execution.gangs.zygotes import Zygotes
from accelci.execution.model.request import Request
from accelci.execution.model.work import SuiteRun
from accelci.host.devices import local_devices
from accelci.host.environment import for_tests
from accelci.job import JobSpec
from accelci.worker.pytest_side.third_party import seed_in_use


class HeadStart:
    """Starts the zygote early, and owns it until the marked tests run."""

    def __init__(self, config: pytest.Config) -> None:
        self._ready: tuple[Request, Zygotes] | AccelciError
        try:
            request = _request(config)
            self._ready = request, warm_up(request, request.env)
        except AccelciError as error:  # it matters only if a marked test is selected after all
            self._ready = error

    def take(self) -> tuple[Request, Zygotes]:
        if isinstance(self._ready, AccelciError):
            raise self._ready
        return self._ready

    def close(self) -> None:
        if not isinstance(self._ready, AccelciError):
            self._ready[1].close(timeout=1)


def _request(config: pytest.Config) -> Request:
    invocation = config.invocation_params
    backend, devices = local_devices(os.environ)
    arguments = [str(argument) for argument in invocation.args]
    suite = SuiteRun("pytest", Suite(pytest=""), arguments, for_pytest=True)
    seed = seed_in_use(config)
    return Request(
        job=JobSpec(id=backend.stack.name, target=backend.stack.name),
        backend=backend,
        limit=min(MAX_DEVICES, len(devices) or 1),
        suites=[suite if seed is None else replace(suite, seed=seed)],
        env=for_tests(os.environ),
        python=sys.executable,
        workspace=invocation.dir,
    )
