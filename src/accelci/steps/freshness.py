"""Checks, at the end of a run, that its plan still describes the commit and the pull request."""

from collections.abc import Callable, Iterable

from accelci.github.context import Context
from accelci.github.errors import ApiError
from accelci.github.payloads import PullRequest
from accelci.github.variables import current_commit
from accelci.plan.model import Plan


def mark_outdated(plans: Iterable[Plan], context: Context, warn: Callable[[str], None]) -> None:
    """Set `outdated` on the saved plans that can no longer give a verdict."""
    saved = [plan for plan in plans if not plan.derived and not plan.error]
    if not saved:
        return
    commits = [commit for commit in (context.head.sha, current_commit()) if commit]
    client = context.client() if context.pull_number and any(plan.pull for plan in saved) else None
    pull, outage = None, ""
    try:
        pull = client.get(f"pulls/{context.pull_number}", PullRequest) if client else None
    except ApiError as error:
        # Older workflows give the gate no permission to ask, and must not be red for good.
        refused = error.status in (403, 404) and not error.rate_limited
        outage = "" if refused else error.cause
        advice = " The token may lack a permission; `accelci init` writes those needed." * refused
        warn(f"The pull request's labels and base were not checked again. {error}{advice}")
    for plan in saved:
        plan.outdated = _other_commit(plan, commits) or (pull_changes(plan, pull) if pull else "")
        if outage and plan.awaited_labels and not plan.outdated:
            plan.outdated = f"it depends on labels, which could not be read again. {outage} Re-run this job."


def pull_changes(plan: Plan, pull: PullRequest) -> str:
    """Say how the pull request has changed in a way that needs another plan; empty if it has not."""
    if plan.pull and pull.base and pull.base.ref != plan.base_branch:
        return (
            f"the pull request's base is now `{pull.base.ref}`, and this run is for `{plan.base_branch}`. "
            "Unless a newer run has started, push a commit, or close and reopen the pull request."
        )
    label = next((label.name for label in pull.labels if label.name.lower() in plan.awaited_labels), None)
    advice = "Unless a newer run has started, re-run all jobs, or comment `/accelci rerun`."
    return f"the label `{label}` was set after it was made. {advice}" if label else ""


def _other_commit(plan: Plan, commits: list[str]) -> str:
    if plan.commits and commits and set(commits).isdisjoint(plan.commits):
        return (
            f"it is for commit `{plan.commits[0][:12]}`, and this is `{commits[0][:12]}`. Plan and run again."
        )
    return ""
