"""Starting pytest inside a worker, with the user's own arguments."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Generator
from pathlib import Path

import pytest
from _pytest.assertion import rewrite
from _pytest.config import default_plugins

from accelci.worker.channel import Json
from accelci.worker.pytest_side import plugin, xdist_each

EACH = pytest.StashKey["int | None"]()

# The zygote imports this module, and so spares every rank these.
for _name in default_plugins:
    importlib.import_module(f"_pytest.{_name}")


class _SysWithCache:
    """Under PYTHONDONTWRITEBYTECODE, as in many images, each rank would rewrite every assert again."""

    dont_write_bytecode = False

    def __init__(self, directory: str) -> None:
        self.pycache_prefix = directory

    def __getattr__(self, name: str) -> object:
        return getattr(sys, name)


class Overrides:
    """Forces options, whether they came from the command line, addopts or the environment."""

    def __init__(self, options: dict[str, object]) -> None:
        self.__name__ = plugin.WORKER
        # accelci spreads the tests itself, so xdist stands down.
        self._options = {"numprocesses": 0, "dist": "no", "distload": False, **options}

    def _apply(self, namespace: object) -> None:
        vars(namespace).update((name, v) for name, v in self._options.items() if hasattr(namespace, name))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, None, None]:
        self._apply(early_config.known_args_namespace)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, None, None]:
        config.stash[EACH] = xdist_each.workers_wanted(config.option)
        self._apply(config.option)
        yield


def run_pytest(task: Json, options: dict[str, object], driver: object) -> int:
    """As `python -m pytest` would."""
    args = task["args"]
    if sys.dont_write_bytecode:
        vars(rewrite)["sys"] = _SysWithCache(str(Path(task["scratch"]).with_name("rewritten")))
    sys.argv = [str(Path(pytest.__file__).with_name("__main__.py")), *args]
    sys.path[0] = os.getcwd()  # noqa: PTH109
    # A child made by multiprocessing's spawn imports the parent's main module, unless it is pytest's.
    sys.modules["__main__"] = __import__("pytest.__main__").__main__
    return int(pytest.main(["-p", "no:accelci", *args], [plugin, driver, Overrides(options)]))
