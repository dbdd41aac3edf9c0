"""The printed command, run by a shell, gives the same failure."""

import re
import subprocess

import pytest
import yaml

SHUFFLER = 'def pytest_addoption(parser): parser.addoption("--randomly-seed", default="default")\n'


@pytest.fixture
def shell(project, monkeypatch):
    """Runs a command line in the project, and returns it as a run."""

    def run(line, **options):
        with monkeypatch.context() as patch:
            for name, value in project.env.items():
                patch.setenv(name, value)
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            return project.finish(
                subprocess.Popen(["bash", "-c", line], cwd=project.path, **pipes, **options)
            )

    return run


def last_command(run):
    return re.findall(r"reproduce: (.*)", run.output)[-1]


def command_in_comment(project):
    project.accelci("report", "--no-plan", "--markdown", "comment.md")
    return re.search(r"^accelci run .*", (project.path / "comment.md").read_text(), re.MULTILINE)[0]


def messages(run):
    return [failure.message for case in run.result.cases for failure in case.failures]


@pytest.mark.parametrize("env", [{}, {"PYTHONHASHSEED": "0"}])
def test_axes_seeds_arguments_and_any_name_are_repeated(project, shell, env):
    project.write("conftest.py", SHUFFLER.replace("): ", "): parser.addoption('--model'); "))
    project.tests(
        """
        @pytest.mark.parametrize("_", ["a b'c\\"$(touch x) `touch x` !* ##[ ::"])
        def test_it(_, pytestconfig):
            options = pytestconfig.option
            raise OSError(hash("a"), options.randomly_seed, options.model, os.environ["ACCELCI_AXIS_MODE"])
        """
    )
    project.configure(top={"axes": {"mode": ["a", "b c"]}}, unit={"pytest": ".", "nproc": 1})
    first = project.run("--axis", "mode=b c", "--", "--model=bert", env=env)
    command = command_in_comment(project)
    assert command == last_command(first)
    again = shell(f"PYTHONHASHSEED=5 {command}")
    assert (again.code, messages(again)) == (1, messages(first))
    assert messages(project.run("--failed", "--", "--model=bert")) == messages(first)
    assert not (project.path / "x").exists()


@pytest.mark.parametrize(
    "tests",
    [
        """
        def test_culprit(): torch.set_default_dtype(torch.float64)
        def test_bystander(): pass
        def test_victim(): assert torch.ones(1).dtype == torch.float32
        """,
        """
        @pytest.mark.dependency()
        def test_culprit(): pass
        def test_bystander(): pass
        @pytest.mark.dependency(depends=["test_culprit"])
        def test_victim(): assert 0
        """,
    ],
    ids=["leak", "dependency"],
)
def test_the_earlier_tests_that_a_failure_needs_run_too(project, shell, tests):
    project.tests(tests)
    project.configure(unit={"pytest": ".", "nproc": 1})
    command = last_command(project.run())
    expected = {"test_culprit": "passed", "test_victim": "failed"}
    assert project.run("--failed").outcomes == expected
    assert shell(command).outcomes == expected


def test_a_time_limit_is_repeated(project, shell):
    project.configure(stuck={"run": "sleep 600", "nproc": 1})
    assert shell(last_command(project.run("--timeout", 0.5))).outcomes == {"stuck": "timed-out"}


def test_without_the_hardware_the_offered_commands_run_the_test(project, shell):
    project.tests(
        "@pytest.mark.nproc(1)\ndef test_it(device): raise OSError(device.type)\ndef test_other(): pass"
    )
    project.backend = "npu"
    project.configure(top={"axes": {"mode": ["a", "b"]}}, unit={"pytest": ".", "nproc": 1})
    refused = project.run("--axis", "mode=b", "--test", "test_it.py::test_it")
    emulated, on_cpu = map(shell, re.findall(r"To run this .*?: (.*)", refused.output))
    assert (refused.code, messages(emulated), messages(on_cpu)) == (3, ["OSError: npu"], ["OSError: cpu"])
    assert on_cpu.result.axes == {"mode": "b"}
    assert messages(shell(last_command(emulated))) == ["OSError: npu"]


def test_an_axis_image_and_its_setup_are_repeated(project, shell, docker_engine):
    project.env |= docker_engine.env
    config = {
        "targets": {"cpu": {"runs-on": "any", "devices": 1, "mounts": docker_engine.mounts}},
        "axes": {"image": [docker_engine.image]},
        "setup": "export INSTALLED=yes",
        "suites": {"s": {"run": 'test "$FROM_IMAGE $INSTALLED" != "yes yes"', "nproc": 1}},
    }
    project.write("accelci.yml", yaml.safe_dump(config))
    first = shell(
        f"accelci run --target cpu --setup --axis image={docker_engine.image}", preexec_fn=docker_engine.enter
    )
    assert first.outcomes["s"] == "failed"
    for command in ("accelci run --failed", last_command(first)):
        assert shell(command, preexec_fn=docker_engine.enter).outcomes["s"] == "failed"
