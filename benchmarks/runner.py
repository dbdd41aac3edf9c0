"""Times each `accelci runner` command on a small host and on one ten times its size.

    sudo python benchmarks/runner.py [ROUNDS]

GitHub is a stand-in on loopback that takes 100 ms for every request, the devices are simulated, and the
Docker engine is the benchmark's own. Runs take turns, and every row is a median. Use a quiet machine.

A lower bound is a bare Python that makes only the requests and the call of the vendor's tool that the
command cannot do without. The peer of `serve` is a loop per slot that registers a runner and starts its
container, with no check, lease or clean-up.
"""

import json
import os
import resource
import shutil
import socketserver
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accelci.containers import parse_mounts

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.docker_engine import DockerEngine
from support.hosts import SimulatedHost
from support.runners.server import TOKEN, RunnerGitHub

API_DELAY = 0.1
JOBS_PER_SLOT = 3
# `accelci`, with the files of `install` below the working directory.
ACCELCI = """\
import pathlib, sys
if sys.argv[2] in ("install", "uninstall"):
    from accelci.runner import systemd
    systemd.ROOT = pathlib.Path.cwd()
from accelci.cli import main
main()
"""
BOUND = """\
import subprocess, sys
url, requests, tool = sys.argv[1], int(sys.argv[2]), sys.argv[3:]
if tool:
    subprocess.run(tool, check=True)
for _ in range(requests):
    from urllib.request import Request, urlopen
    urlopen(Request(url, headers=HEADERS)).read()
"""
PEER = """\
import json, sys, threading, docker, requests
url, slots, options = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
def serve(slot):
    client = docker.from_env()
    for job in range(JOBS + 1):
        body = {"name": f"peer-{slot}-{job}", "labels": ["peer"], "runner_group_id": 1}
        config = requests.post(url, json=body, headers=HEADERS).json()["encoded_jit_config"]
        variables = {"ACTIONS_RUNNER_INPUT_JITCONFIG": config, "NVIDIA_VISIBLE_DEVICES": str(slot)}
        gpu = docker.types.DeviceRequest(device_ids=[str(slot)], capabilities=[["gpu"]])
        container = client.containers.run(**options, environment=variables, device_requests=[gpu])
        container.wait(condition="removed")
for slot in range(slots):
    threading.Thread(target=serve, args=(slot,)).start()
"""
HEADERS = {"Authorization": f"Bearer {TOKEN}", "X-GitHub-Api-Version": "2022-11-28"}


class Size(NamedTuple):
    slots: int
    devices: int
    runners: int  # that other hosts have registered
    targets: int


SIZES = {"small": Size(1, 4, 100, 2), "ten times": Size(10, 40, 1000, 20)}


class Cost(NamedTuple):
    seconds: float
    requests: float
    cpu: float = 0  # of the command and its children; not known for `serve`


class DistantGitHub(RunnerGitHub):  # type: ignore[misc]
    def _api(self, *request: Any) -> Any:
        time.sleep(API_DELAY)
        return super()._api(*request)


class Bench:
    """A simulated host of one size, and the commands that are timed on it."""

    def __init__(self, directory: Path, size: Size, engine: DockerEngine, github: RunnerGitHub) -> None:
        self.directory, self.size, self.engine, self.github = directory, size, engine, github
        host = SimulatedHost("cuda", size.devices, directory / "host")
        (host.directory / "bin/systemctl").symlink_to(shutil.which("true") or "/bin/true")
        (directory / "run/systemd/system").mkdir(parents=True)
        (directory / "token").write_text(TOKEN)
        targets = {
            f"t{n}": {"backend": "cuda", "runs-on": f"t{n}", "devices": 4} for n in range(size.targets)
        }
        config = {"targets": targets, "suites": {"all": {"pytest": "tests"}}}
        (directory / "accelci.yml").write_text(json.dumps(config))
        other = {"status": "online", "busy": False, "labels": [{"name": "other"}]}
        github.runners["repo"] = [other | {"id": -n, "name": f"other-{n}"} for n in range(size.runners)]
        self.env = os.environ | host.env | engine.env | {"ACCELCI_LOCK_DIR": str(directory / "leases")}
        self.url, self.api = f"{github.url}/octo/lib", f"{github.url}/api/v3/repos/octo/lib"
        self.mounts = [*engine.mounts, f"{directory}/shared:{directory}/shared"]
        tool = f"{host.directory}/bin/nvidia-smi:/usr/local/bin/nvidia-smi"
        self.options = [self.url, "--token-file=token", "--state-dir=state", f"--slots={size.slots}"]
        self.options += [f"--image={engine.image}", *(f"--mount={m}" for m in (*self.mounts, tool))]

    def start(self, script: str, *arguments: object) -> "subprocess.Popen[bytes]":
        script = f"HEADERS, JOBS = {HEADERS}, {JOBS_PER_SLOT}\n{script}"
        return subprocess.Popen(
            [sys.executable, "-c", script, *map(str, arguments)],
            cwd=self.directory,
            env=self.env,
            stdout=subprocess.DEVNULL,
            preexec_fn=self.engine.enter,
        )

    def cost(self, script: str, *arguments: object) -> Cost:
        before = self._counters()
        assert self.start(script, *arguments).wait() == 0, arguments
        return Cost(*(now - then for now, then in zip(self._counters(), before, strict=True)))

    def command(self, arguments: Sequence[str], requests: int = 0, tool: bool = False) -> tuple[Cost, Cost]:
        """Return the cost of a command, and of its lower bound."""
        listing = ["nvidia-smi", "-L"] if tool else []
        return self.cost(ACCELCI, "runner", *arguments), self.cost(BOUND, self.api, requests, *listing)

    def serve(self, start: Callable[[], "subprocess.Popen[bytes]"]) -> tuple[Cost, Cost, Any]:
        """Return the cost until all slots listen, the cost of the gap after a job, and the process."""
        github, slots = self.github, self.size.slots
        began, asked = time.monotonic(), len(github.requests)
        process = start()
        self._until(process, lambda: len(github.online) == slots)
        listening = Cost(time.monotonic() - began, len(github.requests) - asked)
        gaps, asked = [], len(github.requests)
        for _ in range(JOBS_PER_SLOT):
            before, job = set(github.online), github.submit("true")
            self._until(process, lambda: job.code is not None)  # noqa: B023
            began = time.monotonic()
            self._until(process, lambda: len(set(github.online)) == slots and set(github.online) != before)  # noqa: B023
            gaps.append(time.monotonic() - began)
        return listening, Cost(statistics.median(gaps), (len(github.requests) - asked) / len(gaps)), process

    def peer(self) -> "subprocess.Popen[bytes]":
        [program] = (self.directory / "state/runner-programs").iterdir()
        options = {
            "image": self.engine.image,
            "command": ["sh", "-c", "cp -R /program /tmp/runner && exec /tmp/runner/run.sh"],
            "mounts": parse_mounts([*self.mounts, f"{program}:/program:ro"]),
            "auto_remove": True,
            "detach": True,
        }
        url = f"{self.api}/actions/runners/generate-jitconfig"
        return self.start(PEER, url, self.size.slots, json.dumps(options))

    def round(self) -> Iterator[tuple[str, tuple[Cost, Cost]]]:
        """Yield each row's name, with our cost and the peer's."""
        yield "labels", self.command(["labels", f"--slots={self.size.slots}"], tool=True)
        yield "check", self.command(["check", self.url, "--token-file=token"], requests=3)
        yield "arc", self.command(["arc", self.url, "--image=vendor/torch:1"])
        yield "install", self.command(["install", *self.options], requests=4, tool=True)
        *ours, service = self.serve(lambda: self.start(ACCELCI, "runner", "serve", *self.options))
        yield "status", self.command(["status", "--state-dir=state"])
        service.terminate()
        assert service.wait() == 0
        *theirs, peer = self.serve(self.peer)
        peer.kill()
        peer.wait()
        for container in self.engine.containers():
            container.remove(force=True)
        del self.github.runners["repo"][self.size.runners :]
        yield "serve: until all slots listen", (ours[0], theirs[0])
        yield "serve: from a job's end to the next runner", (ours[1], theirs[1])
        yield "uninstall", self.command(["uninstall"], requests=-(-self.size.runners // 100))

    def _counters(self) -> Cost:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Cost(time.monotonic(), len(self.github.requests), used.ru_utime + used.ru_stime)

    def _until(self, process: "subprocess.Popen[bytes]", condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 300
        while not condition():
            assert process.poll() is None and time.monotonic() < deadline, "the runners did not come"
            time.sleep(0.005)


def describe(costs: Sequence[Cost]) -> tuple[float, str]:
    seconds, requests, cpu = map(statistics.median, zip(*costs, strict=True))
    return seconds, f"{seconds:.2f} s, {requests:.3g} requests" + (f", {cpu:.2f} s of CPU" if cpu else "")


def rows(engine: DockerEngine, size: Size, rounds: int) -> Iterator[tuple[str, str]]:
    # Not under TMPDIR: the stand-in's socket needs a short path.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (Path(name) / "shared").mkdir()
        with DistantGitHub(Path(name, "shared/broker")) as github:
            bench, found = Bench(Path(name), size, engine, github), defaultdict(list)
            for _ in range(rounds):
                for row, costs in bench.round():
                    found[row].append(costs)
    for row, pairs in found.items():
        (ours, our_text), (theirs, their_text) = map(describe, zip(*pairs, strict=True))
        yield row, f"{our_text} | {their_text} | {ours / theirs:.1f}x"


def main() -> None:
    socketserver.TCPServer.request_queue_size = 128  # all slots connect at once
    engine = DockerEngine(shutil.which("dockerd") or "/usr/sbin/dockerd", on_disk=True)
    try:
        engine.wait_and_import()
        print("| Command | Size | accelci | Peer or lower bound | Ratio |\n|---|---|---|---|---|")
        for label, size in SIZES.items():
            for row, figures in rows(engine, size, int(sys.argv[1]) if sys.argv[1:] else 5):
                print(f"| {row} | {label} | {figures} |", flush=True)
    finally:
        engine.stop()


if __name__ == "__main__":
    main()
