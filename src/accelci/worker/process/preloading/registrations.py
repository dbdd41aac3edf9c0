"""Hides what a preloaded module has registered with torch, until a process imports that module.

Otherwise a program that forgot the import would find its operators, safe globals and backends anyway.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from accelci.worker.process.preloading.recorder import Recorder
from accelci.worker.process.preloading.store import PRELOADED

_hidden_operators: set[tuple[str, str]] = set()  # by namespace and name


@contextlib.contextmanager
def undoable(recorder: Recorder) -> Iterator[None]:
    """Make the registrations inside the block effects of the modules that make them."""
    modules = PRELOADED.modules
    if library := modules.get("torch.library"):
        _guard_operators(modules["torch._ops"]._OpNamespace)
        recorder.wrap(library.Library, "define", functools.partial(_define, recorder))
    unpickler = modules.get("torch._weights_only_unpickler")
    if unpickler and hasattr(unpickler, "_remove_safe_globals"):
        recorder.wrap(
            unpickler, "_add_safe_globals", functools.partial(_add_safe_globals, recorder, unpickler)
        )
    plugins = getattr(
        getattr(modules.get("torch.distributed.distributed_c10d"), "Backend", None), "_plugins", {}
    )
    known = set(plugins)
    yield
    for name in plugins.keys() - known:
        if (module := getattr(plugins[name].creator_fn, "__module__", "")) in modules:
            PRELOADED.undo.append(functools.partial(plugins.pop, name, None))
            PRELOADED.effects.append((module, functools.partial(plugins.setdefault, name, plugins[name])))


def _add_safe_globals(recorder: Recorder, unpickler: Any, real: Any, values: list[object]) -> None:
    new = list(set(values).difference(unpickler._get_safe_globals()))
    real(values)
    if recorder.module:
        PRELOADED.undo.append(functools.partial(unpickler._remove_safe_globals, new))
        recorder.repeat_in_forks(functools.partial(real, values))


def _define(recorder: Recorder, real: Any, library: Any, *values: Any, **keywords: Any) -> Any:
    name = real(library, *values, **keywords)
    operator = library.ns, str(name).rpartition("::")[2].partition(".")[0]
    if recorder.module and library.ns not in ("aten", "prims"):  # there it may only add an overload
        PRELOADED.undo.append(functools.partial(_hide_operator, operator))
        recorder.repeat_in_forks(functools.partial(_hidden_operators.discard, operator))
    return name


def _hide_operator(operator: tuple[str, str]) -> None:
    _hidden_operators.add(operator)
    namespace = vars(PRELOADED.modules["torch"].ops).get(operator[0])
    if namespace is not None:
        vars(namespace).pop(operator[1], None)  # torch keeps there what it has looked up


@functools.cache
def _guard_operators(namespace_class: Any) -> None:
    look_up = namespace_class.__getattr__

    def guarded(namespace: Any, name: str) -> Any:
        if _hidden_operators and (vars(namespace).get("name"), name) in _hidden_operators:
            raise AttributeError(f"'_OpNamespace' '{namespace.name}' object has no attribute '{name}'")
        return look_up(namespace, name)

    namespace_class.__getattr__ = guarded
