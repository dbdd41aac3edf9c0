"""Lists the files that a change touches, under their old and new names.

None means that the list is unknown.
"""

from typing import TYPE_CHECKING
from urllib.parse import quote

from msgspec import Struct

from accelci.errors import InfrastructureError
from accelci.github.context import Context, Head
from accelci.github.git import git, merge_base
from accelci.github.payloads import PullRequest

if TYPE_CHECKING:
    from accelci.github.client import Client

_COMPARE_LIMIT = 300  # GitHub lists no more, and does not say so
_PULL_LIMIT = 3000


class File(Struct):
    """A changed file, as GitHub lists it."""

    filename: str
    previous_filename: str = ""


class Comparison(Struct):
    """GitHub's comparison of two commits."""

    files: list[File] | None = None  # GitHub may leave them out
    status: str = ""  # of the second commit: "ahead", "behind", "diverged" or "identical"


def changed_since(ref: str) -> list[str]:
    """What the working tree changes since it left `ref`, new files included."""
    changed = _diff(merge_base(ref))
    if changed is None:
        raise InfrastructureError(f"`git diff` against '{ref}' failed.", "Check the repository.")
    untracked = git("ls-files", "-z", "--others", "--exclude-standard", "--full-name", ":/") or ""
    return changed + untracked.split("\0")[:-1]


def changed_in_checkout(context: Context) -> list[str] | None:
    """List a pull request's changed files from its merge commit.

    That gives the whole list, however long, with no request to GitHub.
    """
    parent = _merged_into(context)
    return _diff(parent, "HEAD") if parent else None


def is_merged_with_another_base(context: Context, client: "Client") -> bool:
    """Whether the checkout merges the pull request into a commit that its base branch does not have.

    After a change of base, GitHub may start a run on the merge commit that it made for the old one.
    """
    parent, pull = _merged_into(context), context.event.pull_request
    if not (parent and pull and pull.base) or parent == pull.base.sha:
        return False
    comparison = client.get(f"compare/{quote(pull.base.ref)}...{parent}", Comparison, per_page=1)
    return comparison.status not in ("behind", "identical")


def _merged_into(context: Context) -> str:
    """The checkout's first parent, if it is the pull request's merge commit."""
    parents = (git("rev-parse", "HEAD^@") or "").split() if context.event.pull_request else []
    return parents[0] if parents[1:] == [context.head.sha] else ""


def changed_by_api(context: Context, client: "Client") -> list[str] | None:
    event = context.event
    if event.pull_request:
        return _in_pull(client, context.pull_number, context.head)
    # A merge group's `base_sha` is the entry ahead of it, whose changes may also be merged if this run
    # passes.
    base = quote(context.base_branch) if event.merge_group else event.before
    if not base.strip("0") or event.forced:
        return None
    files = client.get(f"compare/{base}...{context.sha}", Comparison, per_page=1).files
    return _names(files) if files is not None and len(files) < _COMPARE_LIMIT else None


def _in_pull(client: "Client", number: int, head: Head) -> list[str] | None:
    files = list(client.items(f"pulls/{number}/files", File))
    # The list is that of the latest push, which may no longer be ours.
    pull = client.get(f"pulls/{number}", PullRequest)
    whole = len(files) == pull.changed_files or (not pull.changed_files and len(files) < _PULL_LIMIT)
    return _names(files) if whole and Head.of_pull(pull).sha == head.sha else None


def _diff(*commits: str) -> list[str] | None:
    listing = git("diff", "-z", "--name-only", "--no-renames", "--no-relative", *commits, "--")
    return None if listing is None else listing.split("\0")[:-1]


def _names(files: list[File]) -> list[str]:
    return [name for file in files for name in (file.filename, file.previous_filename) if name]
