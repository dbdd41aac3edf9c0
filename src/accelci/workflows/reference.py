"""Finds which copy of the action the workflows use.

It never guesses, since whoever owns the repository with that name gets the workflows' token.
"""

import json
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from accelci import __version__
from accelci.files import text_of
from accelci.github.git import git
from accelci.workflows.shape import read_stamp

# No account's name holds a dot, so nobody can publish this, and GitHub refuses to start the jobs.
NO_ACTION = f"set.with.accelci.init/action@v{__version__}"

_USES = re.compile(r"^ +- id: accelci\n +uses: (\S+)", re.MULTILINE)
_ON_GITHUB = re.compile(r"(?:\w+://)?(?:[^/@]+@)?github\.com[/:]([\w-]+/[\w.-]+?)(?:\.git)?/?", re.ASCII)


def action_in(workflow: str) -> str | None:
    return found[1] if (found := _USES.search(workflow)) else None


def known_action(workflows: list[Path]) -> str | None:
    """The reference in the first of these that has one, or else the commit that we were installed from."""
    for path in filter(read_stamp, workflows):
        found = action_in(text_of(path))
        if found and found.partition("@")[0] != NO_ACTION.partition("@")[0]:
            return found
    origins = (found.read_text("direct_url.json") for found in metadata.distributions(name="accelci"))
    return next(filter(None, map(_installed_from, filter(None, origins))), None)


def _installed_from(direct_url: str) -> str | None:
    origin = json.loads(direct_url)
    url, commit = origin["url"], origin.get("vcs_info", {}).get("commit_id", "")
    if url.startswith("file:"):
        url, commit = _pushed(Path(unquote(urlsplit(url).path)), commit or "HEAD")
    repository = _ON_GITHUB.fullmatch(url)
    return f"{repository[1]}@{commit}" if repository and commit else None


def _pushed(clone: Path, revision: str) -> tuple[str, str]:
    """Return a clone's origin and its commit, if the origin has that commit."""

    def ask(*arguments: str) -> str:
        return (git("--git-dir", str(clone / ".git"), *arguments) or "").strip()

    if not ask("for-each-ref", "--contains", revision, "refs/remotes/origin"):
        return "", ""
    return ask("remote", "get-url", "origin"), ask("rev-parse", revision)
