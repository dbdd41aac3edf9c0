"""Runs the config's `setup`. What it exports, such as an active venv, carries over to the suites."""

import codecs
import os
import shlex
import time

from accelci.events import Printed
from accelci.execution.diagnosis.attempt import AttemptTracker
from accelci.execution.gangs.launcher import GangSpec, Launcher
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.suites.launches import shell_task
from accelci.execution.suites.session import attempt_of, watch
from accelci.host.environment import for_tests
from accelci.results import FAILING

SUITE = "(setup)"
_SHELL_OWN = ("_", "SHLVL", "PWD", "OLDPWD")


async def run_setup(
    script: str, timeout: float, launcher: Launcher, record: ResultRecorder
) -> dict[str, str] | None:
    """The environment that it ended with; None if it failed."""
    dump = launcher.scratch / "environment"
    save = f"env -0 > {shlex.quote(str(dump))}"
    # The trap covers an early `exit 0`, and the last line a script that sets a trap of its own.
    task = shell_task(f"trap {shlex.quote(save)} EXIT; {script}\n{save}")
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    async with launcher.gang(GangSpec(SUITE, "setup", task), None) as gang:
        gang.logs[0].echo = lambda data: record.emit(Printed("setup", decoder.decode(data)))
        trial = AttemptTracker(1, False, time.monotonic(), timeout, ends_by_exit=True)
        finding = await watch(gang, trial, launcher)
        if finding.outcome in FAILING:
            record.add_failure(SUITE, SUITE, attempt_of(finding, gang, None, trial.start, record))
            return None
    if not dump.exists():  # it ended with `exec`
        return dict(launcher.env)
    saved = dump.read_bytes()
    dump.unlink()  # it holds the job's secrets, and SIGKILL would leave it behind
    entries = (os.fsdecode(entry).partition("=") for entry in saved.split(b"\0") if entry)
    return for_tests({name: value for name, _, value in entries if name not in _SHELL_OWN})
