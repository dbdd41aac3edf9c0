"""Hides preloaded modules from a fork until it imports them, and then checks that they are still valid."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from accelci.worker.process.preloading import inputs
from accelci.worker.process.preloading.shadowing import find_shadow
from accelci.worker.process.preloading.store import PRELOADED
from accelci.worker.unpatched import Real
from accelci.worker.variables import current_variables


class HiddenModules:
    """A finder and loader of preloaded modules. It owns those that the process has not imported yet."""

    def __init__(self, on_difference: Callable[[str], NoReturn], on_new: Callable[[str], object]) -> None:
        """`on_difference` hears why an import would now give something else, and `on_new` of the others."""
        self._on_difference = on_difference
        self._on_new = on_new
        self._hidden: dict[str, Any] = {}
        self._unbound: dict[str, dict[str, Any]] = {}  # the namespace of each one's package, if it was there
        self._finders: list[Any] = []

    def hide(self) -> None:
        self._hidden = dict(PRELOADED.modules)
        for name in self._hidden:
            sys.modules.pop(name, None)
        self._unbind_from(PRELOADED.submodules.keys() - self._hidden.keys())
        for undo in PRELOADED.undo:
            undo()
        self._finders = list(sys.meta_path)
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        """Put every module back as it was, with none of its effects."""
        sys.meta_path.remove(self)
        self._show(list(self._hidden))

    def shadowed(self, names: Iterable[str]) -> str:
        """Return the file that would now be imported in place of one of these modules, if any."""
        added = [finder for finder in sys.meta_path if finder is not self and finder not in self._finders]
        return find_shadow(names, bool(added))

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if sys._getframe(2).f_code.co_name != "_find_and_load_unlocked":  # it only looks, or reloads
            return None
        if name not in self._hidden:
            self._on_new(name)
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Have Python make an empty module, which `exec_module` replaces."""

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        del sys.modules[name]
        asked = PRELOADED.closure(name, sys.modules)
        names = asked & self._hidden.keys()
        accesses = list(PRELOADED.accesses_of(names))
        if cause := self._difference(name, asked, names, accesses):
            self._on_difference(cause)
        self._show(names)
        self._unbind_from(names)
        for _, kind, variable, value in accesses:
            if kind == inputs.WRITE:
                os.environ.pop(variable, None) if value is None else os.environ.update({variable: value})
        for module, effect in PRELOADED.effects:
            if module in names:
                effect()

    def _difference(self, name: str, asked: set[str], names: set[str], accesses: list[inputs.Access]) -> str:
        for other in asked & sys.modules.keys():
            is_missing = PRELOADED.origins.get(other) == "" and sys.modules[other] is not None
            if is_missing or sys.modules[other] is not PRELOADED.modules.get(other, sys.modules[other]):
                return f"replaces the module {other} before it imports {name}"
        if file := self.shadowed(asked - sys.modules.keys()):
            return f"imports its own {file}"
        now = inputs.Surroundings(current_variables() if accesses else {}, _working_directory(), sys.argv)
        changed = inputs.first_difference(accesses, now)
        return changed and f"changes {changed} before it imports {name}"

    def _unbind_from(self, packages: Iterable[str]) -> None:
        """Take from these packages the attributes that only the import of a hidden submodule would add."""
        for package in PRELOADED.submodules.keys() & packages:
            namespace = _namespace(sys.modules.get(package))
            for name in PRELOADED.submodules[package] & self._hidden.keys():
                last = name.rpartition(".")[2]
                if namespace.get(last, _GONE) is self._hidden[name]:
                    del namespace[last]
                    self._unbound[name] = namespace

    def _show(self, names: Iterable[str]) -> None:
        for name in names:
            module = self._hidden.pop(name, _GONE)  # another thread may have been faster
            if module is not _GONE:
                sys.modules[name] = module
                if name in self._unbound:
                    self._unbound.pop(name).setdefault(name.rpartition(".")[2], module)


_GONE = object()


def _namespace(module: object) -> dict[str, Any]:
    """Return a module's namespace, without making a lazy module load."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def _working_directory() -> str:
    try:
        return Real.getcwd()
    except OSError:  # it has been removed
        return ""
