"""Collects only some of a suite's files, and finds out whether a suite allows that."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Generator
from pathlib import Path

import pytest

from accelci.worker.protocol import OnlyFiles
from accelci.worker.pytest_side import compat
from accelci.worker.pytest_side.inert_imports import InertImports

# Through these, a plugin can make one file's tests depend on which others are collected.
_COLLECTION_HOOKS = (
    "collection",
    "collection_finish",
    "collection_modifyitems",
    "collectreport",
    "collectstart",
    "deselected",
    "generate_tests",
    "itemcollected",
    "make_collect_report",
    "pycollect_makeitem",
    "report_collectionfinish",
    "runtestloop",
)
# The plugins that are known not to do so.
_KNOWN = re.compile(
    r"_pytest|accelci|xdist|anyio|_hypothesis_pytestplugin"
    r"|pytest_(asyncio|cov|dependency|forked|order|rerunfailures|subtests|timeout)"
)
_READS_SESSION = re.compile(rb"\.(items\b(?!\s*\()|testscollected)")


class Narrowing:
    """The plugin that leaves files out, or watches a whole collection. It owns the files' collectors."""

    def __init__(self, only: OnlyFiles | None) -> None:
        self._only = only
        self._inert = set(only.inert if only else ())
        self._imports = InertImports()
        self._modules: dict[str, pytest.Module] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Generator[None, None, None]:
        with contextlib.nullcontext() if self._only else compat.executing_tests_with(self._imports.execute):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        # Before pytest 8, a package is a module too.
        if not isinstance(collector, pytest.Module) or isinstance(collector, pytest.Package):
            return None
        name = collector.nodeid
        self._modules[name] = collector
        if self._only is None or name in self._only.files:
            return None
        if name not in self._inert:
            # Only for its effects. The whole collection has reported any error or skip.
            pytest.CallInfo.from_call(lambda: collector.obj, "collect", reraise=KeyboardInterrupt)
        return pytest.CollectReport(name, "passed", None, [])

    def successors(self, items: list[pytest.Item]) -> dict[int, pytest.Item | pytest.Module]:
        """Return what follows each item in the whole suite, by `id`: a test, or a file that was left out."""
        following: dict[int, pytest.Item | pytest.Module] = dict(zip(map(id, items), items[1:]))
        files = self._only.files if self._only else {}
        for file, last in {item.nodeid.partition("::")[0]: item for item in items}.items():
            if (after := files.get(file, "")) not in files and after in self._modules:
                following[id(last)] = self._modules[after]
        return following

    def inert_files(self, config: pytest.Config, has_declared_order: bool) -> tuple[str, ...] | None:
        """Return the files that other processes need not import, or None if they must collect everything."""
        if self._only or has_declared_order or len(self._modules) < 2 or self._needs_whole_session(config):
            return None
        return tuple(
            name for name, module in self._modules.items() if str(module.path) in self._imports.paths
        )

    def _needs_whole_session(self, config: pytest.Config) -> bool:
        hooks = (
            hook
            for name in _COLLECTION_HOOKS
            for hook in getattr(config.pluginmanager.hook, f"pytest_{name}").get_hookimpls()
        )
        if any("::" in str(word) for word in config.args) or not all(
            _is_known(hook.function) for hook in hooks
        ):
            return True
        plugins = (plugin for plugin in config.pluginmanager.get_plugins() if not _is_known(plugin))
        paths = [getattr(plugin, "__file__", None) for plugin in plugins]
        paths += [module.path for module in self._modules.values()]
        try:
            return any(_READS_SESSION.search(Path(path).read_bytes()) for path in paths if path)
        except OSError:
            return True


def _is_known(plugin: object) -> bool:
    return bool(_KNOWN.fullmatch(compat.package_of(plugin)))
