"""Merged results, in the form that `worker.replay` hands to pytest's reporting plugins."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO

from accelci.events import CaseFinished, Event, Printed
from accelci.execution.diagnosis.phases import ExitTracker
from accelci.execution.diagnosis.tracking import GangEvent
from accelci.execution.dispatcher import Dispatcher
from accelci.execution.gangs.gang import Gang
from accelci.execution.gangs.launcher import GangSpec, Launcher
from accelci.execution.model.work import SuiteRun
from accelci.execution.suites.watching import attempt_of, listen, outcome_of, with_printed_causes
from accelci.execution.waiting import now
from accelci.report.text import failure_text
from accelci.results import FAILING, RAN, Attempt, Outcome
from accelci.worker import controller_files
from accelci.worker.codec import Encoder
from accelci.worker.protocol import MergedResult, WriteReports

_POLL_SECONDS = 0.05


def merged_result(event: CaseFinished) -> MergedResult | None:
    case = event.case
    if case.outcome is Outcome.CANCELLED:
        return None
    failed = case.outcome in FAILING or case.outcome is Outcome.INFRASTRUCTURE
    passed = case.outcome in (Outcome.PASSED, Outcome.FLAKY)
    output = case.attempts[-1].output if case.attempts else ()
    return MergedResult(
        name=case.name,
        outcome="failed" if failed else "passed" if passed else "skipped",
        text=failure_text(case) if failed else case.reason,
        duration=case.duration if case.outcome in RAN else 0.0,
        reports=() if case.known_failure or case.is_not_emulated else event.reports,
        names_ranks=any(failure.ranks for failure in case.failures),
        sections=tuple((f"Captured stdout rank {part.rank}", part.text) for part in output),
    )


class Spool:
    """Keeps one pytest suite's results on disk until its replay. It owns that file.

    If the suite asks for pytest-xdist's controller, the replay's process starts then, and is that too.
    """

    def __init__(self, suite: SuiteRun, directory: Path) -> None:
        self._suite = suite
        self._title = f"{suite.name}: pytest's reports"
        self._file: IO[bytes] = (directory / f"spool-{suite.name}").open("wb")
        self._encoder = Encoder(exact=False)
        self._count = 0
        self._has_failures = False
        self._messages = controller_files.ControllerFiles(directory / f"pytest-{suite.name}")
        self._controller: asyncio.Task[tuple[Attempt, str] | None] | None = None
        self._is_complete = asyncio.Event()

    def __call__(self, event: Event) -> None:
        if not isinstance(event, CaseFinished) or event.case.suite != self._suite.name or self._file.closed:
            return
        if result := merged_result(event):
            self._file.write(self._encoder.encode(result))
            self._count += 1
            self._has_failures |= event.case.outcome in FAILING

    @asynccontextmanager
    async def offering_controller(self, dispatcher: Dispatcher, launcher: Launcher) -> AsyncIterator[None]:
        """Start a controller if a process asks for one within the block, which must include `replay`."""
        task = self._controller = asyncio.create_task(self._control(dispatcher, launcher))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _control(self, dispatcher: Dispatcher, launcher: Launcher) -> tuple[Attempt, str] | None:
        while not self._messages.workers():
            if self._is_complete.is_set():
                return None
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._is_complete.wait(), _POLL_SECONDS)
        try:
            return await self._write_reports([], dispatcher, launcher, controls=True)
        finally:
            self._messages.write(controller_files.GONE, True)

    async def _await_last_result(self, gang: Gang) -> tuple[int, GangEvent] | None:
        """Tell the controller when the spool is complete. Returns any event that ends it before that."""
        while not self._is_complete.is_set():
            if received := await gang.receive(now() + _POLL_SECONDS):
                return received
        self._messages.write(controller_files.FINISH, self._count)
        return None

    async def replay(self, dispatcher: Dispatcher, launcher: Launcher) -> None:
        """Give --junitxml, --cov and --lf one writer, which has seen every rank's results."""
        self._file.close()
        suite, options = self._suite, dispatcher.options_of(self._suite)
        self._is_complete.set()
        if controlled := self._controller and await self._controller:
            if controlled[0].failures:
                dispatcher.phase_failed(suite, "(pytest controller)", controlled[0])
            else:
                dispatcher.announce(Printed(self._title, controlled[1]))
            return
        if not (options.writes_reports or options.has_last_failed or self._has_failures):
            return
        attempt = None
        if not options.reports_need_conftest:  # which may take seconds to import
            attempt, printed = await self._write_reports(["--noconftest"], dispatcher, launcher)
        if attempt is None or attempt.failures:  # the arguments may use an option that it defines
            attempt, printed = await self._write_reports([], dispatcher, launcher)
        # Without reports to write, it only refreshes the cache for --lf. The ranks ran the same hooks.
        if options.writes_reports and attempt.failures:
            dispatcher.phase_failed(suite, "(pytest reports)", attempt)
        elif options.writes_reports:
            dispatcher.announce(Printed(self._title, printed))

    async def _write_reports(
        self, options: list[str], dispatcher: Dispatcher, launcher: Launcher, controls: bool = False
    ) -> tuple[Attempt, str]:
        """Run pytest on the spool. Returns how that went, and what it printed."""
        suite = self._suite
        cold = controls or dispatcher.starts_cold(suite)  # a controller starts before that is known
        async with launcher.gang(GangSpec(suite.name, self._title, suite.config, cold=cold), None) as gang:
            printed = bytearray()
            gang.logs[0].echo = printed.extend
            coverage = str(launcher.coverage_directory(suite.name))
            gang.send(
                WriteReports(
                    [*options, *suite.arguments],
                    str(gang.scratch),
                    coverage,
                    self._file.name,
                    self._count,
                    controls=str(self._messages.folder.parent) if controls else "",
                )
            )
            early = await self._await_last_result(gang) if controls else None
            tracker = ExitTracker(1, False, now(), max(suite.config.timeout, launcher.timeout))
            if early:
                tracker.note(*early, now())
            await listen(gang, tracker)
            merged = await outcome_of(gang, tracker, launcher.workspace)
            attempt = with_printed_causes(attempt_of(merged, gang, None, tracker.start, dispatcher.job_start))
        return attempt, printed.decode(errors="replace")
