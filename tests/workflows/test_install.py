"""Getting accelci onto a host: by the action, from a wheel, and from a git URL."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.github.act import ROOT
from support.tools import git, require

SHELL_TOOLS = "bash cat chmod cp dirname env find ln mkdir mktemp mv rm sha256sum sort uname xargs"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def install(runner_disk, store, **variables):
    environment = os.environ | {"RUNNER_TOOL_CACHE": str(store)} | variables
    command = [shutil.which("bash"), runner_disk / "action/action/install.sh"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture
def bare_path(tmp_path):
    """A PATH with no Python."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for tool in SHELL_TOOLS.split():
        (folder / tool).symlink_to(shutil.which(tool))
    return folder


def test_the_lock_covers_the_dependencies_with_hashes_and_names_no_host():
    lock = (ROOT / "action/requirements.txt").read_text()
    pins = dict(re.findall(r"^([\w-]+)==(\S+).*\\\n +--hash=sha256:", lock, re.MULTILINE))
    listed = re.search(
        r"^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.MULTILINE | re.DOTALL
    )

    for wanted in map(Requirement, re.findall(r'^ +"(.+?)"', listed[1], re.MULTILINE)):
        assert pins.get(canonicalize_name(wanted.name), "0") in wanted.specifier, (
            f"{wanted}: run action/lock.sh"
        )
    assert "://" not in lock


def test_the_pins_have_wheels_for_the_newest_python(tmp_path):
    wanted = ["--python-version=3.14", "--platform=manylinux_2_28_x86_64", "--platform=manylinux2014_x86_64"]
    options = ["--no-deps", "--require-hashes", "--only-binary=:all:", "--dest", tmp_path, *wanted]

    run(sys.executable, "-m", "pip", "download", *options, "-r", ROOT / "action/requirements.txt")

    assert list(tmp_path.glob("msgspec-*-cp314-*.whl"))


def test_the_install_is_private_and_reused_without_an_index(runner_disk, tmp_path, monkeypatch):
    for module in ("click", "venv"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('the job has its own')")
    monkeypatch.chdir(tmp_path)
    first = install(runner_disk, runner_disk / "tool_cache", PYTHONPATH=str(tmp_path))
    again = install(runner_disk, runner_disk / "tool_cache", PIP_NO_INDEX="1", PIP_FIND_LINKS="")

    assert first.returncode == 0, first.stderr
    assert (again.stdout, again.stderr) == (first.stdout, "")
    polluted = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert metadata.version("accelci") in run(first.stdout.strip(), "--version", env=polluted, cwd=tmp_path)


def test_a_mirror_is_used_and_a_failed_install_leaves_nothing_behind(runner_disk, tmp_path):
    empty = {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "", "PIP_EXTRA_INDEX_URL": ""}

    done = install(runner_disk, tmp_path, INPUT_INDEX_URL=(tmp_path / "mirror").as_uri(), **empty)

    assert done.returncode == 3
    assert "could not be installed" in done.stderr
    assert not list((tmp_path / "accelci").iterdir())


def test_a_host_whose_python_is_too_old_gets_one_from_uv(runner_disk, tmp_path, bare_path):
    (bare_path / "python3").write_text("#!/usr/bin/env bash\nexit 1")
    (bare_path / "python3").chmod(0o755)
    (bare_path / "uv").symlink_to(require("uv"))
    # As if uv had fetched this one.
    fetched = tmp_path / "accelci/python" / f"cpython-{sys.version.split()[0]}-linux-{os.uname().machine}-gnu"
    (fetched / "bin").mkdir(parents=True)
    for name in ("python3", "python{}.{}".format(*sys.version_info)):
        (fetched / "bin" / name).symlink_to(os.path.realpath(sys.executable))

    done = install(runner_disk, tmp_path, PATH=str(bare_path), UV_PYTHON_DOWNLOADS="never")

    assert done.returncode == 0, done.stderr
    assert metadata.version("accelci") in run(done.stdout.strip(), "--version")


def test_a_host_with_nothing_to_install_with_is_told_what_to_do(runner_disk, tmp_path, bare_path):
    done = install(runner_disk, tmp_path, PATH=str(bare_path))

    assert done.returncode == 3
    assert "needs Python 3.10 or later" in done.stderr


def test_a_preinstalled_accelci_is_used_as_it_is(runner_disk, tmp_path):
    assert install(runner_disk, tmp_path, INPUT_PREINSTALLED="accelci").stdout.strip() == shutil.which(
        "accelci"
    )
    assert install(runner_disk, tmp_path, INPUT_PREINSTALLED="/no/accelci").returncode == 3
    assert not (tmp_path / "accelci").exists()


def new_environment(path):
    run(sys.executable, "-m", "venv", "--without-pip", path)
    return path / "bin/python"


def lacks(python, module):
    return subprocess.run([python, "-I", "-c", f"import {module}"], capture_output=True).returncode != 0


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_without_torch_it_runs_the_main_job_in_a_python_without_accelci(origin, tmp_path):
    source, project = tmp_path / "source", tmp_path / "project"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run(require("uv"), "build", "--quiet", "--wheel", source)
        (package,) = source.glob("dist/*.whl")
    else:
        for step in (["init"], ["add", "."], ["commit", "-m", "all"]):
            git(*step, cwd=source)
        package = f"git+{source.as_uri()}"
    tool, tests = new_environment(tmp_path / "tool"), new_environment(tmp_path / "tests")
    run(sys.executable, "-m", "pip", "--python", tool, "install", "--no-compile", package)
    # Our own packages, without the .pth file that adds this checkout.
    (next(tests.parents[1].glob("lib/*/site-packages")) / "torch.pth").write_text(
        sysconfig.get_path("purelib")
    )
    assert lacks(tool, "torch")
    assert lacks(tests, "accelci.cli")
    shutil.copytree(ROOT / "examples/quickstart", project)

    def accelci(*arguments):
        environment = os.environ | {"PATH": f"{tests.parent}{os.pathsep}{os.defpath}"}
        return run(tool.with_name("accelci"), *arguments, cwd=project, env=environment)

    accelci("init")
    (job,) = json.loads(accelci("plan", "--json"))["include"]
    accelci("run", "--job", json.dumps(job))
    assert "accelci: Passed on cpu" in accelci("report", "--html", "report.html")
    assert Path(project, ".github/workflows/accelci.yml").exists()
