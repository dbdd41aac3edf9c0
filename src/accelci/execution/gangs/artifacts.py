"""Keeps the files that tests leave for people, such as coverage and traces, beside a job's results."""

import itertools
import os
import shutil
import stat
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from accelci.execution.gangs.artifact_files import (
    accepted_name,
    files_below,
    find,
    index_line,
    is_within,
    numbered,
)
from accelci.execution.gangs.logs import Logs
from accelci.execution.model.work import SuiteRun
from accelci.files import write_atomically
from accelci.results import ARTIFACTS_FOLDER, ARTIFACTS_INDEX, RESULTS_FILE, ArtifactFile, Artifacts

VARIABLE = "ACCELCI_ARTIFACTS"
MAX_FILES = 10_000
_MAX_NAMED = 50  # in results.json, of those kept and of those left out. The index names all.


class _Found(NamedTuple):
    """A file that is new or has changed. Sorted, the small ones come first, so that most of them fit."""

    size: int
    name: str
    path: Path
    root: Path  # that it must be under


class ArtifactStore:
    """Copies a job's artifacts to `--out`. It owns that copy, and the folders that tests are given."""

    def __init__(
        self, suites: Sequence[SuiteRun], workspace: Path, scratch: Path, logs: Logs, limit_mib: int
    ) -> None:
        """Note the files that match already, which are an earlier run's."""
        self._workspace = workspace
        self._given = scratch / "artifacts"
        self._copies = logs.directory / ARTIFACTS_FOLDER
        self._logs = logs
        self._limit_mib = limit_mib
        self._room = limit_mib * 2**20
        self._lock = threading.Lock()
        self._kept: list[ArtifactFile] = []
        self._left_out: list[ArtifactFile] = []
        self._stamps: dict[Path, tuple[int, int, int]] = {}
        self._matched: set[tuple[str, str]] = set()  # suites' patterns that have found a new file
        for suite in suites:
            for path in itertools.chain(*self._find(suite).values()):
                self._size_if_new(path)

    def folder(self, suite: str, width: int) -> Path:
        """Make the folder for a suite's processes that see `width` devices."""
        folder = self._given / suite / _for_width(width)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def keep_launch(self, suite: SuiteRun, width: int) -> None:
        """Keep what one launch has written, before another width or a retry overwrites it."""
        with self._lock:
            self._keep(self._named_by(suite, _for_width(width) if len(suite.config.nproc) > 1 else ""))

    def keep(self, suites: Sequence[SuiteRun], have_run: bool) -> None:
        """Keep all that is new. Call while no test runs."""
        with self._lock:
            self._keep(itertools.chain(self._in_given_folders(), *(self._named_by(s, "") for s in suites)))
            self._left_out += [
                ArtifactFile(name=f"{suite.name}/{pattern}", reason="this run wrote no such file")
                for suite in suites
                for pattern in suite.config.artifacts
                if have_run and not pattern.startswith("!") and (suite.name, pattern) not in self._matched
            ]

    def summary(self) -> Artifacts | None:
        """Write the index, and return what the results say of the artifacts."""
        kept, left_out = [], list(self._left_out)
        for file in sorted(self._kept, key=lambda file: file.name):
            if (self._copies / file.name).is_file():
                kept.append(file)
            else:
                left_out.append(ArtifactFile(name=file.name, size=file.size, reason="a test removed it"))
        if kept:
            write_atomically(self._copies / ARTIFACTS_INDEX, b"".join(map(index_line, (*kept, *left_out))))
        if not kept and not left_out:
            return None
        return Artifacts(
            count=len(kept),
            size=sum(file.size for file in kept),
            left_out=len(left_out),
            files=(*kept[:_MAX_NAMED], *left_out[:_MAX_NAMED]),
        )

    def _find(self, suite: SuiteRun) -> dict[str, list[Path]]:
        return find(suite.config.artifacts, self._workspace / suite.config.working_directory, self._workspace)

    def _named_by(self, suite: SuiteRun, subfolder: str) -> Iterator[_Found]:
        directory = Path(os.path.normpath(self._workspace / suite.config.working_directory))
        sizes: dict[Path, int | None] = {}
        for pattern, paths in self._find(suite).items():
            for path in paths:
                if path not in sizes and not self._is_ours(path):
                    sizes[path] = self._size_if_new(path)
                if sizes.get(path) is not None:
                    self._matched.add((suite.name, pattern))
        for path, size in sizes.items():
            if size is not None:
                name = os.path.relpath(path, directory if path.is_relative_to(directory) else self._workspace)
                yield _Found(size, str(Path(suite.name, subfolder, name)), path, self._workspace)

    def _is_ours(self, path: Path) -> bool:
        name = os.path.relpath(path, self._logs.directory)
        return name == RESULTS_FILE or name in self._logs.titles or path.is_relative_to(self._copies)

    def _in_given_folders(self) -> Iterator[_Found]:
        for path in () if self._given.is_symlink() else files_below(self._given, hidden=True):
            if (size := self._size_if_new(path)) is not None:
                root = self._workspace if is_within(path, self._workspace) else self._given
                yield _Found(size, str(path.relative_to(self._given)), path, root)

    def _size_if_new(self, path: Path) -> int | None:
        """Return its size, unless it is as it was when last seen."""
        try:
            status = path.stat() if is_within(path, self._workspace) and path.exists() else path.lstat()
        except OSError:  # it has gone
            return None
        stamp = status.st_ino, status.st_mtime_ns, status.st_size
        is_new, self._stamps[path] = self._stamps.get(path) != stamp, stamp
        return status.st_size if is_new else None

    def _keep(self, found: Iterable[_Found]) -> None:
        for each in sorted(found):
            name = accepted_name(each.name)
            try:
                reason = self._why_not(each) or self._copy(each, name)
            except OSError as error:
                reason = f"it could not be copied: {error.strerror}"
            if reason:
                self._left_out.append(ArtifactFile(name=name, size=each.size, reason=reason))

    def _why_not(self, found: _Found) -> str:
        if not is_within(found.path, found.root):
            return "it is a link that leaves the workspace"
        if not stat.S_ISREG(found.path.stat().st_mode):
            return "it is not a plain file"
        if len(self._kept) >= MAX_FILES:
            return f"a job keeps at most {MAX_FILES:,} files"
        return ""

    def _copy(self, found: _Found, name: str) -> str:
        """Copy one file. Returns why it was not copied, if it was not."""
        with os.fdopen(os.open(found.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as source:
            # Another suite may be running, and may have changed a link since it was checked.
            if not is_within(Path(f"/proc/self/fd/{source.fileno()}"), found.root):
                return "it changed while it was copied"
            if os.fstat(source.fileno()).st_size > self._room:
                return f"a job keeps at most {self._limit_mib:,} MiB (`max-artifact-mib`)"
            names = (numbered(name, number) for number in itertools.count(1))
            name = next(each for each in names if not os.path.lexists(self._copies / each))
            copy = self._copies / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            # The next run removes only what is listed, and this one may be killed.
            with (self._copies / ARTIFACTS_INDEX).open("ab") as index:
                index.write(index_line(ArtifactFile(name=name, size=found.size)))
            try:
                with copy.open("xb") as target:
                    shutil.copyfileobj(source, target)
            except OSError:  # a full disk must still take the results
                copy.unlink(missing_ok=True)
                raise
        self._kept.append(ArtifactFile(name=name, size=copy.stat().st_size))
        self._room -= self._kept[-1].size
        return ""


def _for_width(width: int) -> str:
    return f"nproc-{width}" if width else ""
