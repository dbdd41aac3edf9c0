"""Puts the emulator's functions and classes in the place of torch's, where torch offers Python no hook."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

__tracebackhide__ = True  # pytest shows an error at the user's line


def hide_from_dynamo(*functions: Callable[..., Any]) -> None:
    """Keep torch.compile from tracing these, and all that they call, when it runs an operator eagerly."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, skip)


def wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Replace a function or method. `replacement` gets the original, and then the call's arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*values: Any, **keywords: Any) -> Any:
        return replacement(original, *values, **keywords)

    if not isinstance(owner, type):  # pickle finds a function by these
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    setattr(owner, name, wrapper)


def replace_class(owner: Any, name: str, create: Callable[..., Any]) -> None:
    """Replace a class by one that `create` makes the instances of. Type checks answer as before."""
    original = getattr(owner, name)

    class Forwarding(type(original)):  # type: ignore[misc]
        """Forwards calls and type checks for the replacement itself, but not for its subclasses."""

        def __call__(cls, *values: Any, **keywords: Any) -> Any:
            return (create if cls is replacement else super().__call__)(*values, **keywords)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, original) if cls is replacement else super().__instancecheck__(value)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, original) if cls is replacement else super().__subclasscheck__(other)

    replacement = Forwarding(name, (original,), {"__module__": owner.__name__, "__doc__": original.__doc__})
    setattr(owner, name, replacement)
