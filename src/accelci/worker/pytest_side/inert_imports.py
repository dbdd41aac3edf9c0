"""Finds the test modules whose import changes nothing outside themselves. In doubt, it does."""

from __future__ import annotations

import dis
import io
import re
import sys
from types import CodeType, FrameType, ModuleType
from typing import Any

__tracebackhide__ = True  # pytest leaves these frames out of a collection error

# What a module may call, as "module.function".
_HARMLESS = re.compile(
    r"(_pytest\.(mark\.\w+|fixtures|outcomes|python_api)|importlib\._bootstrap|_frozen_importlib|unittest\.case"
    r"|abc|codecs|collections|contextlib|dataclasses|encodings\.\w+|enum|functools|genericpath|_?io|math"
    r"|pathlib(\.\w+)?|posixpath|re|textwrap|time|typing)\.(?!tzset|register|addModuleCleanup|enterModule)\w+"
    r"|builtins\.(?!setattr|delattr|exec|eval|next)\w+"
    r"|(os|posix|_?collections[._]abc)\.(get\w*|__getitem__|__contains__|fspath)"
    r"|torch\.[\w.]*(is_\w*available|device_count)"
)
_VALUES = (str, bytes, int, float, tuple, frozenset, io.IOBase)  # all of whose methods are harmless
_READERS = ("get", "keys", "values", "items", "copy", "index", "count")
_CHANGES_AN_OBJECT = re.compile(r"(STORE|DELETE)_(ATTR|SUBSCR|SLICE)|INPLACE_\w+")


class InertImports:
    """Runs test modules in place of `exec`, and watches what they call. It owns the list of inert ones."""

    def __init__(self) -> None:
        self.paths: set[str] = set()

    def execute(self, code: CodeType, namespace: dict[str, Any]) -> None:
        watch = _Watch(code.co_filename)
        if sys.getprofile() is None:
            sys.setprofile(watch)
        try:
            exec(code, namespace)
        finally:
            if is_unbroken := sys.getprofile() is watch:
                sys.setprofile(None)
        if is_unbroken:
            self.paths.add(str(namespace.get("__file__")))


class _Watch:
    """The profile function for one import. It removes itself at the first step that may have an effect."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._modules = len(sys.modules)
        self._checked: set[int] = set()

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        if len(sys.modules) != self._modules or not self._is_harmless(frame, event, argument):
            sys.setprofile(None)

    def _is_harmless(self, frame: FrameType, event: str, argument: Any) -> bool:
        code, is_own = frame.f_code, frame.f_code.co_filename == self._path
        if event == "c_call" and is_own:
            return _is_harmless_builtin(argument)
        if event == "call" and is_own and id(code) not in self._checked:
            self._checked.add(id(code))
            return not any(map(_changes_an_object, dis.get_instructions(code)))
        if event == "call" and not is_own and frame.f_back and frame.f_back.f_code.co_filename == self._path:
            return bool(_HARMLESS.fullmatch(f"{frame.f_globals.get('__name__')}.{code.co_name}"))
        return True


def _is_harmless_builtin(function: Any) -> bool:
    owner, name = getattr(function, "__self__", None), function.__name__
    if isinstance(owner, ModuleType):
        return bool(_HARMLESS.fullmatch(f"{owner.__name__}.{name}"))
    return isinstance(owner, _VALUES) or (type(owner) in (dict, list) and name in _READERS)


def _changes_an_object(step: dis.Instruction) -> bool:
    return bool(_CHANGES_AN_OBJECT.fullmatch(step.opname)) or (
        step.opname == "BINARY_OP" and "=" in step.argrepr
    )
