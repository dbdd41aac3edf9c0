"""pytest's entry point. With no `nproc` test in the run, nothing beyond the markers is ever imported."""

import functools
import gc
import os
import sys
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from accelci.pytest_plugin.artifacts import name_folder
from accelci.worker.pytest_side import plugin
from accelci.worker.registry import STACKS, Stack

if TYPE_CHECKING:
    from accelci.pytest_plugin.head_start import HeadStart

_HEAD_START: "pytest.StashKey[HeadStart]" = pytest.StashKey()
_MARKED_FILES = pytest.StashKey[set[str]]()
_CACHE_KEY = "accelci/marked-files"


@functools.cache
def _local_stack() -> Stack:
    if sys.platform != "linux":
        return STACKS["cpu"]
    from accelci.backends import unlisted
    from accelci.errors import InfrastructureError
    from accelci.host.devices import falls_back_to_cpu, local_devices

    backend = local_devices(os.environ)[0]
    if falls_back_to_cpu(backend, os.environ):
        try:
            for warning in unlisted.check(os.environ, sys.executable):
                warnings.warn(pytest.PytestWarning(f"accelci: {warning}"), stacklevel=1)
        except InfrastructureError as error:
            pytest.exit(f"accelci: {error}", error.exit_code)
    return backend.stack


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    if not pluginmanager.is_registered(plugin):  # in a worker it is
        pluginmanager.register(plugin, plugin.__name__)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    name = early_config.known_args_namespace.accelci_emulate
    if name and not early_config.pluginmanager.has_plugin(plugin.WORKER):  # there, the target decides
        from accelci.pytest_plugin.emulating import switch_on

        switch_on(name, early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.stash.setdefault(plugin.PLACE, plugin.Place(_local_stack))
    name_folder(config)


def _runs_here(config: pytest.Config) -> bool:
    is_worker = hasattr(config, "workerinput") or config.pluginmanager.has_plugin(plugin.WORKER)
    return not config.option.collectonly and not is_worker


def _marked_last_time(config: pytest.Config) -> set[str]:
    if _MARKED_FILES not in config.stash:
        cache = getattr(config, "cache", None)
        config.stash[_MARKED_FILES] = set(cache.get(_CACHE_KEY, []) if cache else [])
    return config.stash[_MARKED_FILES]


def _names_the_marker(path: Path) -> bool:
    return os.access(path, os.R_OK) and b"mark.nproc(" in path.read_bytes()


def _head_start(config: pytest.Config) -> "HeadStart":
    if _HEAD_START not in config.stash:
        from accelci.pytest_plugin.head_start import HeadStart

        config.stash[_HEAD_START] = HeadStart(config)
        config.add_cleanup(config.stash[_HEAD_START].close)
    return config.stash[_HEAD_START]


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> None:
    """Start the ranks' import of torch beside this process's own, if this file seems to have marked tests."""
    config = parent.config
    if _HEAD_START in config.stash or sys.platform != "linux" or not _runs_here(config):
        return
    if str(module_path) in _marked_last_time(config) or _names_the_marker(module_path):
        _head_start(config)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, None, None]:
    """Pause the garbage collector while a file may import torch, which then takes a fifth less time."""
    is_paused = _HEAD_START in collector.config.stash and "torch" not in sys.modules and gc.isenabled()
    if is_paused:
        gc.disable()
    yield
    if is_paused:
        gc.enable()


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
    if all(map(plugin.width_of, session.items)):
        gc.freeze()  # no test runs here, and each pass over torch's objects costs, most of all at the exit
    from accelci.pytest_plugin.under_pytest import run_session

    if cache := getattr(config, "cache", None):
        files = {str(item.path) for item in session.items if plugin.width_of(item)}
        cache.set(_CACHE_KEY, sorted(files | _marked_last_time(config)))
    run_session(session, _head_start(config))
    return True
