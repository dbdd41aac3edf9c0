"""Turns what is collected, at any width, into a suite's tests. None is dropped silently. Pure."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from accelci import backends
from accelci.config.model import DEFAULT_TIMEOUT
from accelci.errors import UsageError, suggest
from accelci.execution.diagnosis.failures import fold
from accelci.execution.diagnosis.tracking import MergedOutcome
from accelci.execution.model.selection import Selection
from accelci.execution.model.work import GangKind, Reruns, Role, Test
from accelci.execution.scheduling.collection_plan import CollectionPlan, View
from accelci.execution.scheduling.narrowing import Narrowing
from accelci.execution.scheduling.order import DeclaredOrder, merge_orders
from accelci.execution.scheduling.sharing import asks_for_each_worker, dist_mode, part_of, splits_classes
from accelci.node_ids import is_within
from accelci.results import Case, CaseKind, Collected, Failure, FailureKind, Outcome, Tally, case_key
from accelci.worker.protocol import Collection, CollectionProblem, Item
from accelci.worker.registry import STACKS

# pytest-timeout's limit expires this much before ours, since it can fail a test without ending the process.
_OWN_TIMEOUT_MARGIN = 1.0
# Between the positions of one unmarked test at two of its suite's widths.
_POSITIONS_PER_WIDTH = 10**15
_POSITIONS_PER_TURN = 10**9
_WHOLE_SUITE = "(suite)"
_LACKS_IMPORT = "could not import "  # as pytest.importorskip says it

# A test to run, or the result of something that will not run.
Found = Test | Case


class JobFacts(NamedTuple):
    """What decides whether a collected test runs in this job."""

    backend: str
    limit: int  # the target's devices
    selection: Selection
    workspace: Path
    target: str = ""


class SuiteCollection:
    """All that is known to be in one suite. It owns the gangs' views, and the tally of cases."""

    def __init__(self, plan: CollectionPlan, job: JobFacts) -> None:
        self.matched: set[str] = set()  # values of --test
        self.narrowing = Narrowing()
        self._plan = plan
        self._job = job
        self._root = ""
        self._suite = plan.suite
        config = plan.suite.config
        self._selection = job.selection.for_suite(plan.suite.name, config, job.workspace)
        self._runs_pytest = config.kind == "pytest" and not config.why_not(
            job.target, job.backend, job.limit, 0
        )
        self._listings: dict[str, dict[str, Item]] = {}  # by digest
        self._views: dict[GangKind, View] = {}
        self._unplaced: list[GangKind] = []
        self._requested: set[GangKind] = set()
        self._order = DeclaredOrder()
        self._positions: dict[str, int] = {}
        self._keys: dict[str, bool] = {}  # of every case found, with whether it is this job's
        self._marked: dict[str, int] = {}
        self._unmarked: set[str] = set()
        self._only_on_ranks: dict[str, int] = {}
        self._widths_with_work: set[int] = set()
        self._skips: dict[str, tuple[str, bool]] = {}  # the reason, and whether unmarked tests were skipped
        self._narrow_errors: list[CollectionProblem] = []  # of speculative collections
        self._has_errors = False
        self._on_each_worker = asks_for_each_worker(plan.suite.arguments)  # until pytest has said
        self._dist = "loadfile"

    @property
    def digests(self) -> tuple[str, ...]:
        return tuple(self._listings)

    @property
    def is_complete(self) -> bool:
        return all(kind in self._views for kind in self._required())

    @property
    def surveyed_width(self) -> int:
        """The most devices that a collection could see; 0 if accelci collects nothing."""
        return self._plan.widest if self._survey() else 0

    def launches(self) -> Iterator[Found]:
        """Yield what the config alone decides: a launch per width, or why the suite does not run."""
        suite, job = self._suite, self._job
        role = Role.SCRIPT if suite.config.kind == "script" else Role.SHELL
        for count in [] if self._runs_pytest else suite.config.nproc or [0]:
            if not self._claim(suite.name, count):
                continue
            if reason := suite.config.why_not(job.target, job.backend, job.limit, count):
                yield self._case(CaseKind.LAUNCH, suite.name, count, Outcome.NOT_RUN, reason)
            elif job.selection.lists_only:
                yield self._case(CaseKind.LAUNCH, suite.name, count, Outcome.SKIPPED, "")
            else:
                yield Test(suite.name, GangKind(suite, role, count), suite.config.timeout)

    def due(self) -> list[GangKind]:
        """Return the collections that have become necessary since the last call."""
        kinds = [kind for kind in self._required() if kind not in self._views and kind not in self._requested]
        self._requested.update(kinds)
        return list(map(self._as_run, kinds))

    def replan(self, widest: int | None = None, needs_peers: bool = False) -> list[Found]:
        plan = self._plan
        self._plan = plan._replace(widest=widest or plan.widest, needs_peers=needs_peers or plan.needs_peers)
        if widest:  # their unmarked tests may have been left to a collection that can no longer be made
            self._unplaced = list(self._views)
        return list(self._place())

    def is_speculative(self, kind: GangKind) -> bool:
        """Whether this kind only looks for tests of its width.

        No such test is known, so its errors fail none.
        """
        as_rank = kind.role in (Role.COLLECT_AS_RANK, Role.PYTEST_RANKS) and not kind.as_workers
        return as_rank and kind.nproc < self._plan.widest and kind.nproc not in self._marked.values()

    def adopt(self, items: Sequence[Item]) -> list[Found]:
        """Take plain pytest's own collection as the whole of the suite."""
        kind = GangKind(self._suite, Role.COLLECT_ONLY, self._job.limit)
        self._views[kind] = View({item.name: item for item in items})
        self._unplaced.append(kind)
        return list(self._place())

    def absorb(self, kind: GangKind, ranks: Sequence[Collection]) -> list[Found]:
        """Take in what a gang's ranks collected. Only the first gang of each role and width adds tests."""
        for rank in ranks:
            if rank.items is not None:
                self._listings.setdefault(rank.digest, {item.name: item for item in rank.items})
        if self._suite.for_pytest or kind.experiment:
            return []
        if ranks and ranks[0].options.root != self._root:
            suite, job, self._root = self._suite, self._job, ranks[0].options.root
            self._selection = job.selection.for_suite(suite.name, suite.config, job.workspace, self._root)
        if ranks and ranks[0].options.each is not None:
            self._stand_in_for_workers(ranks[0].options.each)
        elif kind.as_workers and kind.collects_as not in self._views:  # a later option has overruled it
            self._on_each_worker = False
            self._requested.discard(kind.collects_as)
            return []
        elif ranks:
            self._dist = dist_mode(self._suite.config, ranks[0].options)
            self._order.splits_files = splits_classes(self._dist)
        kind = kind.collects_as
        is_speculative = self.is_speculative(kind)
        problems = [problem for rank in ranks for problem in rank.problems]
        if is_speculative:
            self._narrow_errors += [problem for problem in problems if problem.error]
            problems = []
        found = [case for problem in problems for case in self._note_problem(problem, kind)]
        if kind not in self._views:
            listings = (self._listings[digest] for digest in dict.fromkeys(rank.digest for rank in ranks))
            items = {
                name: item
                for listing in listings
                for name, item in listing.items()
                if not is_speculative or item.nproc == kind.nproc
            }
            self._views[kind] = View.of(items, ranks)
            self._unplaced.append(kind)
            if not is_speculative:
                self.narrowing.learn(kind, items.values(), ranks)
        return [*found, *self._place()]

    def absence(self, test: Test, ranks: Sequence[Collection]) -> MergedOutcome | None:
        """Return the outcome of a test that some rank of this gang did not collect."""
        lacking = [n for n, rank in enumerate(ranks) if test.name not in self._listings[rank.digest]]
        if not lacking:
            return None
        problem = next((p for p in ranks[lacking[0]].problems if is_within(test.name, p.name)), None)
        if problem and problem.error:
            return MergedOutcome(
                Outcome.FAILED, fold([(n, problem.error) for n in lacking], self._job.workspace)
            )
        if problem and len(lacking) == len(ranks):
            return MergedOutcome(Outcome.SKIPPED, reason=problem.reason)
        failure = Failure(
            kind=FailureKind.NOT_STARTED,
            ranks=tuple(lacking),
            message=f"did not collect this test with {test.kind.nproc} device(s) visible",
            detail="A test's id must not depend on the rank, the device count, the time or chance.",
        )
        return MergedOutcome(Outcome.FAILED, (failure,))

    def finish(self) -> Iterator[Case]:
        """Yield the last errors, skipped modules and tests that no gang can run. Fail an empty suite."""
        names = self._unmarked.union(self._marked)
        for problem in self._narrow_errors:
            # A module that skips itself at the other widths may have its tests behind this error.
            if problem.name in self._skips and not any(is_within(test, problem.name) for test in names):
                yield from self._note_error(problem)
        for name, (reason, hides_unmarked) in self._skips.items():
            is_skipped = hides_unmarked or not any(is_within(test, name) for test in names)
            if is_skipped and self._claim(name, 0):
                yield self._skipped_module(name, reason)
        for name, count in self._only_on_ranks.items():
            if name not in names and self._claim(name, count):
                reason = "it is collected only under torchrun's variables, but has no nproc marker"
                yield self._case(CaseKind.TEST, name, count, Outcome.NOT_RUN, reason)
        is_empty = not (names or self._skips or self._has_errors)
        if self._runs_pytest and self.is_complete and is_empty and not self._selection.may_be_empty:
            failure = Failure(
                kind=FailureKind.NO_RESULT, message="pytest collected no test; check the suite's arguments"
            )
            yield self._failed_case(CaseKind.SESSION, self._suite.name, (failure,))

    def tally(self) -> Collected:
        return Collected(
            whole=Tally.of(self._keys), own=Tally.of(key for key, own in self._keys.items() if own)
        )

    def _skipped_module(self, name: str, reason: str) -> Case:
        """Return the case for a module that skipped itself.

        It counts as a fault of the host if the module may have skipped because the host has fewer devices
        than its target promises.
        """
        seen, whole = self._plan.widest, self._plan._replace(widest=self._job.limit)
        owed = max(kind.nproc for kind in whole.survey(self._views)) if seen < whole.widest else seen
        if seen < owed and not reason.startswith(_LACKS_IMPORT):
            reason = (
                f"not run: it skipped itself where this host could give {seen} of {owed} devices: {reason}"
            )
            return self._case(CaseKind.COLLECTION, name, 0, Outcome.INFRASTRUCTURE, reason)
        return self._case(CaseKind.COLLECTION, name, 0, Outcome.SKIPPED, f"at collection: {reason}")

    def _survey(self) -> list[GangKind]:
        return self._plan.survey(self._views) if self._runs_pytest and not self._suite.for_pytest else []

    def _required(self) -> list[GangKind]:
        survey = self._survey()
        selection = self._job.selection
        found_wanted = selection.tests and self.matched.issuperset(selection.tests)
        if not survey or found_wanted or not all(kind in self._views for kind in survey):
            return survey
        widths = sorted(count for count in set(self._marked.values()) if count <= self._plan.widest)
        # Each width collects, so that every shard finds the same tests whichever of them it runs.
        idle = [
            GangKind(self._suite, Role.PYTEST_RANKS, n) for n in widths if n not in self._widths_with_work
        ]
        return [*survey, *idle, *self._plan.narrower(self._views, widths)]

    def _place(self) -> Iterator[Found]:
        """Turn the waiting views into tests.

        Until the survey is over, that is only for unmarked, unordered ones.
        """
        if not all(kind in self._views for kind in self._survey()):
            for kind in self._unplaced:
                items = self._views[kind].items.values()
                is_ordered = not self._suite.config.spread or any(item.order_keys for item in items)
                if kind.role is Role.PYTEST_SINGLE and not is_ordered:
                    yield from (
                        each for item in items if not item.nproc for each in self._place_unmarked(item, kind)
                    )
            return
        # Where a marker's count depends on the devices in sight, the widest view decides.
        kinds, self._unplaced = sorted(self._unplaced, key=lambda kind: (-kind.nproc, kind.role.value)), []
        views = [self._views[kind].items for kind in kinds]
        for name in merge_orders(views):
            if name not in self._positions:
                self._positions[name] = len(self._positions)
                self._order.add(next(view[name] for view in views if name in view))
        found: list[Found] = []
        for kind, view in zip(kinds, views, strict=True):
            for item in view.values():
                found += self._place_marked(item) if item.nproc else self._place_unmarked(item, kind)
        yield from sorted(found, key=lambda each: self._positions[each.name])

    def _place_marked(self, item: Item) -> Iterator[Found]:
        if item.name not in self._marked:
            self._marked[item.name] = item.nproc
            kind = GangKind(self._suite, Role.PYTEST_RANKS, item.nproc, item.fresh, item.own_group)
            if item.nodes not in (0, kind.nodes):
                kind = kind._replace(marked_nodes=item.nodes)
            yield from self._admit(item, kind, 0)

    def _place_unmarked(self, item: Item, finder: GangKind) -> Iterator[Found]:
        counts = self._suite.config.nproc
        if not counts:
            raise UsageError(
                f"Suite '{self._suite.name}' has a test with no nproc marker, {item.name}.",
                "Set the suite's `nproc:` to the number of devices that an unmarked test sees, or mark the "
                "test.",
            )
        if finder.role in (Role.PYTEST_RANKS, Role.COLLECT_AS_RANK):
            if finder.role is Role.PYTEST_RANKS:
                self._only_on_ranks.setdefault(item.name, finder.nproc)
            return
        for number, count in enumerate(counts):
            # No gang collects at a width that the target or the host lacks, so a test of that width counts
            # whichever gang found it.
            if count > min(self._job.limit, self._plan.widest) or (finder.role, finder.nproc) == (
                Role.PYTEST_SINGLE,
                count,
            ):
                self._unmarked.add(item.name)
                kind = self._as_run(GangKind(self._suite, Role.PYTEST_SINGLE, count, item.fresh))
                yield from self._admit(item, kind, number * _POSITIONS_PER_WIDTH)

    def _as_run(self, kind: GangKind) -> GangKind:
        """Return the kind that really runs these tests.

        Under `--dist=each`, ranks replace the single process.
        """
        if self._on_each_worker and kind.role is Role.PYTEST_SINGLE:
            return kind._replace(role=Role.PYTEST_RANKS, own_group=True, as_workers=True)
        return kind

    def _admit(self, item: Item, kind: GangKind, offset: int) -> Iterator[Found]:
        for name in itertools.chain(*item.backends):
            if name not in STACKS and name not in backends.names():
                raise UsageError(
                    f"{item.name}: only_backends names '{name}'.", suggest(name, backends.names())
                )
        chain = self._order.chain_of(item)
        kind = kind._replace(fresh=True) if self._suite.config.isolate == "test" else kind
        if not self._claim(item.name, kind.nproc, chain):
            return
        config, job = self._suite.config, self._job
        limits = (f"runs only on {', '.join(names)}" for names in item.backends if job.backend not in names)
        if reason := next(limits, "") or config.why_not(job.target, job.backend, job.limit, kind.nproc):
            yield self._case(CaseKind.TEST, item.name, kind.nproc, Outcome.NOT_RUN, reason)
            return
        if job.selection.lists_only:
            yield self._case(CaseKind.TEST, item.name, kind.nproc, Outcome.SKIPPED, "")
            return
        if item.nproc:
            self._widths_with_work.add(item.nproc)
        timeout = config.timeout
        if item.timeout:
            own = item.timeout + _OWN_TIMEOUT_MARGIN
            timeout = own if timeout == DEFAULT_TIMEOUT else min(own, timeout)
        # In a single process, the plugin does its own reruns.
        reruns = Reruns(item.reruns if kind.has_ranks else 0, item.rerun_delay, item.filters_reruns)
        chain = chain if config.spread else _WHOLE_SUITE
        position = (
            offset
            + self._selection.turn_of(item.name) * _POSITIONS_PER_TURN
            + self._positions.get(item.name, 0)
        )
        part = "" if chain else part_of(item.name, self._dist)
        yield Test(item.name, kind, timeout, reruns, chain, position, item.is_dependency, part=part)

    def _claim(self, name: str, nproc: int, placed_with: str = "") -> bool:
        """Count a case. Returns whether it is new, and this job's."""
        key, selection = case_key(name, nproc), self._selection
        if key in self._keys:
            return False
        self.matched |= selection.matches(name)
        self._keys[key] = selection.includes(self._suite.name, name, placed_with, nproc)
        return self._keys[key]

    def _note_problem(self, problem: CollectionProblem, finder: GangKind) -> Iterator[Case]:
        if problem.error:
            yield from self._note_error(problem)
        else:
            name = problem.name or "."
            hides_unmarked = finder.role is Role.PYTEST_SINGLE or self._skips.get(name, ("", False))[1]
            self._skips[name] = problem.reason, hides_unmarked

    def _note_error(self, problem: CollectionProblem) -> Iterator[Case]:
        self._has_errors, name = True, problem.name or "."
        if problem.error and self._claim(name, 0):
            failures = fold([(None, problem.error)], self._job.workspace)
            yield self._failed_case(CaseKind.COLLECTION, name, failures)

    def _stand_in_for_workers(self, count: int) -> None:
        self._on_each_worker = True
        counts = self._suite.config.nproc
        if count and any(nproc != count for nproc in counts):
            raise UsageError(
                f"Suite '{self._suite.name}' asks --dist=each for {count} worker(s), "
                f"but its nproc is {', '.join(map(str, counts))}.",
                "Make them agree, or leave out --tx and -n: each device gets one worker.",
            )

    def _case(self, kind: CaseKind, name: str, nproc: int, outcome: Outcome, reason: str) -> Case:
        return Case(kind=kind, suite=self._suite.name, name=name, nproc=nproc, outcome=outcome, reason=reason)

    def _failed_case(self, kind: CaseKind, name: str, failures: tuple[Failure, ...]) -> Case:
        case = self._case(kind, name, 0, Outcome.FAILED, "")
        case.attempts = (MergedOutcome(Outcome.FAILED, failures).attempt(0, 0, (), 1),)
        return case
