"""Watches imports, and notes for each module what it imports, reads and does."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import gc
import importlib.util
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

from accelci.worker.process.preloading import inputs
from accelci.worker.process.preloading.store import PRELOADED, is_standard
from accelci.worker.site import accelci_pids
from accelci.worker.variables import current_variables, native_variables

_OURS = ("accelci", "sitecustomize", "__main__")
# Cython makes these for whichever extension comes first, without an import.
_SHARED_BY_EXTENSIONS = ("cython_runtime", "_cython_")
_bootstrap: Any = sys.modules["_frozen_importlib"]


class _Spy:
    """Stands in for a function. A module may keep it, so it goes on working once the recording is over."""

    def __init__(self, real: Callable[..., Any], before: Callable[..., object]) -> None:
        functools.update_wrapper(self, real)
        self._real = real
        self.before: Callable[..., object] | None = before

    def __call__(self, *values: Any, **keywords: Any) -> Any:
        if self.before:
            self.before(*values, **keywords)
        return self._real(*values, **keywords)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._real  # as in `os.stat in os.supports_fd`

    def __hash__(self) -> int:
        return hash(self._real)


class Recorder(contextlib.ExitStack):
    """Adds the imports inside its block to `PRELOADED`. It owns the stack of modules being imported."""

    def __init__(self, read_late: Sequence[str] = ()) -> None:
        """`read_late` are variables that native libraries are known not to read as they load."""
        super().__init__()
        self._read_late = read_late
        self._stack = [""]
        self._first_path = list(sys.path)
        self._seen = set(sys.modules)
        self._listed: list[str] = []  # variables that a loop over the environment is about to read

    @property
    def module(self) -> str:
        """The innermost module being imported; empty if there is none."""
        return self._stack[-1]

    def __enter__(self) -> Recorder:
        if sys.path not in PRELOADED.search_paths:
            PRELOADED.search_paths.append(list(sys.path))
        self.callback(_note_modules, PRELOADED.modules.keys() - sys.modules.keys())
        self.wrap(builtins, "__import__", self._import_statement)
        self.wrap(_bootstrap, "_gcd_import", self._import_call)
        self.wrap(_bootstrap, "_load_unlocked", self._load)
        self.wrap(importlib.util, "_find_spec", self._look_for)
        self.wrap(os._Environ, "__getitem__", self._read_variable)
        self.wrap(os._Environ, "__iter__", self._list_variables)
        self.wrap(os._Environ, "__setitem__", self._write_variable)
        self.wrap(os._Environ, "__delitem__", self._write_variable)
        self.spy(atexit, "register", self._note_exit_handler)
        self.wrap(weakref.finalize, "__init__", self._note_finalizer)
        return self

    def spy(self, owner: object, name: str, before: Callable[..., object]) -> None:
        """Call `before` ahead of each call of a module's function."""
        spy = _Spy(getattr(owner, name), before)
        self._replace(owner, name, spy)
        self.callback(setattr, spy, "before", None)

    def before_loading(self, spec: ModuleSpec) -> None:
        """Called for each module that is about to run."""

    def note(self, kind: str, name: str, value: object) -> None:
        if self.module:
            PRELOADED.accesses.append(inputs.Access(self.module, kind, name, value))

    def repeat_in_forks(self, effect: Callable[[], object]) -> None:
        if self.module:
            PRELOADED.effects.append((self.module, effect))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out what happens in the block, and the modules that it adds to `sys.modules`."""
        self._claim_new_modules()
        self._stack.append("")
        try:
            yield
        finally:
            self._stack.pop()
            self._seen.update(sys.modules)

    def _replace(self, owner: object, name: str, new: object) -> None:
        real = getattr(owner, name)
        setattr(owner, name, new)

        @self.callback
        def restore() -> None:
            if getattr(owner, name) is new:  # or else a module has put its own wrapper around ours
                setattr(owner, name, real)

    def wrap(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """Have calls of a function or method go to `around`, with the real one as its first argument."""
        real = getattr(owner, name)
        self._replace(owner, name, lambda *values, **keywords: around(real, *values, **keywords))

    # Which module needs which.

    def _need(self, name: str) -> None:
        if self.module:
            needs = PRELOADED.needs[self.module]
            while name and name not in needs:
                needs.add(name)
                name, _, last = name.rpartition(".")
                if not name and last not in sys.modules:
                    PRELOADED.origins.setdefault(last, "")

    def _import_statement(
        self,
        real: Any,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> Any:
        try:
            return real(name, globals, locals, fromlist, level)
        finally:
            if level:
                package = ((globals or {}).get("__package__") or "").rsplit(".", level - 1)[0]
                name = f"{package}.{name}".rstrip(".")
            self._need(name)
            for each in fromlist or ():
                if f"{name}.{each}" in sys.modules:
                    self._need(f"{name}.{each}")

    def _import_call(self, real: Any, name: str, package: str | None = None, level: int = 0) -> Any:
        try:
            return real(name, package, level)
        finally:
            with contextlib.suppress(ImportError, AttributeError):  # the call has raised that already
                self._need(_bootstrap._resolve_name(name, package, level) if level else name)

    def _look_for(self, real: Any, name: str, *rest: Any) -> Any:
        spec = real(name, *rest)
        if "." not in name:
            self._note_origin(name, spec)
        return spec

    def _note_origin(self, name: str, spec: ModuleSpec | None) -> None:
        # What is found only through a library's own addition to sys.path comes with that library.
        place = (spec.origin or next(iter(spec.submodule_search_locations or ()), "")) if spec else ""
        if not place.startswith(tuple(f"{entry}/" for entry in sys.path if entry not in self._first_path)):
            PRELOADED.origins[name] = (spec.origin or "namespace") if spec else ""

    def _load(self, real: Any, spec: ModuleSpec) -> Any:
        name = spec.name
        if name in PRELOADED.modules:
            with self.paused():
                module = real(spec)
            self._need(name)
            return module
        self.before_loading(spec)
        self._claim_new_modules()
        self._stack.append(name)
        PRELOADED.needs.setdefault(name, set())
        self._seen.add(name)
        search_path = list(sys.path)
        try:
            self._need(name.rpartition(".")[0])
            if "." not in name:
                self._note_origin(name, spec)
            if isinstance(spec.loader, ExtensionFileLoader) and not is_standard(spec.origin or ""):
                values = native_variables(current_variables(), self._read_late)
                self.note(inputs.NATIVE, ",".join(self._read_late), values)
            PRELOADED.modules[name] = real(spec)
            return PRELOADED.modules[name]
        finally:
            self._claim_new_modules()
            if sys.path != search_path:
                self.repeat_in_forks(functools.partial(_change_path, search_path, list(sys.path)))
            self._stack.pop()
            self._need(name)

    def _claim_new_modules(self) -> None:
        """Attribute to the current module those that it has put into `sys.modules` by hand."""
        if len(self._seen) == len(sys.modules):
            return
        for name in sys.modules.keys() - self._seen if self.module else ():
            if name.startswith(_SHARED_BY_EXTENSIONS):
                continue
            PRELOADED.modules[name] = sys.modules[name]
            PRELOADED.needs.setdefault(name, set()).add(self.module)
            PRELOADED.needs[self.module].add(name)
        self._seen = set(sys.modules)

    # What they read and do.

    def _read_variable(self, real: Any, environ: Any, key: Any) -> Any:
        if self._listed and self._listed[-1] == key:
            self._listed.pop()
        else:
            name = os.fsdecode(key)
            value = environ._data.get(os.fsencode(key))
            self.note(inputs.READ, name, None if value is None else os.fsdecode(value))
        return real(environ, key)

    def _list_variables(self, real: Any, environ: Any) -> Any:
        """List the variables without counting that as a look-up of each.

        torch's dependencies only filter the list.
        """
        names = list(real(environ))
        self._listed = names[::-1]
        return iter(names)

    def _write_variable(self, real: Any, environ: Any, key: Any, *value: Any) -> None:
        real(environ, key, *value)
        self.note(inputs.WRITE, os.fsdecode(key), os.fsdecode(value[0]) if value else None)

    def _note_finalizer(self, real: Any, finalizer: Any, *values: Any, **keywords: Any) -> None:
        real(finalizer, *values, **keywords)
        if self.module:
            PRELOADED.undo.append(functools.partial(setattr, finalizer, "atexit", False))
            # Taking torch's own operators off its dispatcher would be most of the time of an exit.
            if getattr(values[1], "__module__", "") != "torch.library":
                self.repeat_in_forks(functools.partial(setattr, finalizer, "atexit", True))

    def _note_exit_handler(self, handler: Callable[..., object], *values: Any, **keywords: Any) -> None:
        # The standard library's are for whoever uses it next, not only for this module.
        if self.module and not is_standard(sys._getframe(2).f_code.co_filename):
            PRELOADED.undo.append(functools.partial(atexit.unregister, handler))
            self.repeat_in_forks(lambda: atexit.register(handler, *values, **keywords))


def _note_modules(hidden: set[str]) -> None:
    """Bring the record up to date: a module may have replaced or removed another in `sys.modules`."""
    for name in list(PRELOADED.modules):
        if name in sys.modules:
            PRELOADED.modules[name] = sys.modules[name]
            PRELOADED.submodules.setdefault(name.rpartition(".")[0], set()).add(name)
        elif name not in hidden:
            del PRELOADED.modules[name]


@contextlib.contextmanager
def recording_root(read_late: Sequence[str] = ()) -> Iterator[None]:
    """Record the first imports of a new interpreter, and leave it ready to be forked."""
    accelci_pids.wrap_os()
    # What our own code has imported stays in sight, but a fork must notice if its project shadows that.
    for name, module in sys.modules.items():
        spec = getattr(module, "__spec__", None)
        if spec and spec.has_location and name.isidentifier() and not name.startswith(_OURS):
            PRELOADED.origins[name] = spec.origin
    with Recorder(read_late):
        yield
    gc.freeze()
    gc.enable()


def _change_path(before: list[str], after: list[str]) -> None:
    """Make in sys.path the additions that led from `before` to `after`."""
    added = [entry for entry in after if entry not in before and entry not in sys.path]
    position = 0 if after[:1] != before[:1] else len(sys.path)
    sys.path[position:position] = added
