"""GitHub's side of a workflow run: which jobs start, and the message that tells a runner of each.

GitHub's parser reads the workflow, and its evaluator decides `if`, the matrix and the names. Whatever is
inside a step goes to the runner as it was parsed.
"""

import uuid

from support.github import events, server
from support.real_runner.parser import fields, mapping
from support.real_runner.service import Job

MAX_OUTPUT_BYTES = 1_000_000  # of a job, as UTF-16
MAX_MATRIX_JOBS = 256


class WorkflowRun:
    """One run of a workflow file. `needs` holds what each job that has ended gives to later ones."""

    def __init__(self, github, parser, runners, event, path, *, env, inputs=None, own_repository=""):
        """`env` is added to every job. `own_repository` is the OWNER/REPO@REF that `$/` stands for."""
        parsed = parser.workflow(path)
        assert not parsed["errors"]
        self.needs, self.jobs = {}, {}
        self.is_cancelled = False
        self._parser, self._runners = parser, runners
        self._env, self._own_repository = env, own_repository
        self._workflow = fields(parsed["tokens"])
        self._models = {job["id"]: job for job in parsed["jobs"]}
        name = self._workflow["name"]
        self.run = events.start_run(github, event, f".github/workflows/{path.name}", name)
        variables = events.variables(github, event, self.run)
        context = {name.removeprefix("GITHUB_").lower(): value for name, value in variables.items()}
        context |= {"server_url": runners.service.url, "workflow": name}
        context |= {"event_name": event.name, "event": event.payload}
        if pull := event.payload.get("pull_request"):
            context |= {"head_ref": pull["head"]["ref"], "base_ref": pull["base"]["ref"]}
        self._contexts = {"github": context, "inputs": inputs or {}, "vars": {}}

    @property
    def results(self):
        return {name: job.result for name, job in self.jobs.items()}

    def execute(self, *job_ids):
        """Run these jobs in turn, or else all that have not ended, in the file's order."""
        for job_id in job_ids or [job_id for job_id in self._models if job_id not in self.needs]:
            jobs = self.expand(job_id)
            for job in jobs:
                with self._runners.running(job):
                    pass
            self.conclude(job_id, jobs)
        return self

    def expand(self, job_id):
        """Return a job for each entry of the matrix, or none if the job is skipped."""
        model = self._models[job_id]
        needs = {name: self.needs[name] for name in model.get("needs", ())}
        results = {need["result"] for need in needs.values()}
        status = {
            "always": True,
            "success": results <= {"success"} and not self.is_cancelled,
            "failure": "failure" in results,
            "cancelled": self.is_cancelled,
        }
        contexts = self._contexts | {"needs": needs}
        if not self._parser.evaluate(model["if"], contexts, status):
            return []
        strategy = self._parser.evaluate(model.get("strategy"), contexts)
        entries = strategy["matrix"]["include"] if strategy else [None]
        assert 0 < len(entries) <= MAX_MATRIX_JOBS
        return [
            self._job(model, contexts | {"matrix": entry, "strategy": {"job-index": index}})
            for index, entry in enumerate(entries)
        ]

    def conclude(self, job_id, jobs):
        """Record how a job's matrix ended."""
        results = {job.result for job in jobs}
        result = next((word for word in ("failure", "cancelled", "success") if word in results), "skipped")
        outputs = {name: value for job in jobs for name, value in job.outputs.items()}
        assert len("".join(outputs.values()).encode("utf-16-le")) <= MAX_OUTPUT_BYTES
        self.needs[job_id] = {"result": result, "outputs": outputs}
        self.jobs |= {job.name: job for job in jobs}

    def _job(self, model, contexts):
        tokens = fields(fields(self._workflow["jobs"])[model["id"]])
        name = self._parser.evaluate(model["name"], contexts)
        permissions = fields(tokens.get("permissions", self._workflow.get("permissions")))
        token = {"value": f"{server.token(permissions)}.{uuid.uuid4().hex}", "isSecret": True}
        steps = zip(model["steps"], tokens["steps"]["seq"], strict=True)
        message = {
            "jobDisplayName": name,
            "jobName": "__default",
            "contextData": {key: _context_data(value) for key, value in contexts.items()},
            "variables": {
                "system.github.job": {"value": model["id"]},
                "system.github.token": token,
                "github_token": token,
                # Without this switch, the runner drops the annotations of a composite action's steps.
                "RunService.FixEmbeddedIssues": {"value": "true"},
            },
            "environmentVariables": [
                env for env in (mapping(self._env), self._workflow.get("env"), tokens.get("env")) if env
            ],
            "jobOutputs": tokens.get("outputs"),
            "steps": [self._step(step, fields(parsed)) for step, parsed in steps],
        }
        return Job(name, message)

    def _step(self, model, tokens):
        if "uses" in tokens:
            reference, inputs = self._reference(tokens["uses"]), tokens.get("with")
        else:
            options = {key: tokens[key] for key in ("shell", "working-directory") if key in tokens}
            reference, inputs = {"type": "script"}, mapping({"script": tokens["run"], **options})
        return {
            "type": "action",
            "id": str(uuid.uuid4()),
            "name": model["id"],
            "contextName": model["id"],
            "displayNameToken": tokens.get("name"),
            "condition": model["if"]["expr"],
            "continueOnError": tokens.get("continue-on-error"),
            "timeoutInMinutes": tokens.get("timeout-minutes"),
            "environment": tokens.get("env"),
            "reference": reference,
            "inputs": inputs,
        }

    def _reference(self, uses):
        if uses.startswith("./"):
            return {"type": "repository", "repositoryType": "self", "path": uses}
        if uses.startswith("$/"):
            # This runner predates `$/`. From 2.336.0 on, it makes this same replacement itself.
            path = uses.removeprefix("$/").lstrip("/")
            assert path, "the runner takes `$/` only with a path"
            uses = self._own_repository.replace("@", f"/{path}@")
        place, ref = uses.split("@")
        owner, repository, *path = place.split("/")
        named = {"name": f"{owner}/{repository}", "ref": ref, "path": "/".join(path)}
        return {"type": "repository", "repositoryType": "GitHub"} | named


def _context_data(value):
    if isinstance(value, dict):
        return {"t": 2, "d": [{"k": key, "v": _context_data(item)} for key, item in value.items()]}
    if isinstance(value, list):
        return {"t": 1, "a": [_context_data(item) for item in value]}
    return value
