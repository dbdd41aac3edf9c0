"""Every use of pytest's private names, so that a new pytest can break only this file."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
from _pytest import runner
from _pytest.assertion import rewrite
from _pytest.config import default_plugins
from _pytest.pathlib import rm_rf

# Ends the fixtures that this node does not need; all of them for None.
TearDown = Callable[[Any], None]


def import_default_plugins() -> None:
    for name in default_plugins:
        importlib.import_module(f"_pytest.{name}")


class _SysWithCache:
    """Stands in for `sys` in the assertion rewriter, with a folder for byte code."""

    dont_write_bytecode = False

    def __init__(self, directory: Path) -> None:
        self.pycache_prefix = str(directory)

    def __getattr__(self, name: str) -> object:
        return getattr(sys, name)


def cache_rewritten_modules_in(directory: Path) -> None:
    vars(rewrite)["sys"] = _SysWithCache(directory)


@contextlib.contextmanager
def executing_tests_with(execute: Callable[..., None]) -> Iterator[None]:
    """Have the assertion rewriter run each module through `execute`, in place of `exec`."""
    vars(rewrite)["exec"] = execute
    try:
        yield
    finally:
        vars(rewrite).pop("exec", None)


def package_of(plugin: object) -> str:
    """Name the top-level package that defines a plugin or one of its hooks."""
    name = plugin.__name__ if isinstance(plugin, type(sys)) else getattr(plugin, "__module__", "")
    return str(name).partition(".")[0]


def is_importing_tests() -> bool:
    """Whether the innermost import under way is that of a test module or a conftest."""
    frames = (
        frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "<module>"
    )
    module = next(frames, None)
    return module is not None and isinstance(
        module.f_globals.get("__loader__"), rewrite.AssertionRewritingHook
    )


class _Word(str):
    """An argument that can be told from an equal one by its identity."""


def without_paths(config: pytest.Config, args: Sequence[str]) -> list[str]:
    """Return pytest's arguments without the files, folders and test ids among them."""
    words = [_Word(arg) for arg in args]
    paths = {id(word) for word in config._parser.parse_known_args(words).file_or_dir}
    return [arg for arg, word in zip(args, words) if id(word) not in paths]


def choose_base_temp_late(config: pytest.Config, choose: Callable[[], Path]) -> None:
    """Have `choose` make the base folder of `tmp_path`, when that is first needed."""
    if factory := vars(config).get("_tmp_path_factory"):
        vars(factory)["getbasetemp"] = functools.cache(choose)


def make_base_temp(config: pytest.Config) -> None:
    if factory := vars(config).get("_tmp_path_factory"):
        factory.getbasetemp()


def clear_folder(folder: Path) -> None:
    """Empty or make a folder, as pytest does for `--basetemp`."""
    if folder.exists():
        rm_rf(folder)
    folder.mkdir(0o700, parents=True)


def silence_terminal(config: pytest.Config) -> None:
    if reporter := config.pluginmanager.getplugin("terminalreporter"):
        reporter._tw._file = Path(os.devnull).open("w")  # noqa: SIM115


@contextlib.contextmanager
def terminal_restored(config: pytest.Config) -> Iterator[None]:
    """Undo `silence_terminal` inside the block."""
    writer = config.get_terminal_writer()
    silent, writer._file = writer._file, sys.stdout
    try:
        yield
    finally:
        writer._file = silent


def release_standard_input(config: pytest.Config) -> None:
    """Undo pytest's capture of standard input, until pytest next runs a test itself."""
    if capture := config.pluginmanager.getplugin("capturemanager"):
        capture.suspend_global_capture(in_=True)


def write_lines(reporter: Any, text: str) -> None:
    """Show whole lines at once, after ending the line of dots."""
    reporter.ensure_newline()
    reporter.write("\n" * bool(reporter._tw.width_of_current_line) + text, flush=True)


def forget_passed(item: pytest.Item) -> None:
    """Drop a finished test's output and passing reports, so that memory stays flat."""
    item._report_sections.clear()
    if reporter := item.config.pluginmanager.getplugin("terminalreporter"):
        for passing in ("", "passed"):
            reporter.stats.pop(passing, None)


def renew_fixture_request(item: pytest.Item) -> None:
    if isinstance(item, pytest.Function):
        item._initrequest()


def wide_parametrised_fixtures(item: pytest.Item) -> dict[Any, object]:
    """Return the item's parametrised fixtures that outlive a test, each with the parameter that it needs."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    definitions = item._fixtureinfo.name2fixturedefs if isinstance(item, pytest.Function) else {}
    fixtures = {definitions[name][-1]: value for name, value in parameters.items() if definitions.get(name)}
    return {fixture: value for fixture, value in fixtures.items() if fixture.scope != "function"}


def is_set_up(fixture: Any) -> bool:
    return fixture.cached_result is not None


def has_other_parameter(fixture: Any, parameter: object) -> bool:
    """Whether pytest would tear the fixture down to give it this parameter."""
    if not is_set_up(fixture) or fixture.cached_result[1] is parameter:
        return False
    try:
        return not fixture.cached_result[1] == parameter  # noqa: SIM201 - as pytest compares
    except (ValueError, RuntimeError):  # arrays and tensors
        return True


def end_fixture(fixture: Any, item: Any) -> None:
    fixture.finish(item._request)


def choose_next_item_late(choose: Callable[[pytest.Item, pytest.Item | None], pytest.Item | None]) -> None:
    """Call `choose(item, nextitem)` as each teardown starts, and use its answer as `nextitem`."""
    call_and_report = runner.call_and_report

    def with_next_item(item: pytest.Item, when: Any, log: bool = True, **keywords: Any) -> Any:
        if when == "teardown":
            keywords["nextitem"] = choose(item, keywords.get("nextitem"))
        return call_and_report(item, when, log, **keywords)

    vars(runner)["call_and_report"] = with_next_item


def replace_teardown(session: pytest.Session, replacement: TearDown) -> TearDown:
    """Have pytest call `replacement` to end fixtures. Returns pytest's own function."""
    original: TearDown = session._setupstate.teardown_exact
    vars(session._setupstate)["teardown_exact"] = replacement
    return original


def remember_fixture_error(fixturedef: Any, request: Any, error: BaseException) -> None:
    """Cache a fixture's error that is no `Exception`, on pytest 9.

    pytest caches only an `Exception`. After any other error, pytest 7 and 8 run the fixture again, but 9
    fails an assertion.
    """
    if int(pytest.__version__.partition(".")[0]) >= 9:
        fixturedef.cached_result = (None, fixturedef.cache_key(request), (error, error.__traceback__))
