"""Reads what earlier runs left in `--out`, and keeps the last full run's results beside a partial run's."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from accelci.errors import AccelciError, UsageError
from accelci.execution.outcomes import outputs
from accelci.reruns import still_failing
from accelci.results import LAST_FULL_RUN, RESULTS_FILE, JobResult, Rerun, Verdict
from accelci.results_file import read_results


def _own_result(directory: Path) -> JobResult | None:
    """Read the folder's results.json, or return None.

    A file that cannot be read is left to `OutputFolder`, which removes or refuses it.
    """
    with contextlib.suppress(OSError, UsageError):
        if (directory / RESULTS_FILE).is_file():
            return read_results(directory / RESULTS_FILE)
    return None


def open_folder(directory: Path, is_partial: bool) -> outputs.OutputFolder:
    """Empty the folder for a new run. A partial run first moves a full run's files aside."""
    if not is_partial:
        outputs.clear_kept(directory)
    elif (last := _own_result(directory)) and not last.is_partial:
        outputs.keep(directory)
    return outputs.OutputFolder(directory)


def drop_earlier_runs(directory: Path, result: JobResult) -> None:
    """Remove the earlier runs' results, once this run has turned out to be a full one.

    They were kept and carried over in case it was partial.
    """
    outputs.clear_kept(directory)
    result.earlier_failures = []


def forget_green(directory: Path) -> None:
    """Remove results that could be taken for the success of a command that runs nothing. Failures stay."""
    for folder, clear in ((directory, outputs.clear), (directory / LAST_FULL_RUN, outputs.clear_kept)):
        last = _own_result(folder)
        if not last or (last.verdict() is Verdict.PASSED and not still_failing(last)):
            clear(directory)


@contextlib.contextmanager
def no_green_if_refused(directory: Path) -> Iterator[None]:
    try:
        yield
    except AccelciError:
        forget_green(directory)
        raise


def carried_failures(directory: Path) -> list[Rerun]:
    """Return the failures that a partial run in this folder takes over."""
    last = _own_result(directory) or _own_result(directory / LAST_FULL_RUN)
    return still_failing(last) if last else []


def failures_in(place: Path) -> list[Rerun]:
    """Return the failures in a results folder, or in a folder of several, as downloaded from CI."""
    from accelci.report.evidence import load

    if (place / RESULTS_FILE).is_file():
        return still_failing(read_results(place / RESULTS_FILE))
    evidence, _, _ = load([place])
    if evidence.unreadable:
        raise UsageError(evidence.unreadable[0])
    ordered = sorted(evidence.results, key=lambda result: result.started)
    latest = {(result.job, result.emulated): result for result in ordered if result.backend}
    if not latest:
        raise UsageError(
            f"{place} holds no results of `accelci run`, so no failure is known.",
            "Run the suites first, or name an unpacked results folder with --failed-from.",
        )
    return [failure for _, result in sorted(latest.items()) for failure in still_failing(result)]
