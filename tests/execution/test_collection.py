"""No test stays hidden behind a device count or a rank's variables."""

import json
import sys

import pytest
from support.suites import outcomes_by_suite, pytest_in

HEADER = """\
import os, pytest
from accelci import device
ranks = getattr(pytest.mark, "n" + "proc")
def world(): return int(os.environ.get("WORLD_SIZE", 0))
"""
PLAIN = "def test_plain(): ...\n"
# Each suite's nproc, module and outcomes.
SAMPLES = {
    "counted": (
        {"nproc": 1},
        f"{PLAIN}if device.count() > 2:\n    @ranks(3)\n    def test_wide(rank): assert rank < 2",
        {"test_plain": "passed", "test_wide": "failed"},
    ),
    "launched": (
        {"nproc": 1},
        f"{PLAIN}if world() > 1:\n    @ranks(2)\n    def test_pair(): ...",
        {"test_plain": "passed", "test_pair": "passed"},
    ),
    "exact": (
        {},
        "if world() != 2: pytest.skip(allow_module_level=True)\n@ranks(2)\ndef test_pair(): ...",
        {"test_pair": "passed"},
    ),
    "broken-wide": (
        {"nproc": 1},
        f"{PLAIN}assert device.count() < 3",
        {"test_plain": "passed", "test_it.py": "failed"},
    ),
    "broken-narrow": (
        {},
        "assert device.count() > 1\n@ranks(1)\ndef test_one(): ...",
        {"test_one": "failed", "test_it.py": "failed"},
    ),
}
EXPECTED = {name: outcomes for name, (_, _, outcomes) in SAMPLES.items()}
# It reads the variables without os.environ, so that it does not change what accelci collects.
NOTES_VARIABLES = """
    import posix
    with open("collections", "a") as file:
        devices = posix.environ.get(b"ACCELCI_DEVICES", b"").count(b",") + 1
        print(devices, posix.environ.get(b"WORLD_SIZE"), file=file)
"""


def write_samples(project):
    for name, (_, text, _) in SAMPLES.items():
        project.write(f"{name}/test_it.py", text, HEADER)
        project.write(f"{name}/conftest.py", NOTES_VARIABLES)
    project.configure(3, **{name: pytest_in(name, **config) for name, (config, _, _) in SAMPLES.items()})


def take_collections(project):
    found = set()
    for path in project.path.glob("*/collections"):
        found |= {(path.parent.name, line) for line in path.read_text().splitlines()}
        path.unlink()
    return found


def test_hidden_tests_and_errors_are_found_alike_with_and_without_recorded_durations(project):
    write_samples(project)
    first, collections = project.run(), take_collections(project)
    assert outcomes_by_suite(first) == EXPECTED
    second = project.run()
    assert (outcomes_by_suite(second), second.result.collected) == (EXPECTED, first.result.collected)
    assert take_collections(project) == collections >= {("exact", "2 b'2'")}


def test_they_are_found_where_the_vendors_runtime_counts_the_devices(project):
    project.simulate("cuda", 3)
    names = ["counted", "broken-wide"]
    for name in names:
        text = SAMPLES[name][1].replace("device.count()", "torch.cuda.device_count()")
        project.write(f"{name}/test_it.py", text, f"{HEADER}import torch\n")
    project.configure(3, **{name: pytest_in(name, nproc=1) for name in names})
    assert outcomes_by_suite(project.run()) == {name: EXPECTED[name] for name in names}


def test_a_conftest_may_join_a_group_as_it_is_imported(project):
    project.tests("dist.init_process_group('gloo')\ndist.barrier()", "conftest.py")
    project.tests("@pytest.mark.nproc(2)\ndef test_pair(): assert dist.get_world_size() == 2")
    project.configure(3, unit=pytest_in(".", timeout=60))
    run = project.run()
    assert (run.code, run.outcomes) == (0, {"test_pair": "passed"})


@pytest.mark.parametrize("wide", [{"run": "true", "nproc": 3}, pytest_in(".")], ids=["launch", "test"])
def test_work_that_is_wider_than_the_host_is_refused_and_not_waited_for(project, wide):
    project.tests("@pytest.mark.nproc(1, 3, 5)\ndef test_it(): ...")
    project.configure(3, wide=wide)
    run = project.accelci("exec", "--backend", "cpu", "-n", 1, "--", sys.executable, "-m", "accelci", "run")
    assert (run.code, project.survivors()) == (3, [])
    assert "3 devices" in run.output
    if "pytest" in wide:
        assert (run.outcomes["test_it[nproc1]"], run.outcomes["test_it[nproc5]"]) == ("passed", "not-run")


def test_shards_agree_on_a_test_that_only_one_width_collects(project):
    # Only the shard that runs test_pair has a reason of its own to start two ranks.
    project.write("test_a.py", "@ranks(2)\ndef test_pair(): ...", HEADER)
    for name in "bcde":
        text = f"{PLAIN}if device.count() == 2:\n    @ranks(2)\n    def test_hidden(): ..."
        project.write(f"test_{name}.py", text, HEADER)
    targets = {"cpu": {"runs-on": "any", "devices": 3, "shards": 2}}
    project.configure(unit=pytest_in(".", nproc=1), top={"targets": targets})
    results = []
    for index in (1, 2):
        job = {"id": f"cpu@{index}of2", "target": "cpu", "shard": {"index": index, "count": 2}}
        project.out = project.path / "shards" / str(index)
        results.append(project.run("--job", json.dumps(job), "--out", project.out).result)
    names = [case.name for result in results for case in result.cases if case.ran]
    assert len(names) == len(set(names)) == 9
    assert all(result.cases and result.collected["unit"].whole.count == 9 for result in results)
    assert project.accelci("gate", "shards").code == 0


def test_a_test_or_an_import_error_that_only_a_smaller_width_has_is_found(project):
    def only_if(condition, width):
        return f"if {condition}:\n    @ranks({width})\n    def test_narrow(): assert 0\n"

    widest = "@ranks(4)\ndef test_widest(): ...\n"
    modules = {
        "uneven": (widest, only_if("world() == 3", 3)),
        "counted": (widest, only_if("device.count() == 2", 2)),
        "no-other-marker": (PLAIN, only_if("world() == 2", 2)),
        "broken": (widest, "if world() != 3: pytest.skip(allow_module_level=True)\nfrom os import gone"),
    }
    for name, (other, narrow) in modules.items():
        project.write(f"{name}/test_other.py", other, HEADER)
        project.write(f"{name}/test_narrow.py", narrow, HEADER)
    project.configure(
        4, **{name: pytest_in(name, nproc=[1] * (modules[name][0] is PLAIN)) for name in modules}
    )
    assert outcomes_by_suite(project.run()) == {
        "uneven": {"test_widest": "passed", "test_narrow": "failed"},
        "counted": {"test_widest": "passed", "test_narrow": "failed"},
        "no-other-marker": {"test_plain": "passed", "test_narrow": "failed"},
        "broken": {"test_widest": "passed", "test_narrow.py": "failed"},
    }


def test_a_suite_that_looks_at_no_variable_is_collected_at_no_further_width(project):
    project.write(
        "test_it.py",
        """
        import pytest, torch
        with open("collected", "a") as file:
            file.write("x")
        @pytest.mark.nproc(2)
        def test_it(): ...
        """,
    )
    project.configure(8, unit={"pytest": ""})
    assert project.run().outcomes == {"test_it": "passed"}
    assert (project.path / "collected").read_text() == "xxx"  # the survey, and the two ranks
