"""Plain `pytest --accelci-emulate`: the emulator in pytest's own process, and its gaps as skips."""

import importlib
import os
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from accelci import backends
from accelci.execution.diagnosis.failures import fold
from accelci.execution.outcomes.not_emulated import standing_failures
from accelci.results import FailureKind
from accelci.worker import emulation
from accelci.worker.emulation import gaps
from accelci.worker.pytest_side.reports import describe_failure


def switch_on(name: str, config: pytest.Config) -> None:
    """Emulate this backend here, in the ranks of marked tests, and in whatever a test starts."""
    backend = backends.choose(name, os.environ, emulate=True)
    folder = tempfile.TemporaryDirectory(prefix="accelci-gaps-")
    config.add_cleanup(folder.cleanup)
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    gap_file = Path(folder.name, "gaps")
    ours = {"ACCELCI_BACKEND": name, gaps.FILE_VARIABLE: str(gap_file)}
    for variable, value in (backend.mask(backend.discover(os.environ), os.environ) | ours).items():
        patch.delenv(variable, raising=False) if value is None else patch.setenv(variable, value)
    patch.syspath_prepend(emulation.extension_folder(name))
    try:
        extension = importlib.import_module(backend.stack.extension)
    except (ImportError, gaps.NotEmulated) as error:
        raise pytest.UsageError(f"{sys.executable} cannot emulate {name}: {error}") from error
    if not Path(extension.__file__ or "").is_relative_to(emulation.extension_folder(name)):
        raise pytest.UsageError(
            f"A plugin has already imported the vendor's {extension.__name__}. "
            f"Run `accelci exec --backend {name} --emulate -n 2 -- pytest` instead."
        )
    config.pluginmanager.register(_GapReports(name, gaps.Reader(gap_file)))


class _GapReports:
    """A plugin that skips what has met a gap in the emulator, and says that the run is emulated."""

    def __init__(self, backend: str, reader: gaps.Reader) -> None:
        self._backend = backend
        self._reader = reader
        self._caught: list[str] = []  # as files were imported

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if met := self._reader.take():
            _skip(report, met)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        report, met = (yield).get_result(), self._reader.take()
        if report.passed:
            self._caught += [gap.feature for gap in met]
        elif met:
            _skip(report, met)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(f"accelci: ran on emulated {self._backend} devices, not on hardware")
        if self._caught:
            terminalreporter.write_line(
                f"accelci: {gaps.describe(self._caught)}, and that error was caught during collection"
            )
        for report in terminalreporter.stats.get("skipped", ()):
            if getattr(report, "not_emulated", False):
                terminalreporter.write_line(f"accelci: {report.nodeid} did not run: {report.longrepr[2]}")


def _skip(report: Any, met: list[gaps.Gap]) -> None:
    """Turn the report into a skip, unless it has a failure that the gaps do not excuse."""
    if report.failed:
        failures = fold([(None, describe_failure(report, FailureKind.ERROR))], Path())
        if standing_failures(failures, met, report.nodeid if report.when != "collect" else ""):
            return
    vars(report).pop("wasxfail", None)
    report.outcome, report.not_emulated = "skipped", True
    report.longrepr = (report.fspath, 0, gaps.describe(gap.feature for gap in met))
