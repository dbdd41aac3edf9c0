"""Plain `pytest`: marked tests go through the engine, and their results come back as pytest's own reports."""

import itertools
import signal
from pathlib import Path

import pytest

from accelci import backends
from accelci.backends.cpu import usable_cores
from accelci.config.model import MAX_DEVICES
from accelci.errors import AccelciError, ExitCode, UsageError
from accelci.events import (
    CaseFinished,
    Event,
    FailureExplained,
    FaultFound,
    RanksPrinted,
    TerminalLent,
    WaitingForDevices,
)
from accelci.execution.executor import Executor
from accelci.execution.gangs.zygotes import Zygotes
from accelci.execution.model.request import Request
from accelci.execution.outcomes import outputs
from accelci.execution.scheduling.order import DeclaredOrder
from accelci.execution.suites.replays import merged_result
from accelci.execution.supervisor import Supervisor
from accelci.host.scratch import scratch_folder
from accelci.pytest_plugin.head_start import HeadStart
from accelci.results import Fault, Outcome
from accelci.worker.protocol import Item
from accelci.worker.pytest_side import compat, listing, third_party
from accelci.worker.pytest_side.replay import adopt_coverage, replay


def run_session(session: pytest.Session, head_start: HeadStart) -> None:
    """Run the marked tests on gangs, and the others in this process."""
    items = listing.by_name(session.items)
    described = listing.describe_items(items)
    dependencies = _Dependencies({each.name: items[each.name] for each in described if each.is_dependency})
    session.config.pluginmanager.register(dependencies)
    if session.config.option.basetemp:
        compat.make_base_temp(session.config)  # now, or it would clear the ranks' folders later
    unmarked = [each.name for each in described if not each.nproc]
    successors = dict(itertools.pairwise(unmarked))
    faults: list[Fault] = []
    try:
        request, zygotes = head_start.take()
        if backends.is_virtual(request.backend):
            most = request.limit if request.emulated else MAX_DEVICES  # the emulator is on, with its count
            request.limit = min(most, max(usable_cores(), *(each.nproc for each in described)))
        request.timings = outputs.cached_timings(request.workspace)
        unused = [zygotes]
        for is_marked, batch in itertools.groupby(_running_order(described), key=lambda each: each.nproc > 0):
            _stop_if_asked(session, faults)
            if is_marked:
                faults += _run_marked(
                    session, request, unused.pop() if unused else None, list(batch), dependencies
                )
                continue
            for each in batch:
                _stop_if_asked(session, faults)
                following = items.get(successors.get(each.name, ""))
                session.config.hook.pytest_runtest_protocol(item=items[each.name], nextitem=following)
    except UsageError as error:
        pytest.exit(f"accelci: {error}", pytest.ExitCode.USAGE_ERROR)
    except AccelciError as error:
        pytest.exit(f"accelci: {error}", error.exit_code)
    _exit_for(faults)
    _stop_if_asked(session, faults)


def _exit_for(faults: list[Fault]) -> None:
    if faults:
        texts = (f"accelci: {fault.cause} {fault.fix}\n{fault.detail}".rstrip() for fault in faults)
        pytest.exit("\n".join(dict.fromkeys(texts)), ExitCode.INFRASTRUCTURE)


def _running_order(items: list[Item]) -> list[Item]:
    """Put marked tests first, before this process takes a device, unless they are ordered with others."""
    order = DeclaredOrder()
    for item in items:
        order.add(item)
    with_unmarked = {order.chain_of(item) for item in items if not item.nproc} - {""}
    return sorted(items, key=lambda item: not item.nproc or order.chain_of(item) in with_unmarked)


def _stop_if_asked(session: pytest.Session, faults: list[Fault]) -> None:
    if session.shouldfail or session.shouldstop:
        _exit_for(faults)
    if session.shouldfail:
        raise session.Failed(session.shouldfail)
    if session.shouldstop:
        raise session.Interrupted(session.shouldstop)


class _Dependencies:
    """A plugin that carries pytest-dependency's results between this process and the gangs."""

    def __init__(self, items: dict[str, pytest.Item]) -> None:
        self.passed: dict[str, bool] = {}
        self._items = items

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (name := report.nodeid) in self._items:
            self.passed[name] = report.passed and (report.when == "setup" or self.passed.get(name, False))
            if report.when == "teardown":
                third_party.record_dependency(self._items[name], self.passed[name])


def _run_marked(
    session: pytest.Session,
    request: Request,
    zygotes: Zygotes | None,
    items: list[Item],
    dependencies: _Dependencies,
) -> list[Fault]:
    """Return the host's faults that have cost some of these tests, if the other tests can go on."""
    with scratch_folder() as logs:
        supervisor = _PytestSupervisor(request, session, items, dict(dependencies.passed), logs)
        result = supervisor.run(zygotes)
    outputs.remember_timings(result, request.workspace)
    if supervisor.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if supervisor.signal:
        pytest.exit(f"accelci: got {signal.Signals(supervisor.signal).name}", 128 + supervisor.signal)
    faults = [fault for fault in result.faults if fault.fatal]
    if result.unaccounted_suites():
        _exit_for(faults)
        pytest.exit("accelci: the results do not add up to the collected tests.", ExitCode.INFRASTRUCTURE)
    return faults


class _PytestSupervisor(Supervisor):
    """A supervisor that runs tests which pytest has collected, and hands their results to its hooks."""

    def __init__(
        self,
        request: Request,
        session: pytest.Session,
        items: list[Item],
        dependencies: dict[str, bool],
        logs: Path,
    ) -> None:
        self._session = session
        compat.release_standard_input(session.config)  # so that a rank's debugger finds the terminal
        super().__init__(request, self._listen, logs, lambda result: None)
        self._items = items
        self._dependencies = dependencies
        (self._suite,) = request.suites

    def _streams_output(self) -> bool:
        return self._session.config.getoption("capture", "no") in ("no", "tee-sys")

    async def work(self, executor: Executor) -> None:
        config, dispatcher = self._session.config, executor.dispatcher
        dispatcher.start()
        dispatcher.adopt_collection(
            self._suite, self._items, listing.describe_options(config), self._dependencies
        )
        await executor.run()
        adopt_coverage(config, executor.launcher.coverage_directory(self._suite.name))

    def _listen(self, event: Event) -> None:
        session = self._session
        reporter = session.config.pluginmanager.getplugin("terminalreporter")
        match event:
            case CaseFinished() if result := merged_result(event):
                if event.case.outcome is Outcome.INFRASTRUCTURE and not event.case.attempts:
                    result.outcome, result.text = "skipped", event.case.reason  # the session still fails
                replay(session.config, result)
                if reporter and event.case.is_not_emulated:
                    reporter.write_line(f"accelci: {event.case.name} did not run: {event.case.reason}")
                if self._dispatcher and (reason := session.shouldfail or session.shouldstop):
                    self._dispatcher.stop_suite(self._suite, str(reason))
            case FaultFound(fault) if reporter and not fault.fatal:
                reporter.write_line(f"accelci: {fault.cause}")
            case FailureExplained(case) if reporter:
                reporter.write_line(f"accelci: {case.name} {case.reason}")
            case RanksPrinted(text) if reporter:
                compat.write_lines(reporter, text)
            case TerminalLent() if reporter:
                compat.write_lines(reporter, "")
            case WaitingForDevices(text) if reporter:
                reporter.write_line(f"accelci: waiting {text}")
