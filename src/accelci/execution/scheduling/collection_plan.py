"""Decides which processes must collect a pytest suite, so that no test is missed. Pure.

A module may define its tests by the devices that it sees, or by torchrun's variables. The plan follows from
the config, from what earlier collections looked at, and from whether the project uses markers at all. It
never depends on recorded durations.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from accelci.execution.model.work import GangKind, Role, SuiteRun
from accelci.host.leases import PARENT_VARIABLE
from accelci.worker import protocol
from accelci.worker.registry import RANK_VARIABLES, STACKS

# The only variables that tell a process how many virtual devices it has.
_DEVICE_VARIABLES = ("ACCELCI_DEVICES", "PET_NPROC_PER_NODE", PARENT_VARIABLE)
_MASK_VARIABLES = {name for stack in STACKS.values() for name in stack.mask_variables}


class View(NamedTuple):
    """What one kind of gang has collected, over all its ranks."""

    items: Mapping[str, protocol.Item] = {}
    has_skipped_module: bool = False
    read_rank_variables: frozenset[str] = frozenset()
    read_device_variables: bool = False
    tests_read_rank_variables: bool = False  # themselves, and not only a library as it was imported
    counted_devices: bool = False  # for certain
    has_marked: bool = False

    @classmethod
    def of(cls, items: Mapping[str, protocol.Item], ranks: Sequence[protocol.Collection]) -> "View":
        variables = {name for rank in ranks for name in rank.variables}
        return cls(
            items,
            any(not problem.error for rank in ranks for problem in rank.problems),
            frozenset(filter(RANK_VARIABLES.fullmatch, variables)),
            any(rank.ran_children for rank in ranks) or not variables.isdisjoint(_DEVICE_VARIABLES),
            any(rank.own_variables for rank in ranks),
            not variables.isdisjoint((*_DEVICE_VARIABLES, *_MASK_VARIABLES)),
            any(item.nproc for item in items.values()),
        )


class CollectionPlan(NamedTuple):
    """The facts that the plan for one suite depends on."""

    suite: SuiteRun
    widest: int  # the most devices that this host can give one gang
    is_virtual: bool  # only variables show the devices, so it is known whether a collection counted them
    needs_peers: bool = False  # its collection waits for other ranks, so a rank cannot collect alone

    def survey(self, views: Mapping[GangKind, View]) -> list[GangKind]:
        """Return the collections that must all be made before any marked test is placed."""
        suite = self.suite
        if not suite.config.nproc:
            # A gang this narrow will probably have tests, so it collects for itself.
            return [
                GangKind(suite, Role.PYTEST_RANKS, self.widest)
                if self.widest <= 2
                else self._as_rank(self.widest)
            ]
        widths = [count for count in suite.config.nproc if count <= self.widest]
        kinds = [GangKind(suite, Role.PYTEST_SINGLE, count) for count in widths]
        seen = [views[kind] for kind in kinds] if views.keys() >= set(kinds) else []
        if kinds and not self._may_have_marked(seen):
            return kinds
        as_rank = any(map(self._may_differ_on_a_rank, seen))
        # A collection as a rank sees every device too, so on its own it is enough.
        counted = not self.is_virtual or (not as_rank and any(view.read_device_variables for view in seen))
        if self.widest not in widths and (counted or not widths):
            kinds.append(wide := GangKind(suite, Role.COLLECT_ONLY, self.widest))
            as_rank |= self._may_differ_on_a_rank(views.get(wide, View()))
        return [*kinds, self._as_rank(self.widest)] if as_rank else kinds

    def _may_have_marked(self, views: Iterable[View]) -> bool:
        return self.suite.may_use_markers or any(view.has_marked for view in views)

    def _may_differ_on_a_rank(self, view: View) -> bool:
        """Whether a collection under torchrun's variables may find other tests than this view.

        It does not if the suite sets those variables itself and marks no test, since it then starts its own
        ranks.
        """
        unset = [name for name in view.read_rank_variables if self.suite.config.env.get(name) is None]
        return bool(unset or (view.read_rank_variables and view.has_marked))

    def narrower(self, views: Mapping[GangKind, View], marked_widths: Collection[int]) -> list[GangKind]:
        """Return the collections that look for tests which exist only at their own, smaller width."""
        wide = [views[kind] for kind in self.survey(views) if kind.nproc == self.widest]
        counts: Iterable[int] = range(1, self.widest)
        if self.suite.config.nproc and not marked_widths:  # it shows no sign of marked tests
            looked = any(view.tests_read_rank_variables for view in wide)
            counts = counts if looked and self.suite.may_use_markers else ()
        elif not any(view.has_skipped_module or view.read_rank_variables for view in wide):
            # Most suites count devices only for `skipif`, so for that alone only the usual widths are tried.
            counted = any(view.counted_devices for view in wide)
            counts = [count for count in counts if counted and count.bit_count() == 1]
        return [self._as_rank(count) for count in counts if count not in marked_widths]

    def _as_rank(self, count: int) -> GangKind:
        return GangKind(self.suite, Role.PYTEST_RANKS if self.needs_peers else Role.COLLECT_AS_RANK, count)
