"""Feeds merged results to a pytest that ran no test, so that its reporting plugins work as usual."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest

from accelci.worker.channel import Channel
from accelci.worker.codec import Decoder
from accelci.worker.controller_files import ControllerFiles
from accelci.worker.protocol import MergedResult, WriteReports
from accelci.worker.pytest_side import third_party
from accelci.worker.pytest_side.controller import Controller
from accelci.worker.pytest_side.options import run_pytest
from accelci.worker.unpatched import Real


def _made_up(result: MergedResult, properties: list[Any]) -> list[pytest.TestReport]:
    """Make reports for a result that no single rank gave: a merged failure, a crash or a hang."""
    name, text, outcome = result.name, result.text, result.outcome
    path, _, rest = name.partition("::")
    longrepr: Any = {"failed": text, "skipped": (path, 0, f"Skipped: {text}")}.get(outcome)
    location = (path, None, rest.replace("::", ".") or path)
    return [
        pytest.TestReport(name, location, {}, "passed", None, "setup"),
        pytest.TestReport(name, location, {}, outcome, longrepr, "call", duration=result.duration),
        pytest.TestReport(name, location, {}, "passed", None, "teardown", user_properties=properties),
    ]


def replay(config: pytest.Config, result: MergedResult) -> None:
    """Send one test's reports through pytest's hooks."""
    hook = config.hook
    reports = [
        hook.pytest_report_from_serializable(config=config, data=Real.parse_json(text)[0])
        for text in result.reports
    ]
    whole = reports and reports[-1].when == "teardown"
    if not whole or result.names_ranks or any(r.failed for r in reports) != (result.outcome == "failed"):
        reports = _made_up(result, reports[-1].user_properties if reports else [])
    place = {"nodeid": reports[0].nodeid, "location": tuple(reports[0].location)}
    hook.pytest_runtest_logstart(**place)
    for report in reports:
        report.location = place["location"]
        report.duration = min(report.duration, result.duration)  # a rank's own includes time in a debugger
        if isinstance(report.longrepr, list):  # a skip's tuple, after JSON
            report.longrepr = tuple(report.longrepr)
        report.sections = [*map(tuple, report.sections), *result.sections]
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(**place)


def adopt_coverage(config: pytest.Config, directory: Path) -> None:
    """Put the ranks' data where pytest-cov combines its own."""
    if not (coverage := third_party.coverage_plugin(config)):
        return
    controller = coverage.cov_controller
    destination = Path(controller.topdir, controller.cov.config.data_file)
    for data in directory.glob("*"):
        if not data.name.endswith("-journal"):
            destination.with_name(f"{destination.name}.{data.name}").write_bytes(data.read_bytes())


class _Replayer:
    """The plugin that replays a spool in place of collecting and running tests."""

    def __init__(self, task: WriteReports, controller: Controller | None) -> None:
        self._task = task
        self._controller = controller
        self.failures = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        session.testscollected = self._controller.serve() if self._controller else self._task.count
        # Failures last, or a pass at another width would make --lf forget them.
        for failed in (False, True):
            with Path(self._task.spool).open("rb") as spool:
                decoder = Decoder()
                for result in (message for line in spool for message in decoder.feed(line)):
                    if isinstance(result, MergedResult) and (result.outcome == "failed") == failed:
                        replay(session.config, result)
        adopt_coverage(session.config, Path(self._task.coverage))
        if coverage := third_party.coverage_plugin(session.config):
            third_party.expect_no_coverage(coverage)
        self._session, self.failures = session, session.testsfailed
        if self._controller:
            self._controller.end_nodes(has_failures=self.failures > 0)
        return True

    def added_failure(self) -> bool:
        """Whether a plugin has failed the run, as with pytest-cov's --cov-fail-under."""
        return self._session.testsfailed > self.failures


def run(task: WriteReports, channel: Channel) -> int:
    controller = Controller(ControllerFiles(Path(task.controls))) if task.controls else None
    replayer = _Replayer(task, controller)
    # The terminal has shown each result already; what is left to print is the plugins' summaries.
    options = {"verbose": -2, "tbstyle": "no", "reportchars": "N", "maxfail": 0, "usepdb": False}
    options["basetemp"] = f"{task.controls or task.scratch}/tmp"  # or pytest could clear the tests' own
    status = run_pytest(task.args, task.scratch, options, [replayer, *filter(None, [controller])])
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:  # the supervisor judges that
        return 0
    if status == pytest.ExitCode.TESTS_FAILED and replayer.failures:
        return int(replayer.added_failure())
    return status
