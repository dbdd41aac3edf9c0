"""Finds out what a plan depends on. Whatever cannot be found out makes more run, never less."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from accelci.config.model import Config, EventKind
from accelci.errors import AccelciError, UsageError, suggest
from accelci.github import changes
from accelci.github.context import Context
from accelci.github.runners import read_fleet
from accelci.github.statuses import read_approvals
from accelci.plan.model import Base, Job, JobState, Plan, Scope
from accelci.plan.names import Names
from accelci.plan.select import SWITCH, Facts, conditions, is_hosted, select
from accelci.report.evidence import Evidence
from accelci.report.verdict import Row, assess
from accelci.results import JobResult
from accelci.steps.remote import Collector, read_baseline
from accelci.timings import Timings
from accelci.workflows.shape import is_stale

if TYPE_CHECKING:
    from accelci.github.client import Client

RUNNER_TOKEN = "ACCELCI_RUNNER_TOKEN"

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


def empty_plan(context: Context, names: Names, scope: Scope) -> Plan:
    return Plan(
        config=names.config,
        scope=scope,
        event=_EVENTS.get(context.event_name),
        commits=list(dict.fromkeys(filter(None, [context.head.sha, context.sha]))),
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

    def plan(self, supposing: EventOverrides) -> Plan:
        if self._context.event_name == "pull_request_target":
            raise UsageError(
                "`pull_request_target` checks out the base branch, so its tests say nothing of the change.",
                "Trigger the workflow with `pull_request`.",
            )
        plan = self._plan
        plan.event = supposing.event or plan.event or ("pull-request" if any(supposing) else None)
        plan.jobs = select(self._config, self._facts(supposing))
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
                    self._plan.base = Base(branch=branch, failing=baseline.failing)
                self.timings = baseline.timings if baseline else self.timings

    def keep_earlier_results(self) -> list[JobResult]:
        """A new label starts a run for a commit that has had one. Its results stand, red or green."""
        context = self._context
        if not self._client or context.event.action != "labeled" or context.run_attempt > 1:
            return []
        rows: dict[str, Row] = {}
        with self._or_note("Earlier results for this commit are not reused"):
            collector = Collector(self._client, self._names, self._plan.notes.append)
            evidence: Evidence = collector.commit(context.head, own_run=context.run_id, skip_own=True)
            rows = {row.job.id: row for row in assess(evidence).rows}
        series = defaultdict(list)
        for job in self._plan.jobs:
            if job.state is JobState.RUN and self._plan.covers(job.required):
                series[job.series].append(job)
        # Shards are cut by one run's timings, so they are kept together or not at all.
        kept = [
            job for jobs in series.values() if all(_answered(j, rows.get(j.id)) for j in jobs) for job in jobs
        ]
        for job in kept:
            job.state, job.reason, job.kept_from = (
                JobState.KEPT,
                "this commit has its result",
                rows[job.id].run_id,
            )
        return [result for job in kept for result in rows[job.id].results]

    def _facts(self, supposing: EventOverrides) -> Facts:
        event = self._context.event
        labels = [label.name for label in event.pull_request.labels] if event.pull_request else []
        changed, unsure = self._changed(supposing.changed)
        return Facts(
            event=self._plan.event,
            changed=changed,
            unsure=unsure,
            labels=frozenset(label.lower() for label in (*labels, *supposing.labels)),
            outsider=self._context.outsider,
            approved=self._approved(),
            only=self._named_by_hand(),
            disabled=_listed(os.environ.get(SWITCH, "")),
            offline=self._offline(),
        )

    def _changed(self, changed: list[str] | None) -> tuple[list[str] | None, str]:
        if not any(when.paths or when.paths_ignore for when in conditions(self._config)):
            return None, ""
        if self._plan.event in ("schedule", "manual"):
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

    def _approved(self) -> frozenset[str]:
        context = self._context
        if context.event.pull_request and self._client:
            with self._or_note("Approvals are not known"):
                return read_approvals(self._client, context.head.sha, self._names.name)
        return frozenset()

    def _named_by_hand(self) -> frozenset[str]:
        named = _listed(self._context.input("targets") if self._plan.event == "manual" else "")
        for name in sorted(named - {target.lower() for target in self._config.targets}):
            raise UsageError(f"There is no target '{name}'.", suggest(name, self._config.targets))
        return named

    def _offline(self) -> frozenset[str]:
        fixed = {name: t for name, t in self._config.targets.items() if not is_hosted(t) and not t.autoscaled}
        client = self._context.client(RUNNER_TOKEN) if fixed else None
        repository = self._context.event.repository
        if client:
            with self._or_note("It is not known which runners are online"):
                personal = repository and repository.owner and repository.owner.type == "User"
                fleet = read_fleet(client, in_organisation=not personal)
                return frozenset(
                    name.lower() for name, target in fixed.items() if fleet.offline(target.runs_on)
                )
        return frozenset()

    @contextlib.contextmanager
    def _or_note(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except AccelciError as error:
            self._plan.notes.append(f"{consequence}: {error.cause}")


def _listed(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[\w.+-]+", text.lower()))


def _answered(job: Job, row: Row | None) -> bool:
    whole = row and row.results and all(result.finished for result in row.results)
    return bool(row and whole and set(job.suites) <= set(row.job.suites))
