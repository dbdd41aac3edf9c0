"""`image:` on a target, against a real engine."""

import io
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import psutil
import pytest
import yaml
from support.docker_engine import DEVICE_GROUP, SOCKET_GROUP
from support.docker_registry import registry
from support.project import Project, wait_until

from accelci.execution.gangs import container_guard

STUCK = "touch started; sleep 600"


@pytest.fixture
def tmp_path(tmp_path):
    folder = tmp_path / "with, a space"
    folder.mkdir()
    return folder


@pytest.fixture
def contained(project, docker_engine):
    """Starts `accelci run` for a target that has the engine's image."""
    project.env |= docker_engine.env

    def start(devices, *args, host=None, top=None, target=None, env=None, **suites):
        mounts = docker_engine.mounts + (host.mounts if host else [])
        settings = {"runs-on": "any", "devices": devices, "image": docker_engine.image, "mounts": mounts}
        settings |= {"env": {"PYTHONPATH": host.env["PYTHONPATH"]}} if host else {}
        config = {"targets": {project.backend: settings | (target or {})}, "suites": suites, **(top or {})}
        project.write("accelci.yml", yaml.safe_dump(config))
        return project.start(
            "run", "--target", project.backend, *args, env=env, preexec_fn=docker_engine.enter
        )

    yield start
    wait_until(lambda: not docker_engine.containers(), 15)


def test_suites_pass_and_hangs_are_explained_in_a_container_without_accelci(
    project, contained, docker_engine
):
    project.tests(
        """
        import shutil

        @pytest.mark.nproc(2)
        def test_sum(device):
            total = torch.ones(1, device=device)
            dist.all_reduce(total)
            assert total.item() == 2

        def test_surroundings():
            assert sys.prefix == "/opt/venv"
            assert {os.environ[f"FROM_{source}"] for source in ("ENTRYPOINT", "IMAGE", "SETUP")} == {"yes"}
            assert (os.environ["NAMED"], os.environ["GITHUB_SHA"]) == ("given", "abc")
            assert not any("hunter2" in path.read_text() for path in Path("/proc").glob("[0-9]*/environ"))
            assert "hunter2" not in str(os.environ)
            assert shutil.disk_usage("/dev/shm").total > 2**30
            code = "import os; print('libtorch' in open('/proc/self/maps').read(), os.getpid()); import torch"
            child = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)
            assert child.communicate()[0].split() == ["True", str(child.pid)], "it starts warm"
        """
    )
    project.script("dist.init_process_group('gloo')\nif rank: dist.barrier()\ntime.sleep(600)")
    process = contained(
        2,
        "--setup",
        top={"setup": "echo once >> /setups; cp /setups .; export FROM_SETUP=yes", "secrets": ["NAMED"]},
        env={
            "NAMED": "given",
            "GITHUB_TOKEN": "hunter2",
            "GITHUB_PAT": "hunter2",
            "UNNAMED": "hunter2",
            "GITHUB_SHA": "abc",
        },
        tests={"pytest": "", "nproc": 1},
        hangs={"script": "script.py", "nproc": 2, "timeout": project.idle(1.5)},
    )
    run = project.finish(process)
    assert run.outcomes == {"test_sum": "passed", "test_surroundings": "passed", "hangs": "timed-out"}, run
    assert "rank 1 waits in barrier at script.py" in run.case("hangs").failures[0].message
    assert (project.path / "setups").read_text() == "once\n"
    assert docker_engine.containers() == []


@pytest.mark.parametrize(
    ("backend", "variable"),
    [
        ("cuda", "CUDA_VISIBLE_DEVICES"),
        ("rocm", "HIP_VISIBLE_DEVICES"),
        ("xpu", "ZE_AFFINITY_MASK"),
        ("npu", "ASCEND_RT_VISIBLE_DEVICES"),
        ("mlu", "MLU_VISIBLE_DEVICES"),
    ],
)
def test_masks_follow_the_renumbering_of_a_lease_that_does_not_start_at_0(
    project, contained, backend, variable
):
    host = project.simulate(backend, 8)
    project.script(
        """
        import simulated_runtime
        assert ",".join(map(str, simulated_runtime.visible())) == os.environ["ACCELCI_DEVICES"]
        """
    )
    run = project.finish(
        contained(2, host=host, env={variable: "4,5"}, sees={"script": "script.py", "nproc": [1, 2]})
    )
    assert run.code == 0, run
    assert {case.attempts[0].devices for case in run.result.cases} == {("4",), ("4", "5")}


def test_an_emulated_target_keeps_its_own_pythonpath_in_a_container(project, contained):
    project.backend = "npu"
    project.write("lib/helper.py", "")
    project.script("import helper\nassert torch.npu.device_count() == 1")
    target = {"emulate": True, "env": {"PYTHONPATH": "lib"}}
    run = project.finish(contained(2, target=target, split={"script": "script.py", "nproc": 2, "nodes": 2}))
    assert (run.code, run.result.emulated) == (0, True), run


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_container_and_its_lease_end_together_however_accelci_ends(
    project, contained, docker_engine, number
):
    stubborn = "trap 'touch asked' TERM; touch started; while true; do sleep 0.1 || true; done"
    process = contained(2, stuck={"run": stubborn, "nproc": 1})
    wait_until((project.path / "started").exists)
    assert project.accelci("exec", "-n", os.cpu_count(), "--lease-timeout", 0, "true").code == 3
    process.send_signal(number)
    project.finish(process)
    assert project.accelci("exec", "-n", os.cpu_count(), "--lease-timeout", 30, "true").code == 0
    assert docker_engine.containers() == []
    assert (project.path / "asked").exists()


def image_with(engine, name, *changes):
    base = engine.client.containers.create(engine.image, ["true"])
    base.commit(name, "test", changes=list(changes))
    base.remove()
    return {"image": f"{name}:test"}


def nothing_is_left(project, engine):
    wait_until(lambda: not project.survivors())
    assert engine.containers() == []
    assert project.accelci("exec", "-n", os.cpu_count(), "--lease-timeout", 0, "true").code == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("stage", ["pull", "start", "entrypoint", "setup"])
def test_nothing_is_left_at_whatever_stage_accelci_ends(project, contained, docker_engine, stage, number):
    def is_reached():
        if stage == "pull":
            return "pulling" in process.stdout.readline()
        return docker_engine.containers() if stage == "start" else (project.path / "started").exists()

    with registry(silent=True) as address:
        target = {"image": f"{address}/whole:1"} if stage == "pull" else {}
        if stage == "entrypoint":
            script = f"touch '{project.path}/started'; sleep 600"
            target = image_with(docker_engine, "slow", f'ENTRYPOINT ["sh", "-c", "{script}"]')
        process = contained(
            2, "--setup", top={"setup": STUCK}, target=target, any={"run": "true", "nproc": 1}
        )
        wait_until(is_reached)
        process.send_signal(number)
        run = project.finish(process)
    assert run.code in (-number, 128 + number) and "Traceback" not in run.output, run
    nothing_is_left(project, docker_engine)


def test_a_container_that_the_engine_creates_after_accelci_has_died_is_removed(docker_engine):
    lease, held = os.pipe()
    command = [sys.executable, "-m", container_guard.__name__, "accelci-late", str(held)]
    env = os.environ | docker_engine.env
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[held], env=env) as process:
        os.close(held)
        process.stdin.write(container_guard.REQUESTED)
        process.stdin.close()
        assert os.read(lease, 1) == b""  # the devices are free meanwhile
        time.sleep(0.3)
        docker_engine.client.containers.create(docker_engine.image, ["true"], name="accelci-late")
    os.close(lease)
    assert (process.returncode, docker_engine.containers()) == (0, [])


def test_the_container_goes_even_if_its_guard_is_killed_too(project, contained, docker_engine):
    process = contained(1, stuck={"run": STUCK, "nproc": 1})
    wait_until((project.path / "started").exists)
    for child in psutil.Process(process.pid).children():
        child.kill()
    process.kill()
    project.finish(process)
    wait_until(lambda: not docker_engine.containers())


@pytest.mark.parametrize(("stage", "number"), [("setup", "KILL"), ("tests", "KILL"), ("tests", "TERM")])
def test_a_container_that_dies_is_the_hosts_fault_and_fails_no_test(
    project, contained, docker_engine, stage, number
):
    top = {"setup": STUCK if stage == "setup" else "true"}
    process = contained(1, "--setup", top=top, stuck={"run": STUCK, "nproc": 1})
    wait_until((project.path / "started").exists)
    [container] = docker_engine.containers()
    container.kill(number)
    run = project.finish(process)
    assert (run.code, "container has ended" in run.output, "Traceback" in run.output) == (3, True, False), run
    assert set(run.outcomes.values()) <= {"cancelled"}
    nothing_is_left(project, docker_engine)


def test_a_mount_cannot_hand_tests_the_engine(project, contained, docker_engine):
    target = {"mounts": [f"{docker_engine.directory}:/engine:ro"]}
    run = project.finish(contained(1, target=target, any={"run": "true", "nproc": 1}))
    assert (run.code, "the engine's socket" in run.output) == (2, True), run


def test_a_mount_that_is_missing_is_named_and_holds_nothing_up(project, contained, docker_engine):
    run = project.finish(contained(1, target={"mounts": ["./absent:/data"]}, any={"run": "true", "nproc": 1}))
    assert (run.code, "absent" in run.output) == (3, True), run
    nothing_is_left(project, docker_engine)


def test_what_python_says_as_it_fails_to_start_is_shown(project, contained, docker_engine):
    project.write("bin/python3", "#!/bin/sh\necho too old >&2; exit 1").chmod(0o755)
    target = image_with(docker_engine, "old", f'ENV PATH="{project.path}/bin:/usr/bin"')
    run = project.finish(contained(1, target=target, any={"run": "true", "nproc": 1}))
    assert (run.code, "Python did not start in old:test: too old" in run.output) == (3, True), run


def test_an_entrypoint_that_ignores_its_command_is_bypassed(project, contained, docker_engine):
    target = image_with(docker_engine, "deaf", 'ENTRYPOINT ["/usr/bin/true"]')
    run = project.finish(contained(1, target=target, any={"run": "true", "nproc": 1}))
    assert run.code == 0, run


def test_an_image_without_python_and_a_missing_engine_are_the_hosts_fault(project, contained, docker_engine):
    archive = io.BytesIO()
    tarfile.open(fileobj=archive, mode="w").close()
    docker_engine.client.api.import_image_from_data(archive.getvalue(), "empty", "test")
    suites = {"any": {"run": "true", "nproc": 1}}
    empty = project.finish(contained(1, target={"image": "empty:test"}, **suites))
    assert (empty.code, "/bin/sh" in empty.output) == (3, True), empty
    absent = project.finish(contained(1, env={"DOCKER_HOST": f"unix://{project.path}/none"}, **suites))
    assert (absent.code, "No Docker engine" in absent.output) == (3, True), absent


def test_in_a_slot_the_same_image_runs_in_place_and_another_is_refused(project):
    project.write(
        "accelci.yml",
        "targets: {cpu: {runs-on: a, devices: 1, image: one}}\nsuites: {s: {run: 'true', nproc: 1}}",
    )
    assert project.run(env={"ACCELCI_RUNNER_IMAGE": "one:latest"}).code == 0
    other = project.run(env={"ACCELCI_RUNNER_IMAGE": "two"})
    assert (other.code, "Set the target's `image` to two" in other.output) == (3, True)


def test_setup_can_install_into_the_image_and_workspace_files_stay_the_runners(docker_engine):
    user = 61234
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        project = Project(Path(home, "project"))
        target = {
            "runs-on": "any",
            "devices": 1,
            "image": docker_engine.image,
            "mounts": [*docker_engine.mounts, "new-cache:/cache"],
        }
        suites = {"writes": {"run": "mkdir made; python -c 'import installed' > made/file", "nproc": 1}}
        setup = "touch $(python -c 'import site; print(site.getsitepackages()[0])')/installed.py"
        setup += "; python -c \"import os; assert os.access('/cache', os.W_OK)\""
        project.write(
            "accelci.yml", yaml.safe_dump({"setup": setup, "targets": {"cpu": target}, "suites": suites})
        )
        for path in (home, project.path, project.path / "accelci.yml"):
            shutil.chown(path, user, user)
        # The one capability lets the user read an interpreter that lies in root's home.
        become = [f"--reuid={user}", f"--regid={user}", f"--groups={SOCKET_GROUP},{DEVICE_GROUP}"]
        become += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        env = os.environ | docker_engine.env | {"HOME": home, "ACCELCI_LOCK_DIR": f"{home}/leases"}
        command = ["setpriv", *become, sys.executable, "-m", "accelci", "run", "--target", "cpu", "--setup"]
        subprocess.run(command, cwd=project.path, env=env, check=True)
        assert (project.path / "made/file").exists()
        assert {(path.stat().st_uid, path.stat().st_gid) for path in project.path.rglob("*")} == {
            (user, user)
        }
