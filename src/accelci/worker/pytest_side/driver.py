"""One rank's pytest session: it collects, then runs the tests that the supervisor names."""

from __future__ import annotations

import contextlib
import hashlib
import os
import resource
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from accelci.worker import protocol, runtime, uncaught
from accelci.worker.changed_paths import log_changes
from accelci.worker.channel import Channel
from accelci.worker.emulation import gaps
from accelci.worker.pytest_side import compat, listing, third_party
from accelci.worker.pytest_side.conftest_reports import ConftestReports
from accelci.worker.pytest_side.debugging import Debugging
from accelci.worker.pytest_side.loop import TestLoop
from accelci.worker.pytest_side.narrowing import Narrowing
from accelci.worker.pytest_side.options import run_pytest
from accelci.worker.pytest_side.plugin import PLACE, Place
from accelci.worker.pytest_side.reports import LACKED, describe_collection
from accelci.worker.pytest_side.temp_folders import TempFolders
from accelci.worker.pytest_side.xdist import StandIn
from accelci.worker.registry import RANK_VARIABLES
from accelci.worker.unpatched import Real, print_error
from accelci.worker.variables import noting_variables

# Options of plugins that write one file for a whole run. The replay writes those.
_REPORT_FILES = ("xmlpath", "htmlpath", "report_log", "json_report")
_MAX_WARNINGS = 1000


def run(task: protocol.RunPytest, channel: Channel) -> int:
    variable = "PYTEST_XDIST_WORKER" if task.as_worker else "RANK"
    rank = int(os.environ[variable].removeprefix("gw")) if task.in_gang else 0
    options: dict[str, object] = {
        "capture": "no",  # the supervisor captures: within bounds, and even if we crash
        "basetemp": f"{task.scratch}/tmp-{rank}",
        "cacheclear": False,
        "color": "no",  # or it would be part of the failures' text
    }
    if not task.has_terminal:
        options["usepdb"] = False  # the failure says more than a debugger that cannot open
    os.environ["COVERAGE_FILE"] = f"{task.coverage}/{os.urandom(8).hex()}"
    Path(task.coverage).mkdir(exist_ok=True)
    driver = Driver(task, channel, rank)
    readers = (driver.xdist, TempFolders(task, driver.xdist, rank), driver.conftest_reports)
    plugins = [*readers, driver.narrowing, driver, *[Debugging(task.scratch)] * task.has_terminal]
    return run_pytest(task.args, task.scratch, options, plugins, [each.read_options for each in readers])


class Driver:
    """The plugin that sets up a rank's session and reports its collection. `TestLoop` runs the tests."""

    def __init__(self, task: protocol.RunPytest, channel: Channel, rank: int) -> None:
        self._variables: set[str] = set()
        self.xdist = StandIn(task, channel, self._variables)
        self.narrowing = Narrowing(task.only)
        self.conftest_reports = ConftestReports()
        self._task = task
        self._channel = channel
        self._rank = rank
        self._logs_changes = False
        self._size = task.devices if task.in_gang else 1
        is_ranked = task.in_gang and not task.as_worker
        self._local_rank = int(os.environ["LOCAL_RANK"]) if is_ranked else rank
        self._local_size = int(os.environ["LOCAL_WORLD_SIZE"]) if is_ranked else self._size
        self._loop = TestLoop(channel, Path(task.scratch, "shared"), rank)
        self._warnings: set[str] = set()
        self._problems: list[protocol.CollectionProblem] = []
        self._noting = contextlib.ExitStack()
        self._own_variables: set[str] = set()
        self._children = resource.getrusage(resource.RUSAGE_CHILDREN)

    def pytest_addoption(self) -> None:
        """Note look-ups from here on: after accelci's own, and before any of the user's plugins is loaded."""
        self._noting.enter_context(noting_variables(self._note_variable))

    def _note_variable(self, name: str) -> None:
        self._variables.add(name)
        if RANK_VARIABLES.fullmatch(name) and compat.is_importing_tests():
            self._own_variables.add(name)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self._config, task = config, self._task
        config.stash[PLACE] = Place(
            lambda: task.stack,
            task.in_gang,
            self._loop.shared_directory,
            self._rank,
            self._size,
            self._local_rank,
        )
        third_party.share_seed(config.option, task.seed)
        self._options = options = listing.describe_options(config)
        options.root = str(config.rootpath)
        # The supervisor acts on these, since it sees the results of every process.
        options.maxfail, config.option.maxfail = config.option.maxfail or 0, 0
        options.each, options.workers, options.dist = self.xdist.wanted
        if options.fail_on_flaky:
            config.option.fail_on_flaky = False
        for name in _REPORT_FILES:
            if getattr(config.option, name, None):
                options.writes_reports = True
                setattr(config.option, name, None)
        if coverage := third_party.coverage_plugin(config):
            options.writes_reports = True
            coverage.options.cov_report, coverage.options.cov_fail_under = {}, None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # Plugins need the reporter to exist, but its lines are not the tests' output.
        compat.silence_terminal(self._config)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        before = len(gaps.met)
        outcome = yield
        if gaps.met[before:] and not outcome.excinfo:
            vars(outcome.get_result())[LACKED] = gaps.met[before:]

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> None:
        """Log changed paths from the first wide fixture on. The log slows every test down a little."""
        is_pytests = fixturedef.argname in ("tmp_path_factory", "pytestconfig")
        if not self._logs_changes and fixturedef.scope != "function" and not is_pytests:
            self._logs_changes = True
            log_changes(self._task.scratch)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._problems.append(describe_collection(report))

    def pytest_internalerror(self, excrepr: object, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if uncaught.is_ours(excinfo.value):
            uncaught.report_crash(excinfo.value, self._channel)
        print_error(str(excrepr))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        print_error(excinfo.exconly())

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        """Log each warning once, since no rank prints pytest's summary of them."""
        found = warning_message
        text = f"{found.filename}:{found.lineno}: {found.category.__name__}: {found.message}"
        if text not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(text)
            print_error(text)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._noting.close()
        items = {} if self._config.option.collectonly else listing.by_name(session.items)
        collection = self._describe_collection(items)
        try:
            self._join_group()
        except runtime.HostFault as fault:
            self._channel.send(protocol.DeviceFault(fault.step, str(fault)))
            return True
        self._channel.send(collection)
        self._switch_off_plugins()
        self._config.pluginmanager.register(self._loop)
        import_errors = sum(problem.error is not None for problem in self._problems)
        serialise = self._task.serialise_reports or self._options.writes_reports or self.xdist.has_controller
        self._loop.run(
            session, items, self._task, serialise, import_errors, self.narrowing.successors(session.items)
        )
        return True

    def _join_group(self) -> None:
        task = self._task
        if task.join_group:
            runtime.check_count(task.stack, self._local_size)
            runtime.bind(task.stack, self._local_rank)
            runtime.join_group(
                task.stack,
                f"{task.scratch}/store",
                self._rank,
                self._size,
                task.group_timeout,
                task.has_collectives,
            )

    def _describe_collection(self, items: dict[str, pytest.Item]) -> protocol.Collection:
        described = listing.describe_items(items)
        digest = hashlib.sha256(ascii([list(vars(item).values()) for item in described]).encode()).hexdigest()
        cache = getattr(self._config, "cache", None)
        self._options.has_last_failed = bool(cache and cache.get("cache/lastfailed", {}))
        self._options.reports_need_conftest = self.conftest_reports.are_needed
        return protocol.Collection(
            digest=digest,
            items=None if digest in self._task.known_digests else described,
            options=self._options,
            problems=tuple(self._problems),
            variables=tuple(sorted(self._variables)),
            own_variables=tuple(sorted(self._own_variables)),
            ran_children=resource.getrusage(resource.RUSAGE_CHILDREN) != self._children,
            pid=Real.getpid(),
            inert_files=self.narrowing.inert_files(self._config, any(item.order_keys for item in described)),
        )

    def _switch_off_plugins(self) -> None:
        names = ["lfplugin", "nfplugin", "stepwiseplugin"]  # only the replay may write pytest's cache
        if self._task.in_gang:
            third_party.stop_reruns(self._config)  # one rank must not run a test again alone
        if self._task.join_group:
            names.append("pytest_forked")  # a fork cannot use the group, so such a test gets a fresh gang
        for name in filter(self._config.pluginmanager.has_plugin, names):
            self._config.pluginmanager.unregister(name=name)
