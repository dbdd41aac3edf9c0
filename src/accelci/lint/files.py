"""Finds the files to check."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from accelci.github.git import git

_NOT_THE_PROJECTS = {".git", "node_modules", "site-packages", "__pycache__"}
_MARKS_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


class File(NamedTuple):
    """A Python file to check."""

    path: str  # to open and to show
    name: PurePath  # relative to the project, so that a parent folder named `cuda` has no effect


def find(paths: Sequence[Path]) -> list[File]:
    """Return the Python files under `paths`. A path in `paths` is checked even if git ignores it."""
    here = Path.cwd()
    found: dict[Path, File] = {}
    for given in paths:
        top = Path(os.path.abspath(given))  # noqa: PTH100 - unlike resolve(), it keeps links as they are named
        base = here if top.is_relative_to(here) else top if top.is_dir() else top.parent
        for path in _walk(top) if top.is_dir() else [top]:
            name = path.relative_to(base)
            found.setdefault(path, File((name if base == here else path).as_posix(), name))
    return sorted(found.values())


def _walk(top: Path) -> Iterator[Path]:
    ignored: set[Path] = set()
    # A directory that cannot be listed is passed on, to be reported like a file that cannot be read.
    unlisted: list[OSError] = []
    for root, directories, names in os.walk(top, onerror=unlisted.append):
        directory = Path(root)
        if directory != top and _MARKS_AN_ENVIRONMENT.intersection(directories + names):
            directories.clear()
            continue
        if directory == top or ".git" in directories + names:  # git does not look into a submodule
            ignored |= _ignored(directory)
        directories[:] = [
            name for name in directories if name not in _NOT_THE_PROJECTS and directory / name not in ignored
        ]
        for path in (directory / name for name in names if name.endswith(".py")):
            if path.is_file() and path not in ignored:
                yield path
    yield from (Path(error.filename) for error in unlisted)


def _ignored(directory: Path) -> set[Path]:
    """Return the files and folders below `directory` that git ignores. Without git, there are none."""
    listing = git("-C", str(directory), *_LIST_IGNORED)
    if listing is None:  # no repository, as in an unpacked archive: an empty one applies the same rules
        with tempfile.TemporaryDirectory(prefix="accelci-lint-") as empty:
            git("init", "--bare", "--template=", empty)
            listing = git("-C", str(directory), f"--git-dir={empty}", "--work-tree=.", *_LIST_IGNORED)
    return {directory / name for name in (listing or "").split("\0")[:-1]}
