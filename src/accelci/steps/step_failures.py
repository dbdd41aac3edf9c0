"""Adds the failures of a job's own steps to its results, so that every later reader sees them."""

import os
import shutil
import time
from pathlib import Path

from accelci.config import load_config
from accelci.config.model import Config
from accelci.config.steps import STAGES
from accelci.errors import UsageError
from accelci.github.variables import current_commit, run_attempt
from accelci.plan.outputs import parse_job
from accelci.results import (
    ARTIFACTS_FOLDER,
    RESULTS_FILE,
    Attempt,
    Case,
    CaseKind,
    Failure,
    JobResult,
    Outcome,
)
from accelci.results_file import read_results, write_results

SUITE = "(steps)"
_OUTCOMES = {"failure": Outcome.FAILED, "cancelled": Outcome.CANCELLED}


def record_failures(conclusions: str, config: Path, job: str, results: Path | None, out: Path) -> None:
    """Write the job's results to `out`, with a case for each step that ended badly. If none did, do nothing.

    Each line of `conclusions` has a step's conclusion, `before` or `after`, and its title.
    """
    cases = [case for line in conclusions.splitlines() if (case := _case(line))]
    if not cases:
        return
    if results and (results / RESULTS_FILE).is_file():
        uploaded_apart = shutil.ignore_patterns(ARTIFACTS_FOLDER)
        shutil.copytree(results, out, symlinks=True, ignore=uploaded_apart, dirs_exist_ok=True)
        result = read_results(out / RESULTS_FILE)
    else:
        out.mkdir(parents=True, exist_ok=True)
        result = _without_tests(load_config(config), job)
    result.cases += {case.name: case for case in cases}.values()
    result.finished &= all(case.outcome is not Outcome.CANCELLED for case in cases)
    write_results(result, out)


def _case(line: str) -> Case | None:
    conclusion, stage, title = [*line.split(maxsplit=2), "", "", ""][:3]
    if conclusion not in _OUTCOMES:
        return None
    if stage not in STAGES or not title:
        raise UsageError(f"'{line}' does not describe a step.", "Write CONCLUSION before|after TITLE.")
    outcome = _OUTCOMES[conclusion]
    message = f"The step '{title}' of steps.{stage} failed. See the job's log."
    failed = Attempt(
        outcome=outcome, start=0, duration=0, devices=(), world_size=0, failures=(Failure(message=message),)
    )
    return Case(
        kind=CaseKind.STEP,
        suite=SUITE,
        name=f"steps.{stage}: {title}",
        nproc=0,
        outcome=outcome,
        reason="" if outcome is Outcome.FAILED else "the job was cancelled or timed out",
        attempts=(failed,) if outcome is Outcome.FAILED else (),
    )


def _without_tests(config: Config, job: str) -> JobResult:
    """Return results as after a failed `setup`: the job had all its suites, and collected none."""
    entry = parse_job(job, list(config.suites))
    target = config.targets.get(entry.target)
    if target is None:
        raise UsageError(f"The config has no target '{entry.target}'.", "Give this step the job's `config`.")
    return JobResult(
        job=entry.id,
        target=entry.target,
        backend=target.backend,
        emulated=target.emulate,
        suites=entry.suites or list(config.suites),
        axes=entry.axes,
        shard=entry.shard,
        runner=os.environ.get("RUNNER_NAME", ""),
        commit=entry.commit or current_commit(),
        run_id=os.environ.get("GITHUB_RUN_ID", ""),
        run_attempt=run_attempt(),
        started=time.time(),
        finished=True,
        collected={},
    )
