"""A plan as GitHub's matrix, and as text."""

import math
from typing import Any

import msgspec

from accelci.config.model import Config
from accelci.job import JobSpec
from accelci.plan.model import Job, JobState, Plan
from accelci.plan.pip_cache import CacheFacts, pip_cache


def matrix(
    plan: Plan, config: Config, timings: str = "", cache: CacheFacts | None = None
) -> list[dict[str, Any]]:
    """The jobs that may run now. `timings` names the artifact with the run's frozen timings."""
    return [
        _entry(job, plan, config) | {"timings": timings} | _cache(config, job, cache)
        for job in plan.jobs
        if job.state is JobState.RUN and plan.covers(job.required)
    ]


def _cache(config: Config, job: Job, facts: CacheFacts | None) -> dict[str, Any]:
    return {"pip-cache": msgspec.to_builtins(pip_cache(config, job, facts)) or ""} if facts else {}


def _entry(job: Job, plan: Plan, config: Config) -> dict[str, Any]:
    target = config.targets[job.target]
    spec = JobSpec(
        id=job.id,
        target=job.target,
        axes=job.axes,
        suites=[] if len(job.suites) == len(config.suites) else job.suites,
        shard=job.shard,
        # Outside a workflow, only the host that runs the job knows what it has checked out.
        commit=plan.commits[0] if plan.commits and plan.run_id else "",
    )
    labels = target.runs_on
    entry = {
        "name": job.name,
        **{key: value for key, value in msgspec.structs.asdict(spec).items() if value is not None},
        "backend": job.backend,
        "emulated": job.emulated,
        # For setup-python. An image brings its own.
        "python": "" if target.image or "image" in job.axes else job.axes.get("python", ""),
        "runs-on": {"group": target.runner_group, "labels": labels} if target.runner_group else labels,
        "timeout-minutes": math.ceil(target.job_timeout / 60),
        "secrets": list(dict.fromkeys(config.secrets + target.secrets)),
        "checkout": config.checkout,
        "install": target.install or config.install,
    }
    plain: dict[str, Any] = msgspec.to_builtins(entry)
    return plain


def explain(plan: Plan) -> str:
    jobs = [job for job in plan.jobs if plan.covers(job.required)]
    names = [job.name + ("" if job.required else ", optional") for job in jobs]
    width = max(map(len, names), default=0)
    lines = []
    for index, (job, name) in enumerate(zip(jobs, names, strict=True)):
        lines.append(f"{job.state.value.upper():>8}  {name:<{width}}  {job.reason}")
        last_of_target = index + 1 == len(jobs) or jobs[index + 1].target != job.target
        if last_of_target:
            lines += [f"{'':>8}    without {suite}: {why}" for suite, why in job.left_out.items()]
    running = sum(job.state is JobState.RUN for job in jobs)
    return "\n".join([*lines, "", f"{running} of {len(jobs)} jobs will run."])
