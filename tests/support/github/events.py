"""Things that happen in the repository, each as the event that a workflow gets."""

import itertools
from dataclasses import dataclass

from support.github import schemas
from support.github.server import REPOSITORY

FORK = {"id": 2, "full_name": "visitor/lib"}
_REPOSITORY = REPOSITORY | {"default_branch": "main", "owner": {"login": "octo", "type": "Organization"}}
_commits = itertools.count(1)


def new_commit():
    return f"{next(_commits) * 0x9E3779B97F4A7C15F39CC0605CEDC8341082276B % 2**160:040x}"


@dataclass
class Event:
    name: str
    payload: dict
    ref: str
    sha: str
    head: dict  # sha, ref and repo of what is tested


def _event(name, model, payload, ref, sha, head=None):
    payload = payload | {"repository": _REPOSITORY}
    if model:
        schemas.check_event(payload, model)
    branch = {"sha": sha, "ref": ref.removeprefix("refs/heads/"), "repo": REPOSITORY}
    return Event(name, payload, ref, sha, head or branch)


def push_to_pull(
    github,
    files=("src/lib.py",),
    *,
    number=1,
    repo=REPOSITORY,
    author="dev",
    labels=(),
    base="main",
    draft=False,
):
    """Opens the pull request, or adds a commit to it."""
    action = "synchronize" if number in github.pulls else "opened"
    branch = "dependabot/pip/torch" if author == "dependabot[bot]" else f"topic-{number}"
    github.files[number] = [file if isinstance(file, dict) else {"filename": file} for file in files]
    github.pulls[number] = {
        "number": number,
        "state": "open",
        "draft": draft,
        "user": {"login": author},
        "head": {"sha": new_commit(), "ref": branch, "repo": repo},
        "base": {"sha": new_commit(), "ref": base, "repo": REPOSITORY},
        "labels": [{"name": label} for label in labels],
        "changed_files": len(files),
    }
    return _pull_event(github.pulls[number], action, author)


def add_label(github, label, number=1):
    pull = github.pulls[number]
    pull["labels"] = [*pull["labels"], {"name": label}]
    return _pull_event(pull, "labeled", "maintainer", label={"name": label})


def remove_label(github, label, number=1):
    """This starts none of our workflows."""
    pull = github.pulls[number]
    pull["labels"] = [found for found in pull["labels"] if found["name"] != label]


def edit_title(github, number=1):
    return _pull_event(github.pulls[number], "edited", "dev", changes={"title": {"from": "A draft"}})


def change_base(github, base, files=None, number=1):
    """`files` are those that differ from the new base."""
    pull = github.pulls[number]
    old, pull["base"] = pull["base"], {"sha": new_commit(), "ref": base, "repo": REPOSITORY}
    if files is not None:
        github.files[number], pull["changed_files"] = [{"filename": file} for file in files], len(files)
    changes = {"base": {"ref": {"from": old["ref"]}, "sha": {"from": old["sha"]}}}
    return _pull_event(pull, "edited", "dev", changes=changes)


def mark_ready(github, number=1):
    github.pulls[number]["draft"] = False
    return _pull_event(github.pulls[number], "ready_for_review", "dev")


def reopen(github, number=1):
    return _pull_event(github.pulls[number], "reopened", "dev")


def open_second_pull(github, base, number=2):
    """From the first one's branch."""
    github.files[number] = github.files[1]
    target = {"sha": new_commit(), "ref": base, "repo": REPOSITORY}
    github.pulls[number] = github.pulls[1] | {"number": number, "base": target, "labels": []}
    return _pull_event(github.pulls[number], "opened", "dev")


def _pull_event(pull, action, sender, **more):
    payload = {
        "action": action,
        "number": pull["number"],
        "pull_request": dict(pull),
        "sender": {"login": sender},
    }
    model, ref = f"WebhookPullRequest{action.title().replace('_', '')}", f"refs/pull/{pull['number']}/merge"
    return _event("pull_request", model, payload | more, ref, new_commit(), pull["head"])


def push(github, files=("src/lib.py",), *, branch="main", before=None, forced=False):
    github.compared = [{"filename": file} for file in files]
    commit, ref = new_commit(), f"refs/heads/{branch}"
    payload = {"ref": ref, "before": before or new_commit(), "after": commit, "forced": forced}
    return _event("push", "WebhookPush", payload, ref, commit)


def merge_queue(github, files=("src/lib.py",)):
    github.compared = [{"filename": file} for file in files]
    commit, ref = new_commit(), "refs/heads/gh-readonly-queue/main/pr-1"
    group = {"head_sha": commit, "head_ref": ref, "base_sha": new_commit(), "base_ref": "refs/heads/main"}
    payload = {"action": "checks_requested", "merge_group": group}
    return _event("merge_group", "WebhookMergeGroupChecksRequested", payload, ref, commit)


def push_tag(name):
    commit, ref = new_commit(), f"refs/tags/{name}"
    return _event("push", "WebhookPush", {"ref": ref, "before": "0" * 40, "after": commit}, ref, commit)


def schedule(line="0 3 * * *", commit=None):
    return _event("schedule", None, {"schedule": line}, "refs/heads/main", commit or new_commit())


def manual(targets="", *, branch="main", commit=None, inputs=None):
    payload = {"inputs": inputs or {"targets": targets}, "ref": f"refs/heads/{branch}"}
    return _event(
        "workflow_dispatch", "WebhookWorkflowDispatch", payload, payload["ref"], commit or new_commit()
    )


def comment(github, author, body, number=1):
    issue = {"number": number} | ({"pull_request": {"url": "pull"}} if number in github.pulls else {})
    payload = {"action": "created", "issue": issue, "comment": github.add_comment(number, author, body)}
    return _event("issue_comment", "WebhookIssueCommentCreated", payload, "refs/heads/main", new_commit())


def workflow_run(run):
    """GitHub lists no pull request for a fork's run."""
    action = "completed" if run["status"] == "completed" else "in_progress"
    payload = {"action": action, "workflow_run": run | {"pull_requests": []}}
    model = f"WebhookWorkflowRun{action.title().replace('_', '')}"
    return _event("workflow_run", model, payload, "refs/heads/main", new_commit())


def start_run(github, event, path, name):
    run_id = len(github.runs) + 101
    github.runs[run_id] = {
        "id": run_id,
        "name": name,
        "path": path,
        "event": event.name,
        "status": "in_progress",
        "conclusion": None,
        "run_attempt": 1,
        "created_at": github.now(),
        "head_sha": event.head["sha"],
        "head_branch": event.head["ref"],
        "head_repository": event.head["repo"],
    }
    return github.runs[run_id]


def variables(github, event, run):
    return {
        "GITHUB_API_URL": github.url,
        "GITHUB_SERVER_URL": "https://github.example",
        "GITHUB_REPOSITORY": REPOSITORY["full_name"],
        "GITHUB_REF": event.ref,
        "GITHUB_SHA": event.sha,
        "GITHUB_RUN_ID": str(run["id"]),
        "GITHUB_RUN_ATTEMPT": str(run["run_attempt"]),
    }
