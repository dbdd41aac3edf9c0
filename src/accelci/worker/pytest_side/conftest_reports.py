"""Finds out whether a suite's conftests take part in its reports. If not, the replay need not load them."""

from __future__ import annotations

import re
from argparse import Namespace
from typing import Any

import pytest

from accelci.worker.pytest_side import compat

# Hooks that only collecting or running tests calls, and those that prepare for that.
_NOT_REPLAYED = re.compile(
    r"pytest_(addoption|assert\w+|collect(?!report)\w*|deselected|fixture_\w+|generate_tests|ignore_collect"
    r"|itemcollected|make_\w+|pycollect_\w+|pyfunc_call|runtest_(setup|call|teardown|protocol|makereport)"
    r"|configure_node|xdist_\w+)"
)
_OF_REPORTS = re.compile(r"junit|xml|cov|html|json|meta|report|stash|inicfg|cache|summary", re.IGNORECASE)


class ConftestReports:
    """The plugin that judges the first conftests' hooks. It owns the list of plugins from before them."""

    def __init__(self) -> None:
        self.are_needed = True
        self._packages: set[str] = set()

    def read_options(self, config: pytest.Config, options: Namespace) -> None:
        self._packages = self._packages or set(map(compat.package_of, config.pluginmanager.get_plugins()))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        callers = {
            name: caller
            for name, caller in vars(session.config.pluginmanager.hook).items()
            if name.startswith("pytest_")
        }
        self.are_needed = any(
            _may_change_reports(name, hook)
            for name, caller in callers.items()
            for hook in caller.get_hookimpls()
            if hook.plugin_name.endswith("conftest.py")
            or compat.package_of(hook.function) not in self._packages
        )


def _may_change_reports(name: str, hook: Any) -> bool:
    if name in ("pytest_sessionfinish", "pytest_unconfigure") and hook.argnames:  # so it can see the results
        return True
    if name not in ("pytest_configure", "pytest_sessionstart", "pytest_sessionfinish", "pytest_unconfigure"):
        return not _NOT_REPLAYED.fullmatch(name)
    code = getattr(hook.function, "__code__", None)
    if code is None or (set(code.co_names) & _own_functions(hook.function) and hook.argnames):
        return True
    words = [*code.co_names, *(each for each in code.co_consts if isinstance(each, str) and " " not in each)]
    return any(map(_OF_REPORTS.search, words))


def _own_functions(function: Any) -> set[str]:
    """Name the functions of its module, to which it could pass the config."""
    return {name for name, value in function.__globals__.items() if isinstance(value, type(_own_functions))}
