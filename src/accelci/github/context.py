"""Where a job runs and why: the standard GITHUB_* variables and the event."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from accelci.errors import UsageError
from accelci.github.payloads import Event, PullRequest, Run
from accelci.github.variables import run_attempt

if TYPE_CHECKING:
    from accelci.github.client import Client


class Head(Struct, frozen=True):
    """A commit, and the branch that offered it. Two pull requests may share a commit."""

    sha: str
    branch: str = ""
    repository: str = ""

    @classmethod
    def of_pull(cls, pull: PullRequest) -> "Head":
        head = pull.head
        return cls(head.sha, head.ref, head.repo.full_name if head.repo else "") if head else cls("")

    @classmethod
    def of_run(cls, run: Run) -> "Head":
        repository = run.head_repository.full_name if run.head_repository else ""
        return cls(run.head_sha, run.head_branch or "", repository)


class Context(Struct, kw_only=True):
    """What GitHub tells a job about its run and its event. Empty outside Actions."""

    api_url: str
    server_url: str
    repository: str
    event_name: str
    event: Event
    sha: str  # for a pull request, the merge commit
    ref: str
    run_id: str
    run_attempt: int

    @property
    def pull_number(self) -> int:
        pull = self.event.pull_request
        return (pull.number or self.event.number) if pull else 0

    @property
    def head(self) -> Head:
        """What results are reported against."""
        if (pull := self.event.pull_request) and pull.head and pull.head.sha:
            return Head.of_pull(pull)
        return Head(self.sha, _short(self.ref), self.repository)

    @property
    def base_branch(self) -> str:
        """The branch whose latest results this run is compared with."""
        if (pull := self.event.pull_request) and pull.base:
            return pull.base.ref
        if group := self.event.merge_group:
            return _short(group.base_ref)
        return _short(self.ref) if self.ref.startswith("refs/heads/") else self.default_branch

    @property
    def changes_base(self) -> bool:
        """Whether the event is a pull request's move to another base branch."""
        return bool(self.event.changes and self.event.changes.base)

    @property
    def default_branch(self) -> str:
        return self.event.repository.default_branch if self.event.repository else ""

    @property
    def outsider(self) -> str:
        """Return "a fork" or "Dependabot" if the change comes from one. Empty if its sender may push here."""
        pull = self.event.pull_request
        if not pull:
            return "Dependabot" if self.ref.startswith("refs/heads/dependabot/") else ""
        home = pull.base.repo.full_name if pull.base and pull.base.repo else self.repository
        if Head.of_pull(pull).repository.lower() != home.lower():
            return "a fork"
        logins = {user.login for user in (pull.user, self.event.sender) if user}
        return "Dependabot" if "dependabot[bot]" in logins else ""

    def input(self, name: str) -> str:
        """Return an input of a `workflow_dispatch` event, or an empty string."""
        return str((self.event.inputs or {}).get(name) or "")

    def run_url(self, run_id: str) -> str:
        known = self.repository and run_id.isascii() and run_id.isdigit()
        return f"{self.server_url}/{self.repository}/actions/runs/{run_id}" if known else ""

    def client(self, variable: str = "GITHUB_TOKEN") -> "Client | None":
        token = os.environ.get(variable, "").strip()
        if not token or not self.repository:
            return None
        from accelci.github.client import Client

        return Client(self.api_url, self.repository, token)

    def required_client(self) -> "Client":
        if client := self.client():
            return client
        raise UsageError(
            "Posting to GitHub needs GITHUB_TOKEN and GITHUB_REPOSITORY.",
            "Run this in a workflow, with `GITHUB_TOKEN: ${{ github.token }}` in its env.",
        )


def read_context() -> Context:
    get = os.environ.get
    return Context(
        api_url=(get("GITHUB_API_URL") or "https://api.github.com").rstrip("/"),
        server_url=(get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/"),
        repository=get("GITHUB_REPOSITORY", ""),
        event_name=get("GITHUB_EVENT_NAME", ""),
        event=_read_event(get("GITHUB_EVENT_PATH", "")),
        sha=get("GITHUB_SHA", ""),
        ref=get("GITHUB_REF", ""),
        run_id=get("GITHUB_RUN_ID", ""),
        run_attempt=run_attempt(),
    )


def _read_event(path: str) -> Event:
    try:
        return msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=Event) if path else Event()
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"Cannot read the event in {path}: {error}.", "Check GITHUB_EVENT_PATH.") from error


def _short(ref: str) -> str:
    return ref.removeprefix("refs/heads/").removeprefix("refs/tags/")
