"""Stands in for pytest-xdist's workers. accelci hands out the tests itself, so xdist is switched off."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Generator
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from accelci.worker.protocol import RunPytest


class Wanted(NamedTuple):
    """What the suite's arguments ask of xdist."""

    each: int | None = None  # the workers for `--dist=each`; 0 if their count is left open
    workers: int = 0  # for any other mode
    dist: str = ""


def wanted_by(options: Namespace, automatic: Callable[[], int]) -> Wanted:
    """`automatic` gives the count for `-n auto` and `-n logical`."""
    if not hasattr(options, "distload"):  # xdist is not loaded
        return Wanted()
    dist, count = "load" if options.distload else options.dist.replace("no", ""), options.numprocesses
    if count is None:
        specs = (spec.partition("*")[0] for spec in options.tx if dist)
        count = sum(int(each) if each.isdigit() else 1 for each in specs)
    elif count == 0:
        return Wanted()
    elif dist != "each":
        count = count if isinstance(count, int) else automatic()
        count = min(count, options.maxprocesses or count)
    return (
        Wanted(each=count if isinstance(count, int) else 0) if dist == "each" else Wanted(None, count, dist)
    )


class StandIn:
    """The plugin that reads xdist's options and poses as a worker. It owns `config.workerinput`.

    No process is xdist's controller, so each has `workerinput` only from collection to its fixtures' end.
    Session hooks then do the controller's set-up too, and other plugins look for no controller.
    """

    def __init__(self, task: RunPytest) -> None:
        self.wanted = Wanted()
        self.is_worker = task.as_worker  # which has its variables from the launcher
        self._worker = task.worker

    def read_options(self, config: pytest.Config, options: Namespace) -> None:
        """Call before xdist is switched off: once before conftests are loaded, and once after."""

        def automatic() -> int:
            config.option.numprocesses = options.numprocesses
            return int(config.hook.pytest_xdist_auto_num_workers(config=config))

        self.wanted = wanted_by(options, automatic)
        if self._worker and (count := self._worker.count or self.wanted.workers):
            self.is_worker = True
            os.environ["PYTEST_XDIST_WORKER"] = f"gw{self._worker.number}"
            os.environ["PYTEST_XDIST_WORKER_COUNT"] = str(count)
            os.environ["PYTEST_XDIST_TESTRUNUID"] = self._worker.run

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if not self.is_worker:
            return
        config, name = session.config, os.environ["PYTEST_XDIST_WORKER"]
        given = {
            "workerid": name,
            "workercount": int(os.environ["PYTEST_XDIST_WORKER_COUNT"]),
            "testrunuid": os.environ["PYTEST_XDIST_TESTRUNUID"],
            "mainargv": sys.argv,
        }
        if hasattr(config.hook, "pytest_configure_node"):
            coverage = list(filter(None, [config.pluginmanager.getplugin("_cov")]))  # it has no workers here
            configure = config.pluginmanager.subset_hook_caller("pytest_configure_node", coverage)
            configure(
                node=SimpleNamespace(config=config, workerinput=given, gateway=SimpleNamespace(id=name))
            )
        vars(config).update(workerinput=given, workeroutput={})

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        if self._worker and self.is_worker:
            del vars(session.config)["workerinput"]
