"""Reads and writes results.json, and migrates its earlier formats."""

from pathlib import Path

import msgspec
from msgspec import Struct

from accelci.errors import UsageError
from accelci.files import write_atomically
from accelci.results import FORMAT, RESULTS_FILE, Case, CaseKind, JobResult, Outcome
from accelci.worker.failure_kinds import FailureKind

MAX_RESULTS_BYTES = 256 * 2**20


class _Header(Struct):
    format: int


def decode_results(data: bytes, origin: str) -> JobResult:
    if len(data) > MAX_RESULTS_BYTES:
        raise UsageError(f"{origin} is over the limit of {MAX_RESULTS_BYTES >> 20} MiB.", "Shard the job.")
    try:
        version = msgspec.json.decode(data, type=_Header).format
        if version not in (1, FORMAT):
            raise UsageError(
                f"{origin} has format {version}; this accelci reads up to format {FORMAT}.",
                "Upgrade accelci.",
            )
        result = msgspec.json.decode(data, type=JobResult)
        return _migrate_format_1(result) if version == 1 else result
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"{origin} is not a whole results file: {error}.", "Run that job again.") from error


def _migrate_format_1(result: JobResult) -> JobResult:
    """Add the kinds, which format 1 implied by names and messages."""
    prefixes = {
        "timed out after": FailureKind.TIMEOUT,
        "died from": FailureKind.SIGNAL,
        "exited with code": FailureKind.EXIT,
    }
    result.format = FORMAT
    for case in result.cases:
        case.kind = _kind_in_format_1(case)
        for failure in (failure for attempt in case.attempts for failure in attempt.failures):
            kinds = (kind for prefix, kind in prefixes.items() if failure.message.startswith(prefix))
            failure.kind = next(kinds, FailureKind.ERROR)
    return result


def _kind_in_format_1(case: Case) -> CaseKind:
    if case.imported:
        return CaseKind.TEST
    if case.name.startswith("("):
        return CaseKind.SETUP if case.name == case.suite else CaseKind.SESSION
    if case.name == case.suite:
        return CaseKind.LAUNCH if case.nproc or case.outcome is Outcome.NOT_RUN else CaseKind.SESSION
    return CaseKind.TEST if case.nproc else CaseKind.COLLECTION


def read_results(path: Path) -> JobResult:
    with path.open("rb") as file:
        return decode_results(file.read(MAX_RESULTS_BYTES + 1), str(path))


def write_results(result: JobResult, directory: Path) -> None:
    write_atomically(directory / RESULTS_FILE, msgspec.json.encode(result))
