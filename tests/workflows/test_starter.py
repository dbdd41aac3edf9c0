"""The first config fits the repository, and its first run passes."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support.github.flow import accelci

from accelci.config import load_config
from accelci.workflows.starter import CPU_WHEELS

pytestmark = pytest.mark.usefixtures("in_empty_folder")

PROJECT = '[project]\nname = "lib"\nversion = "1"\n'
EXTRAS = PROJECT + "[project.optional-dependencies]\n"
ALWAYS = "torch numpy pytest"


def start(files, *options):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    assert accelci("init", *options).exit_code == 0
    return load_config(Path("accelci.yml"))


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({}, ALWAYS),
        ({"pyproject.toml": PROJECT}, f"-e . {ALWAYS}"),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": ""}, f"-r requirements.txt {ALWAYS}"),
        (
            {"requirements.txt": "", "requirements-dev.txt": ""},
            f"-r requirements.txt -r requirements-dev.txt {ALWAYS}",
        ),
        (
            {"pyproject.toml": EXTRAS + 'all = ["torch", "jax"]\npt = ["torch<2.9"]\ntests = ["torchx"]'},
            f"-e '.[tests,pt]' {ALWAYS}",
        ),
        ({"pyproject.toml": PROJECT + "[dependency-groups]\ndev = []"}, f"-e . --group dev {ALWAYS}"),
        ({"setup.py": "setup(extras_require={'test': ['a']})"}, f"-e '.[test]' {ALWAYS}"),
        ({"setup.py": "import torch"}, f"{ALWAYS} setuptools wheel && pip install --no-build-isolation -e ."),
    ],
)
def test_setup_installs_what_the_repository_declares_and_what_it_forgets(files, command):
    assert start(files).setup == f"pip install {command}"


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({}, "3.12"),
        ({".python-version": "3.10.4\n"}, "3.10"),
        ({"pyproject.toml": PROJECT + 'requires-python = ">=3.13"'}, "3.13"),
        ({"pyproject.toml": PROJECT + 'requires-python = "~=3.10.2"'}, "3.10"),
        ({"setup.py": "setup(python_requires='>=3.8, <3.12')"}, "3.11"),
    ],
)
def test_only_hosted_targets_pin_a_python_and_take_the_cpu_wheel(files, version):
    targets = start(files, "--backend", "npu").targets

    for name in ("cpu", "npu-emulated"):
        assert (targets[name].axes, targets[name].env) == (
            {"python": [version]},
            {"PIP_EXTRA_INDEX_URL": CPU_WHEELS},
        )
    assert (targets["npu"].axes, targets["npu"].env) == ({}, {})


def publish(index, name, version):
    """Put a wheel into a package index on disk. It only lends the packages of this environment."""
    wheel = index / name / f"{name}-{version}-py3-none-any.whl"
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        info = f"{name}-{version}.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
        archive.writestr(f"{name}.pth", sysconfig.get_path("purelib"))
    with (wheel.parent / "index.html").open("a") as page:
        page.write(f'<a href="{wheel.name}">{wheel.name}</a>')


def test_the_first_run_passes_on_the_cpu_wheel_of_the_version_that_the_project_allows(tmp_path_factory):
    runner = tmp_path_factory.mktemp("runner")
    for version in ("2.8.0", "2.13.0"):
        publish(runner / "public", "torch", version)
        publish(runner / "cpu", "torch", f"{version}+cpu")
    for name in ("numpy", "pytest"):
        publish(runner / "public", name, "9.0")
    test = "import lib, pytest\n\n@pytest.mark.nproc(2)\ndef test_lib():\n    assert lib.READY\n"
    start({"requirements.txt": "torch<2.9", "lib.py": "READY = True", "tests/test_lib.py": test})
    config = Path("accelci.yml").read_text().replace(CPU_WHEELS, (runner / "cpu").as_uri())
    Path("accelci.yml").write_text(config)
    subprocess.run([sys.executable, "-m", "venv", runner / "python"], check=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")} | {
        "PATH": f"{runner}/python/bin:{os.environ['PATH']}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": (runner / "public").as_uri(),
    }

    command = [Path(sysconfig.get_path("scripts"), "accelci"), "run", "--target", "cpu", "--setup"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert [path.name for path in runner.glob("python/lib/*/*/torch-*")] == ["torch-2.8.0+cpu.dist-info"]
