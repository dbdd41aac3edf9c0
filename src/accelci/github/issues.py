"""Finding and opening issues."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from accelci.github.errors import ApiError
from accelci.github.payloads import User

if TYPE_CHECKING:
    from accelci.github.client import Client


class ListedIssue(Struct):
    """An entry of GitHub's list of issues, which holds pull requests too."""

    number: int
    state: str = "open"
    locked: bool = False
    body: str | None = None
    user: User | None = None
    pull_request: dict[str, object] | None = None


def issues_by(client: "Client", author: str) -> Iterator[ListedIssue]:
    """The account's open and closed issues, the newest first."""
    for issue in client.items("issues", ListedIssue, creator=author, state="all"):
        if issue.pull_request is None and issue.user and issue.user.login.lower() == author.lower():
            yield issue


def open_issue(
    client: "Client",
    title: str,
    body: str,
    *,
    labels: Sequence[str],
    assignees: Sequence[str],
    warn: Callable[[str], None],
) -> int:
    """Return its number. An assignee or label that GitHub refuses must not cost the issue."""
    extras = {name: list(given) for name, given in (("labels", labels), ("assignees", assignees)) if given}
    while True:
        try:
            fields = {"title": title, "body": body, **extras}
            return client.post("issues", fields, ListedIssue, repeatable=False).number
        except ApiError as error:
            if error.status != 422 or not extras:
                raise
            name, _ = extras.popitem()
            warn(f"The issue is opened without its {name}. {error} Check `failure-issue` in the config.")
