"""Looks for any sign that a project uses accelci's markers. One that has none cannot hide a marked test."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

# The marker or our name, or any mark whose name is only known at run time.
_SIGN = re.compile(rb"accelci|\.nproc\s*\(|mark\.(nproc|__getattr__)|getattr\(\s*[\w.]*mark|Mark\(")
_MAX_ENTRIES = 50_000
_NO_SOURCES = ("__pycache__", "node_modules")
_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


def may_use_markers(workspace: Path, directory: Path, arguments: Sequence[str]) -> bool:
    """Whether the project may use accelci's markers; True if in doubt.

    It searches the workspace, and whatever a suite in `directory` names outside it.
    """
    named = (Path(os.path.normpath(directory / word.partition("::")[0])) for word in ("", *arguments))
    outside = {path for path in named if not _is_searched(path, workspace) and os.path.exists(path)}  # noqa: PTH110
    return "--pyargs" in arguments or any(map(_search, (workspace, *outside)))


@functools.cache
def _search(root: Path) -> bool:
    try:
        return any(
            count > _MAX_ENTRIES or (path.endswith(".py") and _SIGN.search(Path(path).read_bytes()))
            for count, path in enumerate(_entries(root))
        )
    except OSError:
        return True


def _is_searched(path: Path, workspace: Path) -> bool:
    parts = path.relative_to(workspace).parts if path.is_relative_to(workspace) else (".",)
    return not any(part.startswith(".") or part.endswith("-packages") for part in parts)


def _entries(root: Path) -> Iterator[str]:
    """Yield each folder and file, except in hidden folders and Python environments."""
    yield str(root)
    for folder, folders, files in os.walk(root, followlinks=True):
        if any(name in files or name in folders for name in _OF_AN_ENVIRONMENT) and folder != str(root):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NO_SOURCES]
        yield from (f"{folder}/{name}" for name in (*folders, *files))
