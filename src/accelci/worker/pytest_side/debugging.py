"""`--pdb` on a rank, and pytest-timeout while a debugger holds up the rank's gang."""

from __future__ import annotations

import contextlib
from typing import Any

import pytest

from accelci.worker import debugger
from accelci.worker.pytest_side import compat
from accelci.worker.unpatched import Real


class Debugging:
    """The plugin of a rank whose run has a terminal. It calls pytest's own plugin for `--pdb`."""

    def __init__(self, scratch: str) -> None:
        self._used_file = f"{scratch}/{debugger.USED_FILE}"
        self._post_mortem: Any = None

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        plugins = config.pluginmanager
        if plugins.has_plugin("pdbinvoke"):
            self._post_mortem = plugins.unregister(name="pdbinvoke")
        timeout: Any = plugins.getplugin("timeout") or plugins.getplugin("pytest_timeout")
        if is_debugging := getattr(timeout, "is_debugging", None):
            # Its alarm cannot be paused from outside. The supervisor enforces the same limit, and can pause.
            timeout.is_debugging = lambda *values: self._was_held_up() or is_debugging(*values)

    def _was_held_up(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return bool(Real.stat(self._used_file))
        return False

    @pytest.hookimpl(trylast=True)
    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        if self._post_mortem:
            with debugger.turn() as answer:
                if answer.action == "prompt":
                    with compat.terminal_restored(node.config):
                        self._post_mortem.pytest_exception_interact(node, call, report)
