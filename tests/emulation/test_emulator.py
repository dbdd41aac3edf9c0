"""The emulator under `accelci exec`. The programs in inside/ hold the checks, a few to each process."""

import re
import sys
from pathlib import Path

import pytest

INSIDE = Path(__file__).parent / "inside"
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def emulated(project, backend, *command, **options):
    return project.accelci("exec", "--backend", backend, "--emulate", "-n", 2, "--", *command, **options)


def test_one_process_sees_a_vendors_stack(project):
    pytest_there = (sys.executable, "-m", "pytest", "--noconftest", "-p", "no:cacheprovider")
    run = emulated(project, "npu", *pytest_there, INSIDE / "one_process.py")
    assert run.code == 0
    assert "2 emulated npu devices, not on hardware" in run.output


def test_two_forked_ranks_train_together(project):
    env = {"OMP_NUM_THREADS": "1"}  # or numpy starts threads as it is imported
    assert emulated(project, "mlu", sys.executable, INSIDE / "two_ranks.py", env=env).code == 0


def test_a_sample_of_operators_gives_the_cpus_results(project):
    run = emulated(project, "npu", sys.executable, BENCHMARKS / "emulated_operators.py", "--every", 12)
    assert run.code == 0
    assert int(re.search(r"^(\d+) same", run.output, re.MULTILINE)[1]) >= 50


def test_a_nested_lease_stays_emulated_and_the_extension_may_be_imported_first(project):
    code = "import torch_mlu, torch; print('sees', torch.mlu.device_count(), torch.ones(1).mlu().device)"
    run = emulated(
        project, "mlu", "accelci", "exec", "--backend", "mlu", "-n", 1, "--", sys.executable, "-c", code
    )
    assert run.code == 0
    assert "1 emulated mlu device," in run.output and "sees 1 mlu:0" in run.output


def test_an_old_torch_is_told_what_would_work_in_an_interpreter_without_accelci(project):
    project.write("torch.py", "__version__ = '2.9.1+cpu'")
    code = "try:\n import torch_npu\nexcept Exception:\n pass"
    run = emulated(project, "npu", sys.executable, "-S", "-c", code)
    assert run.code == 1
    assert "torch 2.9.1+cpu" in run.output and "torch 2.13 or later" in run.output
    assert "so exit code 1 does not show" in run.output


@pytest.mark.parametrize("backend", [["--backend", "cuda"], []])
def test_other_backends_are_told_what_would_work(project, backend):
    run = project.accelci("exec", *backend, "--emulate", "-n", 1, "--", "true")
    assert run.code == 2
    assert "Choose npu or mlu" in run.output
