"""Runs a consumer repository's generated workflows with act, against the stand-in for GitHub."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml
from support.github import events
from support.tools import git, require

ROOT = Path(__file__).parents[3]
ACTION = "example/accelci@v1"
_STAND_INS = Path(__file__).parent / "actions"


def copy_action(directory):
    """What a runner would download, without this checkout's environment."""
    for name in ("action", "src"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "action.yml", directory)
    return directory


@dataclass
class Finished:
    run: dict
    jobs: dict  # name -> success or failure
    log: str


class Consumer:
    """`shared` outlives one test: it holds the action, and the runner's tool cache."""

    def __init__(self, github, directory, shared):
        self.github, self.directory, self._shared = github, directory, shared
        self._act = require("act")
        directory.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("remote", "add", "origin", "https://github.com/octo/lib.git")  # act only reads the name

    def git(self, *arguments):
        return git(*arguments, cwd=self.directory)

    def commit(self, files, init=()):
        for name, text in files.items():
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_text(text)
        if init is not None:
            subprocess.run(["accelci", "init", "--action", ACTION, *init], cwd=self.directory, check=True)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", "change")

    def run(self, event, workflow="accelci", *, run=None, token="the-job-token", options=()):
        """`run` is an earlier run that has been restarted."""
        path = f".github/workflows/{workflow}.yml"
        name = yaml.safe_load((self.directory / path).read_text())["name"]
        run = run or events.start_run(self.github, event, path, name)
        event_file = self.directory.parent / "event.json"
        event_file.write_text(json.dumps(event.payload))
        variables = events.variables(self.github, event, run) | {
            "SHA_REF": event.sha,
            "STAND_IN_ACTIONS": str(_STAND_INS),
            "STAND_IN_CACHES": str(self.directory.parent / "caches"),
            "STAND_IN_STORAGE": self.github.storage_url,
        }
        command = [
            *(self._act, event.name, "--workflows", path, "--eventpath", event_file, "--json"),
            *("-P", "ubuntu-latest=-self-hosted", "-P", "self-hosted=-self-hosted"),
            *("--artifact-server-addr", "127.0.0.1", "--cache-server-addr", "127.0.0.1", "--no-cache-server"),
            *("--action-offline-mode", "--action-cache-path", self._shared),
            *("--concurrent-jobs", "1"),
            *("--container-daemon-socket", "-", "--secret", f"GITHUB_TOKEN={token}"),
            *(f"--local-repository={reference}={place}" for reference, place in self._actions().items()),
            *(f"--env={name}={value}" for name, value in variables.items()),
            *options,
        ]
        # act's jobs share a map of local repositories with no lock, and Go aborts on a simultaneous write.
        # `--concurrent-jobs` does not cover the legs of a matrix, so act also gets only one thread.
        environment = os.environ | {"ACT_DISABLE_VERSION_CHECK": "1", "GOMAXPROCS": "1"}
        done = subprocess.run(
            command,
            cwd=self.directory,
            env=environment,
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
        )
        # act exits with 1 for a failed job, and Go with 2 for a panic or a fatal error.
        assert done.returncode in (0, 1), f"act crashed, with status {done.returncode}:\n{done.stderr}"
        finished = _read_log(run, done.stdout + done.stderr)
        run.update(status="completed", conclusion="failure" if done.returncode else "success")
        self.github.jobs[run["id"]] = finished.jobs
        print(finished.log)
        return finished

    def _actions(self):
        used = re.findall(r"uses: actions/([\w-]+)[\w/]*@(\w+)", (ROOT / "action.yml").read_text())
        return {ACTION: self._shared / "action"} | {
            f"actions/{name}@{ref}": _STAND_INS / name for name, ref in used
        }


def _read_log(run, output):
    jobs, lines, failed_legs = {}, [], set()
    for line in output.splitlines():
        entry = json.loads(line) if line.startswith("{") else {"msg": line}
        job = entry.get("job", "").strip().partition("/")[2]
        lines.append(f"[{job}] {entry['msg'].rstrip()}")
        leg = entry.get("matrix", {}).get("name")
        if entry.get("stepResult") == "failure":
            failed_legs.add(leg)
        if entry.get("jobResult") in ("success", "failure"):
            # act gives a leg the result of its whole matrix so far.
            jobs[leg or job] = "success" if leg and leg not in failed_legs else entry["jobResult"]
    return Finished(run, jobs, "\n".join(lines))
