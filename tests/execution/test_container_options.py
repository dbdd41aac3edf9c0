"""A target's `container` options, against a real engine."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml
from support.docker_engine import DEVICE_GROUP, SOCKET_GROUP
from support.hosts import SimulatedHost
from support.project import Project, wait_until

from accelci import backends, containers
from accelci.config.container import RUNTIME_VARIABLES, ContainerOptions
from accelci.errors import InfrastructureError
from accelci.results import ARTIFACTS_FOLDER

USER = 61234


@pytest.fixture
def project():
    """One that belongs to a user other than root, as a runner's workspace does."""
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        project = Project(Path(home, "a project"))
        for path in (home, project.path):
            shutil.chown(path, USER, USER)
        yield project


@pytest.fixture
def start(project, docker_engine):
    def start(container, setup="", mounts=(), **suites):
        target = {"runs-on": "any", "devices": 1, "image": docker_engine.image, "container": container}
        target["mounts"] = [*docker_engine.mounts, *mounts]
        suites = {name: {"nproc": 1, **suite} for name, suite in suites.items()}
        config = yaml.safe_dump({"setup": setup, "targets": {"cpu": target}, "suites": suites})
        shutil.chown(project.write("accelci.yml", config), USER, USER)
        # The one capability lets the user read an interpreter that lies in root's home.
        become = [f"--reuid={USER}", f"--regid={USER}", f"--groups={SOCKET_GROUP}"]
        become += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        home = str(project.path.parent)
        return subprocess.Popen(
            ["setpriv", *become, sys.executable, "-m", "accelci", "run", "--target", "cpu", "--setup"],
            cwd=project.path,
            env=os.environ | docker_engine.env | {"HOME": home, "ACCELCI_LOCK_DIR": f"{home}/leases"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=docker_engine.enter,
        )

    yield start
    wait_until(lambda: not docker_engine.containers(), 30)


FACTS = """
{
    echo "ipc: $(readlink /proc/self/ns/ipc)"; echo "net: $(readlink /proc/self/ns/net)"
    echo "shm: $(df --output=size -m /dev/shm | tail -1)"; echo "files: $(ulimit -Sn) $(ulimit -Hn)"
    echo "groups: $(id -G)"; echo "devices: $(ls /dev/fabric 2>/dev/null | xargs)"
    grep -E '^(CapEff|Seccomp|NoNewPrivs):' /proc/self/status
} > "$ACCELCI_ARTIFACTS/facts"
"""


def facts(project, process):
    run = project.finish(process)
    assert run.code == 0, run
    lines = (project.out / ARTIFACTS_FOLDER / "s/nproc-1/facts").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def test_options_reach_the_tests_and_the_defaults_stay_tight(project, start, docker_engine):
    make = (
        f"mkdir -p /dev/fabric; cd /dev/fabric; rm -f *; mknod -m 660 port c 1 3; chgrp {DEVICE_GROUP} port"
    )
    subprocess.run(["sh", "-ec", make], preexec_fn=docker_engine.enter, check=True)
    hosts = {name: str(Path("/proc/self/ns", name).readlink()) for name in ("ipc", "net")}

    plain = facts(project, start({}, s={"run": FACTS}))
    assert (int(plain["CapEff"], 16), plain["groups"], plain["devices"]) == (1 << 1, str(USER), "")
    assert not hosts.items() & plain.items()

    options = {"shm-size": "300m", "cap-add": ["sys_nice", "IPC_LOCK"], "ulimits": {"nofile": "900:1000"}}
    options |= {"group-add": [4321], "devices": "/dev/fabric", "runtime": "runc", "network": "none"}
    chosen = facts(project, start(options, s={"run": f"echo > /dev/fabric/port; {FACTS}"}))
    assert (chosen["shm"], chosen["files"], chosen["devices"]) == ("300", "900 1000", "port")
    assert (int(chosen["CapEff"], 16), chosen["NoNewPrivs"]) == (1 << 1 | 1 << 14 | 1 << 23, "1")
    assert set(chosen["groups"].split()) == {str(USER), "4321", str(DEVICE_GROUP)}

    options = {"ipc": "host", "network": "host", "security-opt": "seccomp=unconfined"}
    shared = facts(project, start(options, s={"run": FACTS}))
    assert hosts.items() <= shared.items()
    assert f"Seccomp:\t{shared['Seccomp']}\n" in Path("/proc/self/status").read_text()


def test_a_link_to_an_accelerator_and_a_missing_device_are_refused(project, start):
    (project.path / "link").symlink_to("/dev/dri")
    linked = project.finish(start({}, mounts=["./link:/data"], s={"run": "true"}))
    assert (linked.code, "which is /dev/dri" in linked.output) == (2, True), linked
    missing = project.finish(start({"devices": "/dev/absent"}, s={"run": "true"}))
    assert (missing.code, "no device file at /dev/absent" in missing.output) == (3, True), missing


@pytest.mark.parametrize("added", ["/dev/nvidia0", "/dev/accel/accel3", "/dev/dri/renderD129"])
def test_an_accelerator_that_a_runtime_adds_is_noticed(added):
    cpu = backends.choose("cpu", {})
    containers.check_device_files(["/dev/null", "/dev/nvidiactl"], cpu, [], {})
    with pytest.raises(InfrastructureError, match=added):
        containers.check_device_files(["/dev/null", added], cpu, [], {})


def test_a_runtime_is_asked_for_the_leased_devices_whatever_the_image_asks_for(tmp_path):
    env = os.environ | SimulatedHost("cuda", 4, tmp_path / "host").env
    cuda = backends.choose("cuda", env)
    leased = cuda.discover(env)[2:]
    base = containers.device_options(cuda, leased, env)
    options = containers.with_options(base, ContainerOptions(runtime="nvidia"), cuda, leased)
    ids = ",".join(base["device_requests"][0]["DeviceIDs"])
    asked = {name: options["environment"][name] for name in RUNTIME_VARIABLES}
    assert asked == dict.fromkeys(RUNTIME_VARIABLES, "") | {"NVIDIA_VISIBLE_DEVICES": ids}
    containers.check_device_files(["/dev/nvidia2", "/dev/nvidia3"], cuda, leased, env)
    with pytest.raises(InfrastructureError, match="more devices than the job has leased"):
        containers.check_device_files(["/dev/nvidia1", "/dev/nvidia2", "/dev/nvidia3"], cuda, leased, env)


AS_ROOT = "test $(id -u) = 0; mkdir -m 700 made; touch made/file; chown 5:5 made/file; ln -s /etc made/link; "


def owners(project):
    return {(path.lstat().st_uid, path.lstat().st_gid) for path in project.path.rglob("*")}


def test_setup_as_root_leaves_the_tests_and_the_workspace_to_the_runners_user(project, start):
    data = project.path.with_name("data")
    data.mkdir()
    project.write("mounted/.keep", "")
    for path in project.path.rglob("*"):
        shutil.chown(path, USER, USER)
    check = f'test $(id -u)$(stat -c %u made/file)$(stat -c %u /etc) = {USER}{USER}0; test "$A$SUDO_UID" = 1'
    process = start(
        {"setup-as-root": True},
        AS_ROOT + "touch mounted/theirs /etc/installed; echo A=1 >> $GITHUB_ENV",
        mounts=[f"{data}:{project.path}/mounted"],
        s={"run": check},
        fails={"run": "true", "setup": "test $(id -u) = 0 && touch late; false"},
    )
    run = project.finish(process)
    assert run.outcomes == {"s": "passed", "(setup)": "failed"}, run
    assert ((project.path / "late").exists(), owners(project)) == (True, {(USER, USER)})
    assert (data / "theirs").stat().st_uid == 0, "a mount is not the workspace"


def test_a_mount_into_the_workspace_leaves_nothing_of_roots_there(project, start):
    (file := project.path.with_name("settings")).write_text("set")
    mounts = [f"kept:{project.path}/build/cache/pip", f"{file}:{project.path}/etc/settings:ro"]
    run = project.finish(
        start({}, mounts=mounts, s={"run": "grep set etc/settings; touch build/cache/pip/a"})
    )
    assert (run.code, owners(project)) == (0, {(USER, USER)}), run


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_file_stays_roots_when_the_job_is_stopped_during_setup(project, start, docker_engine, number):
    process = start({"setup-as-root": True}, AS_ROOT + "touch started; sleep 600", s={"run": "true"})
    wait_until((project.path / "started").exists)
    process.send_signal(number)
    project.finish(process)
    if number == signal.SIGKILL:
        wait_until(lambda: not docker_engine.containers())
    assert owners(project) == {(USER, USER)}
