"""The service while GitHub, a registry, the engine or the vendor's tool keeps it waiting."""

import contextlib
import json
import re
import select
import signal
import socket
import socketserver
import sys
import threading
import time

import pytest
from support.docker_registry import registry
from support.project import wait_until
from support.runners.server import TOKEN

from accelci.github.client import Client
from accelci.github.runners import read_fleet

# `accelci`, with a standby after every wait, so that no test sleeps through the usual delay.
EAGER = "from accelci import cli; import accelci.runner.service as s; s._STANDBY_AFTER_SECONDS=0; cli.main()"


@pytest.fixture
def host(mlu_host):
    return mlu_host(2)


@pytest.fixture
def stall(lender, monkeypatch):
    """stall(pattern) withholds the answer to the next such request, after it has taken effect.

    It returns an event that is set once that request has arrived.
    """
    github, ending, stalls = lender.github, threading.Event(), []
    answer = github._answer

    def slow(method, path, *rest):
        reply = answer(method, path, *rest)
        with github._lock:
            found = next((s for s in stalls if re.search(s[0], f"{method} {path}")), None)
            stalls[:] = [other for other in stalls if other is not found]
        if found:
            found[1].set()
            ending.wait()
        return reply

    def add(pattern):
        stalls.append((pattern, arrived := threading.Event()))
        return arrived

    monkeypatch.setattr(github, "_answer", slow)
    yield add
    ending.set()


@pytest.fixture
def slow_engine(host, docker_engine):
    """A proxy for the engine that holds back the first runner's container. Gives (arrived, resume)."""
    arrived, resume, first = threading.Event(), threading.Event(), threading.Lock()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as engine, contextlib.suppress(ConnectionError):
                engine.connect(str(docker_engine.socket))
                peers = {self.request: engine, engine: self.request}
                while data := (source := select.select(peers, [], [])[0][0]).recv(2**16):
                    if b"/containers/create?name=accelci-" in data and first.acquire(blocking=False):
                        arrived.set()
                        resume.wait()
                    peers[source].sendall(data)

    with socketserver.ThreadingUnixStreamServer(str(host.directory / "slow.sock"), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        host.env["DOCKER_HOST"] = f"unix://{proxy.server_address}"
        yield arrived, resume
        resume.set()
        proxy.shutdown()


@pytest.fixture
def remote_image(host, docker_engine):
    """The service's image, named for a registry that never answers. The host has it at first."""
    with registry(silent=True) as address:
        docker_engine.client.api.tag(docker_engine.image, f"{address}/whole", "1")
        host.options += ["--image", f"{address}/whole:1"]
        yield lambda: docker_engine.client.images.remove(f"{address}/whole:1", force=True)


def stop_and_find_nothing_left(host, docker_engine, number=signal.SIGTERM):
    host.service.send_signal(number)
    assert host.service.wait(50) == 0  # a stalled request would time out after 60 s
    assert (host.github.listed, docker_engine.containers(), host.held()) == ([], [], [])


def looks_offline(host):
    client = Client(f"{host.github.url}/api/v3", "octo/lib", TOKEN)
    return read_fleet(client, in_organisation=False).offline(["self-hosted", "mlu-2", "mlu370-s4"])


def serve_eagerly(host):
    host.launch([sys.executable, "-c", EAGER, "runner", "serve", host.url, *host.options])


def test_other_slots_serve_while_a_registration_stalls(host, docker_engine, stall):
    arrived = stall("POST .*jitconfig")
    host.serve("--slots", "2")
    host.wait(arrived.is_set)
    host.run_job("true")
    host.run_job("true")
    assert "did not answer" not in host.log
    stop_and_find_nothing_left(host, docker_engine)


def test_jobs_go_on_while_removals_listings_and_audits_stall(host, docker_engine, stall):
    host.serve("--check-seconds", "0.05")
    host.wait(host.online)
    arrivals = [stall("GET .*/runners$")]
    host.wait(arrivals[0].is_set)
    arrivals += [stall("GET .*/downloads"), stall("DELETE ")]
    host.run_job("true")
    host.wait(lambda: all(arrived.is_set() for arrived in arrivals))
    host.run_job("true")
    assert "did not answer" not in host.log
    stop_and_find_nothing_left(host, docker_engine, signal.SIGINT)


def test_a_stop_asks_again_when_a_withdrawal_has_stalled(host, docker_engine, stall):
    host.serve()
    host.wait(host.online)
    arrived = stall("DELETE ")
    host.host.set_health(1, "sick")
    host.wait(arrived.is_set)
    stop_and_find_nothing_left(host, docker_engine)


def test_a_second_signal_ends_a_stop_that_github_does_not_answer(host, docker_engine, stall):
    host.serve()
    host.wait(host.online)
    arrived = stall("DELETE ")
    host.service.terminate()
    host.wait(arrived.is_set)
    stop_and_find_nothing_left(host, docker_engine)


def test_a_stalled_pull_is_made_once_and_holds_no_device(host, docker_engine, remote_image):
    host.serve("--slots", "2")
    host.wait(lambda: len(host.online()) == 2)
    remote_image()
    host.run_job("true")
    host.wait(lambda: "pulling" in host.log)
    host.run_job("true")
    host.wait(lambda: host.log.count("finished a job") == 2)
    assert (docker_engine.containers(), host.held()) == ([], [])
    assert host.log.count("pulling") == 1
    stop_and_find_nothing_left(host, docker_engine)


def test_a_host_that_pulls_its_first_image_counts_as_online_and_can_stop(host, docker_engine, remote_image):
    remote_image()
    serve_eagerly(host)
    host.wait(lambda: "pulling" in host.log and not looks_offline(host))
    stop_and_find_nothing_left(host, docker_engine)
    assert looks_offline(host)


def test_a_slot_that_waits_for_a_lease_counts_as_online_unless_its_devices_are_sick(host, docker_engine):
    gate = host.directory / "gate"
    holder = host.start("exec", "-n", "2", "--", "sh", "-c", f"until [ -e {gate} ]; do sleep 0.05; done")
    wait_until(host.held)
    serve_eagerly(host)
    host.wait(lambda: "waiting for devices" in host.log and not looks_offline(host))

    host.host.set_health(1, "sick")
    host.wait(lambda: looks_offline(host))
    host.host.set_health(1, "ok")
    gate.touch()
    assert holder.wait(60) == 0
    host.wait(lambda: [runner["status"] for runner in host.github.listed] == ["online"])
    stop_and_find_nothing_left(host, docker_engine)


def test_jobs_are_cleaned_up_while_the_vendors_tool_hangs(host, docker_engine):
    host.env["ACCELCI_TOOL_TIMEOUT"] = "600"
    host.serve("--slots", "2")
    host.wait(lambda: len(host.online()) == 2)
    host.host.break_tool("hang")
    host.run_job("true")
    host.run_job("true")
    host.wait(lambda: host.log.count("finished a job") == 2 and not docker_engine.containers())
    host.service.terminate()
    assert host.service.wait(50) == 0


def test_other_slots_serve_while_the_engine_stalls_on_one_container(host, docker_engine, slow_engine):
    arrived, resume = slow_engine
    host.serve("--slots", "2")
    host.wait(arrived.is_set)
    host.run_job("true")
    host.run_job("true")
    host.service.terminate()
    host.wait(lambda: json.loads((host.state / "status.json").read_text())["draining"])
    resume.set()
    assert host.service.wait(50) == 0
    assert (host.github.listed, docker_engine.containers(), host.held()) == ([], [], [])


def test_no_slot_asks_github_during_a_rate_limit(host, docker_engine):
    github = host.github
    host.serve("--slots", "2", "--check-seconds", "600")
    host.wait(lambda: len(host.online()) == 2)
    reset = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(time.time()) + 3000}
    github.fail("DELETE ", 403, headers=reset, message="API rate limit exceeded")
    host.run_job("true")
    host.wait(lambda: "API rate limit exceeded" in host.log)
    # The slot may have asked for its next runner before the refusal arrived.
    host.wait(lambda: re.search(r"slot \d: .*GitHub's rate limit", host.log) or len(host.online()) == 2)
    before = len(github.requests)
    while host.online():
        host.run_job("true")
        host.wait(lambda: host.log.count("finished a job") == len(github.done))
    host.wait(lambda: host.log.count("not offered: GitHub's rate limit") >= 2)
    assert (docker_engine.containers(), host.held()) == ([], [])
    host.service.terminate()
    assert host.service.wait(50) == 0
    assert github.requests[before:] == []
