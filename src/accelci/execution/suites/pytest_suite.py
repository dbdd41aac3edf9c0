"""The driver of a pytest suite: it leads one gang through collection, its tests, and the session's end."""

import asyncio
import signal
from collections.abc import Awaitable, Callable

from accelci.execution.diagnosis.attempt import AttemptTracker
from accelci.execution.diagnosis.causes import OUT_OF_MEMORY, first_cause
from accelci.execution.diagnosis.child_errors import with_child_errors
from accelci.execution.diagnosis.phases import ShutdownTracker, StartTracker
from accelci.execution.diagnosis.port_conflicts import is_port_conflict
from accelci.execution.diagnosis.tracking import GangEvent, MergedOutcome, Tracker
from accelci.execution.model.work import Role, Test
from accelci.execution.outcomes.not_emulated import with_gaps
from accelci.execution.state import AttemptEnded
from accelci.execution.suites.driver import Driver
from accelci.execution.suites.watching import are_in_collectives, listen, outcome_of, with_printed_causes
from accelci.execution.waiting import now
from accelci.results import FAILING, SHUTDOWN_NAME, Attempt, Conflict, Failure, FailureKind, Outcome
from accelci.worker import protocol
from accelci.worker.emulation import gaps
from accelci.worker.unpatched import Real

# The collective library's own time-out comes after ours, which can say where each rank is.
_GROUP_TIMEOUT_FLOOR = 1800.0
_GROUP_TIMEOUT_ON_TERMINAL = 7 * 24 * 3600.0  # since it cannot be paused for a debugger


class PytestDriver(Driver):
    """Runs a pytest session. A rank's events go to its test until that ends, and then to the shutdown."""

    async def run(self) -> None:
        kind, launcher = self._kind, self._launcher
        self._timeout = max(self._suite.config.timeout, launcher.timeout)  # outside the tests
        self._shutdown = ShutdownTracker(kind.processes, kind.has_ranks, self._timeout)
        self._test: AttemptTracker | None = None
        self._has_named_next = self._is_ending = False
        async with self._watched_gang() as self._gang:
            self._dispatcher.started(self.grant, self._gang.scratch)
            self._gang.send(self._task())
            if not await self._collect():
                return
            while test := self._dispatcher.take(self.grant):
                if not await self._run_test(test):
                    return
            self._dispatcher.leave(self.grant)
            self._report_shutdown(await self._end_session(self._dispatcher.has_failures(self._suite)))

    def _task(self) -> protocol.RunPytest:
        kind, suite, launcher = self._kind, self._suite, self._launcher
        has_terminal = self._gang.debuggers.has_terminal
        floor = _GROUP_TIMEOUT_ON_TERMINAL if has_terminal else _GROUP_TIMEOUT_FLOOR
        return protocol.RunPytest(
            args=suite.arguments,
            scratch=str(self._gang.scratch),
            coverage=str(launcher.coverage_directory(suite.name)),
            stack=launcher.stack,
            devices=kind.nproc,
            seed=suite.seed,
            group_timeout=max(floor, 2 * suite.config.timeout),
            in_gang=kind.has_ranks,
            as_worker=kind.as_workers,
            worker=self.grant.worker,
            suite_scratch=str(launcher.scratch / f"pytest-{suite.name}"),
            join_group=kind.joins_group,
            has_collectives=self.grant.has_collectives,
            isolated=suite.config.isolate == "test",
            serialise_reports=suite.for_pytest,
            owns_basetemp=not suite.for_pytest,
            known_digests=() if self.grant.only else self._dispatcher.collection_of(suite).digests,
            only=self.grant.only,
            has_terminal=has_terminal,
        )

    @property
    def _waits_alone(self) -> Callable[[], Awaitable[bool]] | None:
        """Return a check of whether a rank that collects without its peers waits for them.

        None for other gangs.
        """
        is_alone = self._kind.role is Role.COLLECT_AS_RANK and self._kind.nproc > 1
        return (lambda: are_in_collectives(self._gang, {0})) if is_alone else None

    async def _collect(self) -> bool:
        """Wait for every rank's collection, and report it. Returns whether the gang can run tests."""
        gang, grant, dispatcher = self._gang, self.grant, self._dispatcher
        tracker = self._phase = StartTracker(gang.size, self._kind.has_ranks, now(), self._timeout)
        self.busy_gang = gang
        waits_for_peers = await listen(gang, tracker, is_futile=self._waits_alone)
        self.busy_gang = self._phase = None
        if waits_for_peers:
            dispatcher.needs_peers(grant)
        elif tracker.needs_cold_start:
            dispatcher.needs_cold_start(grant, tracker.needs_cold_start)
        elif dispatcher.was_shared(grant, tracker.start) and any(
            map(OUT_OF_MEMORY.search, tracker.complaints)
        ):
            dispatcher.share_with_fewer(grant)
        elif tracker.device_fault:
            await self._blame_tests_or_host(*tracker.device_fault, tracker.start)
        elif self._differs_from_whole(tracker):
            dispatcher.collection_of(self._suite).narrowing.give_up()
        elif not tracker.succeeded:
            merged = await outcome_of(gang, tracker, self._launcher.workspace)
            attempt = with_printed_causes(self._attempt(merged, gang, tracker.start))
            # No test of the suite is known yet, so none can be listed as not run.
            attempt = with_gaps(attempt, gang.take_gaps(), Outcome.INFRASTRUCTURE)
            attempt = self._mark_port_conflict(f"Suite '{self._suite.name}'", attempt)
            if self._ran_out_of_memory_sharing(attempt, tracker):
                dispatcher.share_with_fewer(grant)
            else:
                dispatcher.start_failed(
                    grant, attempt, may_be_chance=any(code < 0 for code in tracker.exit_codes.values())
                )
        else:
            if not tracker.collections[0].options.workers:  # each of xdist's may have a port of its own
                await self._note_fixed_ports()
            self._note_caught_gaps(tracker)
            self._watch.rank_pids = {rank: each.pid for rank, each in tracker.collections.items()}
            dispatcher.collected(grant, [tracker.collections[rank] for rank in range(gang.size)])
            return True
        return False

    def _note_caught_gaps(self, tracker: StartTracker) -> None:
        """Report the gaps that collection has met, unless a file that failed for one does that."""
        met = [gap.feature for gap in self._gang.take_gaps()]
        errors = (problem.error for each in tracker.collections.values() for problem in each.problems)
        if met and not any(error and error.kind is FailureKind.NOT_EMULATED for error in errors):
            self._dispatcher.note(
                f"{gaps.describe(met)}, and suite '{self._suite.name}' caught that error during collection.",
                "Its tests may take another code path than on hardware.",
            )

    def _differs_from_whole(self, tracker: StartTracker) -> bool:
        """Whether collecting only some files has failed, or found other tests in them."""
        only, narrowing = self.grant.only, self._dispatcher.collection_of(self._suite).narrowing
        ranks = tracker.collections.values()
        return only is not None and not (tracker.succeeded and narrowing.confirms(self._kind, only, ranks))

    def _ran_out_of_memory_sharing(self, attempt: Attempt, tracker: Tracker) -> bool:
        """Whether the gangs on the same devices may have taken the memory that this one lacked."""
        if attempt.outcome not in FAILING or not self._dispatcher.was_shared(self.grant, tracker.start):
            return False
        return -signal.SIGKILL in tracker.exit_codes.values() or bool(first_cause(attempt, OUT_OF_MEMORY))

    async def _blame_tests_or_host(self, rank: int, fault: protocol.DeviceFault, start: float) -> None:
        """Decide whether the tests or the host made a rank's device check fail.

        The rank had imported the tests by then, so the host is at fault only if the check also fails without
        them.
        """
        await self._gang.stop()
        await self._preflight.prove(
            self.grant.lease, self._suite.config, allocate=True, collective=self.grant.has_collectives
        )
        message = f"cannot use its device once the tests are imported ({fault.step.value}): {fault.detail}"
        merged = MergedOutcome(Outcome.FAILED, (Failure(ranks=(rank,), message=message),))
        # The device may have recovered just before that check, so blame the tests only on a repeat.
        self._dispatcher.start_failed(
            self.grant, self._attempt(merged, self._gang, start), may_be_chance=True
        )

    async def _note_fixed_ports(self) -> None:
        """Look for a port that is taken as pytest starts, since each further process would take it again."""
        grant, dispatcher = self.grant, self._dispatcher
        if not (
            grant.scouts and self._kind.starts_own_ranks and dispatcher.fixed_ports.would_matter(self._kind)
        ):
            return
        ports, block = await self._gang.ask(protocol.ListPorts(), protocol.Ports), grant.lease.ports
        for port in ports.fixed if ports else ():
            if port != block.master and port not in block.collective:
                dispatcher.fixed_ports.serialize(
                    f"Suite '{self._suite.name}' listens on port {port} from its start"
                )

    async def _run_test(self, test: Test) -> bool:
        """Run and report one attempt. Returns whether the gang can go on; otherwise it has ended."""
        gang, dispatcher = self._gang, self._dispatcher
        if test.reruns.delay and dispatcher.is_retry(test):
            await asyncio.sleep(test.reruns.delay)
        tracker = self._test = AttemptTracker(test.name, gang.size, self._kind.has_ranks, now(), test.timeout)
        self._phase, self._has_named_next = tracker, False
        gang.begin(test.name)
        began = Real.monotonic()
        gang.send(protocol.RunTest(test.name, dispatcher.new_dependencies(self.grant) if test.chain else ()))
        with self._running(test, gang):
            await listen(gang, tracker, self._note)
            if tracker.depends_on_peers:
                await self._await_peers(tracker)
            merged = await outcome_of(gang, tracker, self._launcher.workspace)
        self._test = self._phase = None
        merged = await self._judge_calls(merged, tracker)
        if tracker.needs_cold_start:
            dispatcher.needs_cold_start(self.grant, tracker.needs_cold_start)
            self._report_shutdown(self._shutdown_so_far())
            return False
        attempt = self._attempt(merged, gang, tracker.start)
        attempt = with_gaps(attempt, gang.take_gaps(), test=test.name, first_trouble=tracker.first_trouble)
        attempt = self._mark_port_conflict(test.name, attempt)
        if attempt.outcome is Outcome.FAILED:
            uncaught = gang.uncaught.take(began, tracker.first_trouble)
            attempt = with_child_errors(attempt, uncaught, self._launcher.workspace)
        if self._ran_out_of_memory_sharing(attempt, tracker):
            attempt.conflict = Conflict.MEMORY
        elif dispatcher.may_be_file_conflict(self.grant, attempt, test, tracker.open_scope):
            attempt.conflict = Conflict.FILE
        must_run_again = (
            is_port_conflict(attempt) or attempt.conflict or self._may_have_met_leftovers(attempt)
        )
        is_usable = tracker.over and not (tracker.must_replace_gang or must_run_again)
        ended = AttemptEnded(test, attempt, merged.reason, merged.reports, merged.forbids_retry, is_usable)
        ended = ended._replace(changed=tracker.changed, open_scope=tracker.open_scope)
        if is_usable:
            dispatcher.attempt_ended(self.grant, ended)
        else:
            await self._retire(ended, tracker)
        self.is_clear_of_leftovers = True
        return is_usable

    async def _judge_calls(self, merged: MergedOutcome, tracker: AttemptTracker) -> MergedOutcome:
        """Fail a test for a mismatch among its collectives, or for one that it has left unmatched."""
        merged = self._watch.judge(merged, tracker.first_trouble)
        if not self._kind.has_ranks:
            return merged
        endings = tracker.endings
        has_groups = len(endings) == tracker.size and all(ended.groups for ended in endings.values())
        if has_groups and merged.outcome in (Outcome.PASSED, Outcome.FLAKY, Outcome.SKIPPED):
            threaded = [rank for rank, ended in endings.items() if ended.has_threads]
            if leftover := await self._watch.leftovers(threaded):
                merged = MergedOutcome(Outcome.FAILED, (leftover,))
        if merged.outcome is Outcome.FAILED or (has_groups and self._watch.has_broken_group):
            tracker.note_out_of_step()
        return merged

    def _note(self, rank: int, event: GangEvent) -> None:
        test = self._test
        is_late = test is None or (rank in test.finished and isinstance(event, protocol.Message))
        if test is None or is_late or isinstance(event, protocol.TeardownFailed):
            self._shutdown.note(rank, event, now())
            if test and isinstance(event, protocol.RankExited) and not self._is_ending:
                test.note(rank, event, now())  # its peers may be waiting for it
            return
        test.note(rank, event, now())
        if isinstance(event, protocol.BodyEnded):
            self._name_next(None if test.must_replace_gang else self._dispatcher.peek(self.grant))

    def _name_next(self, test: Test | None) -> None:
        if not self._has_named_next:
            self._has_named_next = True
            self._gang.send(protocol.NextTest(test.name if test else None))

    async def _await_peers(self, tracker: AttemptTracker) -> None:
        """Wait for the other ranks after an xfail or a skip.

        The wait ends early once they can only be waiting for the rank that has left the test.
        """

        async def are_blocked() -> bool:
            remaining = set(range(tracker.size)) - tracker.finished
            undecided = remaining - self._watch.ranks_awaiting(tracker.done_with_calls)
            return not undecided or await are_in_collectives(self._gang, undecided)

        if tracker.has_xfailed:  # the finished ranks exit, which with gloo frees any that waits for them
            self._name_next(None)
            self._begin_shutdown(self._dispatcher.has_failures(self._suite))
        tracker.await_peers(now())
        await listen(self._gang, tracker, self._note, are_blocked)

    async def _retire(self, ended: AttemptEnded, tracker: AttemptTracker) -> None:
        """End a gang that cannot take another test, and report the attempt once its devices are checked."""
        dispatcher, shutdown = self._dispatcher, None
        try:
            is_red = dispatcher.has_failures(self._suite, ended)
            # Where the job is red anyway, ranks that are stuck are not worth waiting for.
            if tracker.aborted or is_port_conflict(ended.attempt) or (is_red and not tracker.over):
                shutdown = self._shutdown_so_far()
            else:
                self._name_next(None)
                shutdown = await self._end_session(is_red, tracker)
            await self._gang.stop()
            if ended.attempt.outcome is Outcome.NOT_RUN:
                self._gang.take_gaps()  # slower ranks have met the test's gap too
            ended = await self._rechecked(ended)
        finally:
            dispatcher.attempt_ended(self.grant, ended)
        self._report_shutdown(shutdown)
        if not self._shutdown.is_complete and not is_port_conflict(ended.attempt):
            dispatcher.session_cut_short(self.grant)
        if tracker.stop_reason and not self._kind.experiment:
            merged = MergedOutcome(Outcome.FAILED, (Failure(message=tracker.stop_reason),))
            dispatcher.stop_suite(self._suite, "the suite ended at (pytest stopped)")
            dispatcher.phase_failed(
                self._suite, "(pytest stopped)", self._attempt(merged, self._gang, tracker.start)
            )

    def _begin_shutdown(self, has_failures: bool) -> None:
        if not self._is_ending:
            self._is_ending = True
            self._shutdown.begin(now(), has_failures)
            self._gang.send(protocol.EndSession(has_failures))

    async def _end_session(self, has_failures: bool, last: AttemptTracker | None = None) -> Attempt:
        """Have the ranks tear down, run their session hooks and exit. `last` has ended the gang."""
        gang, shutdown = self._gang, self._shutdown
        gang.begin(SHUTDOWN_NAME)
        self._begin_shutdown(has_failures)
        is_troubled = last is not None and (last.is_out_of_step or not last.over)
        if last and is_troubled:
            shutdown.allow_for(last.stuck, set(last.exit_codes), now())
        self._phase = shutdown
        is_futile = (
            (lambda: are_in_collectives(gang, shutdown.waiting_for)) if is_troubled else self._waits_alone
        )
        if await listen(gang, shutdown, is_futile=is_futile):
            return self._shutdown_so_far()
        merged = await outcome_of(gang, shutdown, self._launcher.workspace)
        merged = merged if is_troubled else self._watch.judge(merged, shutdown.first_trouble)
        return self._attempt(merged, gang, shutdown.start)

    def _shutdown_so_far(self) -> Attempt:
        """Return what the wide fixtures have reported, for a gang that accelci stops itself."""
        return self._attempt(self._shutdown.merge(self._launcher.workspace, None), self._gang, now())

    def _report_shutdown(self, attempt: Attempt) -> None:
        if attempt.failures and not is_port_conflict(attempt):
            attempt = with_gaps(with_printed_causes(attempt), self._gang.take_gaps())
            self._dispatcher.shutdown_failed(self.grant, attempt)
