"""The files that a job leaves behind."""

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec

from accelci.errors import UsageError, refusal
from accelci.files import write_atomically
from accelci.results import RESULTS_FILE, Fault, JobResult, read_results, write_results
from accelci.timings import Timings, read_timings, write_timings

JUNIT_FILE = "junit.xml"


def clear(directory: Path) -> None:
    """Remove what an earlier run wrote there, and nothing else."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise UsageError(f"{directory} is not a folder.", "Name another with --out.") from error
    except OSError as error:
        raise refusal(error) from error
    with contextlib.suppress(OSError, UsageError):
        logs = (directory / "logs").resolve()
        for name in read_results(directory / RESULTS_FILE).logs:
            if (directory / name).resolve().is_relative_to(logs):
                (directory / name).unlink(missing_ok=True)
    for name in (RESULTS_FILE, JUNIT_FILE):
        (directory / name).unlink(missing_ok=True)


def write_all(result: JobResult, directory: Path, workspace: Path) -> None:
    """A disk that cannot take them becomes the job's verdict."""
    from accelci.report.junit import junit_xml

    try:
        write_results(result, directory)
        write_atomically(directory / JUNIT_FILE, junit_xml(result))
    except OSError as error:
        problem = refusal(error)
        result.faults.append(Fault(cause=problem.cause, fix=problem.fix, fatal=True))
        with contextlib.suppress(OSError):
            write_results(result, directory)
    remember_timings(result, workspace)


def timings_cache(workspace: Path) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 - never raises
    return Path(root, "accelci", f"timings-{hashlib.sha256(bytes(workspace)).hexdigest()[:16]}.json")


def cached_timings(workspace: Path) -> Timings:
    """They only order the work, so a cache that cannot be read costs nothing but speed."""
    try:
        return read_timings(timings_cache(workspace))
    except (OSError, msgspec.DecodeError, UsageError):
        return Timings()


def frozen_timings(path: Path) -> Timings:
    """Shards must agree on these, so here a damaged file is an error."""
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
    timings.record(result.target, result.cases)
    with contextlib.suppress(OSError):
        timings_cache(workspace).parent.mkdir(parents=True, exist_ok=True)
        write_timings(timings, timings_cache(workspace))
