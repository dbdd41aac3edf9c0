"""The service as a process, with a real engine, the loopback GitHub and a stand-in runner."""

import json
import os
import shutil
import time
from itertools import pairwise
from pathlib import Path

import pytest
from support.project import wait_until
from support.runners.server import TOKEN

import accelci

HALVES = [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.fixture
def host(mlu_host):
    """Eight MLUs, whose jobs run in containers."""
    return mlu_host(8)


def gated(lender):
    """A job that has started, and the file that lets it end."""
    gate = lender.directory / "shared" / f"gate-{len(lender.github.done)}"
    job = lender.github.submit(f"until [ -e {gate} ]; do sleep 0.05; done")
    lender.wait(lambda: job.runner)
    return job, gate


def test_fifty_jobs_on_two_slots_survive_every_kind_of_trouble(host, docker_engine):
    github = host.github

    def run(count):
        jobs = [github.submit("sleep 0.05") for _ in range(count)]
        host.wait(lambda: all(job.code == 0 for job in jobs))
        return jobs

    host.serve("--slots", "2")
    host.wait(lambda: host.online() == HALVES)
    assert sorted({tuple(job.devices) for job in run(8)}) == list(map(tuple, HALVES))

    github.fail("POST .*jitconfig", 502, after=True)  # registered, but the service never hears of it
    github.fail("POST .*jitconfig", 429, headers={"retry-after": "1"})
    github.fail("POST .*jitconfig", 500)
    github.fail("DELETE ", 502, times=2)
    github.fail("GET .*/runners$", 503)
    run(8)

    github.refusals = 1
    once = host.directory / "shared" / "crashed"
    crashing = github.submit(f"[ -e {once} ] || {{ touch {once}; kill -9 $PPID; }}")
    run(6)
    host.wait(lambda: crashing.code == 0 and host.online() == HALVES)

    host.host.set_health(5, "sick")
    host.wait(lambda: len(host.online()) == 1)
    assert all(5 not in job.devices for job in run(6))
    host.wait(lambda: any("device 5 (MLU370-S4) is unhealthy" in slot["state"] for slot in host.slots()))
    host.host.set_health(5, "ok")
    host.wait(lambda: len(host.online()) == 2)
    run(4)

    interrupted, gate = gated(host)
    doomed = interrupted.runner
    host.service.kill()
    host.serve("--slots", "2")
    host.wait(lambda: interrupted.runner is not doomed)
    gate.touch()
    run(8)
    host.stop()
    host.serve("--slots", "2")
    run(8)
    host.stop()

    assert len(github.done) == len({job.runner["name"] for job in github.done}) == 50
    assert all(len(job.devices) == 4 for job in github.done)
    assert not any(fault.times for fault in github._faults)
    assert (docker_engine.containers(), host.held()) == ([], [])


def test_a_job_gets_a_clean_container_with_its_devices_and_no_credential(host, docker_engine):
    host.env["GITHUB_TOKEN"] = TOKEN
    host.serve("--slots", "2", "--label", "Lab-3", "--mount", "wheels:/cache")
    host.wait(lambda: host.online() == HALVES)
    assert host.held() == [str(n) for n in range(8)]
    for container in docker_engine.containers():
        assert not container.attrs["HostConfig"]["Privileged"]
        assert TOKEN not in json.dumps(container.attrs) and "JITCONFIG=e" not in json.dumps(container.attrs)

    absent = [host.token, docker_engine.socket, "/var/run/docker.sock", host.state, "/leftover"]
    look = " && ".join(f"[ ! -e {path} ]" for path in absent)
    job = host.run_job(f"{look} && touch /leftover /cache/wheel && ls /dev && env")
    assert [word for word in job.output.split() if "cambricon_dev" in word] == [
        f"cambricon_dev{n}" for n in job.devices
    ]
    assert {"FROM_ENTRYPOINT=yes", "MLU_VISIBLE_DEVICES=0,1,2,3"} <= set(job.output.split())
    assert TOKEN not in job.output
    labels = [label["name"] for label in job.runner["labels"]]
    assert labels[:2] + labels[3:] == ["self-hosted", "linux", "mlu", "mlu370-s4", "mlu-4", "lab-3"]
    host.run_job(f"{look} && ls /cache/wheel && ! touch /opt/accelci-runner/run.sh")
    assert host.run_job("stat -c %a /cache").output == "777\n"  # the image's user need not be root
    host.stop()


def test_accelci_in_a_slot_uses_only_its_devices_and_its_image(lender, docker_engine):
    lender.simulate("npu", 8)
    lender.use(docker_engine)
    lender.env["ASCEND_RT_VISIBLE_DEVICES"] = "4,5,6,7"
    source = Path(accelci.__file__).parent
    lender.serve("--slots", "2", "--mount", f"{source}:/tool/accelci:ro", "--env", "PYTHONPATH=/tool")
    lender.wait(lambda: lender.online() == [[4, 5], [6, 7]])

    job = lender.run_job("python -m accelci devices --json")
    assert [(d["id"], d["key"]) for d in json.loads(job.output)] == [
        (str(n), f"npu-{card}-0") for n, card in enumerate(job.devices)
    ]
    job = lender.run_job(
        "python -m accelci exec -n 2 -- printenv ACCELCI_DEVICES;python -m accelci exec -n 3 -- true; echo $?"
    )
    assert job.output.startswith("0,1\n") and job.output.endswith("\n3\n")
    script = (
        "import os, sys; from accelci.containers import runs_in_place as f; print(f(sys.argv[1], os.environ))"
    )
    assert lender.run_job(f"python -c '{script}' {docker_engine.image}").output == "True\n"
    lender.stop()


def test_sigterm_lets_the_running_job_end_and_takes_no_other(host):
    host.serve("--slots", "2")
    host.wait(lambda: len(host.online()) == 2)
    job, gate = gated(host)
    host.service.terminate()
    host.wait(lambda: host.online() == [job.devices])
    assert "draining" in host.accelci("runner", "status", "--state-dir", host.state)[1]
    late = host.github.submit("true")
    gate.touch()
    assert host.service.wait(60) == 0
    assert (job.code, late.runner, host.github.listed) == (0, None, [])
    assert host.accelci("runner", "status", "--state-dir", host.state)[0] == 3


def test_a_second_signal_cancels_the_job(host):
    host.serve()
    job, _ = gated(host)
    host.service.terminate()
    host.wait(lambda: "finishing its job" in host.log)
    host.service.terminate()
    assert host.service.wait(60) == 0
    assert job.code is None


def test_after_sigkill_the_lease_lasts_until_the_job_is_gone(host, docker_engine):
    host.serve()
    gated(host)
    [container] = docker_engine.containers()
    container.pause()  # a job that is slow to die
    host.service.kill()
    host.service.wait()
    assert len(host.held()) == 8
    container.unpause()
    wait_until(lambda: not docker_engine.containers() and not host.held())


def test_only_its_own_stale_registrations_are_removed(host):
    host.serve()
    host.wait(host.online)
    [ours] = [runner for runner in host.github.registrations if runner["status"] == "online"]
    name, slot, _identity, mark = ours["name"].rsplit("-", 3)
    namesake = ours | {"id": 1, "name": f"{name}-{slot}-0badcafe-{mark}", "status": "offline"}
    host.github.runners["repo"].append(namesake)
    assert "Another runner service is using" in host.accelci("runner", "serve", host.url, *host.options)[1]
    host.service.kill()
    host.serve()
    host.wait(lambda: ours not in host.github.registrations)
    assert namesake in host.github.registrations


def test_quick_exits_back_off_and_an_outdated_runner_is_replaced(host):
    github = host.github
    github.refusals = 2
    host.serve()
    host.wait(host.online)
    first, second = (b - a for a, b in pairwise(github.registered_at))
    assert first >= 1 and second >= 2
    assert "its runner ended early: Failed to create a session. | run.sh exited with 0\n" in host.log

    github.release("2.339.0")
    github.oldest_version = "2.339.0"
    host.run_job("true")
    assert host.run_job("true").version == "2.339.0"
    host.stop()


def test_a_short_job_is_no_quick_exit_while_github_still_lists_its_runner(host):
    host.github.drops_finished = False
    host.serve()
    host.run_job("true")
    host.wait(lambda: "finished a job" in host.log or "trying again" in host.log)
    assert "trying again" not in host.log


def test_an_idle_runner_follows_new_releases_and_the_fork_policy(host):
    github = host.github
    host.serve("--check-seconds", "0.05")
    host.wait(host.online)
    github.release("2.339.0")
    host.wait(lambda: "withdrawn: a newer version of GitHub's runner" in host.log)
    host.wait(lambda: [path.name[-7:] for path in (host.state / "runner-programs").iterdir()] == ["2-339-0"])

    github.approval = "first_time_contributors"
    host.wait(lambda: "not offered: octo/lib is public" in host.log)
    assert github.registrations == []
    github.approval = "all_external_contributors"
    assert host.run_job("true").version == "2.339.0"
    host.stop()


def test_slots_share_the_hosts_leases_and_survive_a_broken_tool(host):
    host.serve("--slots", "2")
    host.wait(lambda: len(host.online()) == 2)
    locks = list((host.directory / "leases").glob("mlu-*.lock"))
    for lock in locks:
        os.utime(lock, (0, 0))
    host.wait(
        lambda: [lock.stat().st_mtime > 0 for lock in locks] == [True] * 8
    )  # or /tmp's cleaner takes them

    probe = "until grep -q 'waiting for devices held by pid' log; do sleep 0.02; done"
    before = len(host.github.registered_at)
    assert host.accelci("exec", "-n", "8", "--", "sh", "-c", probe)[0] == 0
    assert "withdrawn: others are waiting" in host.log
    host.wait(lambda: len(host.online()) == 2)
    assert len(host.github.registered_at) >= before + 2

    host.host.break_tool("exit")
    host.wait(lambda: not host.github.registrations)
    host.host.break_tool(None)
    host.run_job("true")
    host.stop()


def test_a_host_user_gets_a_clean_folder_and_leaves_no_process(lender):
    if os.geteuid() or not shutil.which("python3", path=os.defpath):
        pytest.skip("needs root, and a Python that every user can run")
    lender.simulate("cuda", 4)
    lender.env |= {"CUDA_VISIBLE_DEVICES": "2,3", "GITHUB_TOKEN": TOKEN}
    lender.token.chmod(0o644)
    assert "could read" in lender.refusal("--user", "nobody")[1]
    lender.token.chmod(0o600)
    lender.directory.chmod(0o711)  # GitHub's runner lists every folder above its own
    assert "list and enter" in lender.refusal("--user", "nobody")[1]
    lender.directory.chmod(0o755)
    lender.url = f"{lender.github.url}/octo"
    lender.serve("--user", "nobody", "--env", f"PATH={os.defpath}", "--slots", "2")
    lender.wait(lambda: lender.online() == [[2], [3]])

    beat = lender.directory / "shared" / "beat"
    daemon = f"setsid sh -c 'while :; do touch {beat}; sleep 0.02; done' >/dev/null 2>&1 &"
    job = lender.run_job(f"{daemon} until [ -e {beat} ]; do :; done; ! cat {lender.token} && id -un && env")
    variables = dict(line.split("=", 1) for line in job.output.splitlines() if "=" in line)
    assert "nobody" in job.output.splitlines() and TOKEN not in job.output
    assert variables["ACCELCI_LEASE"].startswith("1 cuda-")
    lender.wait(lambda: not Path(variables["HOME"]).exists())
    beat.unlink()
    time.sleep(0.2)
    assert not beat.exists()
    lender.stop()


def test_a_cpu_slot_hides_the_hosts_accelerators(host):
    host.serve("--backend", "cpu")
    job = host.run_job("printenv ACCELCI_BACKEND")
    assert (job.output, job.devices, job.runner["labels"][-1]) == ("cpu\n", [], {"name": "cpu-4"})
    host.stop()
