"""Finds the test modules whose import changes nothing outside themselves.

A doubtful one is not among them.
"""

from __future__ import annotations

import dis
import io
import re
import sys
from collections.abc import Iterable
from types import CodeType, FrameType, ModuleType
from typing import Any

from accelci.worker.pytest_side.unseen_calls import has_unseen_call

__tracebackhide__ = True  # pytest leaves these frames out of a collection error

# What a module may call, as "module.function".
_HARMLESS = re.compile(
    r"(_pytest\.(mark\.\w+|fixtures|outcomes|python_api)|importlib\._bootstrap|_frozen_importlib|unittest\.case"
    r"|abc|codecs|collections|contextlib|dataclasses|encodings\.\w+|enum|functools|genericpath|_?io|math"
    r"|pathlib(\.\w+)?|posixpath|re|textwrap|time|typing)\.(?!tzset|register|addModuleCleanup|enterModule|make_dataclass)\w+"
    r"|builtins\.(?!setattr|delattr|exec|eval|next)\w+"
    r"|(os|posix|_?collections[._]abc)\.(get\w*|__getitem__|__contains__|fspath)"
    r"|torch\.[\w.]*(is_\w*available|device_count)"
)
_VALUES = (str, bytes, int, float, tuple, frozenset, io.IOBase)  # all of whose methods are harmless
_READERS = ("get", "keys", "values", "items", "copy", "index", "count")
# Compiled code runs these on its way, so they do not show what the module called.
_INDIRECT = re.compile(r"abc|importlib\..*|_frozen_importlib\w*|codecs|encodings\..*")
# Base classes that are harmless to extend. Any other may be asked for its `__subclasses__()`.
_PLAIN_BASES = ("builtins.object", "unittest.case.TestCase")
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
        if is_unbroken and watch.has_seen_every_call(namespace) and watch.has_plain_classes(namespace):
            self.paths.add(str(namespace.get("__file__")))


class _Watch:
    """The profile function for one import. It removes itself at the first step that may have an effect."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._modules = len(sys.modules)
        self._calls: dict[int, tuple[CodeType, set[int]]] = {}  # by `id`, with the offsets of the calls seen
        self._classes = 0

    def has_seen_every_call(self, namespace: dict[str, Any]) -> bool:
        return not any(has_unseen_call(code, seen, namespace) for code, seen in self._calls.values())

    def has_plain_classes(self, namespace: dict[str, Any]) -> bool:
        """Whether each class that the module made is still in it, and extends no other module's."""
        own: dict[int, type] = {}
        _gather_classes(namespace.values(), namespace.get("__name__", "builtins"), own)
        bases = (base for each in own.values() for base in each.__bases__ if id(base) not in own)
        return len(own) == self._classes and all(
            f"{base.__module__}.{base.__name__}" in _PLAIN_BASES for base in bases
        )

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        if len(sys.modules) != self._modules or not self._is_harmless(frame, event, argument):
            sys.setprofile(None)

    def _is_harmless(self, frame: FrameType, event: str, argument: Any) -> bool:
        code, is_own = frame.f_code, frame.f_code.co_filename == self._path
        if event == "c_call" and is_own:
            self._note_call(frame)
            self._classes += argument.__name__ == "__build_class__"
            return _is_harmless_builtin(argument)
        if event != "call":
            return True
        if frame.f_back and frame.f_back.f_code.co_filename == self._path:
            module = str(frame.f_globals.get("__name__"))
            if not _INDIRECT.fullmatch(module):
                self._note_call(frame.f_back)
            if not is_own:
                return bool(_HARMLESS.fullmatch(f"{module}.{code.co_name}"))
        if is_own and id(code) not in self._calls:
            self._calls[id(code)] = code, set()
            return not any(map(_changes_an_object, dis.get_instructions(code)))
        return True

    def _note_call(self, caller: FrameType) -> None:
        self._calls.setdefault(id(caller.f_code), (caller.f_code, set()))[1].add(caller.f_lasti)


def _gather_classes(values: Iterable[object], module: str, found: dict[int, type]) -> None:
    value: Any
    for value in values:
        # `isinstance` would wake a lazy object.
        if issubclass(type(value), type) and value.__module__ == module and id(value) not in found:
            found[id(value)] = value
            _gather_classes(vars(value).values(), module, found)


def _is_harmless_builtin(function: Any) -> bool:
    owner, name = getattr(function, "__self__", None), function.__name__
    if isinstance(owner, ModuleType):
        return bool(_HARMLESS.fullmatch(f"{owner.__name__}.{name}"))
    return isinstance(owner, _VALUES) or (type(owner) in (dict, list) and name in _READERS)


def _changes_an_object(step: dis.Instruction) -> bool:
    return bool(_CHANGES_AN_OBJECT.fullmatch(step.opname)) or (
        step.opname == "BINARY_OP" and "=" in step.argrepr
    )
