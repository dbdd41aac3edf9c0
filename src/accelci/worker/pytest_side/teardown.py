"""Tears fixtures down in steps, so that each error can be attributed to a test or to a wider fixture.

A gang's next test is often not the one that plain pytest would run. A wide fixture that ends early for that
reason must not fail the test before it, nor be excused by that test's xfail mark.
"""

from __future__ import annotations

import bisect
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pytest

from accelci.worker.emulation.gaps import NotEmulated
from accelci.worker.protocol import Scope
from accelci.worker.pytest_side import compat
from accelci.worker.pytest_side.reports import LACKED
from accelci.worker.unpatched import Real

__tracebackhide__ = True  # pytest leaves these frames out of a teardown's traceback

# pytest's own fixtures that ask for `request`, but have no teardown.
_OF_PYTEST = (
    "pytestconfig",
    "tmp_path_factory",
    "tmpdir_factory",
    "record_testsuite_property",
    "worker_id",
    "testrun_uid",
)


class Teardown:
    """Stands in for pytest's teardown. It owns what it has learnt of the wide fixtures in this process."""

    def __init__(self, session: pytest.Session, successors: Mapping[int, object]) -> None:
        """`successors` has what plain pytest would run after each item, by its `id`."""
        self._item: pytest.Item | None = None
        self._items = session.items
        self._successors = successors
        self._end_all_but = compat.replace_teardown(session, self._within_test)
        # Parametrised fixtures, with whether each has seen only the tests that it would in plain pytest.
        self._in_order: dict[Any, bool] = {}
        self._switching: list[Any] = []  # those that the running test's set-up will tear down
        self._wide_fixture_failed = False
        # The fixtures of a wider scope than a function that are set up, and will run code as they end.
        self._with_teardown: set[Any] = set()
        self._pid = Real.getpid()

    @property
    def open_scope(self) -> Scope:
        """Return the widest scope of the fixtures whose teardown is still to come.

        That says which earlier tests' leftovers a teardown may yet check.
        """
        scopes = {fixture.scope for fixture in self._with_teardown}
        return Scope.SESSION if scopes & {"session", "package"} else Scope.FILE if scopes else Scope.NONE

    def note_fixture(self, fixture: Any) -> None:
        may_clean_up = inspect.isgeneratorfunction(fixture.func) or "request" in fixture.argnames
        if fixture.scope != "function" and may_clean_up and fixture.argname not in _OF_PYTEST:
            self._with_teardown.add(fixture)

    def note_fixture_ended(self, fixture: Any) -> None:
        self._with_teardown.discard(fixture)

    def before_test(self, item: pytest.Item) -> Iterator[pytest.TestReport]:
        """End the fixtures whose parameter changes, unless plain pytest would here. Yields the failures."""
        last, self._item = self._item, item
        if last and self._successors.get(id(last)) is not item:
            self._in_order = dict.fromkeys(self._in_order, False)
        self._switching, self._wide_fixture_failed = [], False
        needed = compat.wide_parametrised_fixtures(item)
        for fixture in [each for each, in_order in self._in_order.items() if not in_order]:
            if fixture not in needed and self._has_stale_parameter(fixture, item):
                yield from _failures_of(functools.partial(compat.end_fixture, fixture, item), item)
        for fixture, parameter in needed.items():
            if not compat.is_set_up(fixture):
                self._in_order[fixture] = True
            elif compat.has_other_parameter(fixture, parameter):
                if self._in_order.get(fixture):
                    self._switching.append(fixture)
                else:
                    yield from _failures_of(functools.partial(compat.end_fixture, fixture, item), item)
                self._in_order[fixture] = True

    def _has_stale_parameter(self, fixture: Any, item: pytest.Item) -> bool:
        """Whether plain pytest would have given the fixture another parameter by the time of this test."""
        positions, parameters = self._uses[fixture]
        earlier = bisect.bisect(positions, self._positions[id(item)])
        return earlier > 0 and compat.has_other_parameter(fixture, parameters[earlier - 1])

    @functools.cached_property
    def _positions(self) -> dict[int, int]:
        return {id(item): position for position, item in enumerate(self._items)}

    @functools.cached_property
    def _uses(self) -> dict[Any, tuple[list[int], list[object]]]:
        """For each parametrised fixture, the positions of the tests that use it, and their parameters."""
        uses: dict[Any, tuple[list[int], list[object]]] = {}
        for position, item in enumerate(self._items):
            for fixture, parameter in compat.wide_parametrised_fixtures(item).items():
                positions, parameters = uses.setdefault(fixture, ([], []))
                positions.append(position)
                parameters.append(parameter)
        return uses

    def after_test(self, following: pytest.Item | None) -> Iterator[pytest.TestReport]:
        """End the fixtures that `following` does not need. Yields the failure, if there is one."""
        if self._item:
            yield from _failures_of(lambda: self._end_all_but(following), self._item)

    def is_of_wide_fixture(self, report: pytest.TestReport) -> bool:
        """Whether a failure in this report is that of a wide fixture's teardown."""
        if report.when == "setup":
            return not all(map(compat.is_set_up, self._switching))
        return report.when == "teardown" and self._wide_fixture_failed

    def _within_test(self, following: Any) -> None:
        """End the test's own fixtures, then the wider ones that plain pytest would end here too."""
        item = self._item
        if item is None or Real.getpid() != self._pid:  # a plugin's fork ends all fixtures, since it exits
            self._end_all_but(following)
            return
        ancestors = item.listchain()

        def shared_depth(other: Any) -> int:
            return sum(ours is theirs for ours, theirs in zip(ancestors, other.listchain())) if other else 0

        try:
            self._end_all_but(item.parent)
        finally:
            self._wide_fixture_failed = True
            self._end_all_but(max(following, self._successors.get(id(item)), key=shared_depth))
            self._wide_fixture_failed = False


def _failures_of(teardown: Callable[[], None], item: pytest.Item) -> Iterator[pytest.TestReport]:
    call = pytest.CallInfo.from_call(teardown, "teardown")
    if call.excinfo and (report := pytest.TestReport.from_item_and_call(item, call)).failed:
        if isinstance(call.excinfo.value, NotEmulated):
            vars(report)[LACKED] = [call.excinfo.value.feature]
        yield report
