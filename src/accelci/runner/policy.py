"""Checks whether outsiders could run code on this host.

A fork controls its own workflow files, so only GitHub's settings can stop it.
"""

from msgspec import Struct

from accelci.errors import UsageError, suggest
from accelci.github.client import Client
from accelci.github.errors import ApiError
from accelci.runner.api import Api, is_refusal
from accelci.runner.scope import Scope

_SAFE_POLICY = "all_external_contributors"
_DEFAULT_GROUP_ID = 1


class _Repository(Struct):
    """GitHub's reply about a repository's visibility."""

    full_name: str
    private: bool


class _Approval(Struct):
    """GitHub's reply about whose pull requests need approval before they run."""

    approval_policy: str


class _Group(Struct):
    """GitHub's reply about a runner group, and which repositories may use it."""

    id: float  # as GitHub's schema has it
    name: str
    default: bool
    visibility: str
    allows_public_repositories: bool


def safe_group_id(api: Api, group_name: str) -> int:
    """The runner group to join. Raises UsageError unless it is known that forks need approval."""
    scope = api.scope
    if scope.repository and group_name:
        raise UsageError(
            "Only an organisation has runner groups.", "Drop --group, or serve the organisation."
        )
    with api.client() as client:
        try:
            if scope.repository:
                _check_repository(client, scope, client.get(scope.path, _Repository))
                return _DEFAULT_GROUP_ID
            return _check_group(client, scope, _find_group(client, scope, group_name))
        except ApiError as error:
            if not is_refusal(error):
                raise
            raise UsageError(
                f"Cannot tell whether forks need approval to use this host: {error.cause}",
                "Let the credential read 'Administration' on each public repository that it serves.",
            ) from error


def _find_group(client: Client, scope: Scope, name: str) -> _Group:
    groups = list(client.items(f"{scope.path}/actions/runner-groups", _Group, "runner_groups"))
    for group in groups:
        if group.name.lower() == name.lower() or (group.default and not name):
            return group
    raise UsageError(f"{scope.name} has no runner group '{name}'.", suggest(name, (g.name for g in groups)))


def _check_group(client: Client, scope: Scope, group: _Group) -> int:
    number = int(group.id)
    if not group.allows_public_repositories or group.visibility == "private":
        return number
    if group.visibility != "selected":
        raise UsageError(
            f"Runner group '{group.name}' is open to every public repository of {scope.name}, "
            "so any one of them could let outsiders run code on this host.",
            "Limit it to selected repositories at "
            f"{scope.server}/organizations/{scope.owner}/settings/actions/runner-groups/{number}.",
        )
    path = f"{scope.path}/actions/runner-groups/{number}/repositories"
    for repository in client.items(path, _Repository, "repositories"):
        _check_repository(client, scope, repository)
    return number


def _check_repository(client: Client, scope: Scope, repository: _Repository) -> None:
    if repository.private:
        return
    name = repository.full_name
    approval = client.get(f"/repos/{name}/actions/permissions/fork-pr-contributor-approval", _Approval)
    if approval.approval_policy != _SAFE_POLICY:
        raise UsageError(
            f"{name} is public and runs some outsiders' pull requests without approval, "
            "so they could run code on this host.",
            "Choose 'Require approval for all external contributors' at "
            f"{scope.server}/{name}/settings/actions.",
        )
