"""Runs a generated project under plain pytest and under accelci, and reads back what happened."""

import subprocess
import sys
from dataclasses import dataclass
from typing import NamedTuple

from accelci.results import JobResult
from accelci.timings import read_timings, write_timings


class Entry(NamedTuple):
    """One line of the journal that trouble.py writes."""

    event: str
    pid: str
    test: str
    detail: str


@dataclass
class Observed:
    """What one run of a project left behind."""

    status: int | None  # None if it never ended
    journal: list[Entry]
    result: JobResult | None = None

    def entries(self, event):
        return [entry for entry in self.journal if entry.event == event]


def run_pytest(project, plan, shared_teardowns_pass=False):
    name = "pytest-without-teardown-failures" if shared_teardowns_pass else "pytest"
    env = {"TROUBLE_REFERENCE": " ".join([str(plan.devices), *plan.known_failures])}
    env |= {"TROUBLE_SHARED_TEARDOWNS_PASS": "1"} if shared_teardowns_pass else {}
    record = project.path.with_name(name)
    arguments = ["-p", "no:accelci", "-p", "reference_plugin", "--continue-on-collection-errors"]
    arguments += ["-v", "-o", f"cache_dir={record / 'cache'}"]
    arguments += ["-p", "pytest_rerunfailures", f"--reruns={plan.retries}"] if plan.retries else []
    return _observe(project, record, [*arguments, "tests"], "pytest", env)


def run_accelci(project, name):
    record = project.path.with_name(name)
    arguments = ["run", "--target", "cpu", "--python", sys.executable, "--out", record / "results"]
    return _observe(project, record, arguments, "accelci", {})


def _observe(project, record, arguments, module, env):
    record.mkdir()
    journal = record / "journal"
    journal.touch()
    process = project.start(*arguments, module=module, env={"TROUBLE_RECORD": str(record), **env})
    try:
        run = project.finish(process, record / "results")
    except subprocess.TimeoutExpired as error:
        process.kill()
        process.wait()
        (record / "output").write_bytes(error.output or b"")
        return Observed(None, [])
    (record / "output").write_text(run.output)
    entries = [Entry(*line.split("\t")) for line in journal.read_text().splitlines()]
    return Observed(run.code, entries, run.result)


def invent_timings(cache, result, chance):
    """Give every case a duration that is long enough to reorder and spread the tests."""
    (path,) = cache.glob("accelci/timings-*.json")
    timings = read_timings(path)
    for case in result.cases:
        durations = timings.seconds.setdefault(result.target, {}).setdefault(case.suite, {})
        durations[case.key] = round(chance.uniform(0, chance.choice([0.1, 8, 8])), 3)
    write_timings(timings, path)
