"""Makes `accelci` importable in the test interpreter, without the rest of the tool's environment.

Run as a script, it starts a module of `accelci.worker.process`: `accelci_boot.py MODULE ARG...`.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class HandedIn:
    """Finds the tool's own copy of `accelci`."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "accelci":
            return None
        return PathFinder.find_spec(name, [os.path.normpath(f"{__file__}/../../../..")])


if __name__ == "__main__":
    import gc
    from importlib import import_module

    gc.disable()  # garbage collection would be a fifth of the time of importing torch, and free little
    if "accelci" not in sys.modules:
        # Put our finder first: the worker must match the tool, whichever accelci the tests have installed.
        sys.meta_path.insert(0, HandedIn)
    unwind = import_module("accelci.worker.process.processes").Unwind
    try:
        body = import_module(f"accelci.worker.process.{sys.argv[1]}").main(*sys.argv[2:])
    except unwind as request:
        body = request.body
    if body:
        body()
