"""The part of the dispatcher that queues what has been collected, and drops what can no longer run."""

from collections.abc import Iterable, Mapping

from accelci.errors import InfrastructureError
from accelci.execution.debug import log
from accelci.execution.investigating import Investigator
from accelci.execution.model.work import GangKind, SuiteRun
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.scheduling.collection import Found
from accelci.execution.scheduling.queue import TestQueue, Tests
from accelci.execution.scheduling.scheduler import Lane
from accelci.execution.settling import Settler
from accelci.execution.state import SuiteState
from accelci.host.devices import Host
from accelci.results import Case, Fault, Outcome


class Admission:
    """Adds collected work to the queue, and drops what the host cannot run. Only the dispatcher calls it."""

    def __init__(
        self,
        suites: Mapping[SuiteRun, SuiteState],
        queue: TestQueue,
        recorder: ResultRecorder,
        host: Host,
        settler: Settler,
        investigator: Investigator,
        limit: int,
    ) -> None:
        """`limit` is the target's devices."""
        self._suites = suites
        self._queue = queue
        self._recorder = recorder
        self._host = host
        self._settler = settler
        self._investigator = investigator
        self._limit = limit

    def enter(self, run: SuiteRun, found: Iterable[Found]) -> None:
        """Record the cases, and queue the tests and the collections that have become necessary."""
        tests = []
        for each in found:
            if isinstance(each, Case):
                self._settler.record(run, each)
            else:
                tests.append(each)
        self._recorder.expect(tests)
        self._queue.add(tests)
        for kind in self._suites[run].collection.due():
            log.debug("%r must collect", kind)
            self._queue.collect_with(kind)
        self.drop_impossible_work()

    def drop_impossible_work(self) -> None:
        """Give results to the tests of stopped suites, and to those that the host can no longer serve."""
        while True:
            lanes = self._queue.scheduler.waiting
            too_wide = {n for n in {lane.key.nproc for lane in lanes} if self._host.footprint(n) is None}
            impossible = (
                lane
                for lane in lanes
                if lane.key.nproc in too_wide
                or self._suites[lane.key.suite].stopped
                or self._lacks_links(lane)
            )
            if (lane := next(impossible, None)) is None:
                return
            self.drop(lane)

    def drop(self, lane: Lane[GangKind, Tests]) -> None:
        log.debug("drop the work for %r", lane.key)
        run, tests, widest = lane.key.suite, self._queue.drop(lane), self._host.widest(self._limit)
        suite = self._suites[run]
        if lane.key.experiment:
            self._investigator.run_ended(lane.key.experiment, 0.0)
        elif suite.stopped:
            self._settler.abandon(tests, Outcome.CANCELLED, suite.stopped)
        elif lane.scouts and widest:
            self.enter(run, suite.collection.replan(widest))
        else:
            error = self._obstacle(lane.key)
            self._recorder.fault(Fault(cause=error.cause, fix=error.fix, fatal=True))
            self._settler.abandon(tests, Outcome.INFRASTRUCTURE, f"not run: {error.cause}")

    def _lacks_links(self, lane: Lane[GangKind, Tests]) -> bool:
        """Whether no devices are left on which the lane's tests can run a collective.

        A lane that only collects needs no collectives.
        """
        kind = lane.key
        if lane.scouts or not kind.needs_collectives or not self._host.has_bad_links:
            return False
        return not self._host.can_link(kind.nproc, self._host.links(kind.suite.config))

    def _obstacle(self, kind: GangKind) -> InfrastructureError:
        try:
            self._host.require(kind.nproc)
        except InfrastructureError as error:
            return error
        failed = self._host.links(kind.suite.config).failed
        return next(
            error for keys, error in reversed(failed.items()) if len(keys) <= kind.nproc or error.from_width
        )
