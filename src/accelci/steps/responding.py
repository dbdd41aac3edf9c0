"""`/accelci run` and `/accelci rerun`. They record an approval and re-run; they never touch the change."""

import contextlib
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from accelci.errors import UsageError, suggest
from accelci.github.context import Context, Head
from accelci.github.errors import ApiError
from accelci.github.payloads import Comment, PullRequest, Run
from accelci.github.statuses import EVERY_TARGET, record_approval, record_switches
from accelci.plan.model import Job, JobState, Plan
from accelci.plan.names import Names
from accelci.plan.picks import listed
from accelci.plan.select import SWITCH
from accelci.report.escaping import prose
from accelci.steps.remote import Collector, list_runs, wait_for_end

_USAGE = "Write `/accelci run [TARGET...] [COMMIT]` or `/accelci rerun`."
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_CANCEL_SECONDS = 360  # GitHub forces a cancelled job down after five minutes
_OWN_JOBS = re.compile(r"(.* / )?(report.*|.* gate)")


class Command(NamedTuple):
    """An `/accelci` command, split into words."""

    verb: str
    words: list[str]


class Permission(Struct):
    """A person's access to the repository."""

    permission: str


class RunJob(Struct):
    """A job of a workflow run, and how it ended."""

    name: str
    conclusion: str | None = None


def parse_command(body: str) -> Command | None:
    """Parse a comment's first line as a command.

    Other lines do not count, so a quoted command does nothing.
    """
    words = body.strip().partition("\n")[0].lower().replace(",", " ").split()
    return Command("".join(words[1:2]), words[2:]) if words[:1] == ["/accelci"] else None


class Responder:
    """Checks and carries out the command in one comment."""

    def __init__(self, context: Context, names: Names, say: Callable[[str], None]) -> None:
        self._context = context
        self._client = context.required_client()
        self._names = names
        self._say = say

    def respond(self) -> None:
        issue, comment = self._context.event.issue, self._context.event.comment
        command = parse_command(comment.body) if comment else None
        if not (issue and issue.pull_request is not None and comment and comment.user and command):
            self._say("This is not a command on a pull request.")
        elif not self._may_write(comment.user.login):
            self._say("Only people with write access can give commands.")
            self._react(comment, "-1")
        else:
            try:
                self._obey(command, comment, issue.number)
                self._react(comment, "rocket")
            except (UsageError, ApiError) as error:
                self._say(str(error))
                reply = {"body": f"**{self._names.name}:** {prose(str(error), 1000)}"}
                self._client.send("POST", f"issues/{issue.number}/comments", reply, repeatable=False)

    def _may_write(self, login: str) -> bool:
        try:
            return self._client.get(f"collaborators/{login}/permission", Permission).permission in (
                "admin",
                "write",
            )
        except ApiError as error:
            if error.status == 404:
                return False
            raise

    def _react(self, comment: Comment, content: str) -> None:
        with contextlib.suppress(ApiError):  # only a courtesy
            self._client.send("POST", f"issues/comments/{comment.id}/reactions", {"content": content})

    def _obey(self, command: Command, comment: Comment, number: int) -> None:
        if command.verb not in ("run", "rerun") or (command.verb == "rerun" and command.words):
            raise UsageError("That is not a command.", _USAGE)
        pull = self._client.get(f"pulls/{number}", PullRequest)
        head = Head.of_pull(pull)
        if pull.state != "open":
            raise UsageError("The pull request is closed.", "Reopen it first.")
        workflows = list_runs(self._client, self._names, head)
        if not workflows:
            raise UsageError(
                f"No run has started for `{head.sha[:12]}`.", "Resolve any conflict, or push again."
            )
        # A commit's own time can be forged, but not that of its runs. An old commit can be pushed again,
        # so unless the comment names it, no run may be newer than the comment.
        named = any(_COMMIT.fullmatch(word) for word in command.words)
        times = [run.created_at for runs in workflows.values() for run in runs]
        if command.verb == "run" and (min if named else max)(times) > comment.created_at:
            cause = f"A run for `{head.sha[:12]}` started after your comment."
            raise UsageError(cause, f"Read that commit, then write `/accelci run {head.sha[:12]}`.")
        latest = [runs[0] for runs in workflows.values()]
        if any("action_required" in (run.status, run.conclusion) for run in latest):
            raise UsageError(
                "This commit's workflows are waiting for approval on GitHub.", "Approve them, then ask again."
            )
        if command.verb == "rerun":
            restarted = self._rerun_failed(head, latest)
        else:
            restarted = self._approve(command.words, head, latest, comment.user.login if comment.user else "")
        if self._is_fork(head):
            for run in restarted:
                self._have_followed(run)

    def _is_fork(self, head: Head) -> bool:
        return head.repository.lower() != self._context.repository.lower()

    def _pass_on_switches(self, head: Head) -> bool:
        """Record for a fork which targets are off. Return whether its runs need new plans for that."""
        off = frozenset(listed(os.environ.get(SWITCH, "").lower()))
        return self._is_fork(head) and record_switches(self._client, head.sha, self._names.name, off)

    def _have_followed(self, run: Run) -> None:
        """Start the comment workflow for a run.

        A fork's run cannot write the comment, and a run that GITHUB_TOKEN starts fires no `workflow_run`.
        """
        inputs = {
            "run": str(run.id),
            "repository": str(run.head_repository.id if run.head_repository else ""),
            "branch": run.head_branch or "",
        }
        workflow = self._names.workflow("comment").rpartition("/")[2]
        body = {"ref": self._context.default_branch, "inputs": inputs}
        self._client.send("POST", f"actions/workflows/{workflow}/dispatches", body)

    def _approve(self, words: list[str], head: Head, runs: list[Run], approver: str) -> list[Run]:
        collector = Collector(self._client, self._names, self._say)
        plans = {
            run.id: max(collector.run(run).plans, key=lambda p: p.run_attempt, default=None) for run in runs
        }
        known = {job.target.lower() for plan in plans.values() if plan for job in plan.jobs}
        targets = _targets(words, known, head)
        record_approval(self._client, head.sha, self._names.name, targets or [EVERY_TARGET], approver)
        self._say(f"Approved {', '.join(targets) or EVERY_TARGET} for {head.sha}.")
        replan = self._pass_on_switches(head)
        concerned = [run for run in runs if replan or _starts_more(plans[run.id], targets)]
        for run in concerned:
            self._stop(run)
            self._client.send("POST", f"actions/runs/{run.id}/rerun", repeatable=False)
        return concerned

    def _stop(self, run: Run) -> None:
        """Cancel a run and wait for its end, since only a run that has ended can be run again."""
        if run.status == "completed":
            return
        try:
            self._client.send("POST", f"actions/runs/{run.id}/cancel")
        except ApiError as error:
            if error.status != 409:  # it has ended meanwhile
                raise
        if not wait_for_end(self._context, run.id, _CANCEL_SECONDS):
            raise UsageError("The approval is recorded, but the run does not stop.", "Re-run it once it has.")

    def _rerun_failed(self, head: Head, runs: list[Run]) -> list[Run]:
        red = [run for run in runs if run.status == "completed" and run.conclusion != "success"]
        if not red:
            raise UsageError("No run of this commit has ended in failure.", "Ask again once one has.")
        replan = self._pass_on_switches(head)
        for run in red:
            jobs = self._client.items(f"actions/runs/{run.id}/jobs", RunJob, "jobs")
            # If only the gate is red, the cause is in the plan, which must then be made again.
            some = any(
                j.conclusion not in ("success", "skipped") and not _OWN_JOBS.fullmatch(j.name) for j in jobs
            )
            endpoint = "rerun-failed-jobs" if some and not replan else "rerun"
            self._client.send("POST", f"actions/runs/{run.id}/{endpoint}", repeatable=False)
        return red


def _targets(words: list[str], known: set[str], head: Head) -> list[str]:
    targets = []
    for word in dict.fromkeys(words):
        if word not in known and _COMMIT.fullmatch(word):
            if not head.sha.startswith(word):
                raise UsageError(
                    f"The latest commit is `{head.sha[:12]}`, not `{word}`.", "Read it, then ask again."
                )
        elif known and word not in known:
            raise UsageError(f"There is no target `{word}`.", suggest(word, sorted(known)))
        else:
            targets.append(word)
    return targets


def _starts_more(plan: Plan | None, targets: list[str]) -> bool:
    return not plan or any(_starts(job, targets) for job in plan.jobs if plan.covers(job.required))


def _starts(job: Job, targets: list[str]) -> bool:
    """Whether the approval makes this job run, where it did not before."""
    if targets:
        return job.target.lower() in targets and job.state not in (JobState.RUN, JobState.KEPT)
    return job.state is JobState.WAITING
