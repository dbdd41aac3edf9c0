"""What every rendering says of a job's artifacts. Plain text."""

from accelci.report.wording import count
from accelci.results import ARTIFACTS_INDEX, ArtifactFile, Artifacts, JobResult


def size(number: int) -> str:
    units = ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"))
    return next((f"{number / unit:,.1f} {name}" for unit, name in units if number >= unit), f"{number} B")


def totals(artifacts: Artifacts) -> str:
    """Summarise the artifacts, such as "3 files, 1.2 MiB; 1 left out"."""
    kept = f"{count(artifacts.count, 'file')}, {size(artifacts.size)}" if artifacts.count else "no file"
    return kept + (f"; {artifacts.left_out:,} left out" if artifacts.left_out else "")


def fate(file: ArtifactFile) -> str:
    return f"left out, since {file.reason}" if file.reason else size(file.size)


def listed(artifacts: Artifacts, most: int) -> tuple[list[ArtifactFile], str]:
    """Return the files to name, with those left out first, and what to say of the others."""
    files = sorted(artifacts.files, key=lambda file: not file.reason)[:most]
    rest = artifacts.count + artifacts.left_out - len(files)
    return files, f"{rest:,} more" + f", named in {ARTIFACTS_INDEX}" * bool(
        artifacts.count
    ) if rest > 0 else ""


def url(result: JobResult, run_url: str) -> str:
    """Return where to download them. A fork writes the results, so only numbers are taken from those."""
    artifacts, run = result.artifacts, result.run_id
    if not (artifacts and artifacts.count and run_url and run.isascii() and run.isdigit() and len(run) < 20):
        return ""
    page = f"{run_url.rpartition('/')[0]}/{run}"
    return f"{page}/artifacts/{artifacts.upload_id}" if artifacts.upload_id else f"{page}#artifacts"
