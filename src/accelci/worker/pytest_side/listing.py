"""What the supervisor needs to know of collected tests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import pytest

from accelci.worker.channel import Json
from accelci.worker.pytest_side.plugin import backends_of, width_of


def by_name(items: Sequence[pytest.Item]) -> dict[str, pytest.Item]:
    """Node ids can repeat, and each item must still run."""
    seen: Counter[str] = Counter()
    named = {}
    for item in items:
        seen[item.nodeid] += 1
        named[item.nodeid if seen[item.nodeid] == 1 else f"{item.nodeid} #{seen[item.nodeid]}"] = item
    return named


def _own_timeout(item: pytest.Item) -> float:
    """pytest-timeout's limit, whose alarm cannot interrupt a rank that waits in a collective."""
    marker = item.get_closest_marker("timeout")
    if getattr(item.config, "_env_timeout_func_only", False) or (marker and marker.kwargs.get("func_only")):
        return 0.0  # it leaves out the fixtures, and our clock cannot
    given = marker and (marker.args[0] if marker.args else marker.kwargs.get("timeout"))
    try:
        return float((getattr(item.config, "_env_timeout", 0) if given is None else given) or 0)
    except (TypeError, ValueError):
        return 0.0  # pytest-timeout reports it


def _reruns(item: pytest.Item) -> int:
    """What pytest-rerunfailures would do. On ranks accelci does it, since all must start again together."""
    plugin = item.config.pluginmanager.getplugin("rerunfailures")
    return int(plugin.get_reruns_count(item) or 0) if plugin else 0


def _is_forked(item: pytest.Item) -> bool:
    return bool(item.config.getoption("forked", False) or item.get_closest_marker("forked"))


def describe_item(name: str, item: pytest.Item) -> Json:
    fresh = item.get_closest_marker("fresh_gang")
    facts = {
        "name": name,
        "nproc": width_of(item),
        "backends": backends_of(item),
        "timeout": _own_timeout(item),
        "reruns": _reruns(item),
        "fresh": fresh is not None or (width_of(item) > 0 and _is_forked(item)),
        "own_group": fresh is not None and not fresh.kwargs.get("init_process_group", True),
    }
    return {key: value for key, value in facts.items() if value}
