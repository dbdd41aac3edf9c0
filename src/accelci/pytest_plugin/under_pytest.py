"""Plain `pytest`: marked tests go through the engine, and their results come back as pytest's own reports."""

import signal
import tempfile
from pathlib import Path

import msgspec
import pytest

from accelci.config.model import MAX_DEVICES
from accelci.errors import AccelciError, ExitCode, UsageError
from accelci.events import CaseFinished, Event, FaultFound, WaitingForDevices
from accelci.execution.dispatcher import Dispatcher
from accelci.execution.model.messages import Collected, Item
from accelci.execution.model.request import Request
from accelci.execution.model.work import GangKind, Role
from accelci.execution.outcomes import outputs
from accelci.execution.suites.replays import replay_of
from accelci.execution.suites.session import Services
from accelci.execution.supervisor import Supervisor
from accelci.pytest_plugin.head_start import HeadStart
from accelci.worker.pytest_side.listing import by_name, describe_item
from accelci.worker.pytest_side.plugin import width_of
from accelci.worker.pytest_side.replay import adopt_coverage, replay


def run_session(session: pytest.Session, head_start: HeadStart | None) -> None:
    """Marked tests go first, while this process has not yet taken a device for the others."""
    try:
        _run_marked(session, head_start or HeadStart(session.config.invocation_params))
    except UsageError as error:
        pytest.exit(f"accelci: {error}", pytest.ExitCode.USAGE_ERROR)
    except AccelciError as error:
        pytest.exit(f"accelci: {error}", error.exit_code)
    unmarked = [item for item in session.items if not width_of(item)]
    for item, following in zip(unmarked, [*unmarked[1:], None], strict=False):
        _stop_if_asked(session)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
    _stop_if_asked(session)


def _stop_if_asked(session: pytest.Session) -> None:
    if session.shouldfail:
        raise session.Failed(session.shouldfail)
    if session.shouldstop:
        raise session.Interrupted(session.shouldstop)


def _run_marked(session: pytest.Session, head_start: HeadStart) -> None:
    listed = [describe_item(name, item) for name, item in by_name(session.items).items() if width_of(item)]
    items = msgspec.convert(listed, list[Item])
    request, zygotes = head_start.take()
    if request.backend.stack.name == "cpu":
        request.limit = min(MAX_DEVICES, max(request.limit, *(item.nproc for item in items)))
    request.timings = outputs.cached_timings(request.workspace)
    with tempfile.TemporaryDirectory(prefix="accelci-") as logs:
        supervisor = _PytestSupervisor(request, session, items, Path(logs))
        result = supervisor.run(zygotes)
    outputs.remember_timings(result, request.workspace)
    if supervisor.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if supervisor.signal:
        pytest.exit(f"accelci: got {signal.Signals(supervisor.signal).name}", 128 + supervisor.signal)
    for fault in result.faults:
        if fault.fatal:
            pytest.exit(f"accelci: {fault.cause} {fault.fix}", ExitCode.INFRASTRUCTURE)


class _PytestSupervisor(Supervisor):
    def __init__(self, request: Request, session: pytest.Session, items: list[Item], logs: Path) -> None:
        super().__init__(request, self._listen, logs, lambda result: None)
        self._session = session
        self._items = items

    async def work(self, engine: Dispatcher, services: Services) -> None:
        (assignment,) = self.request.assignments
        catalog = engine.catalog_for(assignment)
        catalog.absorb(
            GangKind(assignment, Role.COLLECT_ONLY, self.request.limit), Collected("", self._items)
        )
        await engine.run()
        adopt_coverage(self._session.config, services.launcher.coverage_directory(assignment.name))

    def _listen(self, event: Event) -> None:
        session = self._session
        reporter = session.config.pluginmanager.getplugin("terminalreporter")
        match event:
            case CaseFinished() if result := replay_of(event):
                replay(session.config, result)
                if reason := session.shouldfail or session.shouldstop:
                    self.request.assignments[0].stopped = str(reason)
            case FaultFound(fault) if reporter and not fault.fatal:
                reporter.write_line(f"accelci: {fault.cause}")
            case WaitingForDevices(text) if reporter:
                reporter.write_line(f"accelci: waiting {text}")
