"""Leads one gang of pytest processes through collection and then through test after test."""

import time

from accelci.execution.diagnosis.attempt import TEARDOWN_SECONDS, AttemptTracker, MergedOutcome
from accelci.execution.model import messages
from accelci.execution.model.work import Role, Test
from accelci.execution.suites.collection import SuiteCollection
from accelci.execution.suites.session import GangSession, explained, watch
from accelci.results import FAILING, Failure, Outcome

# The collective library's own time-out comes after ours, which can say where each rank is.
_GROUP_TIMEOUT_FLOOR = 1800.0


class PytestGang:
    def __init__(self, shift: GangSession, catalog: SuiteCollection) -> None:
        self._shift = shift
        self._catalog = catalog
        self._recipe = shift.recipe
        self._launcher = shift.services.launcher
        self._ranked = shift.recipe.role is Role.PYTEST_RANKS
        self._patience = max(shift.assignment.suite.timeout, self._launcher.timeout)
        self._views: list[messages.Collected] = []

    async def run(self) -> None:
        shift = self._shift
        async with self._launcher.gang(shift.order(self._task()), shift.lease) as gang:
            self._gang = gang
            if not await self._collect():
                return
            test = self._next()
            while test:
                test = await self._run(test)
            shift.leave()
            if not gang.stopped and not shift.broken_off:
                await self._end_session()

    def _task(self) -> dict[str, object]:
        recipe, assignment = self._recipe, self._shift.assignment
        return {
            "role": "pytest_rank",
            "args": assignment.arguments,
            "in_gang": self._ranked,
            "as_worker": recipe.as_workers,
            "devices": recipe.nproc,
            # A test that sets up its own group may also want to configure the driver first.
            "bind": self._ranked and not recipe.own_group,
            "group": self._ranked and not recipe.own_group,
            "group_timeout": max(_GROUP_TIMEOUT_FLOOR, 2 * assignment.suite.timeout),
            "known": self._catalog.digests_known_to(recipe),
            "scan": self._shift.seat.lane.scouts and not self._catalog.surveyed,
            "replayed": assignment.for_pytest,
            "coverage": str(self._launcher.coverage_directory(assignment.name)),
        }

    async def _collect(self) -> bool:
        shift, gang = self._shift, self._gang
        trial = AttemptTracker(gang.size, self._ranked, time.monotonic(), self._patience, ends_by_exit=False)
        views: dict[int, messages.Collected] = {}
        shift.watched = gang
        while len(views) < gang.size and not trial.over and (heard := await gang.receive(trial.deadline)):
            rank, message = heard
            if isinstance(message, messages.Collected):
                views[rank] = message
            elif isinstance(message, messages.Unfit):
                await self._blame_tests_or_host(rank, message, trial)
                return False
            else:
                trial.note(rank, message, time.monotonic())
        if len(views) == gang.size and shift.seat.lane.scouts and self._recipe.starts_own_ranks:
            await shift.note_fixed_ports(gang)
        shift.watched = None
        if len(views) < gang.size or trial.spent or shift.broken_off:
            self._failed_to_start(await watch(gang, trial, self._launcher), trial)
            return False
        self._views = [views[rank] for rank in range(gang.size)]
        self._catalog.failed_starts = 0
        for view in self._views:
            self._catalog.absorb(self._recipe, view)
            view.items = None
        if shift.seat.lane.scouts:
            shift.services.agenda.settle_in(shift.seat)
        shift.ready()
        return True

    async def _blame_tests_or_host(self, rank: int, unfit: messages.Unfit, trial: AttemptTracker) -> None:
        """The rank had imported the tests by then. The host is at fault only if it fails without them."""
        shift = self._shift
        await self._gang.stop()
        await shift.services.preflight.prove(shift.lease, shift.assignment.suite.env, True, True)
        message = f"cannot use its device once the tests are imported ({unfit.step}): {unfit.detail}"
        # The device may have recovered just before that proof, so only a repeat blames the tests.
        finding = MergedOutcome(Outcome.FAILED, (Failure(ranks=(rank,), message=message),))
        self._start_again_or_fail(finding, trial, may_be_chance=True)

    def _failed_to_start(self, finding: MergedOutcome, trial: AttemptTracker) -> None:
        """No test is to blame. A process that was killed gets another go; a broken suite fails once."""
        shift, gang = self._shift, self._gang
        if shift.blames_a_port(f"Suite '{shift.assignment.name}'", shift.attempt(finding, gang, trial.start)):
            shift.scout_again()
            return
        killed = any(code < 0 for code in gang.exit_codes.values())
        self._start_again_or_fail(explained(finding, gang), trial, may_be_chance=killed)

    def _start_again_or_fail(
        self, finding: MergedOutcome, trial: AttemptTracker, may_be_chance: bool
    ) -> None:
        self._catalog.failed_starts += 1
        if may_be_chance and self._catalog.failed_starts <= 2:
            self._shift.scout_again()
        else:
            self._fail_suite("(pytest start-up)", finding, trial)

    def _fail_suite(self, name: str, finding: MergedOutcome, trial: AttemptTracker) -> None:
        shift = self._shift
        if not shift.assignment.stopped:
            shift.assignment.stopped = f"the suite ended at {name}"
            attempt = shift.attempt(finding, self._gang, trial.start)
            shift.services.record.add_failure(shift.assignment.name, name, attempt)

    def _next(self) -> Test | None:
        while test := self._shift.take():
            absence = self._catalog.absence(test, self._views)
            if absence is None:
                return test
            self._shift.conclude_unstarted(test, absence, self._gang)
        return None

    async def _run(self, test: Test) -> Test | None:
        """Returns the test to follow."""
        shift, gang = self._shift, self._gang
        trial = AttemptTracker(gang.size, self._ranked, time.monotonic(), test.timeout, ends_by_exit=False)
        following: list[Test | None] = []

        async def answer(message: messages.Message) -> None:
            if isinstance(message, messages.Asking) and not following:
                following.append(None if trial.spent else self._next())
                shift.claimed.extendleft(filter(None, following))  # in case it never starts here
                await gang.send({"next": following[0] and following[0].name})

        gang.begin(test.name)
        await gang.send({"run": test.name})
        finding = await shift.run_attempt(test, gang, trial, answer)
        attempt = shift.attempt(finding, gang, trial.start)
        if shift.clashed(test, attempt):
            await gang.stop()
            return None
        try:
            if trial.spent:
                await self._retire(trial)
                await shift.recheck_after(finding)
        finally:
            shift.conclude(test, attempt, finding)
        if trial.stop_reason:
            self._fail_suite(
                "(pytest stopped)",
                MergedOutcome(Outcome.FAILED, (Failure(message=trial.stop_reason),)),
                trial,
            )
        return shift.claimed.popleft() if any(following) and not trial.spent and shift.may_go_on() else None

    async def _retire(self, trial: AttemptTracker) -> None:
        """After a failure. Ranks that can still listen get to tear down their fixtures."""
        gang = self._gang
        if trial.over and not gang.exit_codes:
            await gang.send({"run": None})
            deadline = time.monotonic() + TEARDOWN_SECONDS
            while len(gang.exit_codes) < gang.size and await gang.receive(deadline):
                pass
        await gang.stop()

    async def _end_session(self) -> None:
        """A hook or an atexit handler can still fail the run, as it would under plain pytest."""
        gang, shift = self._gang, self._shift
        trial = AttemptTracker(gang.size, self._ranked, time.monotonic(), self._patience, ends_by_exit=True)
        gang.begin("(pytest shutdown)")
        await gang.send({"run": None})
        finding = await watch(gang, trial, self._launcher)
        if finding.outcome in FAILING and not self._catalog.failed_shutdown:
            self._catalog.failed_shutdown = True
            attempt = shift.attempt(finding, gang, trial.start)
            shift.services.record.add_failure(shift.assignment.name, "(pytest shutdown)", attempt)
