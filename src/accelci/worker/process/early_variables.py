"""Notices a variable that is set before the user's first `import torch`, too late for a warm rank."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec

from accelci.worker.channel import Channel
from accelci.worker.protocol import NeedsColdStart
from accelci.worker.unpatched import Real
from accelci.worker.variables import NATIVE_VARIABLES, Snapshot

_read_on_import: set[str] = set()
_on_first_import: list[Callable[[], None]] = []


class _NoticingSpec(ModuleSpec):
    """The spec of a preloaded module. Python reads `_initializing` at each import of a module that it has."""

    @property
    def _initializing(self) -> bool:
        while _on_first_import:
            _on_first_import.pop()()
        return False

    @_initializing.setter
    def _initializing(self, value: bool) -> None:
        """Its import is over."""


def prepare(variables: Iterable[str]) -> None:
    """Call in the zygote, with the variables that its imports have read."""
    _read_on_import.update(set(variables) - os.environ.keys())  # one of those imports copies them all
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__") if name.partition(".")[0] == "torch" else None
        if type(spec) is ModuleSpec:
            spec.__class__ = _NoticingSpec


def watch(channel: Channel) -> None:
    """End this rank at its first import of torch, if a variable that the import reads has changed by then."""
    before = Snapshot()

    def check() -> None:
        for name in Snapshot().changed_since(before):
            if channel.is_open and (name in _read_on_import or NATIVE_VARIABLES.fullmatch(name)):
                channel.send(NeedsColdStart(f"changes {name} before it imports torch"))
                Real.exit(1)

    _on_first_import.append(check)
