"""The parts of GitHub's events and replies that we read. Forks can be deleted, so much may be null."""

from msgspec import Struct


class User(Struct):
    """A person, bot or organisation."""

    login: str = ""
    type: str = ""


class Repository(Struct):
    """A repository, ours or a fork."""

    id: int = 0
    full_name: str = ""
    default_branch: str = ""
    owner: User | None = None


class Label(Struct):
    """A label of a pull request or a runner."""

    name: str


class Branch(Struct):
    """The head or the base of a pull request."""

    sha: str = ""
    ref: str = ""
    repo: Repository | None = None


class PullRequest(Struct):
    """A pull request, as of the event or the request that gave it."""

    number: int = 0
    head: Branch | None = None
    base: Branch | None = None
    user: User | None = None
    state: str = "open"
    draft: bool | None = False
    labels: list[Label] = []
    changed_files: int = 0


class Comment(Struct):
    """A comment on an issue or a pull request."""

    id: int
    body: str = ""
    user: User | None = None
    created_at: str = ""


class Issue(Struct):
    """What a comment is on. Only a pull request has `pull_request`."""

    number: int
    pull_request: dict[str, object] | None = None


class MergeGroup(Struct):
    """An entry of the merge queue."""

    base_ref: str = ""


class CalledWorkflow(Struct):
    """A reusable workflow that a run calls."""

    path: str


class Run(Struct):
    """A workflow run, as of its latest attempt."""

    id: int
    head_sha: str
    event: str = ""
    path: str = ""
    status: str | None = None
    conclusion: str | None = None
    run_attempt: int = 1
    created_at: str = ""
    head_branch: str | None = None
    head_repository: Repository | None = None
    referenced_workflows: list[CalledWorkflow] | None = None


class Edits(Struct):
    """What an `edited` event changed. Only a pull request's base matters to us."""

    base: dict[str, object] | None = None


class Event(Struct):
    """The payload of any event that starts our workflows. Each kind fills only some fields."""

    action: str = ""
    number: int = 0
    before: str = ""
    forced: bool = False
    schedule: str = ""  # the cron line that fired
    changes: Edits | None = None
    repository: Repository | None = None
    sender: User | None = None
    pull_request: PullRequest | None = None
    merge_group: MergeGroup | None = None
    workflow_run: Run | None = None
    issue: Issue | None = None
    comment: Comment | None = None
    inputs: dict[str, object] | None = None
