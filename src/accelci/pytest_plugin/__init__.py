"""pytest's entry point. With no `nproc` test in the run, nothing beyond the markers is ever imported."""

import contextlib
import functools
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from accelci.worker.pytest_side import plugin
from accelci.worker.registry import STACKS, Stack

if TYPE_CHECKING:
    from accelci.pytest_plugin.head_start import HeadStart

_HEAD_START: "pytest.StashKey[HeadStart]" = pytest.StashKey()


@functools.cache
def _local_stack() -> Stack:
    if sys.platform != "linux":
        return STACKS["cpu"]
    from accelci.host.devices import local_devices

    return local_devices(os.environ)[0].stack


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    if not pluginmanager.is_registered(plugin):  # in a worker it is
        pluginmanager.register(plugin, plugin.__name__)


def pytest_configure(config: pytest.Config) -> None:
    config.stash.setdefault(plugin.PLACE, plugin.Place(_local_stack))


def _runs_here(config: pytest.Config) -> bool:
    is_worker = hasattr(config, "workerinput") or config.pluginmanager.has_plugin(plugin.WORKER)
    return not config.option.collectonly and not is_worker


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> None:
    """Before the file is imported, so that the ranks' torch loads while this process loads its own."""
    config = parent.config
    if _HEAD_START not in config.stash and sys.platform == "linux" and _runs_here(config):
        with contextlib.suppress(OSError):  # pytest reports it
            if plugin.mentions_marker(module_path):
                from accelci.pytest_plugin.head_start import HeadStart

                config.stash[_HEAD_START] = head_start = HeadStart(config.invocation_params)
                config.add_cleanup(head_start.close)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> bool | None:
    config = session.config
    stops_anyway = session.testsfailed and not config.option.continue_on_collection_errors
    if stops_anyway or not _runs_here(config) or not any(map(plugin.width_of, session.items)):
        return None
    if sys.platform != "linux":
        raise pytest.UsageError(
            "accelci starts ranks only on Linux. Leave those tests out with -m 'not nproc'."
        )
    from accelci.pytest_plugin.under_pytest import run_session

    run_session(session, config.stash.get(_HEAD_START, None))
    return True
