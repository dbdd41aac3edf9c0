"""Stands in for pytest-xdist's workers. accelci hands out the tests itself, so xdist is switched off."""

from __future__ import annotations

import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Container, Generator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from accelci.worker import controller_files as files
from accelci.worker.channel import Channel
from accelci.worker.protocol import NeedsColdStart, RunPytest
from accelci.worker.pytest_side import controller
from accelci.worker.unpatched import Real
from accelci.worker.variables import current_variables, native_variables


class Wanted(NamedTuple):
    """What the suite's arguments ask of xdist."""

    each: int | None = None  # the workers for `--dist=each`; 0 if their count is left open
    workers: int = 0  # for any other mode
    dist: str = ""


def wanted_by(options: Namespace, automatic: Callable[[], int]) -> Wanted:
    """Work out the workers that xdist's options ask for.

    `automatic` gives the count for `-n auto` and `-n logical`.
    """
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


def _change_variables(changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


class StandIn:
    """The plugin that reads xdist's options and poses as a worker. It owns `config.workerinput`.

    It asks for a controller if the suite can tell one from a worker. Otherwise `workerinput` comes only with
    the collection, so that well-known plugins look for no controller as they start.
    """

    def __init__(self, task: RunPytest, channel: Channel, variables_read: Container[str]) -> None:
        self.wanted = Wanted()
        self.is_worker = task.as_worker  # which has its variables from the launcher
        self.has_controller = False
        self._worker = task.worker
        self._messages = files.ControllerFiles(Path(task.suite_scratch))
        self._name = f"{Path(task.scratch).name}-{os.getpid()}"
        self._channel = channel
        self._variables_read = variables_read
        self._inherits_early = self._messages.has(files.VARIABLES)
        if self._inherits_early:
            _change_variables(self._messages.read(files.VARIABLES))
        self._variables = current_variables()
        self._ran: list[str] = []

    def read_options(self, config: pytest.Config, options: Namespace) -> None:
        """Note what xdist's options ask for.

        Call before xdist is switched off: once before conftests are loaded, and once after.
        """

        def automatic() -> int:
            config.option.numprocesses = options.numprocesses
            return int(config.hook.pytest_xdist_auto_num_workers(config=config))

        self.wanted = wanted_by(options, automatic)
        if self._worker and (count := self._worker.count or self.wanted.workers):
            self.is_worker = True
            os.environ["PYTEST_XDIST_WORKER"] = f"gw{self._worker.number}"
            os.environ["PYTEST_XDIST_WORKER_COUNT"] = str(count)
            os.environ["PYTEST_XDIST_TESTRUNUID"] = self._worker.run

    def _input(self) -> dict[str, Any]:
        """Return this process's `workerinput`. The ranks of marked tests get an id that no worker has."""
        count = int(os.environ["PYTEST_XDIST_WORKER_COUNT"]) if self.is_worker else self.wanted.workers or 1
        return {
            "workerid": os.environ["PYTEST_XDIST_WORKER"] if self.is_worker else f"gw{count}",
            "workercount": count,
            "testrunuid": os.environ.get("PYTEST_XDIST_TESTRUNUID", ""),
            "mainargv": sys.argv,
        }

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        messages = self._messages
        if not (
            messages.workers() or ((self.is_worker or self.wanted.workers) and controller.is_needed(config))
        ):
            return
        self.has_controller = True
        dist = (self.wanted.dist or "load") if self.wanted.each is None else "each"
        messages.write(f"{self._name}.{files.REQUEST}", {"input": self._input(), "dist": dist})
        while not messages.has(answer := f"{self._name}.{files.ANSWER}"):  # within the start's time-out
            if messages.has(files.GONE):
                raise pytest.UsageError(
                    "xdist's controller has ended early. The result named (pytest controller) has the cause."
                )
            time.sleep(files.POLL_SECONDS)
        given, changes = messages.read(answer)
        self._inherit(changes)
        self._pose(config, given)

    def _inherit(self, changes: dict[str, str | None]) -> None:
        """Take the controller's variables. A process that has read one of them too early starts again."""
        native = native_variables(dict.fromkeys(changes, ""))
        too_late = sorted(name for name in changes if name in self._variables_read or name in native)
        if too_late and not self._inherits_early:
            self._channel.send(NeedsColdStart(f"sets {too_late[0]} in xdist's controller"))
            Real.exit(1)
        current = current_variables()
        untouched = (name for name in changes if current.get(name) == self._variables.get(name))
        _change_variables({name: changes[name] for name in untouched})

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if self.is_worker and not self.has_controller:
            config, given = session.config, self._input()
            controller.node_hook(config, "pytest_configure_node", node=controller.Node(config, given))
            self._pose(config, given)

    @staticmethod
    def _pose(config: pytest.Config, given: dict[str, Any]) -> None:
        vars(config).update(workerinput=given, workeroutput={})
        if coverage := config.pluginmanager.getplugin("_cov"):  # accelci gathers its data
            coverage._is_worker = lambda session: False

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self.has_controller:
            self._ran.append(nodeid)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None, None, None]:
        output = getattr(session.config, "workeroutput", {})
        output.update(
            exitstatus=int(exitstatus), shouldfail=session.shouldfail, shouldstop=session.shouldstop
        )
        yield
        if self.has_controller:
            collected = [item.nodeid for item in session.items]
            said = {"output": output, "ran": self._ran, "collected": collected}
            self._messages.write(f"{self._name}.{files.OUTPUT}", said)
