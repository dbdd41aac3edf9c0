"""What GitHub's runner talks to, on loopback: the broker, and the services for jobs, actions and logs.

It speaks the protocol of actions/runner 2.324.0. It is also the runner's proxy for every other host, so a
request that would leave the machine arrives here and fails the test.
"""

import base64
import contextlib
import io
import itertools
import json
import re
import tarfile
import threading
import traceback
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_POLL_SECONDS = 5
_CONCLUSIONS = {"succeeded": "success", "failed": "failure", "canceled": "cancelled"}


def _base64(value):
    return base64.b64encode(json.dumps(value).encode()).decode()


def _made_up_token(subject):
    """The runner reads a token's claims, so it has the shape of a JWT."""
    parts = ({"typ": "JWT", "alg": "RS256"}, {"sub": subject, "exp": 2**32}, uuid.uuid4().hex)
    return ".".join(_base64(part).rstrip("=") for part in parts)


def tarball(folder, top):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz", compresslevel=0) as archive:
        archive.add(folder, top)
    return data.getvalue()


@dataclass
class Job:
    """One job's message, and what the runner has reported of it."""

    name: str
    message: dict = field(repr=False)
    runner: dict | None = None
    result: str = ""  # as in the `needs` context
    outputs: dict = field(default_factory=dict, repr=False)
    annotations: list = field(default_factory=list)
    log: str = field(default="", repr=False)
    summary: str = field(default="", repr=False)


@dataclass
class _Session:
    runner: dict
    on_end: object
    job: Job | None = None
    inbox: list = field(default_factory=list)
    polls: int = 0


class ActionsService:
    """Gives each registered runner one job. `actions` maps OWNER/REPO to the folder that it downloads."""

    def __init__(self, actions):
        self.runner_token, self.job_token = _made_up_token("runner"), _made_up_token("job")
        self.violations = []
        self._actions = actions
        self._jobs, self._queue, self._sessions = {}, [], {}
        self._ids = itertools.count(1)
        self._changed = threading.Condition()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        assert not self.violations, "\n".join(self.violations)

    @property
    def proxy_variables(self):
        return {"http_proxy": self.url, "https_proxy": self.url, "no_proxy": "127.0.0.1"}

    def register(self, runner, on_end=lambda runner: None):
        """Return the JIT config for `runner`, a record of the REST API that is kept up to date."""
        self._sessions[str(runner["id"])] = _Session(runner, on_end)
        broker = f"{self.url}/broker/{runner['id']}/"
        settings = {"agentId": runner["id"], "agentName": runner["name"], "workFolder": "_work"}
        settings |= {"serverUrl": broker, "serverUrlV2": broker, "gitHubUrl": f"{self.url}/octo/lib"}
        settings |= {"useV2Flow": True, "ephemeral": True, "disableUpdate": True}
        credentials = {"scheme": "OAuthAccessToken", "data": {"token": self.runner_token}}
        return _base64({".runner": _base64(settings), ".credentials": _base64(credentials)})

    def submit(self, job):
        """Queue a job, after adding this service's addresses and token to its message."""
        connection = {
            "name": "SystemVssConnection",
            "url": f"{self.url}/run/",
            "authorization": {"scheme": "OAuth", "parameters": {"AccessToken": self.job_token}},
            # Every step then gets the token, as in a job that may ask for an OIDC token.
            "data": {"GenerateIdTokenUrl": f"{self.url}/id-token"},
        }
        job.message |= {
            "messageType": "RunnerJobRequest",
            "jobId": str(uuid.uuid4()),
            "requestId": next(self._ids),
            "plan": {"planId": str(uuid.uuid4()), "planType": "actions"},
            "timeline": {"id": str(uuid.uuid4())},
            "resources": {"endpoints": [connection]},
        }
        for name in ("launch_endpoint", "results_endpoint"):
            job.message["variables"][f"system.github.{name}"] = {"value": self.url}
        with self._changed:
            self._jobs[job.message["jobId"]] = job
            self._queue.append(job)
            self._changed.notify_all()

    def cancel(self, job):
        with self._changed:
            body = {"jobId": job.message["jobId"], "timeout": "00:05:00"}
            self._sessions[str(job.runner["id"])].inbox.append(("JobCancellation", body))
            self._changed.notify_all()

    def answer(self, request, data):
        """Return the reply to "METHOD path": bytes, JSON, or None for no content."""
        for pattern, handler in self._ROUTES.items():
            if found := re.fullmatch(pattern, request):
                with self._changed:
                    return handler(self, *found.groups(), data)
        raise AssertionError("no such route")

    def _open_session(self, runner, _data):
        self._sessions[runner].runner["status"] = "online"
        return {"sessionId": str(uuid.uuid4())}

    def _close_session(self, runner, _data):
        self._sessions[runner].runner["status"] = "offline"

    def _poll(self, runner, _data):
        session = self._sessions[runner]
        session.polls = poll = session.polls + 1  # the runner abandons a poll whenever its status changes
        self._changed.wait_for(lambda: session.inbox or (self._queue and not session.job), _POLL_SECONDS)
        if poll != session.polls:
            return None
        if self._queue and not session.job:
            session.job = job = self._queue.pop(0)
            job.runner, session.runner["busy"] = session.runner, True
            request = {"runner_request_id": job.message["jobId"], "run_service_url": f"{self.url}/run/"}
            session.inbox.append(("RunnerJobRequest", request))
        if not session.inbox:
            return None
        kind, body = session.inbox.pop(0)
        return {"messageId": next(self._ids), "messageType": kind, "body": json.dumps(body)}

    def _acquire(self, data):
        return self._jobs[json.loads(data)["jobMessageId"]].message

    def _renew(self, _data):
        return {"lockedUntil": "2100-01-01T00:00:00Z"}

    def _complete(self, data):
        report = json.loads(data)
        job = self._jobs[report["jobId"]]
        job.outputs = {name: output["value"] for name, output in report.get("outputs", {}).items()}
        job.annotations = [
            note for part in (report, *report.get("stepResults", ())) for note in part.get("annotations", ())
        ]
        job.runner["busy"] = False
        self._sessions[str(job.runner["id"])].on_end(job.runner)
        job.result = _CONCLUSIONS[report["conclusion"]]

    def _resolve_actions(self, data):
        def download(name, version):
            assert name in self._actions, f"{name} has no stand-in"
            facts = {"name": name, "resolved_name": name, "version": version, "resolved_sha": "0" * 40}
            return facts | {"tar_url": f"{self.url}/tarball/{name}"}

        wanted = [(action["action"], action["version"]) for action in json.loads(data)["actions"]]
        return {"actions": {f"{name}@{version}": download(name, version) for name, version in wanted}}

    def _download_action(self, name, _data):
        return tarball(self._actions[name], "action")

    def _place_upload(self, kind, data):
        url = f"{self.url}/upload/{json.loads(data)['workflow_job_run_backend_id']}/{kind}"
        return {"logs_url": url, "summary_url": url, "soft_size_limit": 2**20}

    def _upload(self, job, kind, data):
        if kind == "JobLogs":
            self._jobs[job].log += re.sub(r"(?m)^\d{4}-\S+Z ", "", data.decode("utf-8-sig"))
        elif kind == "StepSummary":
            self._jobs[job].summary += data.decode()

    def _acknowledge(self, _data):
        return {"ok": True}

    _ROUTES = {  # noqa: RUF012
        r"POST /broker/(\d+)/session": _open_session,
        r"DELETE /broker/(\d+)/session": _close_session,
        r"GET /broker/(\d+)/message": _poll,
        r"POST /run/acquirejob": _acquire,
        r"POST /run/renewjob": _renew,
        r"POST /run/completejob": _complete,
        r"POST /actions/build/.*/runnerresolve/actions": _resolve_actions,
        r"GET /tarball/(.+)": _download_action,
        r"POST /twirp/.*/Get(\w+)SignedBlobURL": _place_upload,
        r"PUT /upload/(.+)/(\w+)": _upload,
        r"POST /twirp/.*/(?:Create\w+Metadata|WorkflowStepsUpdate)": _acknowledge,
    }


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        service, request = self.server.service, f"{self.command} {self.path.partition('?')[0]}"
        try:
            status, reply = 200, service.answer(request, self._body())
        except Exception:
            service.violations.append(f"{request}: {traceback.format_exc()}")
            status, reply = 400, None
        is_json = isinstance(reply, dict)
        body = json.dumps(reply).encode() if is_json else reply or b""
        with contextlib.suppress(ConnectionError):  # an abandoned poll
            self.send_response(status)
            self.send_header("Content-Type", "application/json" if is_json else "application/octet-stream")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = do_OPTIONS = do_CONNECT = handle_any

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, *_):
        pass
