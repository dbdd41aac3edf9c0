"""Per-test results from the JUnit files that a `run` suite names."""

import glob
from collections.abc import Sequence
from pathlib import Path

from accelci.report.junit_input import read_cases, worse
from accelci.results import Case

Stamps = dict[Path, tuple[int, int]]


def stamps(patterns: Sequence[str], directory: Path) -> Stamps:
    names = (name for pattern in patterns for name in glob.glob(pattern, root_dir=directory, recursive=True))  # noqa: PTH207
    return {
        path: (status.st_mtime_ns, status.st_size)
        for path in (directory / name for name in sorted(names))
        if path.is_file() and (status := path.stat())
    }


def written_since(before: Stamps, after: Stamps, launch: Case) -> list[Case]:
    """Files from an earlier run are no evidence."""
    cases: dict[str, Case] = {}
    for path in (path for path, stamp in after.items() if before.get(path) != stamp):
        for case in read_cases(path, launch.suite, launch):
            cases[case.name] = worse(cases.get(case.name, case), case)
    return list(cases.values())
