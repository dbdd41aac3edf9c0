"""A plugin that attributes an emulator gap in a shared fixture to each test that uses the fixture."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from accelci.worker.emulation import gaps
from accelci.worker.pytest_side import compat


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any, request: Any) -> Generator[None, Any, None]:
    raised = (yield).excinfo
    if raised and isinstance(raised[1], gaps.NotEmulated):
        compat.remember_fixture_error(fixturedef, request, raised[1])


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> None:
    if call.excinfo and isinstance(call.excinfo.value, gaps.NotEmulated):
        gaps.record(call.excinfo.value.feature)  # a remembered error is raised with no new record
