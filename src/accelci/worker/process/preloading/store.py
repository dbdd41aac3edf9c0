"""The modules that this interpreter has imported for its forks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterable
from typing import Any

from accelci.worker.process.preloading.inputs import Access


class Preloaded:
    """Owns the record of every preloaded module: what it imported, read and did."""

    def __init__(self) -> None:
        self.modules: dict[str, Any] = {}
        self.submodules: dict[str, set[str]] = {}  # of each package
        # For each module, the names that its import asked for, found or not.
        self.needs: dict[str, set[str]] = {}
        # For each top-level name that was asked for, its file. Empty if it was not found.
        self.origins: dict[str, str] = {}
        self.search_paths: list[list[str]] = []  # each sys.path under which those were found
        self.accesses: list[Access] = []
        # What to do again in a fork, when it imports the module.
        self.effects: list[tuple[str, Callable[[], object]]] = []
        self.undo: list[Callable[[], object]] = []  # takes those back that a fork inherits

    def closure(self, name: str, skip: Container[str]) -> set[str]:
        """Return the names that importing `name` asks for, itself included, without entering `skip`."""
        found, todo = {name}, [name]
        while todo:
            new = self.needs.get(todo.pop(), _NOTHING) - found
            found |= new
            todo += [each for each in new if each not in skip]
        return found

    def accesses_of(self, names: Container[str]) -> Iterable[Access]:
        return (access for access in self.accesses if access.module in names)


_NOTHING: set[str] = set()
PRELOADED = Preloaded()


def is_installed(path: str) -> bool:
    """Whether a file belongs to an installed library, and not to Python or to a project's checkout."""
    return "/site-packages/" in path or "/dist-packages/" in path


def is_standard(path: str) -> bool:
    """Whether a file, or a spec's origin, belongs to the standard library."""
    return path.startswith(_STANDARD) and not is_installed(path)


_STANDARD = (f"{sys.modules['os'].__file__}".rpartition("/")[0] + "/", "<frozen ", "built-in", "frozen")
