"""Checks many files, in parallel if there are enough of them."""

import gc
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from accelci.lint import files
from accelci.lint.check import check_bytes, unreadable
from accelci.lint.model import Finding
from accelci.lint.policy import Policy, Settings
from accelci.lint.source import read

_FILES_PER_WORKER = 24  # with fewer, starting a worker takes longer than it saves


class Outcome(NamedTuple):
    """The findings of a whole run, and the number of files that it checked."""

    findings: list[Finding]
    files: int


def lint(paths: Sequence[Path], settings: Settings, since: str | None = None) -> Outcome:
    work = [(file, policy) for file in files.find(paths) if (policy := settings.policy(file.name))]
    if since is None:
        results = _check_all(work)
    else:
        from accelci.lint.since import Changes

        changes = Changes(since, paths[0])
        work = [(file, policy) for file, policy in work if changes.touch(file.path)]
        results = [
            changes.added(file.path, found) for (file, _), found in zip(work, _check_all(work), strict=True)
        ]
    return Outcome([finding for found in results for finding in found], len(work))


def _check_all(work: list[tuple[files.File, Policy]]) -> list[list[Finding]]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, len(work) // _FILES_PER_WORKER)
    if workers < 2:
        return list(map(_check, work))
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(workers)
    try:
        return list(pool.map(_check, work, chunksize=8))
    finally:
        pool.shutdown(cancel_futures=True)


def _check(job: tuple[files.File, Policy]) -> list[Finding]:
    file, policy = job
    try:
        data = read(Path(file.path))
    except OSError as error:
        return unreadable(file.path, policy, f"It cannot be read: {error.strerror}.")
    # Building a syntax tree triggers many garbage collections that free nothing.
    gc.disable()
    try:
        return check_bytes(data, file.path, file.name, policy)
    finally:
        gc.enable()
