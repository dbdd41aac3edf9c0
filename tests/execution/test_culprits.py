"""A test that fails only after another stays failed, and the report names that other test."""

import re
import shlex

from support.project import junit_outcomes
from support.suites import outcomes_by_suite, pytest_in

COUNTS_CALLS = """
    def pytest_runtest_call(item):
        with open("calls", "a") as file:
            print(item.name, file=file)
"""
SETTING = """
    @pytest.mark.parametrize("n", range(5))
    def test_before(n): os.environ[f"HARMLESS_{n}"] = "1"

    def test_culprit():
        torch.set_grad_enabled(False)
        os.environ["HUB_KEY"] = "hunter" + "2"

    def test_between(): ...
    def test_victim(): assert torch.is_grad_enabled()
"""
NO_SETTING = """
    registry = set()
    @pytest.mark.parametrize("n", range(12))
    def test_registers(n): registry.add(n)
    def test_victim(): assert 4 not in registry
"""
ALONE = "def test_before(): torch.set_grad_enabled(False)\ndef test_victim(): assert 0"


def test_the_culprit_is_named_with_what_it_changed_and_the_reruns_add_no_case(project):
    samples = {"setting": SETTING, "no-setting": NO_SETTING, "alone": ALONE, "off": NO_SETTING}
    for folder, text in samples.items():
        project.tests(text, f"{folder}/test_it.py")
        project.write(f"{folder}/conftest.py", COUNTS_CALLS)
    project.configure(
        1, **{name: pytest_in(name, nproc=1, **{"find-culprits": name != "off"}) for name in samples}
    )
    run = project.run()
    counts = {suite: len(found) for suite, found in outcomes_by_suite(run).items()}
    assert (run.code, counts) == (1, {"setting": 8, "no-setting": 13, "alone": 2, "off": 13})
    victims = {case.suite: case for case in run.result.cases if case.outcome.value != "passed"}
    assert {
        suite: (case.outcome.value, len(case.attempts), case.needs) for suite, case in victims.items()
    } == {
        "setting": ("failed", 1, ("test_it.py::test_culprit",)),
        "no-setting": ("failed", 1, ("test_it.py::test_registers[4]",)),
        "alone": ("failed", 1, ()),
        "off": ("failed", 1, ()),
    }
    reason = victims["setting"].reason
    assert (
        all(word in reason for word in ("test_culprit", "grad mode", "HUB_KEY")) and "HARMLESS" not in reason
    )
    assert reason in run.output and reason in (project.out / "junit.xml").read_text()
    assert "hunter2" not in run.output + (project.out / "results.json").read_text()
    assert victims["alone"].reason == victims["off"].reason == ""
    assert len((project.path / "off/calls").read_text().split()) == 13


def write_two_files(project, more_marks=""):
    marks = f"pytestmark = [pytest.mark.nproc(2), {more_marks}]\n"
    culprit = "def test_culprit(rank): torch.set_anomaly_enabled(rank == 1)\ndef test_other(): ..."
    project.tests(marks + culprit, "test_a.py")
    project.tests(f"{marks}def test_victim(): assert not torch.is_anomaly_enabled()", "test_b.py")


def test_the_command_for_a_culprit_in_another_file_reproduces_the_failure(project):
    write_two_files(project)
    project.configure(unit=pytest_in("."))
    run = project.run()
    assert "anomaly detection" in run.case("test_victim").reason
    _, *arguments = shlex.split(re.findall(r"reproduce: (.*)", run.output)[-1])
    project.configure(4, unit=pytest_in(".", **{"find-culprits": False}))  # with room for a gang each
    again = project.accelci(*arguments)
    assert (again.code, again.outcomes) == (1, {"test_culprit": "passed", "test_victim": "failed"})
    swapped = project.run("--in-order", "--test", "test_b.py", "--test", "test_a.py::test_culprit")
    assert list(swapped.outcomes.items()) == [("test_victim", "passed"), ("test_culprit", "passed")]


def test_the_culprit_is_named_under_plain_pytest(project):
    write_two_files(project, "pytest.mark.xdist_group('one gang')")
    run = project.pytest("-p", "no:cacheprovider", "--junitxml=out.xml")
    assert run.code == 1
    assert re.search(r"test_a\.py::test_culprit.*anomaly detection", run.output)
    assert "1 failed, 2 passed" in run.output
    assert junit_outcomes(project.path / "out.xml")["test_victim"] == "failure"
