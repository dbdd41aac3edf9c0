"""Builds torch's C++ extensions in the gang's own folder, starting from what another gang has built.

Gangs take turns at one extension, and leave its objects in the usual cache. ninja decides whether those are
up to date, so a gang with other sources or flags builds its own.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# ninja rebuilds whatever this file does not list, so it is copied last.
_LOG = ".ninja_log"
_OUTPUTS = ("*.o", "*.so", ".ninja_deps", _LOG)


def keep_apart(cpp_extension: Any, usual: str, own: str) -> None:
    """Make torch build extensions in this gang's own folder.

    `usual` is the cache that torch would use, and `own` the one that only this gang uses.
    """
    default_root = cpp_extension.get_default_build_root
    build = getattr(cpp_extension, "_write_ninja_file_and_build_library", None)

    @functools.wraps(default_root)
    def own_root() -> Any:
        root = default_root()
        return os.path.realpath(own) if root == os.path.realpath(usual) else root

    def build_from_latest(*values: Any, **keywords: Any) -> Any:
        assert build
        folder, root = Path(keywords.get("build_directory", "/")).resolve(), Path(own).resolve()
        if root not in folder.parents:  # the test has chosen another place
            return build(*values, **keywords)
        with reusing_build(Path(usual, "accelci-builds", folder.relative_to(root)), folder):
            return build(*values, **keywords)

    cpp_extension.get_default_build_root = own_root
    if build:
        cpp_extension._write_ninja_file_and_build_library = build_from_latest


@contextlib.contextmanager
def reusing_build(latest: Path, folder: Path) -> Iterator[None]:
    """Fill a new build folder from `latest` before the block, and copy a changed build there after it."""
    with contextlib.ExitStack() as turn:
        has_turn = False
        # The copies only save time, so a cache that is read-only or being purged fails no build.
        with contextlib.suppress(OSError):
            latest.mkdir(parents=True, exist_ok=True)
            fcntl.flock(turn.enter_context((latest / "turn").open("w")), fcntl.LOCK_EX)
            has_turn = True
            if not (folder / _LOG).exists():
                _copy_outputs(latest, folder)
        before = _log_of(folder)
        yield
        if has_turn and (_log_of(folder) != before or not (latest / _LOG).exists()):
            with contextlib.suppress(OSError):
                _copy_outputs(folder, latest)


def _log_of(folder: Path) -> bytes:
    return (folder / _LOG).read_bytes() if (folder / _LOG).exists() else b""


def _copy_outputs(source: Path, target: Path) -> None:
    if not (source / _LOG).exists():
        return
    for pattern in reversed(_OUTPUTS):
        for path in target.glob(pattern):
            path.unlink()  # and not overwritten, since a process may have loaded it
    for pattern in _OUTPUTS:
        for path in source.glob(pattern):
            shutil.copy2(path, target)
