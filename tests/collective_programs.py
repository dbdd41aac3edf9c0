"""A seeded test of the watch: generated programs of collectives on 2 to 4 gloo ranks, under `accelci run`.

    python tests/collective_programs.py [--programs 500] [--seed 0] [--devices 16] [--keep DIR]

A program with an odd seed has one planted fault, and must fail for it without a time-out. The others must
pass. The programs have the seeds SEED, SEED + 1 and so on, so `--seed 417 --programs 1 --keep DIR` repeats
one, and keeps it with its output and results.
"""

import argparse
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from support.collective_programs.generator import Program, generate
from support.collective_programs.source import PROGRESS, write_project
from support.project import Project

from accelci.results import Case, FailureKind, Outcome

KINDS = (FailureKind.MISMATCH, FailureKind.DEADLOCK, FailureKind.LEFTOVER)
PROGRAMS_PER_RUN = 50
PASSED, LIBRARY = "passed", "the library's own error"
MISS, FALSE_ALARM = "MISS", "FALSE ALARM"
_NAME = re.compile(r"program_(\d+)")


class Report(NamedTuple):
    """How one program ended."""

    program: Program | None
    case: Case
    silence: float  # seconds from any rank's last step to the line that reports the failure

    @property
    def ending(self):
        if not self.program or not self.program.fault:
            return PASSED if self.case.outcome is Outcome.PASSED else FALSE_ALARM
        if self.case.outcome is not Outcome.FAILED:
            return MISS
        if kinds := [failure.kind.value for failure in self.case.failures if failure.kind in KINDS]:
            return kinds[0]
        is_from_gloo = any(
            failure.kind is FailureKind.SIGNAL or "/gloo/" in failure.message + failure.detail
            for failure in self.case.failures
        )
        return LIBRARY if is_from_gloo else MISS

    @property
    def is_wrong(self):
        return self.ending in (MISS, FALSE_ALARM)

    def __str__(self):
        what = self.case.name
        if program := self.program:
            kind = f"{program.fault or 'sound'}, {program.ranks} ranks, {program.launch.value}"
            what = f"seed {program.seed} ({kind})"
        lines = [f"{what}: {self.ending}, {self.case.outcome.value}"]
        return "\n  ".join(lines + [f"{each.kind.value}: {each.message}" for each in self.case.failures])


def run_programs(seeds, folder, devices):
    """Write the seeds' programs into an empty folder, and run them in one `accelci run`."""
    programs, project = {seed: generate(seed) for seed in seeds}, Project(folder / "project")
    project.env |= {
        "ACCELCI_LOCK_DIR": str(folder / "leases"),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    write_project(project, programs.values(), devices)
    process, reported_at = project.start("run", "-v", "--target", "cpu"), {}
    with (folder / "output.txt").open("w") as output:
        for line in process.stdout:
            output.write(line)
            if line.lstrip().startswith("FAIL [") and (name := _NAME.search(line)):
                reported_at.setdefault(int(name[1]), time.time())
    reports = []
    for case in project.finish(process).result.cases:
        if not (name := _NAME.search(case.name)):  # such as the end of a session, which no fault may fail
            reports.append(Report(None, case, 0.0))
            continue
        seed = int(name[1])
        progress = project.path / PROGRESS / str(seed)
        silence = reported_at[seed] - progress.stat().st_mtime if seed in reported_at else 0.0
        reports.append(Report(programs.pop(seed), case, silence))
    assert not programs, f"no result for the seeds {list(programs)}"
    return reports


def print_summary(reports):
    by_fault, of_programs = {}, [report for report in reports if report.program]
    for report in of_programs:
        by_fault.setdefault(report.program.fault or "sound", Counter())[report.ending] += 1
    for fault, endings in sorted(by_fault.items()):
        print(f"{fault}: {dict(endings.most_common())}")
    print(f"launched by: {dict(Counter(each.program.launch.value for each in of_programs).most_common())}")
    endings = Counter(report.ending for report in reports)
    print(f"in all: {dict(endings.most_common())}")
    if waits := sorted((r.silence, r.program.seed) for r in reports if r.ending == FailureKind.DEADLOCK):
        median, (longest, seed) = waits[len(waits) // 2][0], waits[-1]
        print(f"from a deadlock to its report: median {median:.1f} s, longest {longest:.1f} s (seed {seed})")
    print(f"{endings[MISS]} missed, {endings[FALSE_ALARM]} false alarms")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--devices", type=int, default=16, help="ranks at once, at least 4")
    parser.add_argument("--keep", type=Path, help="a new folder for the projects, output and results")
    options = parser.parse_args()
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists. Remove it, or give --keep another folder.")
    start, reports = time.monotonic(), []
    seeds = range(options.seed, options.seed + options.programs)
    with tempfile.TemporaryDirectory() as scratch:
        for index in range(0, len(seeds), PROGRAMS_PER_RUN):
            folder = (options.keep or Path(scratch)).resolve() / str(seeds[index])
            folder.mkdir(parents=True)
            for report in run_programs(seeds[index : index + PROGRAMS_PER_RUN], folder, options.devices):
                reports.append(report)
                if report.is_wrong:
                    print(report, flush=True)
    print(f"{len(seeds)} programs in {time.monotonic() - start:.0f} s")
    print_summary(reports)
    sys.exit(any(report.is_wrong for report in reports))


if __name__ == "__main__":
    main()
