"""The request that plain `pytest` makes, warmed up before pytest has finished collecting."""

import os
import sys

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


class HeadStart:
    def __init__(self, invocation: pytest.Config.InvocationParams) -> None:
        self._ready: tuple[Request, Zygotes] | AccelciError
        try:
            request = _request(invocation)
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


def _request(invocation: pytest.Config.InvocationParams) -> Request:
    backend, devices = local_devices(os.environ)
    arguments = [str(argument) for argument in invocation.args]
    return Request(
        job=JobSpec(id=backend.stack.name, target=backend.stack.name),
        backend=backend,
        limit=min(MAX_DEVICES, len(devices) or 1),
        assignments=[SuiteRun("pytest", Suite(pytest=""), arguments, for_pytest=True)],
        env=for_tests(os.environ),
        python=sys.executable,
        workspace=invocation.dir,
    )
