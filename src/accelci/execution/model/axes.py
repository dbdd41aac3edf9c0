"""Finds the job of the matrix that `--axis` names. Pure."""

from collections.abc import Mapping

from accelci.config.model import Config
from accelci.errors import UsageError, suggest
from accelci.job import JobSpec
from accelci.plan.expand import combinations, job_id


def combinations_for(config: Config, target: str) -> list[dict[str, str]]:
    """Return a target's combinations of axis values. A target that the config lacks may have any other's."""
    names = [target] if target in config.targets else config.targets
    return [axes for name in names for axes in combinations(config, name)]


def job_with_axes(config: Config, target: str, given: Mapping[str, str]) -> JobSpec:
    """Return the target's first job that has these values."""
    jobs, wanted = combinations_for(config, target), {}
    names = {name.lower(): name for axes in jobs for name in axes}
    for typed, value in given.items():
        if not (name := names.get(typed.lower())):
            fix = suggest(typed, names.values()) if names else "It has no axes, so leave out --axis."
            raise UsageError(f"Target '{target}' has no axis '{typed}'.", fix)
        values = list(dict.fromkeys(axes[name] for axes in jobs if name in axes))
        if value not in values:
            raise UsageError(
                f"Axis '{name}' has no value '{value}' on target '{target}'.",
                f"Use one of: {', '.join(values)}.",
            )
        wanted[name] = value
    axes = next((axes for axes in jobs if wanted.items() <= axes.items()), None)
    if axes is None:
        raise UsageError(
            f"No job of target '{target}' has {' and '.join(map('='.join, wanted.items()))}.",
            "`accelci plan` lists the jobs.",
        )
    return JobSpec(id=job_id(target, axes, None), target=target, axes=axes)


def usable_axes(config: Config, target: str, axes: Mapping[str, str]) -> dict[str, str]:
    """Return as many of another job's axes as one of this target's jobs has too."""
    shared = (dict(sorted(axes.items() & own.items())) for own in combinations_for(config, target))
    return max(shared, key=len, default={})
