"""`accelci doctor --thorough` from start to end: the request, the lines, the report and the exit code."""

import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

import click

from accelci import backends
from accelci.backends.model import Backend, Environment
from accelci.doctor import report, thorough, tool_output
from accelci.doctor.examination import Examination
from accelci.doctor.outcome import CheckResult, Interrupted, Status
from accelci.errors import ExitCode, InfrastructureError, os_fault
from accelci.execution.model.request import Request
from accelci.host.scratch import scratch_folder
from accelci.report.terminal import Terminal
from accelci.report.text import printable

_WORDS = {Status.OK: ("OK", "green"), Status.FAILED: ("FAILED", "red"), Status.SKIPPED: ("SKIPPED", "yellow")}


class _Lines(Terminal):
    """A terminal that also prints a check's line."""

    def check(self, status: Status, text: str) -> None:
        word, colour = _WORDS[status]
        self._end_printed()
        self._say(f"{click.style(f'{word:>12}', fg=colour, bold=True)} {' '.join(printable(text).split())}")


class Thorough:
    """One run of the command. It owns the results, and prints each as it comes."""

    def __init__(self, only: Collection[str], python: str, image: str) -> None:
        self._names = thorough.chosen(only)
        self._python = python
        self._image = image
        self._terminal = _Lines()
        self._results: list[CheckResult] = []
        self._exam: Examination | None = None

    def run(self, make_request: Callable[[], Request], report_path: Path | None) -> int:
        """Run the checks, write the report if one is wanted, and return the exit code."""
        stopped_by, reason = 0, "no device could be listed"
        try:
            with thorough.interruptible():
                self._check(make_request)
        except Interrupted as interruption:
            stopped_by, reason = interruption.number, "the run was interrupted"
        for name in self._names[len(self._results) :]:
            self._say(CheckResult(name=name, status=Status.SKIPPED, message=reason))
        counts = Counter(result.status for result in self._results)
        totals = ", ".join(f"{counts[status]} {status.value}" for status in Status)
        click.echo(f"{totals}{', on emulated devices and not on hardware' * self._is_emulated}.")
        if report_path:
            self._write(report_path)
        if stopped_by:
            return 128 + stopped_by
        return ExitCode.INFRASTRUCTURE if counts[Status.FAILED] else ExitCode.PASSED

    @property
    def _is_emulated(self) -> bool:
        return bool(self._exam and self._exam.request.emulated)

    def _check(self, make_request: Callable[[], Request]) -> None:
        try:
            request = make_request()
        except InfrastructureError as error:  # choosing a backend asks the vendors' tools
            self._say(thorough.failure(self._names[0], error))
            return
        # A target's `python` is the interpreter of its image, if it has one.
        python = self._python or ("" if request.image else request.python)
        request = dataclasses.replace(
            request, image=self._image or request.image, python=request.python if request.image else ""
        )
        with scratch_folder() as folder:
            self._exam = Examination(request, python, folder, self._terminal)
            thorough.run_checks(self._exam, self._names, self._say)

    def _say(self, result: CheckResult) -> None:
        self._results.append(result)
        name = result.name + " (emulated)" * self._is_emulated
        self._terminal.check(result.status, f"{name}: {result.message} {result.fix}")

    def _vendors(self, env: Environment) -> list[Backend]:
        """Return the backend that was checked, or each whose tool is installed if that is a virtual one."""
        if self._exam and not backends.is_virtual(self._exam.request.backend):
            return [self._exam.request.backend]
        return list(backends.installed(env))

    def _write(self, path: Path) -> None:
        exam = self._exam
        env = exam.request.env if exam else os.environ
        content = report.Report(
            backend=exam.request.backend.stack.name if exam else "",
            emulated=self._is_emulated,
            versions=report.own_versions() | (exam.software if exam else {}),
            checks=self._results,
            listings=[tool_output.record(backend, env) for backend in self._vendors(env)],
        )
        image, seen = (exam.request.image, exam.processes) if exam else (self._image, set())
        try:
            report.write_report(report.scrubbed(content, {**os.environ, **env}, image, seen), path)
        except OSError as error:
            raise os_fault(error) from error
        click.echo(
            f"Wrote {path}. Names, addresses and serial numbers are replaced; read it before you share it."
        )
