"""Writes a job's output files. It never overwrites or removes a file that accelci did not write."""

import contextlib
import errno
import functools
import hashlib
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path

import msgspec

from accelci.errors import UsageError, os_fault
from accelci.execution.gangs.artifact_files import files_below, kept_names
from accelci.files import draft_of, retry_if_removed
from accelci.results import (
    ARTIFACTS_FOLDER,
    ARTIFACTS_INDEX,
    LAST_FULL_RUN,
    LOG_MARK,
    RESULTS_FILE,
    Fault,
    JobResult,
)
from accelci.results_file import MAX_RESULTS_BYTES
from accelci.timings import Timings, read_timings, write_timings

JUNIT_FILE = "junit.xml"
# For a file of ours whose name a test has taken.
_SPARE_PREFIX = "accelci-"
_HEAD_BYTES = 4096
_JUNIT_MARK = b"<!-- Written by accelci, which removes this file at its next run. -->"
# The junit.xml that came with results of format 1 had no mark, but always began like this.
_UNMARKED_JUNIT = re.compile(
    rb"<\?xml version='1.0' encoding='utf-8'\?>\n"
    rb'<testsuites name="[^"]*" tests="\d+" failures="\d+" errors="\d+" skipped="\d+" time="\d+\.\d{3}"'
    rb'( />|><testsuite name="[^"]*" hostname="[^"]*" tests=)'
)
_START_OF_RESULTS = re.compile(rb'\{"format":\d+,"job":"')


class _AnyFormat(msgspec.Struct):
    """The fields by which a results.json of any format is known as ours."""

    format: int
    job: msgspec.Raw
    target: msgspec.Raw
    backend: msgspec.Raw


class _Format1(msgspec.Struct):
    """What is needed to remove the logs of format 1, which had no mark."""

    format: int
    logs: dict[str, str]


class OutputFolder:
    """The folder of `--out` during one run. It owns the files that it has written there, and no others."""

    def __init__(self, directory: Path) -> None:
        """Remove an earlier run's files, and make the folder. Raises if others' files are in the way."""
        self.path = Path(os.path.realpath(directory))
        self._written: dict[str, tuple[Path, bytes]] = {}  # by usual name: where it is, and its digest
        clear(self.path)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError) as error:
            raise UsageError(f"{directory} is not a folder.", "Name another with --out.") from error
        except OSError as error:
            raise os_fault(error) from error
        for name in (RESULTS_FILE, JUNIT_FILE, ARTIFACTS_FOLDER):
            if os.path.lexists(self.path / name):
                raise UsageError(
                    f"{directory / name} would be overwritten, and accelci does not recognise it as its own.",
                    "Move it away, or name another folder with --out.",
                )

    def save(self, result: JobResult) -> None:
        """Write results.json as it stands."""
        self._write(RESULTS_FILE, msgspec.json.encode(result))

    def finish(self, result: JobResult) -> None:
        """Write the final files. If the disk cannot take them, add that to `result` as a fatal fault."""
        from accelci.report.junit import junit_xml

        saved = False
        try:
            self.save(result)
            saved = True
            self._write(JUNIT_FILE, junit_xml(result).replace(b"?>\n", b"?>\n" + _JUNIT_MARK + b"\n", 1))
        except OSError as error:
            problem = os_fault(error)
            result.faults.append(Fault(cause=problem.cause, fix=problem.fix, fatal=True))
            with contextlib.suppress(OSError):  # the caller reports the fault
                if saved:  # it may be green, so it must not stay if the next write fails too
                    self._withdraw(RESULTS_FILE)
                self.save(result)

    def displaced(self) -> dict[str, Path]:
        """Return our file names that a test has used, each with the path that our file got instead."""
        return {name: path for name, (path, _) in self._written.items() if path.name != name}

    def _write(self, name: str, data: bytes) -> None:
        path = retry_if_removed(functools.partial(self._put, name, data))
        if self._written.get(name, (path,))[0] != path:
            self._withdraw(name)
        self._written[name] = (path, hashlib.sha256(data).digest())

    def _put(self, name: str, data: bytes) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        with draft_of(self.path / name, data) as draft:
            for path in (self.path / name, self.path / f"{_SPARE_PREFIX}{name}"):
                if not os.path.lexists(path) or self._is_unchanged(name, path):
                    return draft.replace(path)
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))

    def _withdraw(self, name: str) -> None:
        if name in self._written and self._is_unchanged(name, path := self._written[name][0]):
            path.unlink(missing_ok=True)

    def _is_unchanged(self, name: str, path: Path) -> bool:
        """Whether `path` still holds exactly what we last wrote under `name`."""
        data = _read_regular(path)
        return data is not None and self._written.get(name) == (path, hashlib.sha256(data).digest())


def clear(directory: Path) -> None:
    """Remove what an earlier run wrote there."""
    _take_away(Path(os.path.realpath(directory)), lambda path: path.unlink(missing_ok=True))


def clear_kept(directory: Path) -> None:
    """Remove the full run that `keep` has moved aside."""
    kept = directory / LAST_FULL_RUN
    if os.path.isdir(kept) and not kept.is_symlink():  # noqa: PTH112 - never raises
        clear(kept)
        for folder in (*kept.glob("logs/*"), kept / "logs", kept):
            with contextlib.suppress(OSError):  # it holds files of others
                folder.rmdir()


def keep(directory: Path) -> None:
    """Move what an earlier run wrote there into a folder of its own."""
    directory = Path(os.path.realpath(directory))
    kept = directory / LAST_FULL_RUN
    clear_kept(directory)
    if os.path.lexists(kept):
        raise UsageError(
            f"{kept} is needed for the last full run's results, but holds files that accelci did not write.",
            "Move it away, or name another folder with --out.",
        )

    def move(path: Path) -> None:
        moved = kept / path.relative_to(directory)
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.rename(moved)

    _take_away(directory, move)


def _take_away(directory: Path, remove: Callable[[Path], None]) -> None:
    """Call `remove` for each of our files there, and remove the artifacts' folders that this leaves empty."""
    ours, copies = _own_paths(directory), directory / ARTIFACTS_FOLDER
    try:
        for path in ours:
            remove(path)
    except OSError as error:
        raise os_fault(error) from error
    if copies / ARTIFACTS_INDEX in ours:
        for folder, _, _ in os.walk(copies, topdown=False):
            with contextlib.suppress(OSError):  # it holds files of others
                Path(folder).rmdir()


def _own_paths(directory: Path) -> list[Path]:
    """List what an earlier run wrote there. Each file must show that it is ours, or be in our index."""
    ours, unmarked_logs = [], set()
    for prefix in ("", _SPARE_PREFIX):
        results, junit = (directory / f"{prefix}{name}" for name in (RESULTS_FILE, JUNIT_FILE))
        if (data := _read_regular(results, MAX_RESULTS_BYTES)) is not None and _is_our_results(data):
            ours.append(results)
            unmarked_logs |= {directory / name for name in _unmarked_logs(data)}
        head = _read_regular(junit, _HEAD_BYTES)
        if head is not None and (not head or _JUNIT_MARK in head or _UNMARKED_JUNIT.match(head)):
            ours.append(junit)
    copies = directory / ARTIFACTS_FOLDER
    if not copies.is_symlink() and (index := _read_regular(copies / ARTIFACTS_INDEX)) is not None:
        names = kept_names(index)
        ours += [path for path in files_below(copies, hidden=True) if str(path.relative_to(copies)) in names]
        ours.append(copies / ARTIFACTS_INDEX)
    for path in directory.glob("logs/*/*-rank*.log"):
        is_ours = path in unmarked_logs or _read_regular(path, len(LOG_MARK)) == LOG_MARK
        if is_ours and os.path.realpath(path) == str(path):  # a link may lead to another job's logs
            ours.append(path)
    return ours


def _read_regular(path: Path, limit: int = -1) -> bytes | None:
    """Read a file that could be ours. None if it is missing, unreadable, a link or a special file."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(path.lstat().st_mode):
            with path.open("rb") as file:
                return file.read(limit)
    return None


def _is_our_results(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=_AnyFormat)
    except msgspec.ValidationError:
        return False
    except (ValueError, RecursionError, msgspec.DecodeError):  # damaged; a power cut can even leave it empty
        return not data or bool(_START_OF_RESULTS.match(data))
    return True


def _unmarked_logs(results: bytes) -> list[str]:
    try:
        listed = msgspec.json.decode(results, type=_Format1)
    except (ValueError, RecursionError, msgspec.DecodeError):  # with no list to go by, they stay
        return []
    return list(listed.logs) if listed.format == 1 else []


def timings_cache(workspace: Path) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 - never raises
    return Path(root, "accelci", f"timings-{hashlib.sha256(bytes(workspace)).hexdigest()[:16]}.json")


def cached_timings(workspace: Path) -> Timings:
    """Read this workspace's recorded durations. They only order the work, so a bad cache counts as empty."""
    try:
        return read_timings(timings_cache(workspace))
    except (OSError, msgspec.DecodeError, UsageError):
        return Timings()


def frozen_timings(path: Path) -> Timings:
    """Read the durations that shards are cut by. All shards must agree, so a damaged file is an error."""
    try:
        return read_timings(path)
    except FileNotFoundError:
        return Timings()
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(
            f"{path} is not a timings file: {error}.", "Remove it, or leave out --timings."
        ) from error


def remember_timings(result: JobResult, workspace: Path) -> None:
    timings = cached_timings(workspace)
    timings.record(result.label, result.cases)
    with contextlib.suppress(OSError):
        timings_cache(workspace).parent.mkdir(parents=True, exist_ok=True)
        write_timings(timings, timings_cache(workspace))
