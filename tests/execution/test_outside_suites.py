"""Code that was not written for accelci, and interpreters that accelci is not installed in."""

import os
import subprocess
import sys

import pytest
from support.project import junit_outcomes
from support.tools import OTHER_PYTHONS


def test_a_slice_of_pytorchs_distributed_tests_has_the_outcomes_that_plain_pytest_gives(project):
    project.write(
        "test_slice.py",
        """
        from torch.testing._internal.distributed import distributed_test

        class TestSlice(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
            def setUp(self):
                super().setUp()
                self._spawn_processes()
        """,
    )
    for name in ("barrier", "test_dir"):
        (project.path / "temp" / name).mkdir(parents=True)
    project.env |= {"BACKEND": "gloo", "WORLD_SIZE": "2", "TEMP_DIR": str(project.path / "temp")}
    names = os.environ.get("TEST_SLICE", "test_all_reduce_max test_broadcast_cuda").split()
    chosen = [f"test_slice.py::TestSlice::{name}" for name in names]
    project.configure(slice={"pytest": " ".join(chosen), "nproc": 2})
    project.run()
    project.finish(project.start("-p", "no:accelci", "--junitxml=plain.xml", *chosen, module="pytest"))
    ours = junit_outcomes(project.out / "junit.xml")
    assert ours == junit_outcomes(project.path / "plain.xml")
    assert {"passed", "skipped"} <= set(ours.values())


@pytest.mark.parametrize("python", OTHER_PYTHONS)
def test_the_worker_needs_only_torch_and_pytest_in_any_supported_python(project, python):
    assert subprocess.run([python, "-c", "import accelci"], capture_output=True).returncode
    project.tests(
        """
        import importlib.util, unittest

        @pytest.mark.nproc(1, 2)
        def test_sum(device, world_size, shared_tmp_path):
            total = torch.ones(1, device=device)
            dist.all_reduce(total)
            assert total.item() == world_size

        @pytest.mark.nproc(1, 2)
        class Old(unittest.TestCase):
            def test_old(self): ...

        @pytest.mark.nproc(2)
        def test_fails(rank):
            assert rank == 0

        def test_none_of_our_dependencies_leaks_in():
            assert not importlib.util.find_spec("msgspec")
        """
    )
    project.script("dist.init_process_group('gloo')\nif rank: dist.barrier()\ntime.sleep(float(sys.argv[1]))")
    project.script("dist.init_process_group('gloo')\ndist.barrier()", "fine.py")
    project.configure(
        tests={"pytest": "--junitxml=own.xml", "nproc": 1},
        hangs={"script": "script.py 600", "nproc": 2, "timeout": project.idle(1.5)},
        fine={"script": "fine.py", "nproc": 2},
        cold={"script": "fine.py", "nproc": 2, "warm": False},
    )
    run = project.run("--python", python)
    unpassed = {name: outcome for name, outcome in run.outcomes.items() if outcome != "passed"}
    assert (len(run.outcomes), unpassed) == (9, {"test_fails": "failed", "hangs": "timed-out"})
    assert "rank 1 waits in barrier at script.py" in run.case("hangs").failures[0].message
    assert junit_outcomes(project.path / "own.xml")["test_fails"] == "failure"
    assert run.result.software["python"] != sys.version.split()[0]
