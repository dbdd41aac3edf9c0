"""Describes collected tests for the supervisor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import pytest

from accelci.worker.protocol import Item, PytestOptions
from accelci.worker.pytest_side import third_party
from accelci.worker.pytest_side.plugin import backends_of, nodes_of, width_of
from accelci.worker.unpatched import sendable


def by_name(items: Sequence[pytest.Item]) -> dict[str, pytest.Item]:
    """Give each item a name of its own. Node ids can repeat, and each item must still run."""
    seen: Counter[str] = Counter()
    named = {}
    for item in items:
        name = sendable(item.nodeid)
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = item
    return named


def describe_items(items: Mapping[str, pytest.Item]) -> list[Item]:
    keys = third_party.order_keys(list(items.values()))
    return [_describe(name, item, own) for (name, item), own in zip(items.items(), keys)]


def _describe(name: str, item: pytest.Item, order_keys: tuple[str, ...]) -> Item:
    fresh, width = item.get_closest_marker("fresh_gang"), width_of(item)
    reruns, delay = third_party.reruns(item)
    return Item(
        name=name,
        nproc=width,
        nodes=nodes_of(item),
        backends=backends_of(item),
        timeout=third_party.own_timeout(item),
        fresh=fresh is not None or (width > 0 and third_party.is_forked(item)),
        own_group=fresh is not None and not fresh.kwargs.get("init_process_group", True),
        reruns=reruns,
        rerun_delay=delay,
        filters_reruns=third_party.filters_reruns(item),
        order_keys=order_keys,
        is_dependency=third_party.is_dependency(item),
    )


def describe_options(config: pytest.Config) -> PytestOptions:
    """Return the options that mean the same under `accelci run` and under plain pytest."""
    return PytestOptions(
        fail_on_flaky=bool(config.getoption("fail_on_flaky", False)),
        max_reruns=config.getoption("max_suite_reruns", None),
    )
