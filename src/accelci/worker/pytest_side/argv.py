"""Narrows `sys.argv` to the running test, for launchers that start the other ranks by repeating it."""

from __future__ import annotations

import sys

import pytest

from accelci.worker.protocol import RunPytest
from accelci.worker.pytest_side import compat


class OwnArgv:
    """Puts the running test in place of the suite's paths. It owns the value that it last gave `sys.argv`.

    With the whole suite's arguments, Lightning's rank 1 would start at the first test, whichever rank 0 runs.
    """

    def __init__(self, config: pytest.Config, task: RunPytest) -> None:
        self._given = list(task.args)
        self._options = compat.without_paths(config, task.args)
        # Under a bare `pytest`, code that parses `sys.argv` finds nothing there, and may rely on that.
        self._is_on = task.isolated or (bool(task.args) and not task.in_gang)

    def name_only(self, item: pytest.Item) -> None:
        if self._is_on and sys.argv[1:] == self._given:  # or else the tests have set their own
            _, separator, name = item.nodeid.partition("::")
            self._given = [f"{item.path}{separator}{name}", *self._options]
            sys.argv[1:] = self._given
