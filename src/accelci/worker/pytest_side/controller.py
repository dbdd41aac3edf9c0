"""Stands in for pytest-xdist's controller, for conftests or plugins that can tell it from a worker."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import pytest

from accelci.worker import controller_files as files
from accelci.worker.pytest_side import compat

_TELLS_APART = re.compile(
    rb"(worker|slave)(input|output)|PYTEST_XDIST_|is_xdist_|xdist_worker_id|dsession"
    rb"|pytest_(testnode|configure_node|xdist_(?!auto_num))"
)
# Plugins that are known to need no controller.
_KNOWN = re.compile(
    r"_?pytest|pluggy|accelci|xdist|execnet|anyio|torch|_?hypothesis\w*"
    r"|pytest_(asyncio|cov|dependency|forked|order|randomly|rerunfailures|subtests|timeout)"
)
_OWN_VARIABLES = re.compile(r"COV_CORE_.*|COVERAGE_.*|PYTEST_VERSION")


def is_needed(config: pytest.Config) -> bool:
    """Whether a conftest, a plugin or the code that they use may tell the controller from a worker."""
    return any(_TELLS_APART.search(path.read_bytes()) for path in set(_sources(config)) if path.is_file())


def _sources(config: pytest.Config) -> Iterator[Path]:
    plugins = [
        each for each in config.pluginmanager.get_plugins() if not _KNOWN.fullmatch(compat.package_of(each))
    ]
    modules = [each for each in plugins if isinstance(each, ModuleType)]
    used = [value for module in modules for value in vars(module).values()]
    packages = set(map(compat.package_of, plugins))
    names = {value.__name__ for value in used if type(value) is ModuleType}
    names |= {value.__module__ for value in used if type(value) in (FunctionType, type)}
    yield from (Path(vars(module).get("__file__") or "") for module in modules)
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if type(module) is ModuleType and not _KNOWN.fullmatch(package):
            path = str(vars(module).get("__file__") or "")
            is_of_project = path.startswith(str(config.rootpath)) and "-packages" not in path
            if is_of_project or package in packages or name in names:
                yield Path(path)


def node_hook(config: pytest.Config, name: str, /, **arguments: Any) -> None:
    """Call one of xdist's hooks, if xdist is loaded. pytest-cov is left out, since it has no workers here."""
    if hasattr(config.hook, name):
        coverage = list(filter(None, [config.pluginmanager.getplugin("_cov")]))
        config.pluginmanager.subset_hook_caller(name, coverage)(**arguments)


class Node:
    """What the controller's hooks are given for one worker. It owns that worker's input and output."""

    workeroutput: dict[str, Any]

    def __init__(self, config: pytest.Config, workerinput: dict[str, Any]) -> None:
        name = workerinput["workerid"]
        self.config = config
        self.workerinput = workerinput
        self.gateway = SimpleNamespace(id=name, spec=SimpleNamespace(id=name, popen=True, chdir=None))
        self.workerinfo = {
            "id": name,
            "sysplatform": sys.platform,
            "version_info": tuple(sys.version_info),
            "executable": sys.executable,
        }


class Controller:
    """The plugin that runs the controller's hooks for each worker. It owns the nodes."""

    def __init__(self, messages: files.ControllerFiles) -> None:
        self._messages = messages
        self._variables = dict(os.environ)
        self._nodes: dict[str, Node] = {}
        self._ran: dict[str, Node] = {}
        self._first = messages.read(f"{min(messages.workers())}.{files.REQUEST}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        """Look like a controller, without xdist starting workers of its own."""
        self._config, count = config, self._first["input"]["workercount"]
        vars(config.option).update(dist=self._first["dist"], numprocesses=count, tx=[])
        if hasattr(config.pluginmanager.getplugin("xdist"), "_is_distribution_mode"):  # which needs a `tx`
            config.pluginmanager.register(SimpleNamespace(), "dsession")
        else:
            config.pluginmanager.set_blocked("dsession")

    def serve(self) -> int:
        """Configure workers until the suite has ended. Returns the number of its results."""
        config, messages = self._config, self._messages
        if factory := getattr(config, "_tmp_path_factory", None):
            factory.getbasetemp()  # which clears the folder, so it must come before the workers use it
        specs = [SimpleNamespace(id=f"gw{n}", popen=True) for n in range(config.option.numprocesses)]
        node_hook(config, "pytest_xdist_setupnodes", config=config, specs=specs)
        while not messages.has(files.FINISH):
            for name in sorted(messages.workers() - set(self._nodes)):
                self._configure(name)
            time.sleep(files.POLL_SECONDS)
        for name, node in self._nodes.items():
            if messages.has(f"{name}.{files.OUTPUT}"):
                said = messages.read(f"{name}.{files.OUTPUT}")
                node.workeroutput = said["output"]
                self._ran.update(dict.fromkeys(said["ran"], node))
                node_hook(config, "pytest_xdist_node_collection_finished", node=node, ids=said["collected"])
        return int(messages.read(files.FINISH))

    def _configure(self, name: str) -> None:
        config = self._config
        node = self._nodes[name] = Node(config, self._messages.read(f"{name}.{files.REQUEST}")["input"])
        node_hook(config, "pytest_xdist_newgateway", gateway=node.gateway)
        node_hook(config, "pytest_configure_node", node=node)
        changes = {
            key: os.environ.get(key)
            for key in {*os.environ, *self._variables}
            if os.environ.get(key) != self._variables.get(key) and not _OWN_VARIABLES.fullmatch(key)
        }
        if not self._messages.has(files.VARIABLES):
            self._messages.write(files.VARIABLES, changes)
        self._messages.write(f"{name}.{files.ANSWER}", (node.workerinput, changes))
        node_hook(config, "pytest_testnodeready", node=node)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> Iterator[None]:
        if node := self._ran.get(report.nodeid) or next(iter(self._nodes.values()), None):
            report.node, report.worker_id = node, node.gateway.id
        yield

    def end_nodes(self, has_failures: bool) -> None:
        """Call `pytest_testnodedown` for the workers.

        In a suite with no failure, it skips a worker that gave no output, since accelci merely had no use for
        that one.
        """
        for node in self._nodes.values():
            error = None if hasattr(node, "workeroutput") else "Not properly terminated"
            if has_failures or not error:
                node_hook(self._config, "pytest_testnodedown", node=node, error=error)
