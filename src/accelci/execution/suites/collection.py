"""Turns what pytest collects, at any width, into the suite's tests. None is dropped in silence."""

from collections.abc import Sequence
from pathlib import Path

from accelci import backends
from accelci.config.model import DEFAULT_TIMEOUT
from accelci.errors import UsageError, suggest
from accelci.execution.diagnosis.attempt import MergedOutcome
from accelci.execution.diagnosis.failures import fold
from accelci.execution.model.messages import Collected, CollectionProblem, Item
from accelci.execution.model.work import GangKind, Role, SuiteRun, Test, is_within
from accelci.execution.outcomes.recorder import ResultRecorder
from accelci.execution.outcomes.retries import RetryPolicy
from accelci.execution.scheduling.queue import TestQueue
from accelci.results import Attempt, Case, Failure, Outcome
from accelci.worker.registry import STACKS

# pytest-timeout gets the first word, since it can fail a test without ending the process.
_OWN_TIMEOUT_MARGIN = 1.0


class SuiteCollection:
    def __init__(
        self,
        assignment: SuiteRun,
        record: ResultRecorder,
        ledger: RetryPolicy,
        agenda: TestQueue,
        limit: int,
        widest: int,
        workspace: Path,
    ) -> None:
        """`limit` is the target's device count, and `widest` what this host can give one gang."""
        self.assignment = assignment
        self.needs_replay = False
        self.writes_reports = False
        self.surveyed = self.failed_shutdown = False
        self.failed_starts = 0
        self._record = record
        self._ledger = ledger
        self._agenda = agenda
        self._limit = limit
        self._widest = widest
        self._workspace = workspace
        self._backend = record.result.backend
        self._names: dict[str, frozenset[str]] = {}  # by digest
        self._digests: dict[tuple[Role, int], list[str]] = {}
        self._marked: set[str] = set()
        self._unmarked: dict[int, set[str]] = {}
        self._unmarked_on_ranks: dict[str, int] = {}
        self._problems: dict[str, CollectionProblem] = {}
        self._reported: set[str] = set()
        self._on_each_worker = False

    def start(self) -> None:
        widths = [count for count in self.assignment.suite.nproc if count <= self._limit]
        for count in widths:
            self._agenda.scout(GangKind(self.assignment, Role.PYTEST_SINGLE, count))
        # Where the widest gang will probably have work, it can collect for itself.
        likely = self._widest == 2 or self._agenda.has_recorded(self.assignment, self._widest)
        if not self.assignment.suite.nproc and likely:
            self.surveyed = True
            self._agenda.scout(GangKind(self.assignment, Role.PYTEST_RANKS, self._widest))
        elif not widths:
            self._survey()

    def digests_known_to(self, recipe: GangKind) -> list[str]:
        return self._digests.get((recipe.role, recipe.nproc), [])

    def absorb(self, recipe: GangKind, collected: Collected) -> None:
        self.assignment.maxfail = collected.maxfail
        self.writes_reports |= collected.writes_reports
        self.needs_replay |= collected.writes_reports or collected.has_last_failed
        if collected.each is not None:
            self._stand_in_for_workers(collected.each)
        for problem in collected.problems:
            self._problems.setdefault(problem.name, problem)
            if (
                recipe.role is Role.PYTEST_SINGLE
            ):  # its view is the truth for unmarked tests, whatever ranks find
                self._report(problem)
        if collected.items is None:
            return
        self._names[collected.digest] = frozenset(item.name for item in collected.items)
        self._digests.setdefault((recipe.role, recipe.nproc), []).append(collected.digest)
        self._ledger.enter([test for item in collected.items for test in self._new_tests(item, recipe)])
        # Wider tests may be hiding behind a check of the device count.
        if (
            recipe.role is Role.PYTEST_SINGLE
            and recipe.nproc < self._widest
            and (self._marked or collected.mentions_marker)
        ):
            self._survey()

    def absence(self, test: Test, views: Sequence[Collected]) -> MergedOutcome | None:
        """The result of a test that some rank of this gang did not collect."""
        lacking = [rank for rank, view in enumerate(views) if test.name not in self._names[view.digest]]
        if not lacking:
            return None
        problem = next((p for p in views[lacking[0]].problems if is_within(test.name, p.name)), None)
        if problem and problem.error:
            return MergedOutcome(
                Outcome.FAILED, fold([(rank, problem.error) for rank in lacking], self._workspace)
            )
        if problem and len(lacking) == len(views):
            return MergedOutcome(Outcome.SKIPPED, reason=problem.reason)
        failure = Failure(
            ranks=tuple(lacking),
            message=f"did not collect this test with {test.recipe.nproc} device(s) visible",
            detail="A test's id must not depend on the rank, the device count, the time or chance.",
        )
        return MergedOutcome(Outcome.FAILED, (failure,))

    def finish(self) -> None:
        """Once every gang has spoken."""
        if self.assignment.for_pytest:  # it has made its own collection, and reported on it
            return
        names = self._marked.union(*self._unmarked.values())
        for problem in self._problems.values():
            if not any(is_within(name, problem.name) for name in names):
                self._report(problem)
        for name, count in self._unmarked_on_ranks.items():
            if name not in names and self.assignment.selects(name):
                self._add(name, count, Outcome.NOT_RUN, "only ranks collect it, but it has no nproc marker")
        if self._names and not names and not self._problems:
            failure = Failure(message="pytest collected no test; check the suite's arguments")
            self._record.add_failure(self.assignment.name, self.assignment.name, _attempt((failure,)))

    def _stand_in_for_workers(self, count: int) -> None:
        self._on_each_worker = True
        counts = self.assignment.suite.nproc
        if count and any(nproc != count for nproc in counts):
            raise UsageError(
                f"Suite '{self.assignment.name}' asks --dist=each for {count} worker(s), "
                f"but its nproc is {', '.join(map(str, counts))}.",
                "Make them agree, or leave out --tx and -n: each device gets one worker.",
            )

    def _survey(self) -> None:
        if not self.surveyed:
            self.surveyed = True
            self._agenda.scout(GangKind(self.assignment, Role.COLLECT_ONLY, self._widest))

    def _new_tests(self, item: Item, finder: GangKind) -> list[Test]:
        assignment = self.assignment
        if item.nproc:
            if item.name in self._marked:
                return []
            self._marked.add(item.name)
            return self._admit(
                item, GangKind(assignment, Role.PYTEST_RANKS, item.nproc, item.fresh, item.own_group)
            )
        if assignment.for_pytest:
            return []
        if finder.role is Role.PYTEST_RANKS and assignment.suite.nproc:
            self._unmarked_on_ranks.setdefault(item.name, finder.nproc)
            return []
        if not assignment.suite.nproc:
            raise UsageError(
                f"Suite '{assignment.name}' has a test with no nproc marker, {item.name}.",
                "Give the suite `nproc:`, the devices that such a test sees, or mark the test.",
            )
        # Widths that the target lacks have no gang to collect for them, so any finder speaks for those.
        counts = [
            c
            for c in assignment.suite.nproc
            if c > self._limit or (finder.role, finder.nproc) == (Role.PYTEST_SINGLE, c)
        ]
        tests = []
        for count in counts:
            seen = self._unmarked.setdefault(count, set())
            if item.name not in seen:
                seen.add(item.name)
                recipe = GangKind(assignment, Role.PYTEST_SINGLE, count, item.fresh)
                if self._on_each_worker:
                    recipe = recipe._replace(role=Role.PYTEST_RANKS, own_group=True, as_workers=True)
                tests += self._admit(item, recipe)
        return tests

    def _admit(self, item: Item, recipe: GangKind) -> list[Test]:
        for name in (name for names in item.backends for name in names):
            if name not in STACKS and name not in backends.names():
                raise UsageError(
                    f"{item.name}: only_backends names '{name}'.", suggest(name, backends.names())
                )
        if not self.assignment.selects(item.name):
            return []
        suite = self.assignment.suite
        limits = (f"runs only on {', '.join(names)}" for names in item.backends if self._backend not in names)
        if reason := next(limits, "") or suite.why_not(self._backend, self._limit, recipe.nproc):
            self._add(item.name, recipe.nproc, Outcome.NOT_RUN, reason)
            return []
        timeout = suite.timeout
        if item.timeout:
            own = item.timeout + _OWN_TIMEOUT_MARGIN
            timeout = own if timeout == DEFAULT_TIMEOUT else min(own, timeout)
        return [
            Test(item.name, recipe, timeout, retries=item.reruns if recipe.role is Role.PYTEST_RANKS else 0)
        ]

    def _add(self, name: str, nproc: int, outcome: Outcome, reason: str) -> None:
        self._record.add(
            Case(suite=self.assignment.name, name=name, nproc=nproc, outcome=outcome, reason=reason)
        )

    def _report(self, problem: CollectionProblem) -> None:
        name = problem.name or self.assignment.name
        if name in self._reported or not self.assignment.selects(name):
            return
        self._reported.add(name)
        if problem.error:
            failures = fold([(None, problem.error)], self._workspace)
            self._record.add_failure(self.assignment.name, name, _attempt(failures))
        else:
            self._add(name, 0, Outcome.SKIPPED, f"at collection: {problem.reason}")


def _attempt(failures: tuple[Failure, ...]) -> Attempt:
    return Attempt(outcome=Outcome.FAILED, start=0, duration=0, devices=(), world_size=1, failures=failures)
