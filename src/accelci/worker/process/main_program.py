"""Runs a script, a module or a string as `python` would."""

from __future__ import annotations

import builtins
import linecache
import os
import runpy
import sys
import types
from collections.abc import Sequence
from importlib.machinery import BuiltinImporter, SourceFileLoader


def new_main_module() -> types.ModuleType:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        vars(module)["__annotations__"] = {}
    return module


def run(mode: str, target: str, arguments: Sequence[str]) -> None:
    """Run the program as `__main__`.

    `mode` is -c, -m, or empty for a script. It runs in the module that `new_main_module` has made.
    """
    sys.argv = [mode or target, *arguments]
    if mode == "-m":
        # runpy's public functions would put our own __main__ back while atexit handlers still need this one.
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        return
    namespace = vars(sys.modules["__main__"])
    if mode == "-c":
        code = compile(target, "<string>", "exec", dont_inherit=True)
        # From Python 3.13, tracebacks show the lines.
        if register := getattr(linecache, "_register_code", None):
            register(code if sys.version_info >= (3, 13, 3) else "<string>", target, "<string>")
    else:
        path = os.path.join(os.getcwd(), target)  # noqa: PTH109, PTH118 - like Python, keep any "./"
        loader = SourceFileLoader("__main__", path)
        namespace.update(__file__=path, __cached__=None, __loader__=loader)
        code = compile(loader.get_data(path), path, "exec", dont_inherit=True)
    exec(code, namespace)
