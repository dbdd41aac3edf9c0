"""Runs the config's `setup`, or a suite's. What it exports, such as an active venv, carries over."""

import codecs
import os
import shlex
import tempfile
from pathlib import Path

from msgspec.structs import replace

from accelci.events import Printed
from accelci.execution.diagnosis.phases import ExitTracker
from accelci.execution.gangs.launcher import GangSpec, Launcher
from accelci.execution.model.work import SuiteRun
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.suites.command_files import CommandFiles
from accelci.execution.suites.launches import shell_command
from accelci.execution.suites.watching import attempt_of, listen, outcome_of
from accelci.execution.waiting import now
from accelci.host.environment import changed, without_outer_gang
from accelci.results import SETUP_NAME, Attempt, CaseKind, Failure, Fault, Outcome
from accelci.worker.emulation import BACKEND_VARIABLE

_SHELL_OWN = ("_", "SHLVL", "PWD", "OLDPWD")
# Variables that do not carry over to the tests. With the first, the job would believe that it runs inside
# another accelci's emulated devices.
_ONLY_FOR_SETUP = (BACKEND_VARIABLE, "SUDO_UID")


class Setup:
    """One run of a `setup`. It owns a folder for what that exports, until `exported` has read it."""

    def __init__(self, launcher: Launcher, recorder: ResultRecorder, suite: SuiteRun | None) -> None:
        self._launcher = launcher
        self._recorder = recorder
        self._spec = (
            GangSpec(suite.name, f"{suite.name}: setup", suite.config)
            if suite
            else GangSpec(SETUP_NAME, "setup")
        )
        self._folder = Path(tempfile.mkdtemp(prefix="setup-", dir=launcher.scratch))
        self._dump = self._folder / "environment"
        self._files = CommandFiles(self._folder)

    async def run(self, script: str, timeout: float) -> Attempt:
        launcher, recorder, title = self._launcher, self._recorder, self._spec.title
        command = shell_command(self._with_saving(script))
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        async with launcher.gang(self._spec._replace(command=command), None) as gang:
            gang.logs[0].echo = lambda data: recorder.emit(Printed(title, decoder.decode(data)))
            tracker = ExitTracker(1, False, now(), timeout)
            await listen(gang, tracker)
            merged = await outcome_of(gang, tracker, launcher.workspace)
            return attempt_of(merged, gang, None, tracker.start, recorder.origin)

    def _with_saving(self, script: str) -> str:
        """Return a script that does the same, ends with the same status, and saves its environment."""
        files = " ".join(f"{name}={shlex.quote(str(path))}" for name, path in self._files.paths.items())
        save = f"/usr/bin/env -0 >| {shlex.quote(str(self._dump))}"  # the script may change PATH
        # The trap saves after an early `exit 0`. The later `save` covers a script that sets its own trap.
        run = f"trap {shlex.quote(save)} EXIT; eval {shlex.quote(script)}"
        return f"export {files}; {run}; set -- $?; {save}; exit $1"

    def exported(self, attempt: Attempt) -> dict[str, str] | None:
        """Return the environment that it ended with. If it failed, record that and return None."""
        try:
            if not attempt.failures:
                return self._environment()
        except ValueError as error:
            attempt = replace(attempt, outcome=Outcome.FAILED, failures=(Failure(message=str(error)),))
        finally:
            for path in (self._dump, self._files.paths["GITHUB_ENV"]):
                path.unlink(missing_ok=True)  # it holds the job's secrets, and SIGKILL would leave it behind
        self._recorder.add_phase_failure(self._spec.suite, SETUP_NAME, attempt, CaseKind.SETUP)
        return None

    def _environment(self) -> dict[str, str]:
        env = before = changed(self._launcher.env, self._spec.config.env)
        if self._dump.exists():
            entries = (os.fsdecode(entry).partition("=") for entry in self._dump.read_bytes().split(b"\0"))
            env = {name: value for name, _, value in entries if name and name not in _SHELL_OWN}
        else:
            cause = "`setup` ended by `exec`, or by `exit` under its own EXIT trap, so its exports are lost."
            fix = "If the tests need any, let it run to its end, or write them to $GITHUB_ENV."
            self._recorder.fault(Fault(cause=cause, fix=fix))
        for name in self._files.written_in_vain():
            cause = f"`setup` wrote to ${name}, which nothing reads."
            fix = "Write to $GITHUB_ENV for the tests, or move the command to a step in `steps.before`."
            self._recorder.fault(Fault(cause=cause, fix=fix))
        env = without_outer_gang(self._files.applied_to(env))
        return changed(env, {name: before.get(name) for name in _ONLY_FOR_SETUP})
