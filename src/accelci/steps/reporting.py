"""What a report job knows of its own run, and the files that it leaves for others."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from accelci.config import load_config
from accelci.errors import UsageError
from accelci.files import write_atomically
from accelci.github.context import Context
from accelci.plan.model import Job, Plan
from accelci.plan.names import DEFAULT_CONFIG, Names
from accelci.report import evidence as evidence_files
from accelci.report.baseline import BASELINE_FILE, Baseline
from accelci.report.evidence import Ending, Evidence, ResultKey
from accelci.report.verdict import Report, assess, is_of_commit
from accelci.results import JobResult
from accelci.steps.planning import EventOverrides, Planner
from accelci.steps.remote import read_baseline


class Need(Struct):
    """An entry of a workflow's `needs` context."""

    result: str


class OwnRun(Struct):
    """The evidence that a gate or report job was given, and the folders with its logs."""

    evidence: Evidence
    folders: dict[ResultKey, Path]
    running: dict[str, int]

    def assess(self) -> Report:
        """Judge this run's evidence.

        A workflow for optional targets is judged on those alone, and only the comment covers all targets.
        """
        evidence = self.evidence
        if evidence.is_optional:
            evidence = replace(evidence, plans=list(map(_optional_part, evidence.plans)))
        return assess(evidence, self.running)


def _optional_part(plan: Plan) -> Plan:
    jobs = [replace(job, required=True) for job in plan.jobs if not job.required]
    return replace(plan, scope="all", jobs=jobs)


def read_own_run(
    places: Sequence[Path], context: Context, names: Names, *, needs: str, target: str, derive: bool
) -> OwnRun:
    """Read the evidence that this job was given.

    `needs` is GitHub's account of the jobs before this one. `target` is the optional one that ended.
    """
    evidence, folders, empty = evidence_files.load(places)
    earlier_jobs = _parse(needs)
    # A config that was named must be there. Only the default one may be absent.
    has_config = names.config != DEFAULT_CONFIG or Path(names.config).exists()
    if derive and has_config and not evidence.plans and not earlier_jobs:
        planner = Planner(load_config(Path(names.config)), names, context)
        plan = planner.plan(EventOverrides())
        planner.compare_with_base()
        plan.derived = True
        if not context.run_id:
            plan.jobs = _with_runs_by_hand(plan, evidence.results)
        evidence.plans = [plan]
    if empty and not evidence.plans and not earlier_jobs:
        raise UsageError(
            f"There are no results in {', '.join(map(str, empty))}.",
            "Name the folders that `accelci run` wrote, or JUnit files.",
        )
    ending = Ending(
        run_id=context.run_id,
        attempt=context.run_attempt,
        optional=bool(target) or evidence.is_optional,
        target=target,
        needs=earlier_jobs,
    )
    running = {context.run_id: context.run_attempt} if target else {}
    return OwnRun(evidence.merge(Evidence(endings=[ending])), folders, running)


def _with_runs_by_hand(plan: Plan, results: list[JobResult]) -> list[Job]:
    """Return the plan's jobs, with one job in place of those of a target that was run by hand.

    Such a run has no axes or shards, so it must cover its whole target, unless each job has reported.
    """
    reported = {result.job for result in results if is_of_commit(result, plan)}
    by_hand = reported & {job.target for job in plan.jobs if job.id not in reported}
    jobs = (
        replace(job, id=job.target, axes={}, shard=None) if job.target in by_hand else job
        for job in plan.jobs
    )
    return list({job.id: job for job in jobs}.values())


def _parse(needs: str) -> tuple[tuple[str, str], ...]:
    try:
        jobs = msgspec.json.decode(needs or "{}", type=dict[str, Need])
    except (RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"--needs is not GitHub's `needs`: {error}.", "Pass `toJSON(needs)`.") from error
    return tuple((job, need.result) for job, need in jobs.items())


def save_baseline(report: Report, context: Context, names: Names, directory: Path) -> str:
    """Adds a branch's own run to its baseline, and returns the artifact's name; empty for other runs."""
    client = context.client()
    own = context.event_name in ("push", "schedule", "workflow_dispatch") and context.ref.startswith(
        "refs/heads/"
    )
    if not (client and own and report.results):
        return ""
    try:
        baseline = read_baseline(client, names, context.base_branch) or Baseline()
    except UsageError:  # another version's format
        baseline = Baseline()
    baseline.update(report)
    write_atomically(directory / BASELINE_FILE, msgspec.json.encode(baseline))
    return names.baseline_artifact(context.base_branch)
