"""Starts pytest inside a worker, with the user's own arguments."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

import pytest

from accelci.worker.pytest_side import compat, plugin

# Gets the options as the user gave them.
Reader = Callable[[pytest.Config, Namespace], None]

# The zygote imports this module, so no rank has to import these plugins itself.
compat.import_default_plugins()


class Overrides:
    """A plugin that forces options, whether they came from the command line, addopts or the environment."""

    def __init__(self, options: dict[str, object], readers: Sequence[Reader]) -> None:
        self._readers = readers
        self.__name__ = plugin.WORKER
        # accelci spreads the tests itself, so xdist is switched off.
        self._options = {"numprocesses": 0, "dist": "no", "distload": False, **options}

    def _apply(self, config: pytest.Config, namespace: Namespace) -> None:
        for read in self._readers:
            read(config, namespace)
        vars(namespace).update((name, v) for name, v in self._options.items() if hasattr(namespace, name))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, None, None]:
        self._apply(early_config, early_config.known_args_namespace)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, None, None]:
        self._apply(config, config.option)
        yield


def run_pytest(
    args: list[str],
    scratch: str,
    options: dict[str, object],
    plugins: Sequence[object],
    readers: Sequence[Reader] = (),
) -> int:
    """Run pytest as `python -m pytest` would, with these plugins and forced options."""
    if sys.dont_write_bytecode:  # as in many images. Each rank would rewrite every assert again.
        compat.cache_rewritten_modules_in(Path(scratch).with_name("rewritten"))
    sys.argv = [str(Path(pytest.__file__).with_name("__main__.py")), *args]
    # A child made by multiprocessing's spawn imports the parent's main module, unless it is pytest's.
    sys.modules["__main__"] = __import__("pytest.__main__").__main__
    return int(pytest.main(["-p", "no:accelci", *args], [plugin, *plugins, Overrides(options, readers)]))
