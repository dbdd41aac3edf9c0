"""GitHub's REST API for one repository: stateful, paged, with size limits, permissions and faults."""

import io
import itertools
import json
import re
import threading
import traceback
import zipfile
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from support.github import schemas

REPOSITORY = {"id": 1, "full_name": "octo/lib"}
BOT = "github-actions[bot]"
_ROUTES = []


def token(permissions):
    """A token with a workflow job's `permissions`. Any other string may do everything."""
    return "scoped." + ".".join(f"{scope}={level}" for scope, level in permissions.items())


READ_ONLY = token(dict.fromkeys(["actions", "contents", "pull-requests", "statuses"], "read"))


@dataclass
class Reply:
    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


@dataclass
class Fault:
    pattern: str
    reply: Reply
    times: int
    after: bool


def route(signature, scope):
    method, path = signature.split()
    template = path if path.startswith("/") else f"/repos/{{owner}}/{{repo}}/{path}"
    pattern = re.sub(r"\{\w+\}", "([^/]+)", template.replace("{owner}/{repo}", REPOSITORY["full_name"]))

    def register(handler):
        _ROUTES.append((method, template, re.compile(pattern), scope, handler))
        return handler

    return register


class GitHub:
    def __init__(self):
        self.pulls, self.files, self.runs, self.jobs = {}, {}, {}, {}
        self.comments, self.artifacts, self.reactions, self.reruns = [], [], [], []
        self.issues = {}  # by number, the oldest first
        self.assignable = set()  # logins
        self.statuses = []  # (commit, status), oldest first
        self.compared, self.ahead_in_queue = [], []  # files; None makes GitHub leave them out
        self.ancestors = set()  # commits that the base branch has
        self.dispatches = []  # (workflow file, inputs)
        self.permissions = {}
        self.runners = {"repo": [], "org": []}
        self.storage_is_full = False
        self.requests = []  # "METHOD path"
        self.violations = []
        self._faults, self._blobs = [], {}
        self._ids = itertools.count(1000)
        self._lock = threading.RLock()
        self._servers = [_serve(self._api), _serve(self._storage)]
        self.url, self.storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self._servers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()
        assert not self.violations, "\n".join(self.violations)

    def now(self):
        """A clock that advances with every event."""
        return (datetime(2027, 1, 1) + timedelta(seconds=next(self._ids))).isoformat() + "Z"

    def fail(self, pattern, status, *, times=1, after=False, headers=None, message="Trouble"):
        """Answer requests whose "METHOD path" matches with an error; with `after`, once they took effect."""
        self._faults.append(Fault(pattern, Reply(status, {"message": message}, headers or {}), times, after))

    def add_comment(self, number, author, body):
        comment = {"id": next(self._ids), "body": body, "user": {"login": author}, "created_at": self.now()}
        self.comments.append((number, comment))
        return comment

    def add_issue(self, author, title, body, **fields):
        number = next(self._ids)
        issue = {"number": number, "title": title, "body": body, "user": {"login": author}}
        self.issues[number] = issue | {"state": "open", "locked": False} | fields
        return self.issues[number]

    def bot_comments(self, number=1):
        return [c["body"] for on, c in self.comments if on == number and c["user"]["login"] == BOT]

    def latest_statuses(self, commit):
        return {status["context"]: status for on, status in self.statuses if on == commit}

    def upload(self, run_id, name, files, overwrite=False):
        """`files` maps names to bytes, or is a finished archive."""
        run = self.runs[run_id]
        assert not set(name) & set('":<>|*?\\/\r\n'), name
        clashing = [a for a in self.artifacts if a["name"] == name and a["workflow_run"]["id"] == run_id]
        assert overwrite or not clashing, f"409: {name} exists"
        self.artifacts = [artifact for artifact in self.artifacts if artifact not in clashing]
        data = files if isinstance(files, bytes) else _zip(files)
        origin = {
            "id": run_id,
            "repository_id": REPOSITORY["id"],
            "head_repository_id": run["head_repository"]["id"],
            "head_branch": run["head_branch"],
            "head_sha": run["head_sha"],
        }
        artifact = {"id": next(self._ids), "name": name, "size_in_bytes": len(data), "expired": False}
        self.artifacts.append(artifact | {"created_at": self.now(), "workflow_run": origin})
        self._blobs[artifact["id"]] = data

    def run_artifacts(self, run_id):
        return {a["name"]: self._blobs[a["id"]] for a in self.artifacts if a["workflow_run"]["id"] == run_id}

    def restart(self, run_id, everything):
        run = self.runs[run_id]
        run.update(run_attempt=run["run_attempt"] + 1, status="in_progress", conclusion=None)
        if everything:
            self.artifacts = [a for a in self.artifacts if a["workflow_run"]["id"] != run_id]

    def _api(self, method, path, query, headers, data):
        self.requests.append(f"{method} {path}")
        fault = next((f for f in self._faults if f.times and re.search(f.pattern, self.requests[-1])), None)
        if fault:
            fault.times -= 1
        reply = self._answer(method, path, query, headers, data) if not fault or fault.after else None
        return fault.reply if fault else reply

    def _answer(self, method, path, query, headers, data):
        with self._lock:
            try:
                assert headers["X-GitHub-Api-Version"] == "2022-11-28"
                template, arguments, scope, handler = _find(method, path)
                body = json.loads(data) if data else None
                schemas.check_request(method, template, query, body)
                scope = "issues" if self._is_about_an_issue(template, arguments) else scope
                if not _allows(headers["Authorization"].removeprefix("Bearer "), scope, method):
                    return Reply(403, {"message": "Resource not accessible by integration"})
                reply = handler(self, *arguments, body if method != "GET" else query)
                if reply.status < 300 and reply.body:
                    schemas.check_reply(method, template, reply.body)
                    if "page" in reply.headers:
                        link = urlencode(query | {"page": reply.headers.pop("page")})
                        reply.headers["Link"] = f'<{self.url}{path}?{link}>; rel="next"'
                return reply
            except Exception:
                self.violations.append(f"{method} {path}: {traceback.format_exc()}")
                return Reply(400, {"message": "The stand-in does not accept this"})

    def _is_about_an_issue(self, template, arguments):
        """Comments on issues and on pull requests share their routes, but not their permission."""
        if "{comment_id}" in template:
            return any(on in self.issues for on, c in self.comments if c["id"] == int(arguments[0]))
        return "{issue_number}" in template and int(arguments[0]) in self.issues

    def _storage(self, method, path, query, headers, data):
        """Another host: where downloads are redirected to, and what the artifact actions talk to."""
        with self._lock:
            if "Authorization" in headers:
                self.violations.append("The token followed a redirect")
            kind, number, *name = path[1:].split("/")
            if kind == "blob":
                return Reply(200, self._blobs[int(number)])
            if method == "PUT" and self.storage_is_full:
                return Reply(403, {"message": "Artifact storage quota has been hit."})
            if method == "PUT":
                self.upload(int(number), name[0], data, query["overwrite"] == "true")
                return Reply(200, next(each for each in reversed(self.artifacts) if each["name"] == name[0]))
            stored = self.run_artifacts(int(number))
            return Reply(200, stored[name[0]] if name else list(stored))

    @route("GET issues", "issues")
    def _(self, query):
        state, issues = query.get("state", "open"), reversed(self.issues.values())
        own = [issue for issue in issues if issue["user"]["login"] == query["creator"]]
        return _page([issue for issue in own if state in ("all", issue["state"])], query)

    @route("POST issues", "issues")
    def _(self, body):
        if refusal := _too_long(body["body"], 65_536) or _too_long(body["title"], 256):
            return refusal
        if not self.assignable.issuperset(body.get("assignees", ())):
            return Reply(422, {"message": "Validation Failed"})
        labels = [{"name": name} for name in body.get("labels", ())]
        assignees = [{"login": login} for login in body.get("assignees", ())]
        return Reply(
            201, self.add_issue(BOT, body["title"], body["body"], labels=labels, assignees=assignees)
        )

    @route("PATCH issues/{issue_number}", "issues")
    def _(self, number, body):
        issue = self.issues[int(number)]
        return _too_long(body.get("body", ""), 65_536) or issue.update(body) or Reply(200, issue)

    @route("GET issues/{issue_number}/comments", "pull-requests")
    def _(self, number, query):
        return _page([comment for on, comment in self.comments if on == int(number)], query)

    @route("POST issues/{issue_number}/comments", "pull-requests")
    def _(self, number, body):
        if self.issues.get(int(number), {}).get("locked"):
            return Reply(403, {"message": "Unable to create comment because issue is locked."})
        return _too_long(body["body"], 65_536) or Reply(201, self.add_comment(int(number), BOT, body["body"]))

    @route("PATCH issues/comments/{comment_id}", "pull-requests")
    def _(self, number, body):
        comment = next((comment for _, comment in self.comments if comment["id"] == int(number)), None)
        refusal = _too_long(body["body"], 65_536) if comment else Reply(404, {"message": "Not Found"})
        return refusal or comment.update(body) or Reply(200, comment)

    @route("POST issues/comments/{comment_id}/reactions", "pull-requests")
    def _(self, _number, body):
        self.reactions.append(body["content"])
        return Reply(201, body)

    @route("GET pulls", "pull-requests")
    def _(self, query):
        def label(head):
            return f"{head['repo']['full_name'].partition('/')[0]}:{head['ref']}"

        pulls = [
            p
            for p in self.pulls.values()
            if (label(p["head"]), p["state"]) == (query["head"], query["state"])
        ]
        return _page([{k: v for k, v in pull.items() if k != "changed_files"} for pull in pulls], query)

    @route("GET pulls/{pull_number}", "pull-requests")
    def _(self, number, _query):
        return Reply(200, self.pulls[int(number)])

    @route("GET pulls/{pull_number}/files", "pull-requests")
    def _(self, number, query):
        return _page(self.files[int(number)][:3000], query)

    @route("GET compare/{basehead}", "contents")
    def _(self, commits, _query):
        ahead = self.ahead_in_queue if commits.startswith("main...") else []
        files = {} if self.compared is None else {"files": (ahead + self.compared)[:300]}
        status = "behind" if commits.partition("...")[2] in self.ancestors else "diverged"
        return Reply(200, {"status": status} | files)

    @route("GET commits/{ref}/status", "statuses")
    def _(self, commit, query):
        return _page(list(self.latest_statuses(commit).values()), query, "statuses")

    @route("POST statuses/{sha}", "statuses")
    def _(self, commit, body):
        if refusal := _too_long(body.get("description", ""), 140):
            return refusal
        self.statuses.append((commit, {"description": None, "target_url": None} | body))
        return Reply(201, self.statuses[-1][1])

    @route("GET collaborators/{username}/permission", "")
    def _(self, login, _query):
        return Reply(200, {"permission": self.permissions.get(login, "read")})

    @route("GET actions/runs", "actions")
    def _(self, query):
        runs = [
            r
            for r in self.runs.values()
            if (r["head_sha"], r["event"]) == (query.get("head_sha", r["head_sha"]), query["event"])
        ]
        return _page(runs[::-1], query, "workflow_runs")

    @route("GET actions/runs/{run_id}", "actions")
    def _(self, run_id, _query):
        return Reply(200, self.runs[int(run_id)])

    @route("GET actions/runs/{run_id}/jobs", "actions")
    def _(self, run_id, query):
        jobs = self.jobs.get(int(run_id), {})
        return _page([{"name": name, "conclusion": how} for name, how in jobs.items()], query, "jobs")

    @route("POST actions/runs/{run_id}/cancel", "actions")
    def _(self, run_id, _body):
        if self.runs[int(run_id)]["status"] == "completed":
            return Reply(409, {"message": "Cannot cancel a workflow run that is completed."})
        self.runs[int(run_id)].update(status="completed", conclusion="cancelled")
        return Reply(202, {})

    @route("POST actions/runs/{run_id}/rerun", "actions")
    def _(self, run_id, _body):
        return self._rerun(int(run_id), everything=True)

    @route("POST actions/runs/{run_id}/rerun-failed-jobs", "actions")
    def _(self, run_id, _body):
        return self._rerun(int(run_id), everything=False)

    @route("POST actions/workflows/{workflow_id}/dispatches", "actions")
    def _(self, workflow, body):
        assert body["ref"] == "main"
        self.dispatches.append((workflow, body["inputs"]))
        return Reply(204, b"")

    def _rerun(self, run_id, everything):
        if self.runs[run_id]["status"] != "completed":
            return Reply(403, {"message": "This workflow is already running"})
        self.reruns.append((run_id, "all" if everything else "failed"))
        self.restart(run_id, everything)
        return Reply(201, {})

    @route("GET actions/artifacts", "actions")
    def _(self, query):
        return _page([a for a in self.artifacts[::-1] if a["name"] == query["name"]], query, "artifacts")

    @route("GET actions/runs/{run_id}/artifacts", "actions")
    def _(self, run_id, query):
        own = [artifact for artifact in self.artifacts if artifact["workflow_run"]["id"] == int(run_id)]
        return _page([a for a in own if a["name"] == query.get("name", a["name"])], query, "artifacts")

    @route("GET actions/artifacts/{artifact_id}/{archive_format}", "actions")
    def _(self, artifact_id, _format, _query):
        return Reply(302, headers={"Location": f"{self.storage_url}/blob/{artifact_id}"})

    @route("GET actions/runners", "administration")
    def _(self, query):
        return _page(self.runners["repo"], query, "runners")

    @route("GET /orgs/{org}/actions/runners", "organization-runners")
    def _(self, _org, query):
        return _page(self.runners["org"], query, "runners")


def _find(method, path):
    for verb, template, pattern, scope, handler in _ROUTES:
        if verb == method and (found := pattern.fullmatch(path)):
            return template, found.groups(), scope, handler
    raise AssertionError("no such route")


def _allows(credential, scope, method):
    held = set(credential.split("."))
    levels = ("read", "write") if method == "GET" else ("write",)
    return "scoped" not in held or not scope or any(f"{scope}={level}" in held for level in levels)


def _page(items, query, key=None):
    size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
    part = items[(page - 1) * size : page * size]
    more = {"page": page + 1} if page * size < len(items) else {}
    return Reply(200, {"total_count": len(items), key: part} if key else part, more)


def _too_long(text, limit):
    return Reply(422, {"message": "Validation Failed"}) if len(text) > limit else None


def _zip(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def _serve(answer):
    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            url = urlsplit(self.path)
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = answer(self.command, unquote(url.path), dict(parse_qsl(url.query)), self.headers, data)
            body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
            self.send_response(reply.status)
            for name, value in (reply.headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PATCH = do_PUT = handle_any

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return server
