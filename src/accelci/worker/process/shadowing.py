"""Notices when sys.path leads to another copy of a module than the one that the zygote imported.

A cold process would import that copy, such as the checkout of a project that torch itself imports.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import PathFinder
from typing import Any

from accelci.worker.channel import Channel
from accelci.worker.protocol import NeedsColdStart
from accelci.worker.unpatched import Real

# Each top-level module that the zygote asked for, with its file; empty if it was not found.
_preloaded: dict[str, str] = {}


class _MissingModules:
    """The last finder, which hears of the modules that no other has found."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if path is None:
            _preloaded[name] = ""


@contextlib.contextmanager
def preloading() -> Iterator[None]:
    """Remember where the imports inside the block came from."""
    before = set(sys.modules)
    sys.meta_path.append(_MissingModules)
    try:
        yield
    finally:
        sys.meta_path.remove(_MissingModules)
    for name in sys.modules.keys() - before:
        spec = None if "." in name else getattr(sys.modules[name], "__spec__", None)
        if spec and spec.has_location:
            _preloaded[name] = spec.origin


def find_shadow(folders: Iterable[str]) -> NeedsColdStart | None:
    """Look in these entries of sys.path for a module that would be imported in place of a preloaded one."""
    for folder in folders:
        try:
            names = {name.partition(".")[0] for name in Real.listdir(folder or ".")}
        except NotADirectoryError:  # a zip file
            names = set(_preloaded)
        except (OSError, TypeError):  # Python ignores such an entry too
            continue
        for name in names & _preloaded.keys():
            spec = PathFinder.find_spec(name)
            if spec and spec.origin and _identity(spec.origin) != _identity(_preloaded[name]):
                return NeedsColdStart(f"imports its own {spec.origin}")
    return None


def _identity(path: str) -> object:
    try:
        status = Real.stat(path)
    except OSError:
        return path
    return status.st_dev, status.st_ino


class _WatchedPath(list[str]):
    """sys.path, which reports a new entry at once: it may be gone again after one import."""

    def __init__(self, entries: Iterable[str] = (), on_change: Callable[[], object] = bool) -> None:
        super().__init__(entries)
        self._on_change = on_change

    def insert(self, index: Any, entry: str) -> None:
        super().insert(index, entry)
        self._on_change()

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        self._on_change()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (list(self),)


class PathWatch:
    """Ends a warm rank once sys.path shadows a preloaded module. It owns the entries already checked."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._checked = list(sys.path)

    def install(self) -> None:
        if _preloaded:
            sys.meta_path.insert(0, self)
            sys.path = _WatchedPath(sys.path, self.check)

    def check(self) -> None:
        if _preloaded and sys.path != self._checked:
            new = [entry for entry in sys.path if entry not in self._checked]
            self._checked = list(sys.path)
            if self._channel.is_open and (shadow := find_shadow(new)):
                self._channel.send(shadow)
                Real.exit(1)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Check at each new import, for code that has replaced sys.path with another list."""
        self.check()
