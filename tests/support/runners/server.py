"""The loopback GitHub as an enterprise server that registers runners and hands them jobs."""

import base64
import contextlib
import hashlib
import io
import json
import select
import socketserver
import tarfile
import threading
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import jwt
from support.github.server import GitHub, Reply, _page, route

from accelci.runner.layout import architecture

TOKEN = "github_pat_registration"
APP_ID = "4242"
SAFE = "all_external_contributors"
_STANDBY = "-standby-until-"
_NOT_FOUND = Reply(404, {"message": "Not Found"})
_LOST_AFTER_SECONDS = 1  # until then, a runner that died in a job counts as busy


@dataclass
class Job:
    command: str
    runner: dict | None = None
    devices: list | None = None
    version: str = ""
    code: int | None = None
    output: str = ""


def _archive(version):
    files = {
        "run.sh": Path(__file__).with_name("program.py").read_bytes(),
        "bin/version": version.encode(),
        "externals/node": b"",
    }
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"./{name}")
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def _for_repository_and_organisation(signature):
    """The handler gets "repo" or "org" first."""
    method, path = signature.split()

    def register(handler):
        route(signature, "administration")(lambda self, *rest: handler(self, "repo", *rest))
        route(f"{method} /orgs/{{org}}/{path}", "organization-runners")(
            lambda self, _org, *rest: handler(self, "org", *rest)
        )

    return register


class RunnerGitHub(GitHub):
    """A job whose runner dies goes back in the queue. Two runners online on one device are a violation."""

    def __init__(self, broker):
        super().__init__()
        handler = self._servers[0].RequestHandlerClass
        handler.do_DELETE = handler.handle_any
        self.private = False
        self.approval = SAFE
        self.groups = [self.group(1, "Default", "all", public=False)]
        self.app_key = None  # the public half, once an App is installed
        self.refusals = 0  # how many more runners are turned away as they connect
        self.oldest_version = ""
        self.drops_finished = True  # GitHub may take a moment to
        self.queue, self.done = deque(), []
        self.online = {}  # id -> devices
        self.registered_at = []
        self.release("2.338.0")
        self._broker_path = broker
        outer = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                with contextlib.suppress(ConnectionError):
                    outer._attend(self)

        server = socketserver.ThreadingUnixStreamServer(str(broker), Handler)
        server.daemon_threads = True
        broker.chmod(0o666)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._servers.append(server)

    @staticmethod
    def group(number, name, visibility, public):
        facts = {"id": number, "name": name, "default": number == 1, "visibility": visibility}
        return facts | {"allows_public_repositories": public}

    def release(self, version):
        self.version, self.archive = version, _archive(version)
        self.checksum = hashlib.sha256(self.archive).hexdigest()

    def jit_config(self, runner):
        configuration = json.dumps({"id": runner["id"], "broker": str(self._broker_path)})
        return base64.b64encode(configuration.encode()).decode()

    def submit(self, command):
        self.queue.append(job := Job(command))
        return job

    @property
    def listed(self):
        """Every runner, standbys included."""
        return self.runners["repo"] + self.runners["org"]

    @property
    def registrations(self):
        """The runners that could get a job. On a loaded machine, a standby may come and go at any time."""
        return [runner for runner in self.listed if _STANDBY not in runner["name"]]

    def _api(self, method, path, query, headers, data):
        assert path.startswith("/api/v3/")
        path, credential = path.removeprefix("/api/v3"), headers["Authorization"].removeprefix("Bearer ")
        if path.endswith(("/installation", "/access_tokens")):
            return self._as_app(path, credential)
        if credential != TOKEN and not credential.startswith(("scoped.", "ghs_")):
            return Reply(401, {"message": "Bad credentials"})
        return super()._api(method, path, query, headers, data)

    def _as_app(self, path, credential):
        if not self.app_key:
            return _NOT_FOUND
        try:
            claim = jwt.decode(credential, self.app_key, ["RS256"], issuer=APP_ID)
        except jwt.PyJWTError:
            return Reply(401, {"message": "A JSON web token could not be decoded"})
        assert claim["exp"] <= time.time() + 600
        self.requests.append(f"APP {path}")
        if path == "/app/installations/7/access_tokens":
            return Reply(201, {"token": f"ghs_{next(self._ids)}"})
        return Reply(200, {"id": 7})

    def _storage(self, method, path, query, headers, data):
        if "Authorization" in headers:
            self.violations.append("The token went to the download host")
        return Reply(200, self.archive)

    def _drop(self, runner):
        for runners in self.runners.values():
            runners[:] = [other for other in runners if other is not runner]

    def _attend(self, connection):
        def reply(**message):
            connection.wfile.write(json.dumps(message).encode() + b"\n")

        hello = json.loads(connection.rfile.readline() or "null")
        with self._lock:
            runner = hello and next((r for r in self.registrations if r["id"] == hello["id"]), None)
            if not runner or self.refusals or hello["version"] < self.oldest_version:
                self.refusals = max(self.refusals - 1, 0)
                return reply(refusal="Failed to create a session.")
            if shared := set(hello["devices"]).intersection(d for ds in self.online.values() for d in ds):
                self.violations.append(f"Two runners have the devices {shared}")
            self.online[runner["id"]], runner["status"] = hello["devices"], "online"
        job = None
        try:
            while not job and not select.select([connection.request], [], [], 0.01)[0]:
                with self._lock:
                    if self.queue and runner in self.registrations:
                        job, runner["busy"] = self.queue.popleft(), True
            if job:
                job.runner, job.devices, job.version = runner, hello["devices"], hello["version"]
                reply(job=job.command)
                if line := connection.rfile.readline():
                    with self._lock:
                        job.output, job.code = (json.loads(line)[key] for key in ("output", "code"))
                        if self.drops_finished:
                            self._drop(runner)
                        self.done.append(job)
                    reply()
                    connection.rfile.read()
        finally:
            del self.online[runner["id"]]
            if job and job.code is None:
                self.queue.appendleft(job)
                time.sleep(_LOST_AFTER_SECONDS)
            runner.update(status="offline", busy=False)

    @_for_repository_and_organisation("POST actions/runners/generate-jitconfig")
    def _(self, scope, body):
        assert len(body["name"]) <= 64
        if any(runner["name"] == body["name"] for runner in self.runners[scope]):
            return Reply(409, {"message": "Already exists"})
        runner = {"id": next(self._ids), "name": body["name"], "runner_group_id": body["runner_group_id"]}
        runner |= {"status": "offline", "busy": False, "labels": [{"name": name} for name in body["labels"]]}
        self.runners[scope].append(runner)
        if _STANDBY not in runner["name"]:
            self.registered_at.append(time.monotonic())
        return Reply(201, {"runner": runner, "encoded_jit_config": self.jit_config(runner)})

    @_for_repository_and_organisation("DELETE actions/runners/{runner_id}")
    def _(self, scope, number, _body):
        runner = next((runner for runner in self.runners[scope] if runner["id"] == int(number)), None)
        if runner and runner["busy"]:
            return Reply(422, {"message": "Runner is still running a job"})
        self._drop(runner)
        return Reply(204, b"") if runner else _NOT_FOUND

    @_for_repository_and_organisation("GET actions/runners/downloads")
    def _(self, _scope, _query):
        def download(system):
            name = f"actions-runner-{system}-{architecture()}-{self.version}.tar.gz"
            facts = {"os": system, "architecture": architecture(), "filename": name}
            return facts | {"download_url": f"{self.storage_url}/{name}", "sha256_checksum": self.checksum}

        return Reply(200, [download("osx"), download("linux")])

    @route("GET /repos/{owner}/{repo}", "")
    def _(self, _query):
        return Reply(200, {"full_name": "octo/lib", "private": self.private})

    @route("GET actions/permissions/fork-pr-contributor-approval", "administration")
    def _(self, _query):
        return Reply(200, {"approval_policy": self.approval})

    @route("GET /orgs/{org}/actions/runner-groups", "organization-runners")
    def _(self, _org, query):
        return _page(self.groups, query, "runner_groups")

    @route("GET /orgs/{org}/actions/runner-groups/{runner_group_id}/repositories", "organization-runners")
    def _(self, _org, _group, query):
        repositories = [
            {"full_name": "octo/hidden", "private": True},
            {"full_name": "octo/lib", "private": self.private},
        ]
        return _page(repositories, query, "repositories")
