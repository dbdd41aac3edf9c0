"""The drivers of `script` and `run` suites, where one gang is one test."""

import shlex
import shutil
from pathlib import Path

from msgspec.structs import replace

from accelci.execution.diagnosis.child_errors import with_child_errors
from accelci.execution.diagnosis.failures import fold, is_peer_gone
from accelci.execution.diagnosis.phases import ExitTracker
from accelci.execution.diagnosis.tracking import MergedOutcome
from accelci.execution.gangs.gang import Gang
from accelci.execution.gangs.launcher import GangSpec
from accelci.execution.outcomes import junit_files, not_emulated
from accelci.execution.state import AttemptEnded
from accelci.execution.suites.driver import Driver
from accelci.execution.suites.watching import listen, outcome_of
from accelci.execution.waiting import now
from accelci.host.threads import in_thread
from accelci.results import FAILING, Attempt, Case, FailureKind, Outcome
from accelci.worker.emulation import children
from accelci.worker.protocol import RunScript, Uncaught
from accelci.worker.site.accelci_hooks import COMMAND_PARENT_VARIABLE, TROUBLE_VARIABLE
from accelci.worker.unpatched import Real

# A shell's exit codes for a command that it cannot execute, and for one that it cannot find.
_NOT_STARTED_CODES = (126, 127)


def shell_command(command: str) -> tuple[str, ...]:
    """Run it as GitHub runs a step: a failure anywhere in the script, or in a pipeline, fails it."""
    shell = ("bash", "-eo", "pipefail") if shutil.which("bash") else ("sh", "-e")
    return *shell, "-c", command


class _LaunchDriver(Driver):
    """Runs one launch to its end, and reports the attempt."""

    async def run(self) -> None:
        dispatcher = self._dispatcher
        if (test := dispatcher.take(self.grant)) is None:
            return
        async with self._watched_gang() as gang:
            self._begin(gang)
            dispatcher.ready(self.grant)
            tracker = self._phase = ExitTracker(gang.size, self._kind.has_ranks, now(), test.timeout)
            with self._running(test, gang):
                await listen(gang, tracker)
                merged = await outcome_of(gang, tracker, self._launcher.workspace)
            self._phase = None
            if tracker.needs_cold_start:
                dispatcher.needs_cold_start(self.grant, tracker.needs_cold_start)
                return
            ended = AttemptEnded(test, self._attempt(merged, gang, tracker.start))
            stopped_at = Real.monotonic()
            uncaught = gang.uncaught.take(0.0, tracker.first_trouble)  # before our own signals cause more
            try:
                await gang.stop()
                attempt = self._with_causes(ended.attempt, uncaught, tracker, stopped_at)
                ended = self._complete(ended._replace(attempt=attempt), tracker)
                if gaps := gang.take_gaps():
                    attempt, parts = not_emulated.judge_launch(
                        ended.attempt, ended.parts, gaps, tracker.first_trouble
                    )
                    ended = ended._replace(attempt=attempt, parts=parts)
                ended = ended._replace(attempt=self._located(ended.attempt, uncaught))
                await self._keep_artifacts()
                ended = await self._rechecked(ended)
            finally:
                dispatcher.attempt_ended(self.grant, ended)

    async def _keep_artifacts(self) -> None:
        if self._suite.config.artifacts and (store := self._launcher.artifacts):
            await in_thread(lambda: store.keep_launch(self._suite, self._kind.nproc))

    def _begin(self, gang: Gang) -> None:
        """Give the ranks their task, if they wait for one."""

    def _located(self, attempt: Attempt, uncaught: list[Uncaught]) -> Attempt:
        """Give a failed launch the line at which a process of it failed, unless it names other causes."""
        is_listed = not self._kind.has_ranks and any(each.rank is not None for each in uncaught)
        # A command's own pytest may run children that are meant to fail.
        others = [] if is_listed or self._suite.config.junit else [e for e in uncaught if not e.in_test]
        return with_child_errors(attempt, others, self._launcher.workspace)

    def _with_causes(
        self, attempt: Attempt, uncaught: list[Uncaught], tracker: ExitTracker, stopped_at: float
    ) -> Attempt:
        """Add the errors of ranks under the user's own launcher, and a mismatch before any of those."""
        has_cases = self._suite.config.junit and tracker.exit_codes.get(0) == 1  # which have their own errors
        by_rank = {e.rank: e.error for e in uncaught if e.rank is not None and not (has_cases and e.in_test)}
        raised = list(by_rank.items()) if attempt.outcome in FAILING and not self._kind.has_ranks else []
        causes = fold(raised, self._launcher.workspace)
        if any(failure.kind is FailureKind.EXIT and failure.detail for failure in attempt.failures):
            causes = tuple(cause for cause in causes if not is_peer_gone(cause.message))  # a crash says why
        failures = attempt.failures + causes if tracker.aborted else causes + attempt.failures
        first_trouble = min([stopped_at, tracker.first_trouble, *(error.at for _, error in raised)])
        merged = MergedOutcome(attempt.outcome, failures)
        if (
            self._kind.has_ranks
            and merged.outcome is Outcome.PASSED
            and (left := self._watch.leftovers_at_exit())
        ):
            merged = MergedOutcome(Outcome.FAILED, (left,))
        judged = self._watch.judge(merged, first_trouble)
        return replace(attempt, outcome=judged.outcome, failures=judged.failures)

    def _complete(self, ended: AttemptEnded, tracker: ExitTracker) -> AttemptEnded:
        """Add what this kind of launch has left in files."""
        return ended


class ScriptDriver(_LaunchDriver):
    """Runs a `script` suite on its ranks."""

    def _spec(self) -> GangSpec:
        return super()._spec()._replace(script=tuple(self._suite.arguments))

    def _begin(self, gang: Gang) -> None:
        gang.send(RunScript(self._suite.arguments, self._launcher.stack))


class ShellDriver(_LaunchDriver):
    """Runs a `run` suite's command, and reads the JUnit files that it writes."""

    async def run(self) -> None:
        self._earlier_files = self._junit_stamps()
        await super().run()

    @property
    def _last_command_file(self) -> Path:
        return self._launcher.scratch / f"last-command-{self._suite.name}"

    @property
    def _trouble_file(self) -> Path:
        return self._launcher.scratch / f"pytest-trouble-{self._suite.name}"

    def _spec(self) -> GangSpec:
        command = self._suite.config.command
        if self._launcher.is_emulated:
            command = children.in_shell(command, self._launcher.stack.name)
        if self._launcher.stack.device_type != "cpu":
            command = f"export {COMMAND_PARENT_VARIABLE}=$PPID; {command}"
        if self._suite.config.junit:
            self._last_command_file.unlink(missing_ok=True)
            self._trouble_file.unlink(missing_ok=True)
            export = f"export {TROUBLE_VARIABLE}={shlex.quote(str(self._trouble_file))}"
            save = f'printf %s "$BASH_COMMAND" > {shlex.quote(str(self._last_command_file))}'
            command = f"{export}; trap {shlex.quote(save)} EXIT ${{BASH:+ERR}}; {command}"
        return super()._spec()._replace(command=shell_command(command))

    def _junit_stamps(self) -> junit_files.Stamps:
        config = self._suite.config
        return junit_files.stamps(config.junit, self._launcher.workspace / config.working_directory)

    def _complete(self, ended: AttemptEnded, tracker: ExitTracker) -> AttemptEnded:
        attempt, code = ended.attempt, tracker.exit_codes.get(0)
        if code in _NOT_STARTED_CODES:
            failures = (
                replace(f, kind=FailureKind.NOT_STARTED) if f.kind is FailureKind.EXIT else f
                for f in attempt.failures
            )
            attempt = replace(attempt, failures=tuple(failures))
        ended = ended._replace(attempt=self._mark_port_conflict(ended.test.name, attempt))
        is_judged = self._suite.config.junit and attempt.outcome is not Outcome.INFRASTRUCTURE
        return self._with_junit(ended, code) if is_judged else ended

    def _with_junit(self, ended: AttemptEnded, code: int | None) -> AttemptEnded:
        name, attempt = ended.test.name, ended.attempt
        launch = Case(
            suite=name, name=name, nproc=self._kind.nproc, outcome=attempt.outcome, attempts=(attempt,)
        )
        written = junit_files.written_since(self._earlier_files, self._junit_stamps(), launch)
        ending = self._ending(code)
        attempt, only_known = junit_files.judge_launch(
            name, attempt, written, ending, self._dispatcher.known_failures
        )
        return ended._replace(attempt=attempt, parts=written.cases, only_known_failures=only_known)

    def _ending(self, code: int | None) -> junit_files.Ending:
        """Describe how the shell ended, and whether it reached its last command.

        `bash -e` stops at the first failure, and the tests of the later commands then never run.
        """
        script, file = self._suite.config.command, self._last_command_file
        command = file.read_text(errors="replace") if file.exists() else ""  # there is none after `exec`
        reached = junit_files.is_last_command(script, command) if command else "exec " in script
        trouble = self._trouble_file.read_text(errors="replace") if self._trouble_file.exists() else ""
        return junit_files.Ending(code, reached, command or script, trouble)
