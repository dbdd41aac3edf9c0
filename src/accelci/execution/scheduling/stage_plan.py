"""Splits a job's suites into stages, which run one after another. Most jobs have one. Pure."""

from collections.abc import Sequence
from pathlib import Path

from accelci.execution.model.work import SuiteRun
from accelci.execution.scheduling.junit_turns import artifacts_overlap
from accelci.results import FAILING, JobResult, Outcome

_NOT_PASSED = FAILING | {Outcome.INFRASTRUCTURE, Outcome.CANCELLED}


def plan_stages(suites: Sequence[SuiteRun], workspace: Path) -> list[list[SuiteRun]]:
    """Put each suite after those that it needs, and apart from any that may write the same artifacts.

    One with a `setup` runs alone, and as late as it can, since what that installs stays installed.
    """
    stages, waiting = [], list(suites)
    while waiting:
        names = {suite.name for suite in waiting}
        ready = [suite for suite in waiting if names.isdisjoint(suite.config.needs)]
        stage: list[SuiteRun] = []
        for suite in [each for each in ready if not each.config.setup] or [ready[0]]:
            if not any(artifacts_overlap(suite, other, workspace) for other in stage):
                stage.append(suite)
        stages.append(stage)
        waiting = [suite for suite in waiting if suite not in stage]
    return stages


def why_held_back(suite: SuiteRun, result: JobResult) -> str:
    """Say which of the suites that this one needs have not passed. Empty if it may run."""
    if not suite.config.needs:
        return ""
    failed = {case.suite for case in result.cases if case.outcome in _NOT_PASSED}
    failed.update(result.unaccounted_suites())
    names = [name for name in suite.config.needs if name in failed]
    return f"needs {', '.join(names)}, which did not pass" if names else ""
