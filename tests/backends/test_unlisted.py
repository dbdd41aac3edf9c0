"""A host whose accelerator torch can see never runs on cpu unasked."""

import os
import subprocess
import sys

import pytest
from support.hosts import SimulatedHost

from accelci.backends import unlisted
from accelci.errors import InfrastructureError

# Runs a command with a /dev of its own, which also has NVIDIA's control file.
WITH_DRIVER = """
set -e
mount -t tmpfs tmpfs "$0"
for name in null zero urandom; do touch "$0/$name" && mount --bind "/dev/$name" "$0/$name"; done
mkdir "$0/shm" && mount --rbind /dev/shm "$0/shm"
touch "$0/nvidiactl"
mount --rbind "$0" /dev
exec "$@"
"""
UNSHARE = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid())]
REFUSAL = "torch sees 2 cuda devices, but nvidia-smi is not on PATH"
ONLY_ON_CUDA = "import pytest\n{}\n@pytest.mark.only_backends('cuda')\ndef test_it(): pass\n"


@pytest.fixture
def without_tool(project, tmp_path):
    """Runs Python on a host with two GPUs, their driver, and no nvidia-smi."""
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    (project.simulate("cuda", 2).directory / "bin" / "nvidia-smi").unlink()
    (tmp_path / "dev").mkdir()

    def run(*arguments, **variables):
        argv = [*UNSHARE, "sh", "-c", WITH_DRIVER, tmp_path / "dev", sys.executable, "-m", *arguments]
        env = os.environ | project.env | variables
        done = subprocess.run(argv, cwd=project.path, env=env, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.mark.parametrize("command", ["run", "doctor", "devices", "exec -n 1 -- true"])
def test_each_command_refuses(command, project, without_tool):
    if command == "run":
        project.configure(unit={"run": "true", "nproc": 1})
    code, output = without_tool("accelci", *command.split())
    assert (code, REFUSAL in output) == (3, True), output


@pytest.mark.parametrize("marker", ["", "@pytest.mark.nproc(1)"])
def test_plain_pytest_does_not_skip_its_way_to_green(marker, project, without_tool):
    project.write("test_it.py", ONLY_ON_CUDA.format(marker))
    code, output = without_tool("pytest")
    assert (code, REFUSAL in output) == (3, True), output


def test_cpu_can_still_be_asked_for(without_tool):
    command = ["accelci", "exec", "-n", "1", "--", "true"]
    assert without_tool(*command, ACCELCI_BACKEND="cpu") == (0, "")
    assert without_tool(*command, CUDA_VISIBLE_DEVICES="") == (0, "")


@pytest.fixture
def only_sign(monkeypatch, tmp_path):
    """Makes this host show the driver of one stack."""

    def show(name):
        monkeypatch.setattr(unlisted, "SIGNS", {name: unlisted.SIGNS[name]._replace(files=(str(tmp_path),))})

    return show


def test_an_extensions_devices_count_too(only_sign, tmp_path):
    only_sign("npu")
    env = os.environ | {"PYTHONPATH": SimulatedHost("npu", 1, tmp_path).env["PYTHONPATH"]}
    with pytest.raises(InfrastructureError, match="torch sees 1 npu device, but npu-smi is not on PATH"):
        unlisted.check(env)


@pytest.mark.parametrize("name", ["rocm", "xpu", "mlu"])
def test_a_torch_for_other_hardware_is_not_even_imported(name, only_sign, tmp_path):
    only_sign(name)
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("raise SystemExit('imported')")
    assert unlisted.check(os.environ | {"PYTHONPATH": str(tmp_path)}) == []


def test_without_a_torch_to_ask_the_driver_alone_gives_a_warning(only_sign):
    only_sign("cuda")
    [warning] = unlisted.check({"PATH": "/nowhere"})
    assert "may have cuda devices, but nvidia-smi is not on PATH" in warning.cause


def test_a_host_without_a_driver_starts_no_process(monkeypatch):
    absent = {name: signs._replace(files=("/nowhere",)) for name, signs in unlisted.SIGNS.items()}
    monkeypatch.setattr(unlisted, "SIGNS", absent)
    assert unlisted.check({"PATH": ""}) == []  # any attempt would give a warning
