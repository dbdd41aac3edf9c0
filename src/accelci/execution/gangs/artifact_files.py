"""Finds the files that a suite's `artifacts` name, gives each a name that GitHub accepts, and lists them."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from accelci.results import ArtifactFile

_KEPT = "kept"
# actions/upload-artifact refuses some of these, and others cannot be unpacked or shown.
_REFUSED = re.compile(r'["*:<>?|\\\x00-\x1f\x7f\ud800-\udfff]')


def is_within(path: Path, root: Path) -> bool:
    """Whether `path` is under `root` once its links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


def find(patterns: Sequence[str], directory: Path, workspace: Path) -> dict[str, list[Path]]:
    """Return each pattern's files, without those that one with a leading `!` matches.

    As in a shell, no wildcard matches a leading dot. A link that leaves the workspace is listed, not entered.
    """

    def matches(pattern: str) -> list[Path]:
        found = _walk(directory, PurePosixPath(pattern).parts, workspace)
        return sorted({Path(os.path.normpath(path)) for path in found})

    excluded = {path for pattern in patterns if pattern.startswith("!") for path in matches(pattern[1:])}
    return {
        pattern: [path for path in matches(pattern) if path not in excluded]
        for pattern in patterns
        if not pattern.startswith("!")
    }


def _walk(path: Path, parts: Sequence[str], workspace: Path) -> Iterator[Path]:
    if not is_within(path, workspace) or not (parts or os.path.isdir(path)):  # noqa: PTH112 - never raises
        yield path
    elif not parts or list(parts) == ["**"]:
        yield from files_below(path, hidden=False)
    elif parts[0] == "**":
        for folder, subfolders, _ in os.walk(path):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            yield from _walk(Path(folder), parts[1:], workspace)
    else:
        for name in glob.glob(parts[0] + "/" * (len(parts) > 1), root_dir=path):  # noqa: PTH207
            yield from _walk(path / name, parts[1:], workspace)


def files_below(top: Path, hidden: bool) -> Iterator[Path]:
    """Yield everything below `top` except folders. A link to a folder is yielded, not entered."""
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if hidden or not name.startswith(".")]
        links = [name for name in subfolders if os.path.islink(Path(folder, name))]  # noqa: PTH114
        yield from (Path(folder, name) for name in (*names, *links) if hidden or not name.startswith("."))


def accepted_name(name: str) -> str:
    return _REFUSED.sub("_", name)


def numbered(name: str, number: int) -> str:
    """Return `name` for the first file with that name, and a name such as trace~2.json for the second."""
    path = PurePosixPath(name)
    return name if number == 1 else str(path.with_name(f"{path.stem}~{number}{path.suffix}"))


def index_line(file: ArtifactFile) -> bytes:
    return f"{file.name}\t{file.size}\t{file.reason or _KEPT}\n".encode()


def kept_names(index: bytes) -> set[str]:
    """Return the names of the copies that an index lists."""
    rows = (line.split("\t") for line in index.decode(errors="replace").split("\n"))
    return {row[0] for row in rows if row[-1] == _KEPT}
