"""Finds the error that a gap is about to replace, as when it is raised in a `finally` block.

Imports no torch.
"""

from __future__ import annotations

import ast
import linecache
import sys
from pathlib import Path
from types import FrameType

_OURS = str(Path(__file__).parent)


def pending_error() -> str:
    """Describe the error that is on its way up this thread's stack, or return an empty string."""
    error = sys.exc_info()[1]
    while error and error.__traceback__:
        is_failure = isinstance(error, Exception) or type(error).__name__ == "Failed"  # pytest.fail
        if is_failure and not _is_handled(error.__traceback__.tb_frame):
            return f"{type(error).__name__}: {error}"[:1000]
        error = error.__context__
    return ""


def _is_handled(frame: FrameType) -> bool:
    """Whether the frame is in an `except` block that does not raise again. Without its source, it is not."""
    path, line = frame.f_code.co_filename, frame.f_lineno
    if path.startswith(_OURS):
        return True
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
    except SyntaxError:  # compiled from a template or another language
        return False
    return any(
        isinstance(node, ast.ExceptHandler)
        and node.lineno <= line <= (node.end_lineno or 0)
        and not isinstance(node.body[-1], ast.Raise)
        for node in ast.walk(tree)
    )
