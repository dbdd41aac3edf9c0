"""A seeded differential test: generated pytest projects under `accelci run` and under plain pytest.

    python tests/differential.py [--projects 1000] [--seed 0] [--jobs 2] [--keep DIR]

It compares them test by test and in exit status, with an empty and then a full timings cache. The
differences that are meant are MEANT, in support/differential/comparison.py. The projects have the seeds SEED,
SEED + 1 and so on, so `--seed 417 --projects 1 --keep DIR` repeats one, and keeps it with each run's output,
results and journal.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from support.differential.comparison import Comparison, Difference, Reference
from support.differential.generator import generate
from support.differential.runs import invent_timings, run_accelci, run_pytest
from support.differential.source import write_project
from support.project import Project

SHOWN_PER_KIND = 4


@dataclass
class Report:
    """What comparing one project found."""

    seed: int
    features: list[str]
    reasons_for_red: list[str] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)

    def __str__(self):
        lines = [f"seed {self.seed} ({', '.join(self.features)})"]
        for kind in dict.fromkeys(kind for kind, _ in self.differences):
            texts = [difference.text for difference in self.differences if difference.kind == kind]
            lines += [f"{kind}: {text}" for text in texts[:SHOWN_PER_KIND]]
            if len(texts) > SHOWN_PER_KIND:
                lines.append(f"{kind}: {len(texts) - SHOWN_PER_KIND} more")
        return "\n  ".join(lines)


def compare(seed, folder):
    """Write the seed's project into an empty folder, and run it in every way."""
    plan, chance = generate(seed), random.Random(f"timings {seed}")
    project = Project(folder / "project")
    project.env |= {
        "ACCELCI_LOCK_DIR": str(folder / "leases"),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    write_project(project, plan)
    reference = own = Reference(plan, run_pytest(project, plan))
    if reference.observed.entries("shared teardown"):
        own = Reference(plan, run_pytest(project, plan, shared_teardowns_pass=True))
    report = Report(seed, plan.features)
    for cache in ("empty", "full"):
        actual = run_accelci(project, f"accelci-{cache}-cache")
        if actual.result is None:
            ending = "it never ended" if actual.status is None else f"exit {actual.status}"
            report.differences.append(Difference("no results", f"[{cache} cache] {ending}"))
            break
        comparison = Comparison(reference, own, actual)
        report.reasons_for_red = comparison.reasons_for_red()
        report.differences += [d._replace(text=f"[{cache} cache] {d.text}") for d in comparison.differences()]
        if cache == "empty" and any(case.ran for case in actual.result.cases) and chance.random() < 0.85:
            invent_timings(folder / "cache", actual.result, chance)
    return report


def compare_and_print(seed, root, keep_all):
    folder = root / str(seed)
    folder.mkdir()
    try:
        report = compare(seed, folder)
    except Exception as error:  # one broken project must not cost the results of all the others
        report = Report(seed, [], differences=[Difference("not compared", repr(error))])
    if report.differences:
        print(report, flush=True)
    elif not keep_all:
        shutil.rmtree(folder)
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--projects", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first project")
    parser.add_argument("--jobs", type=int, default=2, help="projects at once")
    parser.add_argument("--keep", type=Path, help="a folder for the projects that differ, or the only one")
    options = parser.parse_args()
    start = time.monotonic()
    seeds = range(options.seed, options.seed + options.projects)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        root = (options.keep or Path(scratch)).resolve()
        root.mkdir(parents=True, exist_ok=True)
        if taken := [seed for seed in seeds if (root / str(seed)).exists()]:
            parser.error(f"{root / str(taken[0])} exists. Remove it, or give --keep another folder.")
        reports = list(pool.map(lambda seed: compare_and_print(seed, root, len(seeds) == 1), seeds))
    reasons = Counter(min(len(report.reasons_for_red), 2) for report in reports)
    wrong = [report for report in reports if report.differences]
    kinds = Counter(kind for report in wrong for kind in {kind for kind, _ in report.differences})
    print(f"{len(reports)} projects in {time.monotonic() - start:.0f} s")
    print(f"{reasons[0]} are green, {reasons[1]} red for one reason and {reasons[2]} for more")
    print(f"{len(wrong)} differ: {dict(kinds.most_common())}" if wrong else "no difference that is not meant")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
