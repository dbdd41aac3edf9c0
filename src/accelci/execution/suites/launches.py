"""Runs `script` and `run` suites, where one gang is one test."""

import shutil
import time
from pathlib import Path

from msgspec.structs import replace

from accelci.execution.diagnosis.attempt import AttemptTracker
from accelci.execution.diagnosis.failures import fold
from accelci.execution.model.work import Role, Test
from accelci.execution.outcomes import junit_files
from accelci.execution.suites.session import GangSession
from accelci.results import FAILING, RAN, Attempt, Case, Failure, Outcome


def shell_task(command: str) -> dict[str, object]:
    """As GitHub runs a step: a failure anywhere in the script, or in a pipeline, fails it."""
    shell = ["bash", "-eo", "pipefail"] if shutil.which("bash") else ["sh", "-e"]
    return {"role": "shell", "argv": [*shell, "-c", command]}


async def run_launch(shift: GangSession) -> None:
    assignment, launcher = shift.assignment, shift.services.launcher
    scripted = shift.recipe.role is Role.SCRIPT
    task = (
        {"role": "script", "argv": assignment.arguments} if scripted else shell_task(assignment.suite.command)
    )
    directory = launcher.workspace / assignment.suite.working_directory
    earlier_files = junit_files.stamps(assignment.suite.junit, directory)
    async with launcher.gang(shift.order(task), shift.lease) as gang:
        shift.ready()
        test = shift.claimed.popleft()
        trial = AttemptTracker(gang.size, scripted, time.monotonic(), test.timeout, ends_by_exit=True)
        finding = await shift.run_attempt(test, gang, trial)
        attempt = shift.attempt(finding, gang, trial.start)
        try:
            await gang.stop()
            if finding.outcome in FAILING and not scripted:
                causes = fold(list(gang.raised_under_launcher.items()), launcher.workspace)
                attempt = replace(attempt, failures=causes + attempt.failures)
            if assignment.suite.junit:
                attempt = _with_junit(test, attempt, earlier_files, directory)
            await shift.recheck_after(finding)
        finally:
            if not shift.clashed(test, attempt):
                shift.conclude(test, attempt, finding)


def _with_junit(test: Test, attempt: Attempt, earlier: junit_files.Stamps, directory: Path) -> Attempt:
    suite = test.recipe.assignment.suite
    launch = Case(
        suite=test.name, name=test.name, nproc=test.recipe.nproc, outcome=attempt.outcome, attempts=(attempt,)
    )
    test.parts = junit_files.written_since(earlier, junit_files.stamps(suite.junit, directory), launch)
    if attempt.outcome in FAILING or any(case.outcome in RAN for case in test.parts):
        return attempt
    failure = Failure(message=f"the command passed, but {', '.join(suite.junit)} shows no test that ran")
    return replace(attempt, outcome=Outcome.FAILED, failures=(failure,))
