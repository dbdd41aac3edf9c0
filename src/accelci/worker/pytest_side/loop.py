"""Runs one test after another on a rank, as the supervisor names them, and reports on each."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pytest

from accelci.worker import protocol, runtime
from accelci.worker.channel import Channel
from accelci.worker.codec import ProtocolError
from accelci.worker.failure_kinds import FailureKind
from accelci.worker.pytest_side import compat, third_party
from accelci.worker.pytest_side.argv import OwnArgv
from accelci.worker.pytest_side.clean_end import Garbage
from accelci.worker.pytest_side.reports import describe_failure, describe_report
from accelci.worker.pytest_side.settings import Settings
from accelci.worker.pytest_side.teardown import Teardown
from accelci.worker.started_devices import Devices, late_error
from accelci.worker.unpatched import print_error

_MAX_UNSENT_REPORTS = 100


class _Running:
    """The test that a rank is running, and what is yet to be said about it."""

    def __init__(self, name: str, item: pytest.Item) -> None:
        self.name = name
        self.item = item
        self.has_failed = self.asked_for_next = False  # an xfail has failed too
        self.following: pytest.Item | None = None
        self.unsent: list[protocol.Report] = []

    def take_reports(self) -> list[protocol.Report]:
        reports, self.unsent = self.unsent, []
        return reports


class TestLoop:
    """The plugin that takes the place of pytest's own loop. It owns the running test and the counts."""

    def __init__(self, channel: Channel, shared_root: Path, rank: int) -> None:
        self._channel = channel
        self._shared_root = shared_root
        self._rank = rank
        self._running: _Running | None = None
        self._last_name = ""
        self._tests_run = self._failed_reports = 0

    def run(
        self,
        session: pytest.Session,
        items: dict[str, pytest.Item],
        task: protocol.RunPytest,
        serialise: bool,
        import_errors: int,
        successors: Mapping[int, object],
    ) -> None:
        self._items, self._serialise = items, serialise
        self._devices, self._settings = Devices(task.stack), Settings()
        self._garbage = Garbage(self._devices)
        self._group = runtime.default_group() if task.join_group else None
        self._teardown = Teardown(session, successors)
        self._argv = OwnArgv(session.config, task)
        compat.choose_next_item_late(self._choose_next_item)
        while isinstance(order := self._channel.receive(), protocol.RunTest):
            self._run_test(order)
        self._group = None  # a reference would keep its threads alive at exit
        if order is None:
            return
        if not isinstance(order, protocol.EndSession):
            raise ProtocolError(f"expected RunTest or EndSession, got {order!r}")
        self._report_teardown(self._teardown.after_test(None))
        if not order.has_failures:
            # Hooks then see the status that they would after xfails, so any other is their own doing.
            session.testsfailed = max(0, session.testsfailed - self._failed_reports - import_errors)
        self._channel.send(protocol.FixturesEnded())

    def _run_test(self, order: protocol.RunTest) -> None:
        item = self._items[order.test]
        for name, passed in order.dependencies:
            if name in self._items:
                third_party.record_dependency(self._items[name], passed)
        running = self._running = _Running(order.test, item)
        self._report_teardown(self._teardown.before_test(item))
        self._argv.name_only(item)
        self._last_name = order.test
        self._tests_run += 1
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            stop_reason = str(item.session.shouldfail or item.session.shouldstop or "")
        except pytest.exit.Exception as request:
            stop_reason = f"pytest.exit: {request.msg}"
            running.unsent.append(protocol.Report(protocol.ReportOutcome.SKIPPED, "call", stop_reason))
        self._report_teardown(self._teardown.after_test(self._ask_for_next(running)))
        self._save_coverage(item.config)
        compat.forget_passed(item)
        third_party.forget_failures(item)
        regrouped = self._group is not None and runtime.default_group() is not self._group
        unfit = not self._leave_devices_clean(running) or regrouped or bool(stop_reason)
        ended = protocol.TestEnded(
            running.name, running.take_reports(), unfit, stop_reason, runtime.group_counts()
        )
        ended.has_threads, ended.changed = threading.active_count() > 1, self._settings.changed()
        ended.open_scope = self._teardown.open_scope
        self._running = None
        self._channel.send(ended)

    def _leave_devices_clean(self, running: _Running) -> bool:
        """Wait for the test's work on the devices, and free its garbage. Returns whether they are usable."""
        if self._devices.any_started:
            self._channel.send(protocol.Synchronising(running.name, running.take_reports()))
            try:
                self._devices.synchronise()
            except Exception as error:
                # After a device-side assert, every later call in the process fails too.
                if not running.has_failed:
                    failure = late_error(error, "the test had returned")
                    running.unsent.append(
                        protocol.Report(protocol.ReportOutcome.FAILED, "teardown", error=failure)
                    )
                return False
        following = running.following
        self._garbage.release(
            wide_fixture_ended=following is not None and following.parent is not running.item.parent
        )
        return True

    def _choose_next_item(self, item: pytest.Item, proposed: pytest.Item | None) -> pytest.Item | None:
        """Ask the supervisor for the next test.

        pytest wants it before the current one starts, but the scheduler can name it only at teardown.
        """
        running = self._running
        if running and item is running.item and self._channel.is_open:
            return self._ask_for_next(running)
        return proposed  # a pytest that the test has started, or a plugin's fork

    def _ask_for_next(self, running: _Running) -> pytest.Item | None:
        if not running.asked_for_next:
            running.asked_for_next = True
            self._channel.send(protocol.BodyEnded(running.name, running.take_reports()))
            answer = self._channel.expect(protocol.NextTest)
            running.following = self._items[answer.test] if answer and answer.test else None
        return running.following

    def _report_teardown(self, failures: Iterable[pytest.TestReport]) -> None:
        for report in failures:
            error = describe_failure(report, FailureKind.SHARED_TEARDOWN)
            self._channel.send(protocol.TeardownFailed(self._last_name, error))

    @staticmethod
    def _save_coverage(config: pytest.Config) -> None:
        """Save after each test, since the process may be killed during a later one."""
        if coverage := third_party.coverage_plugin(config):
            try:
                third_party.save_coverage(coverage)
            except Exception as error:
                # A wider fixture has patched what it needs. The session's end saves too.
                print_error(f"accelci: coverage was not saved after this test: {error!r}")

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (running := self._running) is None:
            return  # a hook's own report. If it failed, the exit status says so.
        self._failed_reports += report.failed and not hasattr(report, "wasxfail")  # as pytest counts
        running.has_failed |= report.failed or (report.skipped and hasattr(report, "wasxfail"))
        kind = FailureKind.SETUP if report.when == "setup" else FailureKind.ERROR
        kind = FailureKind.SHARED_TEARDOWN if self._teardown.is_of_wide_fixture(report) else kind
        running.unsent.append(describe_report(report, running.item, kind, self._serialise))
        if not report.passed or len(running.unsent) >= _MAX_UNSENT_REPORTS:
            self._channel.send(protocol.Reports(running.name, running.take_reports()))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._teardown.note_fixture_ended(fixturedef)

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> None:
        self._teardown.note_fixture(fixturedef)

    def shared_directory(self) -> Path:
        """Return an empty folder that all ranks of the running test share."""
        current = self._shared_root / str(self._tests_run)
        current.mkdir(parents=True, exist_ok=True)
        if self._rank == 0:  # every rank has finished the earlier tests
            for earlier in set(self._shared_root.iterdir()) - {current}:
                shutil.rmtree(earlier, ignore_errors=True)
        return current
