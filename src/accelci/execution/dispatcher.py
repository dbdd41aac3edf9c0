"""The one owner of a job's changing state. Drivers ask it for work and tell it what happened. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from accelci.backends.cpu import usable_cores
from accelci.backends.model import Device
from accelci.events import Event, Progress
from accelci.execution.admission import Admission
from accelci.execution.debug import log
from accelci.execution.diagnosis.port_conflicts import is_port_conflict
from accelci.execution.investigating import Investigator
from accelci.execution.model.request import Request
from accelci.execution.model.work import GangKind, Role, SuiteRun, Test
from accelci.execution.outcomes.fixed_paths import FixedPaths
from accelci.execution.outcomes.fixed_ports import FixedPorts
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.outcomes.retries import RetryPolicy
from accelci.execution.scheduling.assignments import Assignments, GangState
from accelci.execution.scheduling.collection import JobFacts, SuiteCollection
from accelci.execution.scheduling.collection_plan import CollectionPlan
from accelci.execution.scheduling.culprits import Ran
from accelci.execution.scheduling.junit_turns import junit_turns
from accelci.execution.scheduling.queue import TestQueue, Tests
from accelci.execution.scheduling.scheduler import Lane, Scheduler
from accelci.execution.scheduling.sharing import sharing_of
from accelci.execution.settling import Settler
from accelci.execution.state import AttemptEnded, Grant, SuiteState
from accelci.execution.waiting import now
from accelci.host.devices import Host
from accelci.host.leases import Lease
from accelci.host.links import CollectivesBroken
from accelci.results import FAILING, SHUTDOWN_NAME, Attempt, Conflict, Fault, Outcome
from accelci.worker.protocol import Collection, Item, NeedsColdStart, PytestOptions, Scope

# After another job has waited this long for devices, gangs release theirs between tests or files.
_COURTESY_SECONDS = 60.0
_MAX_FAILED_STARTS = 3


class Dispatcher:
    """Owns the queue, the recorder, the host's health, and the state of every suite and gang."""

    def __init__(self, request: Request, host: Host, recorder: ResultRecorder) -> None:
        self.job_start = recorder.origin
        self.known_failures = request.known_failures
        self.likely_width = request.likely_width
        self._request = request
        self._host = host
        self._recorder = recorder
        limit = request.limit
        # Pairing rules can make the widest request tie up more than the target's devices.
        self.capacity = max(min(limit, len(host.devices)), host.footprint(host.widest(limit)) or 0)
        self._scheduler: Scheduler[GangKind, Tests] = Scheduler(self.capacity, usable_cores())
        turns = junit_turns(request.suites, request.workspace)
        self._queue = TestQueue(self._scheduler, host.footprint, request.recorded_seconds, turns)
        self._suites: dict[SuiteRun, SuiteState] = {}
        self._gangs: dict[Grant, GangState] = {}
        self._assignments = Assignments(self._queue, now)
        self._investigator = Investigator(self._queue, recorder)
        self._settler = Settler(
            self._suites, self._queue, recorder, host, self._investigator, request.choices
        )
        self._admission = Admission(
            self._suites, self._queue, recorder, host, self._settler, self._investigator, limit
        )
        self._others_waited = 0.0
        self.fixed_ports = FixedPorts(self._queue, recorder)
        self._fixed_paths = FixedPaths(self._queue, recorder)

    # For the executor.

    def start(self) -> None:
        """Queue the launches and the first collections. Refuses a suite that is wider than the whole host."""
        request, host = self._request, self._host
        backend = host.backend.stack.name
        job = JobFacts(backend, request.limit, request.selection, request.workspace, request.job.target)
        for suite in request.suites:
            for count in suite.config.nproc or [1]:
                if count > host.shown and not suite.config.why_not(job.target, job.backend, job.limit, count):
                    host.require(count)
            plan = CollectionPlan(suite, host.widest(job.limit), host.is_virtual and not request.emulated)
            self._suites[suite] = SuiteState(SuiteCollection(plan, job), RetryPolicy(suite.config.retries))
        for suite, state in self._suites.items():
            self._admission.enter(suite, state.collection.launches())

    def adopt_collection(
        self, suite: SuiteRun, items: Sequence[Item], options: PytestOptions, dependencies: dict[str, bool]
    ) -> None:
        """Take over tests that plain pytest has collected, with the results of those that it has run."""
        self._admission.enter(suite, self._suites[suite].adopt(items, options, dependencies))

    @property
    def has_waiting_work(self) -> bool:
        return bool(self._scheduler.waiting or self._settler.pending or self._investigator.is_waiting)

    @property
    def failures_awaiting_health(self) -> int:
        return len(self._settler.pending)

    @property
    def needs_health_at_once(self) -> bool:
        """Whether work waits for the pending failures to be settled."""
        return not (self._gangs or self._scheduler.waiting) or self._settler.is_urgent

    def next_lane(self, new_mask_seconds: float) -> Lane[GangKind, Tests] | None:
        """Return the lane that should get a gang now, after dropping the work that can no longer run."""
        self._admission.drop_impossible_work()
        if self._investigator.is_waiting and not (
            self._gangs or self._scheduler.waiting or self._settler.pending
        ):
            self._investigator.start(now() - self.job_start, self.capacity)
            self._admission.drop_impossible_work()
        self._scheduler.new_mask_seconds = new_mask_seconds
        waiting = self._scheduler.waiting if self._host.freeing else ()
        self._scheduler.postponed = {e.width for e in waiting if not self._host.is_ready_for(e.key.nproc)}
        return self._scheduler.next_lane(now())

    def next_to_share(self) -> tuple[Lane[GangKind, Tests], Grant] | None:
        """Return a lane that should get a gang now, on the devices of a gang that is running."""
        seat = self._scheduler.next_to_share(now()) if self._others_waited < _COURTESY_SECONDS else None
        beside = (grant for grant, gang in self._gangs.items() if gang.seat is seat)
        return next(
            ((seat.lane, grant) for grant in beside if seat and not self._has_bad_device(grant)), None
        )

    def give_up_experiments(self) -> None:
        """Drop the reruns of failed tests, which are not worth a wait for devices."""
        self._investigator.give_up()
        for lane in self._scheduler.waiting:
            self._admission.drop(lane)

    def open_gang(self, lane: Lane[GangKind, Tests], lease: Lease, beside: Grant | None = None) -> Grant:
        run, suite = lane.key.suite, self._suites[lane.key.suite]
        others = self._gangs_of(run)
        gang = self._assignments.open(lane, self._gangs[beside] if beside else None, others)
        only = gang.narrow(suite.collection.narrowing, lambda: self._recorder.open_tests)
        has_collectives = not self._host.links(run.config).fault_of(lease.devices)
        grant = Grant(lane.key, lease, lane.scouts, suite.is_cold, gang.worker, only, has_collectives)
        self._gangs[grant] = gang
        self.fixed_ports.gang_opened(lane.key)
        log.debug("start %r on %s%s", lane.key, [d.id for d in lease.devices], " to collect" * lane.scouts)
        return grant

    def close_gang(self, grant: Grant) -> None:
        log.debug("%r has ended", grant.kind)
        self.leave(grant)
        self.fixed_ports.gang_closed(grant.kind)
        gang = self._gangs.pop(grant)
        self._scheduler.release(gang.seat, now())
        if grant.kind.experiment:
            self._investigator.run_ended(grant.kind.experiment, (now() - gang.started) * grant.kind.nproc)

    def health_checked(self, listed: Sequence[Device], failures: int) -> None:
        """Take in a device listing, then retry, move or fail the `failures` that came before it."""
        self._host.update(listed)
        self._settler.settle_pending(failures)

    def tick(self, others_waited: float) -> None:
        """Note how long another job has waited for our devices, and announce the progress."""
        self._others_waited = others_waited
        running = [gang.running.name for gang in self._gangs.values() if gang.running]
        self._recorder.emit(Progress(len(self._recorder.result.cases), self._recorder.known, running))

    def finish(self) -> None:
        """Record what is left of each suite, and its tally. Call after the last gang has ended."""
        for suite, state in self._suites.items():
            for case in state.collection.finish():
                self._recorder.add(case)
            if state.idle_shutdown and not state.has_run_tests:  # hooks may expect that a test has run
                self.phase_failed(suite, SHUTDOWN_NAME, state.idle_shutdown)
            if 0 < (widest := state.collection.surveyed_width) < self._request.limit:
                self.note(
                    f"Tests were collected on only {widest} of {self._request.limit} devices.",
                    "Tests that are defined only when more devices are visible were not found.",
                )
            if state.collection.is_complete:
                self._recorder.declare(suite.name, state.collection.tally())

    def abort(self, host_is_down: str) -> None:
        """Settle the failures that were waiting for a device listing which will not come."""
        self._settler.settle_pending(len(self._settler.pending), host_is_down)

    def unmatched_tests(self) -> set[str]:
        """Return the values of `--test` that named nothing, unless a suite ended before that was known."""
        states = self._suites.values()
        matched = {test for state in states for test in state.collection.matched}
        return (
            set() if any(state.stopped for state in states) else set(self._request.selection.tests) - matched
        )

    def options_of(self, suite: SuiteRun) -> PytestOptions:
        return self._suites[suite].options

    def starts_cold(self, suite: SuiteRun) -> bool:
        return self._suites[suite].is_cold

    # For drivers, as a gang starts.

    def collection_of(self, suite: SuiteRun) -> SuiteCollection:
        return self._suites[suite].collection

    def collected(self, grant: Grant, ranks: Sequence[Collection]) -> None:
        """Take in a gang's collection. A gang that was started to collect may then go on to run tests."""
        run, gang = grant.kind.suite, self._gangs[grant]
        suite = self._suites[run]
        suite.failed_starts = 0
        if not run.for_pytest:
            suite.options = ranks[0].options
            sharing = sharing_of(run.config, suite.options, self.capacity)
            is_exclusive = any(device.exclusive for device in self._host.devices)
            self._queue.share(run, sharing._replace(per_lease=1) if is_exclusive else sharing)
        self._admission.enter(run, suite.absorb(grant.kind, ranks))
        gang.collections = [replace(rank, items=None) for rank in ranks]
        if grant.scouts:
            self._scheduler.reseat(gang.seat, self._queue.lane(grant.kind))
        self.ready(grant)

    def started(self, grant: Grant, scratch: Path) -> None:
        self._gangs[grant].scratch = scratch

    def ready(self, grant: Grant) -> None:
        self._scheduler.ready(self._gangs[grant].seat, now())

    def start_again(self, grant: Grant) -> None:
        """Have another gang do this one's collection. Its tests go back to the queue as it leaves."""
        if grant.scouts and not self._gangs[grant].collections:
            self._queue.collect_with(grant.kind)

    def start_failed(self, grant: Grant, attempt: Attempt, may_be_chance: bool) -> None:
        """Start the gang again if its failure may be chance, or else end its suite with one failure."""
        if grant.kind.experiment:
            return
        run = grant.kind.suite
        suite = self._suites[run]
        if is_conflict := self.may_be_file_conflict(grant, attempt):
            self._fixed_paths.confirm(run)
        is_conflict |= is_port_conflict(attempt)
        suite.failed_starts += not is_conflict
        if is_conflict or (may_be_chance and suite.failed_starts < _MAX_FAILED_STARTS):
            self.start_again(grant)
        elif suite.collection.is_speculative(grant.kind):
            log.debug("%r has no tests, since it cannot start: %s", grant.kind, attempt.failures[0].message)
            self._admission.enter(run, suite.collection.absorb(grant.kind, []))
        elif not suite.stopped:
            if self._settler.excuse(run, attempt):
                attempt.outcome = Outcome.INFRASTRUCTURE
            self.stop_suite(run, "the suite ended at (pytest start-up)")
            self.phase_failed(run, "(pytest start-up)", attempt)

    def share_with_fewer(self, grant: Grant) -> None:
        """Put fewer gangs on each lease, since this one had no memory left to start in."""
        self._scheduler.share_less(self._gangs[grant].seat)
        cause = (
            f"A process of suite '{grant.kind.suite.name}' ran out of memory as it started on shared devices."
        )
        self.note(
            cause, "Fewer processes share each device now. Lower `share` or `-n` to avoid the failed start."
        )

    def needs_peers(self, grant: Grant) -> None:
        """Have whole gangs collect this suite, since a rank that did so alone waited for the others."""
        self._admission.enter(
            grant.kind.suite, self._suites[grant.kind.suite].collection.replan(needs_peers=True)
        )

    def needs_cold_start(self, grant: Grant, need: NeedsColdStart) -> None:
        """Start this suite's gangs cold from now on, and do again what this one was doing."""
        suite, gang = self._suites[grant.kind.suite], self._gangs[grant]
        if not suite.is_cold:
            suite.is_cold = True
            cause = (
                f"Suite '{grant.kind.suite.name}' {need.cause}, so it starts cold: each of its processes "
                "imports torch itself."
            )
            self.note(cause, "Set `warm: false` for the suite to avoid the restart.")
        if test := gang.running:
            gang.running = None
            self._assignments.run_again(gang, test)
            if grant.kind.has_ranks or gang.open_scope is Scope.SESSION:
                self._end_fixtures_elsewhere(grant, gang.history)
        self.start_again(grant)

    # For drivers, around each test.

    def peek(self, grant: Grant) -> Test | None:
        """Return the gang's next test, or None if it should end. Tests that it lacks get a result."""
        gang, suite = self._gangs[grant], self._suites[grant.kind.suite]
        must_make_way = self._others_waited >= _COURTESY_SECONDS
        while not suite.stopped and not self._has_bad_device(grant):
            if (test := self._assignments.claim(gang, must_make_way)) is None:
                break
            absence = suite.collection.absence(test, gang.collections)
            if absence is None:
                return test
            gang.claimed.popleft()
            moment = now() - self.job_start
            attempt = absence.attempt(moment, moment, grant.lease.devices, grant.kind.processes)
            if not grant.kind.experiment:
                self._settler.conclude(AttemptEnded(test, attempt, absence.reason))
        return None

    def take(self, grant: Grant) -> Test | None:
        """Return the gang's next test, and count it as running."""
        gang = self._gangs[grant]
        gang.running = self.peek(grant) and gang.claimed.popleft()
        log.debug("%r gets %r", grant.kind, gang.running)
        return gang.running

    def new_dependencies(self, grant: Grant) -> tuple[tuple[str, bool], ...]:
        """Return the results, not yet sent to this gang, that pytest-dependency may ask for."""
        gang, results = self._gangs[grant], self._suites[grant.kind.suite].dependencies
        sent, gang.dependencies_sent = gang.dependencies_sent, len(results)
        return tuple(results[sent:])

    def is_retry(self, test: Test) -> bool:
        return not test.prelude and bool(self._recorder.attempts_of(test))

    def has_failures(self, suite: SuiteRun, unsettled: AttemptEnded | None = None) -> bool:
        """Whether the suite is red, or will be through an attempt that has not been reported yet."""
        open_attempts = (e for e in (*self._settler.pending, unsettled) if e and e.test.kind.suite is suite)
        return self._suites[suite].failures > 0 or any(map(self._settler.will_stand, open_attempts))

    def attempt_ended(self, grant: Grant, ended: AttemptEnded) -> None:
        gang, test = self._gangs[grant], ended.test
        gang.running, gang.open_scope = None, ended.open_scope or gang.open_scope
        self._suites[grant.kind.suite].has_run_tests = True
        self._fixed_paths.note_attempt(test, ended.attempt)
        if grant.kind.experiment:
            self._investigator.note_attempt(test, ended.attempt)
        elif (is_port_conflict(ended.attempt) or ended.attempt.conflict) and not test.prelude:
            self._recorder.note_retry(test, ended.attempt)
            if ended.attempt.conflict is Conflict.FILE:
                self._fixed_paths.suspect(test)
                for other in self._gangs_of(test.kind.suite):  # this one's end may remove their files
                    other.is_leaving = True
            self._assignments.run_again(gang, test, alone=ended.attempt.conflict is Conflict.MEMORY)
            gang.history.append(Ran(test, ended.attempt.duration, ended.changed))
        elif test.chain and ended.gang_is_usable and self._settler.retry_in_place(ended):
            gang.claimed.appendleft(test)  # the chain's later tests need this process, and must wait
        else:
            is_new_failure = ended.attempt.outcome in FAILING and not self.known_failures.reason_for(
                test.name
            )
            if is_new_failure:
                ended = ended._replace(earlier=tuple(gang.history), had_company=gang.had_company)
            self._settler.conclude(ended)
            gang.history.append(Ran(test, ended.attempt.duration, ended.changed))

    def leave(self, grant: Grant) -> None:
        """Take back the tests that the gang has claimed and not started."""
        self._assignments.leave(self._gangs[grant])

    # For drivers and monitors, at any time.

    def phase_failed(self, suite: SuiteRun, name: str, attempt: Attempt) -> None:
        """Record a failure around the tests, such as that of a session hook."""
        self._recorder.add_phase_failure(suite.name, name, attempt)

    def shutdown_failed(self, grant: Grant, attempt: Attempt) -> None:
        """Record the failed end of a pytest session, unless accelci's own arrangements explain it."""
        kind = grant.kind
        if kind.experiment or self._has_bad_device(grant):
            log.debug("%r failed as it ended: %s", kind, attempt.failures[0].message)
        elif self._gangs[grant].history and self.may_be_file_conflict(grant, attempt):
            self._fixed_paths.end_session_again(self._gangs[grant].history)
        elif self._gangs[grant].history:
            self.phase_failed(kind.suite, SHUTDOWN_NAME, attempt)
        elif kind.role is not Role.COLLECT_AS_RANK:  # its hooks may need the peers that it lacks
            self._suites[kind.suite].idle_shutdown = attempt

    def session_cut_short(self, grant: Grant) -> None:
        """Note that the gang's last test kept it from ending its fixtures, which the earlier tests used."""
        self._end_fixtures_elsewhere(grant, self._gangs[grant].history[:-1])

    def stop_suite(self, suite: SuiteRun, reason: str) -> None:
        self._suites[suite].stopped = self._suites[suite].stopped or reason

    def announce(self, event: Event) -> None:
        self._recorder.emit(event)

    def note(self, cause: str, fix: str) -> None:
        """Record something that the job has worked around."""
        self._recorder.fault(Fault(cause=cause, fix=fix))

    def was_shared(self, grant: Grant, since: float) -> bool:
        """Whether another gang has used this one's devices since then."""
        return self._gangs[grant].seat.hold.was_shared(since)

    def may_be_file_conflict(
        self, grant: Grant, attempt: Attempt, test: Test | None = None, open_scope: Scope | None = None
    ) -> bool:
        return self._fixed_paths.may_explain(self._gangs[grant], attempt, test, open_scope)

    def _gangs_of(self, suite: SuiteRun) -> list[GangState]:
        return [gang for grant, gang in self._gangs.items() if grant.kind.suite is suite]

    def _has_bad_device(self, grant: Grant) -> bool:
        """Whether the gang's devices, or the links that its tests need, have turned out not to work."""
        host, devices = self._host, grant.lease.devices
        is_unlinked = host.has_bad_links and (
            not grant.has_collectives or host.links(grant.kind.suite.config).fault_of(devices) is not None
        )
        return (is_unlinked and grant.kind.needs_collectives) or any(
            device.key in host.unfit for device in devices
        )

    def collectives_failed(self, grant: Grant, error: CollectivesBroken) -> None:
        """Keep the tests that need collectives off the gang's devices from now on."""
        self._host.links(grant.kind.suite.config).note_failure(grant.lease.devices, error)
        self.note(error.cause, error.fix)

    def devices_failed(self, devices: Iterable[tuple[Device, str]]) -> None:
        for device, reason in devices:
            self._host.mark_unfit(device, reason)

    def _end_fixtures_elsewhere(self, grant: Grant, earlier: Sequence[Ran]) -> None:
        """Run these tests again on a new gang, if a teardown that could fail for them has been lost."""
        tests, suite = self._gangs[grant].with_open_fixtures(earlier), grant.kind.suite
        if not tests or grant.kind.fresh or self.has_failures(suite):
            return
        if any(test.chain for test in tests):  # a second run would break their order
            self.note(
                f"A process of suite '{suite.name}' ended before its fixtures were torn down.",
                "An error in those teardowns would have been missed.",
            )
        else:
            self._queue.repeat(tests)
