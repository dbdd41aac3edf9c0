"""Runs the config's `setup`. What it exports, such as an active venv, carries over to the suites."""

import codecs
import os
import shlex

from accelci.events import Printed
from accelci.execution.diagnosis.phases import ExitTracker
from accelci.execution.gangs.launcher import GangSpec, Launcher
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.suites.launches import shell_command
from accelci.execution.suites.watching import attempt_of, listen, outcome_of
from accelci.execution.waiting import now
from accelci.host.environment import changed, without_outer_gang
from accelci.results import CaseKind
from accelci.worker.emulation import BACKEND_VARIABLE

SUITE = "(setup)"
_SHELL_OWN = ("_", "SHLVL", "PWD", "OLDPWD")


async def run_setup(
    script: str, timeout: float, launcher: Launcher, recorder: ResultRecorder
) -> dict[str, str] | None:
    """Return the environment that it ended with; None if it failed."""
    dump = launcher.scratch / "environment"
    save = f"env -0 > {shlex.quote(str(dump))}"
    # The trap covers an early `exit 0`, and the last line a script that sets a trap of its own.
    command = shell_command(f"trap {shlex.quote(save)} EXIT; {script}\n{save}")
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    async with launcher.gang(GangSpec(SUITE, "setup", command=command), None) as gang:
        gang.logs[0].echo = lambda data: recorder.emit(Printed("setup", decoder.decode(data)))
        tracker = ExitTracker(1, False, now(), timeout)
        await listen(gang, tracker)
        merged = await outcome_of(gang, tracker, launcher.workspace)
        if merged.failures:
            attempt = attempt_of(merged, gang, None, tracker.start, recorder.origin)
            recorder.add_phase_failure(SUITE, SUITE, attempt, CaseKind.SETUP)
            return None
    if not dump.exists():  # it ended with `exec`
        return dict(launcher.env)
    saved = dump.read_bytes()
    dump.unlink()  # it holds the job's secrets, and SIGKILL would leave it behind
    entries = (os.fsdecode(entry).partition("=") for entry in saved.split(b"\0") if entry)
    exported = without_outer_gang({name: value for name, _, value in entries if name not in _SHELL_OWN})
    # Or the job would take itself for one that runs inside another's emulated devices.
    return changed(exported, {BACKEND_VARIABLE: launcher.env.get(BACKEND_VARIABLE)})
