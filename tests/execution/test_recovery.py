"""What a process leaves in a driver after its end costs no later test."""

import os
import subprocess

import pytest
from support.project import wait_until
from support.suites import pytest_in

REDUCES = """
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl")
    dist.all_reduce(torch.ones(1, device="cuda"))
"""
FILLS = "import simulated_runtime\nsimulated_runtime.fill(0, 0.7)\n"


def attempts(run, name):
    return [attempt.outcome.value for attempt in run.case(name).attempts]


def finish(project, job):
    """Let the driver recover only once the job says that it waits for that."""
    for line in job.stdout:
        print(line, end="")
        if "to recover" in line or "to free" in line:
            subprocess.run(["simulated-host", "recover"], env=os.environ | project.env, check=True)
    return project.finish(job)


def test_the_test_after_a_kill_waits_until_a_collective_works(project):
    project.simulate("npu", 2).misbehave(lingers=3600)
    project.tests(
        """
        pytestmark = pytest.mark.nproc(2)

        @pytest.fixture(autouse=True)
        def reduces(device): dist.all_reduce(torch.ones(1, device=device))

        def test_first(): ...
        def test_killed(): os.kill(os.getpid(), signal.SIGKILL)
        def test_after_a_crash(): ...
        def test_leaves_a_rank_stuck(rank): time.sleep(600) if rank else 1 / 0
        def test_last(): ...
        """
    )
    project.configure(unit=pytest_in(".", spread=False, **{"find-culprits": False}))
    run = finish(project, project.start("run", "--target", "npu"))
    assert {name: attempts(run, name) for name in run.outcomes} == {
        **{name: ["passed"] for name in ("test_first", "test_after_a_crash", "test_last")},
        **{name: ["failed"] for name in ("test_killed", "test_leaves_a_rank_stuck")},
    }


def test_a_probe_leaves_nothing_to_wait_for(project):
    project.simulate("cuda", 2).misbehave(lingers=3600, release_seconds=1.5)
    project.script(REDUCES)
    project.configure(script={"script": "script.py", "nproc": 2})
    assert attempts(project.run(), "script") == ["passed"]


def test_a_job_waits_for_what_another_has_killed_between_two_of_its_leases(project):
    project.simulate("cuda", 2).misbehave(lingers=3600)
    project.script(REDUCES)
    project.script(REDUCES + "    os.kill(os.getpid(), signal.SIGKILL)", "killed.py")
    first = "touch began; until ls $ACCELCI_LOCK_DIR/wait-*; do sleep 0.05; done"
    project.configure(first={"run": first, "nproc": 2}, second={"script": "script.py", "nproc": 2})
    job = project.start("run", "--target", "cuda")
    wait_until((project.path / "began").exists)
    assert project.finish(project.start("exec", "-n", 2, "--", "torchrun", "killed.py")).code
    assert attempts(finish(project, job), "second") == ["passed"]


def test_a_test_that_meets_what_an_earlier_one_killed_runs_again_once(project):
    project.simulate("cuda", 1).misbehave(lingers=3600)
    project.tests(
        """
        import simulated_runtime

        def kill_a_user():
            code = "import os, simulated_runtime as s; s.connect('nccl', 1); os._exit(0)"
            subprocess.run([sys.executable, "-c", code], check=True)

        def test_kills_its_child(): kill_a_user()
        def test_next(): simulated_runtime.connect("nccl", 1)
        def test_own_doing(): kill_a_user(); simulated_runtime.connect("nccl", 1)
        """
    )
    project.configure(1, unit=pytest_in(".", nproc=1, **{"find-culprits": False}))
    run = finish(project, project.start("run", "--target", "cuda"))
    assert run.outcomes == {
        "test_kills_its_child": "passed",
        "test_next": "passed",
        "test_own_doing": "failed",
    }
    assert attempts(run, "test_next") == ["infrastructure", "passed"]


def test_other_devices_go_on_while_one_frees_its_memory(project):
    project.simulate("cuda", 2).leave_memory(0, 0.9, seconds=3600)
    project.configure(
        wide={"run": "test -e freed", "nproc": 2},
        narrow={"run": "touch freed; simulated-host recover", "nproc": 1},
    )
    run = project.run()
    assert (run.code, run.case("narrow").attempts[0].devices, run.result.faults) == (0, ("1",), [])


def test_exec_waits_for_memory_too_and_the_wait_has_a_bound(project):
    host = project.simulate("cuda", 1)
    host.leave_memory(0, 0.9, seconds=1)
    assert project.accelci("exec", "-n", 1, "true").code == 0
    host.occupy(0, 0.9)
    project.configure(1, any={"run": "true", "nproc": 1})
    run = project.run(env={"ACCELCI_RECOVERY_TIMEOUT": "0.5"})
    assert (run.code, "in use outside accelci" in run.output) == (3, True)


@pytest.mark.parametrize("end", ["", "os.kill(os.getpid(), signal.SIGKILL)"], ids=["exit", "kill"])
def test_memory_that_outlasts_a_test_does_not_fail_the_next(project, end):
    project.simulate("cuda", 1).misbehave(frees_late=3600)
    project.script(FILLS + end, "first.py")
    project.script(FILLS, "second.py")
    project.configure(1, **{name: {"script": f"{name}.py", "nproc": 1} for name in ("first", "second")})
    run = finish(project, project.start("run", "--target", "cuda"))
    assert attempts(run, "second") == (["passed"] if end else ["infrastructure", "passed"])


def test_a_test_that_is_too_large_fails_at_its_first_try(project):
    project.simulate("cuda", 1)
    project.script(FILLS * 2)
    project.configure(1, large={"script": "script.py", "nproc": 1})
    assert attempts(project.run(), "large") == ["failed"]


def test_a_failure_is_not_tried_again_for_quoting_a_busy_driver(project):
    project.simulate("cuda", 1)
    project.tests(
        """
        def test_quotes():
            print("EJ0001: Failed to initialize the HCCP process.")
            is_second, _ = Path("ran").exists(), Path("ran").touch()
            assert is_second
        """
    )
    project.configure(1, unit=pytest_in(".", nproc=1, **{"find-culprits": False}))
    assert attempts(project.run(), "test_quotes") == ["failed"]


def test_memory_that_outlasts_a_clean_exit_does_not_fail_a_gangs_later_test(project):
    project.simulate("cuda", 1).misbehave(frees_late=3600)
    project.tests("import simulated_runtime as s\ndef test_small(): ...\ndef test_large(): s.fill(0, 0.7)")
    project.configure(1, **{name: pytest_in(".", nproc=1) for name in ("first", "second")})
    run = finish(project, project.start("run", "--target", "cuda"))
    assert [[each.outcome.value for each in case.attempts] for case in run.result.cases] == [["passed"]] * 4
