"""Gives the tests whose marker names `nodes` gangs of their own kind. Pure."""

from collections.abc import Iterable
from dataclasses import replace

from accelci.execution.model.work import Role, Test
from accelci.worker.protocol import Item


class MarkedNodes:
    """The node counts that one suite's markers name. It owns them, by test and width."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, int], int] = {}

    def learn(self, items: Iterable[Item]) -> None:
        self._counts.update(((item.name, item.nproc), item.nodes) for item in items if item.nodes)

    def apply(self, test: Test) -> Test:
        kind = test.kind
        nodes = self._counts.get((test.name, kind.nproc), kind.nodes)
        is_split_otherwise = kind.role is Role.PYTEST_RANKS and nodes != kind.nodes
        return replace(test, kind=kind._replace(marked_nodes=nodes)) if is_split_otherwise else test
