"""One rank's pytest: collects, then runs the tests that the supervisor names, in step with its peers.

Per test, the rank hears `run`, says `Asking` when the body is over, hears `next` (so that it knows which
fixtures to keep), and says `Done`.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import warnings
from pathlib import Path
from typing import Any

import pytest
from _pytest import runner

from accelci.worker import runtime
from accelci.worker.channel import Channel, Json
from accelci.worker.pytest_side import xdist_each
from accelci.worker.pytest_side.listing import by_name, describe_item
from accelci.worker.pytest_side.plugin import PLACE, Place, mentions_marker
from accelci.worker.pytest_side.pytest_options import EACH, run_pytest
from accelci.worker.pytest_side.reports import describe_collection, describe_report
from accelci.worker.registry import Stack

# Options of plugins that write one file for a whole run. The replay writes those.
_REPORT_FILES = ("xmlpath", "htmlpath", "report_log", "json_report")
_MAX_WARNINGS = 1000


def run(task: Json, channel: Channel) -> int:
    variable = "PYTEST_XDIST_WORKER" if task["as_worker"] else "RANK"
    rank = int(os.environ[variable].removeprefix("gw")) if task["in_gang"] else 0
    options: dict[str, object] = {
        "capture": "no",  # the supervisor captures: within bounds, and even if we crash
        "basetemp": f"{task['scratch']}/tmp-{rank}",
        "cacheclear": False,
        "color": "no",  # or it would be part of the failures' text
        "usepdb": False,
        "trace": False,
    }
    os.environ["COVERAGE_FILE"] = f"{task['coverage']}/{os.urandom(8).hex()}"
    Path(task["coverage"]).mkdir(exist_ok=True)
    driver = Driver(task, channel, rank)
    status = run_pytest(task, options, driver)
    return 0 if driver.expected_status(status) else status


class Driver:
    def __init__(self, task: Json, channel: Channel, rank: int) -> None:
        self._task = task
        self._channel = channel
        self._rank = rank
        self._size = task["devices"] if task["in_gang"] else 1
        self._group: object = None
        self._warnings: set[str] = set()
        self._stack = Stack(*task["stack"])
        self._items: dict[str, pytest.Item] = {}
        self._problems: list[Json] = []
        self._files: set[Path] = set()
        self._reports: list[Json] = []
        self._replayed = bool(task["replayed"])
        self._any_failed = self._failed = self._asked = False
        self._maxfail = self._tests_run = 0

    def expected_status(self, status: int) -> bool:
        """Whether the supervisor already knows all that pytest's exit status says."""
        known = pytest.ExitCode.TESTS_FAILED if self._any_failed else pytest.ExitCode.OK
        return status in (known, pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self._config = config
        config.stash[PLACE] = Place(
            lambda: self._stack, self._task["in_gang"], self._shared_directory, self._rank, self._size
        )
        self._maxfail, config.option.maxfail = config.option.maxfail or 0, 0
        for name in _REPORT_FILES:
            if getattr(config.option, name, None):
                self._replayed = True
                setattr(config.option, name, None)
        if self._coverage():
            self._replayed = True
            options = config.pluginmanager.getplugin("_cov").options
            options.cov_report, options.cov_fail_under = {}, None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # Plugins need the reporter to exist, but its lines are not the tests' output.
        if reporter := self._config.pluginmanager.getplugin("terminalreporter"):
            reporter._tw._file = Path(os.devnull).open("w")  # noqa: SIM115

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if self._task["as_worker"]:
            xdist_each.pose_as_worker(self._config)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self._files.add(collector.path)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._any_failed |= report.failed
            self._problems.append(describe_collection(report))

    def pytest_internalerror(self, excrepr: object) -> None:
        os.write(2, f"{excrepr}\n".encode(errors="replace"))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        os.write(2, f"{excinfo.exconly()}\n".encode(errors="replace"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        try:
            self._take_device()
        except runtime.HostFault as fault:
            fault.report(self._channel)
            return True
        self._items = {} if self._config.option.collectonly else by_name(session.items)
        self._send_listing()
        self._dismiss_plugins()
        self._choose_next_item_late()
        while (order := self._channel.receive()) and order.get("run"):
            self._run(self._items[order["run"]])
        return True

    def _dismiss_plugins(self) -> None:
        names = ["lfplugin", "nfplugin", "stepwiseplugin"]  # only the replay may write pytest's cache
        if self._task["in_gang"]:
            names.append("rerunfailures")  # one rank must not run a test again alone
        if self._task["group"]:
            names.append("pytest_forked")  # a fork cannot use the group, so such a test gets a fresh gang
        for name in filter(self._config.pluginmanager.has_plugin, names):
            self._config.pluginmanager.unregister(name=name)

    def _take_device(self) -> None:
        if self._task["bind"]:
            runtime.check_count(self._stack, self._task["devices"])
            runtime.bind(self._stack, self._rank)
        if self._task["group"]:
            runtime.join_group(
                self._stack, self._task["store"], self._rank, self._size, self._task["group_timeout"]
            )
            self._group = runtime.default_group()

    def _send_listing(self) -> None:
        items = [describe_item(name, item) for name, item in self._items.items()]
        digest = hashlib.sha256(json.dumps(sorted(self._items)).encode()).hexdigest()
        cache = getattr(self._config, "cache", None)
        self._channel.send(
            "Collected",
            digest=digest,
            items=None if digest in self._task["known"] else items,
            problems=self._problems,
            maxfail=self._maxfail,
            each=self._config.stash[EACH],
            writes_reports=self._replayed,
            has_last_failed=bool(cache and cache.get("cache/lastfailed", {})),
            mentions_marker=self._task["scan"] and any(map(mentions_marker, self._files)),
        )

    def _choose_next_item_late(self) -> None:
        """pytest wants the next item up front, but only at teardown can the scheduler say what it is."""
        call_and_report, pid = runner.call_and_report, os.getpid()

        def with_next_item(item: pytest.Item, when: Any, log: bool = True, **keywords: Any) -> Any:
            # A plugin may run the test in a fork, which would take the answer with it.
            if when == "teardown" and item is self._item and os.getpid() == pid:
                keywords["nextitem"] = self._next_item()
            return call_and_report(item, when, log, **keywords)

        vars(runner)["call_and_report"] = with_next_item

    def _run(self, item: pytest.Item) -> None:
        self._item = item
        self._asked = self._failed = False
        self._tests_run += 1
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            stop_reason = str(item.session.shouldfail or item.session.shouldstop or "")
        except pytest.exit.Exception as request:
            stop_reason = f"pytest.exit: {request.msg}"
            self._reports.append({"outcome": "skipped", "when": "call", "reason": stop_reason})
        self._next_item()
        if coverage := self._coverage():
            coverage.save()  # we may be killed during a later test
        regrouped = self._group is not None and runtime.default_group() is not self._group
        poisoned = self._failed and runtime.context_is_poisoned(self._stack)
        self._send_reports("Done", spent=regrouped or poisoned or bool(stop_reason), stop_reason=stop_reason)
        self._forget(item)

    def _next_item(self) -> pytest.Item | None:
        if not self._asked:
            self._asked = True
            self._send_reports("Asking")
            self._next = self._items.get((self._channel.receive() or {}).get("next") or "")
        return self._next

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        """Each goes to the log once, since no rank prints pytest's summary of them."""
        found = warning_message
        text = f"{found.filename}:{found.lineno}: {found.category.__name__}: {found.message}\n"
        if text not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(text)
            os.write(2, text.encode(errors="replace"))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failed |= report.failed
        self._any_failed |= report.failed
        self._reports.append(describe_report(report, self._item, self._replayed))
        if not report.passed or len(self._reports) >= 100:
            self._send_reports("Reports")

    def _send_reports(self, kind: str, **fields: object) -> None:
        self._channel.send(kind, reports=self._reports, **fields)
        self._reports = []

    def _forget(self, item: pytest.Item) -> None:
        """Memory stays flat over thousands of tests."""
        item._report_sections.clear()
        if reporter := self._config.pluginmanager.getplugin("terminalreporter"):
            for passing in ("", "passed"):
                reporter.stats.pop(passing, None)

    def _shared_directory(self) -> Path:
        root = Path(self._task["scratch"], "shared")
        current = root / str(self._tests_run)
        current.mkdir(parents=True, exist_ok=True)
        if self._rank == 0:  # every rank has finished the earlier tests
            for earlier in set(root.iterdir()) - {current}:
                shutil.rmtree(earlier, ignore_errors=True)
        return current

    def _coverage(self) -> Any:
        controller = getattr(self._config.pluginmanager.getplugin("_cov"), "cov_controller", None)
        return controller and controller.cov
