"""Feeds merged results to a pytest that ran none of them, so that its reporting plugins work as ever."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import pytest

from accelci.worker.channel import Channel, Json
from accelci.worker.pytest_side.pytest_options import run_pytest


def _made_up(result: Json, properties: list[Any]) -> list[pytest.TestReport]:
    """For a result that no single rank reported: a merged failure, a crash, a hang, a test not run."""
    name, text, outcome = result["name"], result["text"], result["outcome"]
    path, _, rest = name.partition("::")
    longrepr = {"failed": text, "skipped": (path, 0, f"Skipped: {text}")}.get(outcome)
    location = (path, None, rest.replace("::", ".") or path)
    return [
        pytest.TestReport(name, location, {}, "passed", None, "setup"),
        pytest.TestReport(name, location, {}, outcome, longrepr, "call", duration=result["duration"]),
        pytest.TestReport(name, location, {}, "passed", None, "teardown", user_properties=properties),
    ]


def replay(config: pytest.Config, result: Json) -> None:
    """`result` comes from `execution.replays.replay_of`."""
    hook = config.hook
    reports = [
        hook.pytest_report_from_serializable(config=config, data=json.loads(text))
        for text in result["reports"]
    ]
    whole = reports and reports[-1].when == "teardown"
    if not whole or result["merged"] or any(r.failed for r in reports) != (result["outcome"] == "failed"):
        reports = _made_up(result, reports[-1].user_properties if reports else [])
    place = {"nodeid": reports[0].nodeid, "location": tuple(reports[0].location)}
    hook.pytest_runtest_logstart(**place)
    for report in reports:
        report.location = place["location"]
        if isinstance(report.longrepr, list):  # a skip's tuple, after JSON
            report.longrepr = tuple(report.longrepr)
        report.sections = [*map(tuple, report.sections), *map(tuple, result["sections"])]
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(**place)


def adopt_coverage(config: pytest.Config, directory: Path) -> None:
    """Put the ranks' data where pytest-cov combines its own."""
    controller: Any = getattr(config.pluginmanager.getplugin("_cov"), "cov_controller", None)
    if controller is None:
        return
    destination = Path(controller.topdir, controller.cov.config.data_file)
    for data in directory.glob("*"):
        if not data.name.endswith("-journal"):
            destination.with_name(f"{destination.name}.{data.name}").write_bytes(data.read_bytes())


class _Replayer:
    def __init__(self, task: Json) -> None:
        self._task = task
        self.failures = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        session.testscollected = self._task["count"]
        # Failures last, or a pass at another width would make --lf forget them.
        for failed in (False, True):
            with Path(self._task["spool"]).open("rb") as spool:
                for result in map(json.loads, spool):
                    if (result["outcome"] == "failed") == failed:
                        replay(session.config, result)
        adopt_coverage(session.config, Path(self._task["coverage"]))
        self._session, self.failures = session, session.testsfailed
        return True

    def added_failure(self) -> bool:
        """Such as pytest-cov's --cov-fail-under."""
        return self._session.testsfailed > self.failures


def run(task: Json, channel: Channel) -> int:
    replayer = _Replayer(task)
    # The terminal has shown each result already; what is left to print is the plugins' summaries.
    options = {"verbose": -2, "tbstyle": "no", "reportchars": "N", "maxfail": 0, "usepdb": False}
    status = run_pytest(task, options, replayer)
    if status == pytest.ExitCode.TESTS_FAILED and replayer.failures:
        return int(replayer.added_failure())
    return status
