"""What accelci must know of other pytest plugins: time-outs, reruns, order, seeds, forks and coverage."""

from __future__ import annotations

import traceback
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import pytest

from accelci.worker.unpatched import print_error

_WHOLE_SUITE = "suite"


def own_timeout(item: pytest.Item) -> float:
    """Return pytest-timeout's limit, whose alarm cannot interrupt a rank that waits in a collective."""
    marker = item.get_closest_marker("timeout")
    if getattr(item.config, "_env_timeout_func_only", False) or (marker and marker.kwargs.get("func_only")):
        return 0.0  # it leaves out the fixtures, and our clock cannot
    given = marker and (marker.args[0] if marker.args else marker.kwargs.get("timeout"))
    try:
        return float((getattr(item.config, "_env_timeout", 0) if given is None else given) or 0)
    except (TypeError, ValueError):
        return 0.0  # pytest-timeout reports it


def is_forked(item: pytest.Item) -> bool:
    return bool(item.config.getoption("forked", False) or item.get_closest_marker("forked"))


def coverage_plugin(config: pytest.Config) -> Any:
    """Return pytest-cov's plugin if it is measuring, or else None."""
    plugin = config.pluginmanager.getplugin("_cov")
    return plugin if getattr(plugin, "cov_controller", None) else None


def save_coverage(plugin: Any) -> None:
    """Write what has been measured. The search for files that never ran is left to the session's end."""
    coverage = plugin.cov_controller.cov
    vars(coverage)["_post_save_work"] = lambda: None
    try:
        coverage.save()
    finally:
        del vars(coverage)["_post_save_work"]


def expect_no_coverage(plugin: Any) -> None:
    """Keep a process that runs no test from warning that it has measured nothing."""
    vars(plugin.cov_controller.cov).update(_warn_no_data=False, _warn_unimported_source=False)


def share_seed(options: Any, seed: int) -> None:
    """Give pytest-randomly and pytest-random-order one seed in every process, unless the user has."""
    if getattr(options, "randomly_seed", None) == "default":
        options.randomly_seed = seed
        print_error(f"accelci: --randomly-seed={seed}")
    if str(getattr(options, "random_order_seed", "")).startswith("default:"):
        options.random_order_seed = f"default:{seed}"


def seed_in_use(config: pytest.Config) -> int | None:
    """Return the seed that one of those plugins has chosen in this process."""
    for name in ("randomly_seed", "random_order_seed"):
        if (text := str(config.getoption(name, "")).removeprefix("default:")).isdecimal():
            return int(text)
    return None


# pytest-rerunfailures. On ranks accelci does the reruns, since all must start again together.


def _rerunfailures(config: pytest.Config) -> Any:
    plugins = config.pluginmanager
    return plugins.getplugin("rerunfailures") or plugins.getplugin("pytest_rerunfailures")


def reruns(item: pytest.Item) -> tuple[int, float]:
    """Return how often the plugin would run a test again, and after what delay."""
    plugin = _rerunfailures(item.config)
    if not plugin or getattr(plugin, "_is_rerun_path_excluded", lambda item: False)(item):
        return 0, 0.0
    count = int(plugin.get_reruns_count(item) or 0)
    return count, float(plugin.get_reruns_delay(item)) if count else 0.0


def _rerun_setting(item: pytest.Item, name: str) -> object:
    plugin = _rerunfailures(item.config)
    if hasattr(plugin, "_get_rerun_filter_regex"):
        return plugin._get_rerun_filter_regex(item, name)
    return item.config.getoption(name, None)


def filters_reruns(item: pytest.Item) -> bool:
    """Whether a rerun needs a certain exception, or a condition that may be false."""
    if not _rerunfailures(item.config):
        return False
    marker = item.get_closest_marker("flaky")
    condition = marker.kwargs.get("condition", True) if marker else True
    return condition is not True or bool(_rerun_setting(item, "only_rerun"))


def forbids_rerun(item: pytest.Item) -> bool:
    """Whether `only_rerun`, `rerun_except` or `condition` rule out a rerun after the failures so far."""
    plugin = _rerunfailures(item.config)
    if not plugin:
        return False
    if not hasattr(item, "_terminal_errors"):  # an old version, which does not say what its filters found
        return filters_reruns(item) or bool(_rerun_setting(item, "rerun_except"))
    if any(item._terminal_errors.values()):
        return True
    try:
        failures = getattr(plugin, "_get_reruns_condition_failures", None)
        return not plugin.get_reruns_condition(item, *([failures(item)] if failures else []))
    except (Exception, pytest.fail.Exception):
        print_error(traceback.format_exc())
        return True


def forget_failures(item: pytest.Item) -> None:
    """Drop the plugin's references to a finished test's frames, which may hold device memory."""
    if failures := getattr(item, "_rerun_condition_excinfos", None):
        failures.clear()


def stop_reruns(config: pytest.Config) -> None:
    """Keep the plugin from running a test again. It goes on applying its filters."""
    if plugin := _rerunfailures(config):
        plugin.get_reruns_count = lambda item: None


# pytest-dependency, pytest-order and pytest-xdist's groups.


def _dependency_plugin(config: pytest.Config) -> Any:
    plugins = config.pluginmanager
    return plugins.getplugin("dependency") or plugins.getplugin("pytest_dependency")


def is_dependency(item: pytest.Item) -> bool:
    """Whether pytest-dependency records this test's result."""
    plugin = _dependency_plugin(item.config)
    return bool(plugin and (item.get_closest_marker("dependency") or getattr(plugin, "_automark", False)))


def record_dependency(item: pytest.Item, passed: bool) -> None:
    """Tell pytest-dependency the result of a test that may have run in another process."""
    managers = _dependency_plugin(item.config).DependencyManager
    marker = item.get_closest_marker("dependency")
    for manager in filter(None, (managers.getManager(item, scope) for scope in managers.ScopeCls)):
        for when in ("setup", "call", "teardown"):
            report = SimpleNamespace(when=when, outcome="passed" if passed else "failed")
            manager.addResult(item, marker and marker.kwargs.get("name"), report)


def order_keys(items: Sequence[pytest.Item]) -> list[tuple[str, ...]]:
    """Return each test's keys. Tests that share one have a declared order."""
    if not items:
        return []
    by_file = _dependency_keys(items)
    for path, key in _pytest_order_keys(items):
        by_file.setdefault(path, set()).add(key)
    return [(*sorted(by_file.get(item.path, ())), *_xdist_groups(item)) for item in items]


def _dependency_keys(items: Sequence[pytest.Item]) -> dict[object, set[str]]:
    plugin = _dependency_plugin(items[0].config)
    if not plugin:
        return {}
    marks = [mark for item in items for mark in item.iter_markers("dependency")]
    # A call of `depends` has a scope that only shows at run time.
    modules = {item.path: getattr(item, "module", None) for item in items}
    callers = {
        path
        for path, module in modules.items()
        if any(
            value is plugin or value is plugin.depends for value in getattr(module, "__dict__", {}).values()
        )
    }
    across_files = callers or any(mark.kwargs.get("scope") in ("session", "package") for mark in marks)
    paths = callers | {item.path for item in items if is_dependency(item)}
    return {path: {"dependency" if across_files else f"file {path}"} for path in paths}


def _pytest_order_keys(items: Sequence[pytest.Item]) -> Iterable[tuple[object, str]]:
    config = items[0].config
    names = ["order"] * hasattr(config.option, "order_scope") + ["run"] * config.pluginmanager.has_plugin(
        "ordering"
    )
    prefix = config.getoption("order_marker_prefix", None)

    def is_ordered(item: pytest.Item) -> bool:
        return any(m.name in names or (prefix and m.name.startswith(prefix)) for m in item.iter_markers())

    ordered = {item.path for item in items if is_ordered(item) and not _is_skipped(item)} if names else set()
    if config.getoption("order_scope", None) in ("module", "class"):
        return [(path, f"file {path}") for path in ordered]
    # A test that must come first or last is ordered against every other.
    return [(path, _WHOLE_SUITE) for path in {item.path for item in items}] if ordered else []


def _is_skipped(item: pytest.Item) -> bool:
    """Whether a test is certain to be skipped, so that its place among the others makes no difference."""
    owners = (getattr(item, name, None) for name in ("cls", "function"))
    conditions = (mark.args or [mark.kwargs.get("condition")] for mark in item.iter_markers("skipif"))
    return bool(
        item.get_closest_marker("skip")
        or any(condition is True for each in conditions for condition in each)
        or any(getattr(owner, "__unittest_skip__", False) is True for owner in owners)
    )


def _xdist_groups(item: pytest.Item) -> Iterable[str]:
    for mark in item.iter_markers("xdist_group"):
        yield f"group {mark.args[0] if mark.args else mark.kwargs.get('name', 'default')}"
