"""Plays the generated workflows' steps in this process, with made-up results. Much quicker than act.

Each step's token has just the permissions that the generated workflow gives its job.
"""

import io
import json
import re
import tempfile
import zipfile
from pathlib import Path

import msgspec
import yaml
from click.testing import CliRunner
from support import results
from support.github import events, server

from accelci.cli import main
from accelci.config import load_config
from accelci.job import JobSpec
from accelci.plan.expand import slug
from accelci.plan.names import Names


def accelci(*arguments, env=None):
    return CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)


class Repository:
    """Lives in the current directory."""

    def __init__(self, github, config, path="accelci.yml"):
        self.github, self.path = github, path
        Path(path).write_text(config)
        self.names = Names(Path(path))
        done = accelci("init", "-c", path, "--action", "example/accelci@v1")
        assert done.exit_code == 0, done.output

    def start(self, event, kind="required", **variables):
        """A run whose plan job has ended."""
        run = Run(self, event, kind)
        run.plan(**variables)
        return run

    def run(self, event, kind="required", **cases):
        """A whole run. Each keyword gives a target's cases; the other targets pass."""
        return self.start(event, kind).finish(**cases)

    def follow(self, run):
        """The comment workflow."""
        return Run(self, events.workflow_run(run.state), "comment").step("comment", "action", "comment")

    def say(self, author, body, **variables):
        """A comment, and the command workflow."""
        event = events.comment(self.github, author, body)
        return Run(self, event, "command").step("respond", "action", "respond", **variables)

    @property
    def comment(self):
        (body,) = (body for body in self.github.bot_comments() if body.startswith(self.names.marker))
        return body


class Run:
    def __init__(self, repository, event, kind):
        self.github, self.names = repository.github, repository.names
        self.event, self.kind, self.config = event, kind, repository.path
        workflow = yaml.safe_load(Path(self.names.workflow(kind)).read_text())
        self._jobs = workflow["jobs"]
        self.state = events.start_run(self.github, event, self.names.workflow(kind), workflow["name"])
        self.id = self.state["id"]
        self.matrix, self.needs = [], {}

    @property
    def attempt(self):
        return self.state["run_attempt"]

    @property
    def targets(self):
        return [entry["target"] for entry in self.matrix]

    def step(self, job, *arguments, **variables):
        folder = Path(tempfile.mkdtemp(dir="."))
        (folder / "event.json").write_text(json.dumps(self.event.payload))
        permissions = self._jobs[job].get("permissions", {})
        if self.event.head["repo"] != server.REPOSITORY:
            permissions = dict.fromkeys(permissions, "read")
        env = events.variables(self.github, self.event, self.state) | {
            "GITHUB_ACTIONS": "true",
            "GITHUB_TOKEN": server.token(permissions),
            "GITHUB_EVENT_NAME": self.event.name,
            "GITHUB_EVENT_PATH": str(folder / "event.json"),
            "GITHUB_OUTPUT": str(folder / "output"),
            "GITHUB_STEP_SUMMARY": str(folder / "summary"),
        }
        for name in ("output", "summary"):
            (folder / name).touch()
        arguments = [str(argument).replace("FOLDER", str(folder)) for argument in arguments]
        if f"{folder}/in" in arguments:
            self.download(folder / "in")
        done = accelci(*arguments, "-c", self.config, env=env | variables)
        outputs = re.findall(r"^(\S+)<<(\w+)\n(.*)\n\2$", (folder / "output").read_text(), re.MULTILINE)
        done.outputs = {name: value for name, _, value in outputs}
        done.summary = (folder / "summary").read_text()
        done.files = {file.name: file.read_bytes() for file in folder.glob("out/*")}
        return done

    def download(self, folder):
        for name, data in self.github.run_artifacts(self.id).items():
            if name.startswith(f"{self.names.name}."):
                zipfile.ZipFile(io.BytesIO(data)).extractall(folder / name)

    def _inputs(self, job):
        """Those that the workflow gives the action."""
        return next(step["with"] for step in self._jobs[job]["steps"] if step.get("id") == "accelci")

    def plan(self, **variables):
        for name, variable in (("draft-gate", "ACCELCI_DRAFT_GATE"), ("has-steps", "ACCELCI_HAS_STEPS")):
            variables.setdefault(variable, str(self._inputs("plan").get(name, False)).lower())
        done = self.planned = self.step(
            "plan", "plan", "--scope", self.kind, "--out", "FOLDER/out", **variables
        )
        self.github.upload(self.id, self.names.plan_artifact(self.kind, self.attempt), done.files)
        self.matrix = json.loads(done.outputs["matrix"])["include"] if done.exit_code == 0 else []
        self.needs = {"plan": "failure" if done.exit_code else "success"}
        self.needs |= {job: "skipped" for job in self._jobs if job.startswith("test")}
        self.github.jobs[self.id] = {"plan": self.needs["plan"]}
        return self

    def test(self, job, cases=None, **fields):
        """One matrix job ends, with these cases, or else with a pass in each of its suites."""
        entry = self._entry(job)
        spec = msgspec.convert(entry, JobSpec)
        config = load_config(Path(self.config))
        suites = spec.suites or list(config.suites)
        planned = {"job": job, "backend": entry["backend"], "axes": spec.axes, "shard": spec.shard}
        name = f"tests/test_{spec.shard.index if spec.shard else 'a'}.py::test_a"
        result = results.job(
            spec.target,
            [results.passed(name, suite=suite) for suite in suites] if cases is None else cases,
            **planned | {"capacity": config.targets[spec.target].devices} | fields,
            suites=suites,
            commit=spec.commit,
            run_id=str(self.id),
            run_attempt=self.attempt,
        )
        name = self.names.result_artifact(job, self.attempt)
        self.github.upload(self.id, name, {"results.json": msgspec.json.encode(result)})
        self.end_job(job, "failure" if result.verdict().exit_code else "success")

    def end_step(self, job, line):
        """A step of the config's fails or is cancelled in a matrix job, before or after its tests."""
        entry = self._entry(job)
        name = self.names.result_artifact(job, self.attempt)
        results = Path(tempfile.mkdtemp(dir="."))
        if data := self.github.run_artifacts(self.id).get(name):
            zipfile.ZipFile(io.BytesIO(data)).extractall(results)
        options = ["--job", json.dumps(entry), "--results", results, "--steps", line, "--out", "FOLDER/out"]
        done = self.step(self._workflow_job(entry), "action", "finish", *options)
        assert done.exit_code == 0, done.output
        self.github.upload(self.id, name, done.files, overwrite=True)
        self.end_job(job, line.split()[0])

    def end_job(self, job, conclusion):
        jobs, own = self.github.jobs[self.id], self._workflow_job(self._entry(job))
        jobs[job] = conclusion
        seen = {jobs.get(entry["id"]) for entry in self.matrix if self._workflow_job(entry) == own}
        self.needs[own] = next(word for word in ("failure", "cancelled", "success") if word in seen)

    def _entry(self, job):
        return next(entry for entry in self.matrix if entry["id"] == job)

    def _workflow_job(self, entry):
        return "test" if "test" in self._jobs else f"test-{slug(entry['target'])}"

    def _needs(self):
        return json.dumps({job: {"result": result, "outputs": {}} for job, result in self.needs.items()})

    def report(self, target=""):
        options = [
            "--needs",
            self._needs(),
            "--target",
            target,
            "--publish",
            "--exit-zero",
            "--out",
            "FOLDER/out",
        ]
        done = self.reported = self.step(
            f"report-{target}" if target else "report", "report", "FOLDER/in", *options
        )
        assert done.exit_code == 0, done.output
        self.github.upload(self.id, self.names.merged_artifact(self.attempt), done.files, overwrite=True)
        if name := done.outputs.get("baseline"):
            self.github.upload(self.id, name, {"baseline.json": done.files["baseline.json"]}, overwrite=True)
        return done

    def gate(self):
        return self.step("gate", "gate", "FOLDER/in", "--needs", self._needs())

    def keep_issue(self):
        inputs = self._inputs("issue")
        options = [f"--{name}={inputs[name]}" for name in ("scope", "labels", "assignees") if name in inputs]
        arguments = ["FOLDER/in", "--needs", self._needs(), *options, "--out", "FOLDER/out"]
        done = self.step("issue", "action", "issue", *arguments)
        if done.files:
            self.github.upload(self.id, self.names.issue_artifact, done.files, overwrite=True)
        return done

    def finish(self, **cases):
        for entry in self.matrix:
            self.test(entry["id"], cases.get(entry["target"]))
        return self.conclude()

    def conclude(self):
        """The jobs after the matrix."""
        if self.kind == "required":
            self.report()
            self.verdict = self.gate().exit_code
            self.github.jobs[self.id]["accelci gate"] = "failure" if self.verdict else "success"
        for target in dict.fromkeys(self.targets if self.kind == "optional" else ()):
            self.report(target)
        return self.end("failure" if "failure" in self.github.jobs[self.id].values() else "success")

    def end(self, conclusion):
        self.state.update(status="completed", conclusion=conclusion)
        return self
