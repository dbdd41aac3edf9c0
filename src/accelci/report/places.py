"""Names one test and all the jobs in which it had a result, so that a list needs it only once. Plain text."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from accelci.plan.model import Job
from accelci.report import wording
from accelci.report.triage import Hit, identity, listing

_MAX_AXIS_JOBS = 6  # with more, only their targets are named


class SameTest(NamedTuple):
    """One test's results, from any number of jobs and world sizes."""

    hits: list[Hit]
    suite: str = ""  # set if the name alone would not tell it from another test of its list

    @property
    def name(self) -> str:
        """Return the test's id. If that differs by world size, leave the size out."""
        first = self.hits[0].case
        return first.name if all(hit.case.name == first.name for hit in self.hits) else identity(first)[1]

    def where(self, most: int) -> str:
        """Return "npu, rank 1 of 2" for one result, or up to `most` names, such as "npu and xpu"."""
        first, *others = self.hits
        suite = f", in suite {self.suite}" * bool(self.suite)
        if not others:
            return wording.where(first) + _optional(first.job) + suite
        jobs = {hit.job.id: hit.job for hit in self.hits}.values()
        has_few_jobs = len({job.series for job in jobs}) <= _MAX_AXIS_JOBS
        widths: dict[str, set[int]] = defaultdict(set)
        for job, case, _ in self.hits:
            name = replace(job, shard=None).name if has_few_jobs else job.label
            widths[name + _optional(job)].add(case.nproc)
        if len(set().union(*widths.values())) == 1:
            return listing(widths, most) + suite
        sized = (f"{name} (nproc {', '.join(map(str, sorted(sizes)))})" for name, sizes in widths.items())
        return listing(sized, most) + suite


def by_test(hits: Iterable[Hit]) -> list[SameTest]:
    """Group results by test, in the order in which each test first appears."""
    groups = defaultdict(list)
    for hit in hits:
        groups[identity(hit.case)].append(hit)
    names = Counter(name for _, name in groups)
    return [SameTest(group, suite * (names[name] > 1)) for (suite, name), group in groups.items()]


def _optional(job: Job) -> str:
    return "" if job.required else " (optional)"
