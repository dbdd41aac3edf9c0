"""Gathers the facts that a plan depends on. When one cannot be found out, more jobs run, never fewer."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from accelci.config.digests import suite_digests
from accelci.config.model import Config, EventKind
from accelci.errors import AccelciError, UsageError
from accelci.github import changes
from accelci.github.context import Context
from accelci.github.errors import ApiError
from accelci.github.git import git
from accelci.github.payloads import PullRequest
from accelci.github.runners import offline_targets
from accelci.github.statuses import CommitStatus, approvals, read_statuses, switched_off
from accelci.github.variables import current_commit
from accelci.plan.model import Base, JobState, Plan, Scope
from accelci.plan.names import Names
from accelci.plan.picks import check_picks, fired_cron, part_of, picked, picked_cron, switched
from accelci.plan.pip_cache import DEPENDENCY_FILES, CacheFacts
from accelci.plan.select import (
    SWITCH,
    Facts,
    awaited_labels,
    conditions,
    is_hosted,
    scheduled_work,
    select,
    waits_until_ready,
)
from accelci.report.signals import target_context
from accelci.report.verdict import Row
from accelci.results import JobResult
from accelci.steps.freshness import pull_changes
from accelci.steps.history import History, read_history
from accelci.steps.remote import read_baseline
from accelci.timings import Timings
from accelci.workflows.shape import is_stale

if TYPE_CHECKING:
    from accelci.github.client import Client

HAS_STEPS = "ACCELCI_HAS_STEPS"
RUNNER_TOKEN = "ACCELCI_RUNNER_TOKEN"
DRAFT_GATE = "ACCELCI_DRAFT_GATE"  # "true" if the workflow gives a draft's gate another name

_EVENTS: dict[str, EventKind] = {
    "pull_request": "pull-request",
    "push": "push",
    "schedule": "schedule",
    "merge_group": "merge-queue",
    "workflow_dispatch": "manual",
}


class EventOverrides(NamedTuple):
    """What a person at a terminal says in place of an event."""

    event: EventKind | None = None
    changed: list[str] | None = None
    labels: tuple[str, ...] = ()
    draft: bool = False
    cron: str = ""
    targets: str = ""
    suites: str = ""

    @property
    def implied_event(self) -> EventKind | None:
        if self.targets or self.suites:
            return "manual"
        return "schedule" if self.cron else "pull-request" if any(self) else None


def empty_plan(context: Context, names: Names, scope: Scope) -> Plan:
    is_tag = context.event_name == "push" and context.ref.startswith("refs/tags/")
    return Plan(
        config=names.config,
        scope=scope,
        event="tag" if is_tag else _EVENTS.get(context.event_name),
        commits=list(dict.fromkeys(filter(None, [context.head.sha, current_commit()]))),
        pull=context.pull_number,
        base_branch=context.base_branch if context.pull_number else "",
        run_id=context.run_id,
        run_attempt=context.run_attempt,
    )


class Planner:
    """Gathers the facts from the event, the checkout and GitHub. Owns the plan and its frozen timings."""

    def __init__(self, config: Config, names: Names, context: Context, scope: Scope = "all") -> None:
        self.timings = Timings()
        self._config = config
        self._names = names
        self._context = context
        self._plan = empty_plan(context, names, scope)

    @cached_property
    def _client(self) -> "Client | None":
        return self._context.client()

    @cached_property
    def _pull(self) -> PullRequest | None:
        """Return the pull request as it is now.

        The event may be stale: a re-run has the old one, and a label that GITHUB_TOKEN sets fires none.
        """
        if self._client and self._plan.pull:
            with self._or_note("The labels are those of the event"):
                return self._client.get(f"pulls/{self._plan.pull}", PullRequest)
        return self._context.event.pull_request

    @cached_property
    def _history(self) -> History:
        if self._client and self._plan.pull:
            with self._or_note("Earlier results for this commit are not reused"):
                plan = self._plan
                return read_history(self._client, self._names, self._context.head, plan, plan.notes.append)
        return History()

    @cached_property
    def _statuses(self) -> dict[str, CommitStatus]:
        if self._client and self._context.event.pull_request:
            with self._or_note("Approvals are not known"):
                return read_statuses(self._client, self._context.head.sha)
        return {}

    def plan(self, supposing: EventOverrides) -> Plan:
        if self._context.event_name == "pull_request_target":
            raise UsageError(
                "`pull_request_target` checks out the base branch, so its tests say nothing of the change.",
                "Trigger the workflow with `pull_request`.",
            )
        plan = self._plan
        plan.event = supposing.event or plan.event or supposing.implied_event
        plan.config_digest = hashlib.sha256(msgspec.json.encode(self._config, order="sorted")).hexdigest()
        plan.definitions = suite_digests(self._config)
        self._check_base()
        self._check_steps()
        facts = self._facts(supposing)
        check_picks(self._config, facts, plan)
        plan.part = part_of(self._config, facts)
        if plan.event == "schedule":
            plan.scheduled = scheduled_work(self._config, facts.cron)
        plan.draft = facts.draft and waits_until_ready(self._config, facts)
        plan.jobs = select(self._config, facts)
        if offline := self._offline():
            plan.jobs = select(self._config, msgspec.structs.replace(facts, offline=offline))
        if plan.pull:
            covered = (name for name, t in self._config.targets.items() if plan.covers(t.required))
            plan.awaited_labels = awaited_labels(self._config, facts, covered)
        if is_stale(self._config, self._names):
            plan.notes.append(
                f"The workflows are older than {plan.config}. Run `accelci init` and commit them."
            )
        return plan

    def compare_with_base(self) -> None:
        """Freezes the base branch's failures, and the default branch's durations, for the whole run."""
        context = self._context
        if not self._client or not any(job.state is JobState.RUN for job in self._plan.jobs):
            return
        with self._or_note("Failures are not compared with the base branch"):
            for branch in dict.fromkeys(filter(None, [context.base_branch, context.default_branch])):
                baseline = read_baseline(self._client, self._names, branch)
                if baseline and branch == context.base_branch:
                    passed_at = baseline.passed_at if self._plan.event == "schedule" else {}
                    self._plan.base = Base(branch=branch, failing=baseline.failing, passed_at=passed_at)
                self.timings = baseline.timings if baseline else self.timings

    def keep_earlier_results(self) -> list[JobResult]:
        """Keep an earlier run's results for this commit, passed or failed, in place of running again.

        Some events start a run for a commit that has already had one.
        """
        rows = self._rows_to_keep()
        for job in self._plan.jobs:
            if job.id in rows:
                job.state, job.reason = JobState.KEPT, "this commit has its result"
                job.kept_from = rows[job.id].run_id
        return [result for row in rows.values() for result in row.results]

    def _rows_to_keep(self) -> dict[str, Row]:
        context = self._context
        if context.event.action not in ("labeled", "edited", "ready_for_review") or context.run_attempt > 1:
            return {}
        return self._history.rows_to_keep(self._plan)

    def cache_facts(self) -> CacheFacts:
        """Gather what pip's cache keys depend on, and whether jobs may save a cache.

        An outsider's code must not fill one, and no later run could read the merge queue's.
        """
        return CacheFacts(
            dependencies=git("ls-files", "--stage", "--", *DEPENDENCY_FILES) or "",
            month=time.strftime("%Y-%m", time.gmtime()),
            may_save=not self._context.outsider and self._plan.event != "merge-queue",
        )

    def _check_steps(self) -> None:
        """Refuse to plan for a workflow that would leave the config's `steps` out."""
        config = self._config
        covered = (config.steps_of(t) for t in config.targets.values() if self._plan.covers(t.required))
        if os.environ.get(HAS_STEPS) == "false" and not all(steps.is_empty for steps in covered):
            raise UsageError(
                f"{self._plan.config} has `steps`, but this workflow does not include them.",
                "Run `accelci init`, and commit its workflows. The reusable workflow cannot run steps, and "
                "a workflow that you wrote must list its steps itself.",
            )

    def _check_base(self) -> None:
        """Refuse to test the change against a base branch that it has left."""
        context = self._context
        if self._pull and (change := pull_changes(self._plan, self._pull)):
            raise UsageError(change[0].upper() + change[1:])
        if not self._client or not (context.changes_base or self._history.had_another_base):
            return
        try:
            is_old_merge = changes.is_merged_with_another_base(context, self._client)
        except ApiError as error:
            cause = f"It is not known whether this run's merge commit has the new base. {error}"
            raise UsageError(cause, "Re-run all jobs.") from error
        if is_old_merge:
            raise UsageError(
                f"GitHub gave this run the merge commit for the old base, not for `{context.base_branch}`.",
                "Push a commit, or close and reopen the pull request.",
            )

    def _failed_in_unread_runs(self) -> list[str]:
        """List the targets with a failed status from a run whose results are gone.

        A re-run's earlier results are gone in this way.
        """
        return [
            name
            for name in self._config.targets
            if (status := self._statuses.get(target_context(self._names.name, name).lower()))
            and status.state == "failure"
            and (status.target_url or "").rpartition("/")[2] not in self._history.runs
        ]

    def _facts(self, supposing: EventOverrides) -> Facts:
        unread = self._failed_in_unread_runs()
        failed: dict[str, list[str]] = {name: [] for name in unread} | self._history.failed_targets()
        # A status does not say which suites failed, so the labels that the event had still select theirs.
        pulls = [self._pull, self._context.event.pull_request if unread else None]
        labels = [label.name for pull in pulls if pull for label in pull.labels]
        changed, unsure = self._changed(supposing.changed)
        targets = picked(self._input("targets", supposing.targets), self._config.targets, "target")
        return Facts(
            event=self._plan.event,
            changed=changed,
            unsure=unsure,
            labels=frozenset(label.lower() for label in (*labels, *supposing.labels)),
            outsider=self._context.outsider,
            approved=approvals(self._statuses, self._names.name),
            draft=supposing.draft or self._is_draft(),
            cron=self._cron(supposing.cron),
            only=frozenset(map(str.lower, targets)),
            only_suites=picked(self._input("suites", supposing.suites), self._config.suites, "suite"),
            disabled=self._disabled(),
            failed={name.lower(): suites for name, suites in failed.items()},
        )

    def _changed(self, changed: list[str] | None) -> tuple[list[str] | None, str]:
        if not any(when.paths or when.paths_ignore for when in conditions(self._config)):
            return None, ""
        if self._plan.event in ("schedule", "manual", "tag"):
            return None, f"a {self._plan.event} run has no changed files to go by"
        if changed is None:
            changed = changes.changed_in_checkout(self._context)
        if changed is None and self._client:
            with self._or_note("Everything runs"):
                changed = changes.changed_by_api(self._context, self._client)
        if changed is None:
            return None, "the changed files are not all known"
        own = {self._names.config, self._names.workflow(), self._names.workflow("optional")}
        touched = sorted(own.intersection(changed))
        return (None, f"`{touched[-1]}` changed, so everything runs") if touched else (changed, "")

    def _input(self, name: str, supposed: str) -> str:
        return supposed or (self._context.input(name) if self._plan.event == "manual" else "")

    def _is_draft(self) -> bool:
        """Whether to plan for a draft, which may leave work out.

        That is allowed only if the draft's gate has another name, so that it cannot satisfy the required
        check.
        """
        if not (self._pull and self._pull.draft) or all(when.drafts for when in conditions(self._config)):
            return False
        if os.environ.get(DRAFT_GATE) != "true":
            advice = "Run `accelci init`, or see the action's `draft-gate` input."
            self._plan.notes.append(
                "This draft runs everything, because its gate job has the name of the required check. "
                f"{advice}"
            )
            return False
        return True

    def _cron(self, supposed: str) -> str:
        if supposed:
            return picked_cron(supposed, self._config)
        return fired_cron(self._context.event.schedule, self._config, self._plan.notes.append)

    def _disabled(self) -> frozenset[str]:
        named = switched(os.environ.get(SWITCH, ""), self._config, self._plan.notes.append)
        # A fork's run gets no variables, so the command that approves it records them.
        return named or switched_off(self._statuses if self._context.outsider else {}, self._names.name)

    def _offline(self) -> frozenset[str]:
        """Targets that this run needs and that have no runner. Finding one takes half a minute."""
        plan, targets, kept = self._plan, self._config.targets, self._rows_to_keep()
        needed = {
            job.target: targets[job.target]
            for job in plan.jobs
            if job.state is JobState.RUN and plan.covers(job.required) and job.id not in kept
        }
        labels = {name: t.runs_on for name, t in needed.items() if not is_hosted(t) and not t.autoscaled}
        client = self._context.client(RUNNER_TOKEN) if labels else None
        repository = self._context.event.repository
        if client:
            with self._or_note("It is not known which runners are online"):
                personal = repository and repository.owner and repository.owner.type == "User"
                return frozenset(map(str.lower, offline_targets(client, not personal, labels)))
        return frozenset()

    @contextlib.contextmanager
    def _or_note(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except AccelciError as error:
            self._plan.notes.append(f"{consequence}: {error.cause}")
