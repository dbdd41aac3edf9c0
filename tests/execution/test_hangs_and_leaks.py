import signal
from xml.etree import ElementTree

import psutil
import pytest
from support.project import wait_until

from accelci.results import Verdict
from accelci.results_file import read_results

STUCK = """
    dist.init_process_group("gloo")
    if rank == 0:
        time.sleep(600)
    dist.barrier()
"""
# Leaves its session and its parent, and ignores SIGTERM.
DAEMON = """
    subprocess.run(["bash", "-c", "trap '' TERM HUP; setsid sleep 600 &"])
    Path(f"started-{rank}").touch()
"""


def test_a_hang_names_each_ranks_line_and_the_next_test_passes(project):
    project.tests(
        """
        import ctypes
        pytestmark = pytest.mark.nproc(3)

        def test_hangs(rank):
            if rank == 0:
                ctypes.PyDLL(None).pause(); ctypes.PyDLL(None).pause()  # native code that holds the GIL
            dist.barrier()  # waits

        @pytest.mark.timeout(0.2)
        def test_past_pytest_timeout(rank):
            if rank:
                dist.recv(torch.ones(1), 0)

        def test_next():
            dist.barrier()
        """
    )
    project.configure(3, ranks={"pytest": "", "timeout": project.idle(3)})
    run = project.run()
    assert run.outcomes == {
        "test_hangs": "timed-out",
        "test_past_pytest_timeout": "timed-out",
        "test_next": "passed",
    }
    native, waiting = (project.line_of("test_it.py", text) for text in ("# native", "# waits"))
    assert run.case("test_hangs").failures[0].message == (
        f"timed out after 3 s: rank 0 is in test_hangs at test_it.py:{native}; "
        f"ranks 1, 2 wait in barrier at test_it.py:{waiting}"
    )
    assert run.case("test_past_pytest_timeout").failures[0].message.startswith("timed out after 1.2 s")
    assert "SLOW" in run.output
    assert "dist.barrier()  # waits" in run.output


def test_ranks_of_the_users_own_launcher_give_their_stacks_and_their_errors(project):
    project.script(STUCK, "stuck.py")
    project.script(STUCK.replace("time.sleep(600)", "raise OSError('the cause')"), "raises.py")
    project.configure(
        stuck={"run": "torchrun stuck.py", "nproc": 2, "timeout": project.idle(1.5)},
        raises={"run": "torchrun raises.py", "nproc": 2},
    )
    run = project.run()
    sleeping, waiting = (project.line_of("stuck.py", text) for text in ("sleep", "barrier"))
    assert (
        run.case("stuck")
        .failures[0]
        .message.endswith(
            f"rank 0 is in <module> at stuck.py:{sleeping}; rank 1 waits in barrier at stuck.py:{waiting}"
        )
    )
    assert [(f.ranks, f.message) for f in run.case("raises").failures] == [
        ((0,), "OSError: the cause"),
        ((), "exited with code 1"),
    ]


def test_scripts_lead_with_the_cause_not_with_its_aftershocks(project):
    for name, ending in {
        "raises": "raise ValueError('the cause')",
        "killed": "os.kill(os.getpid(), signal.SIGKILL)",
        "leaves": "sys.exit(0)",
        "stopped": "os.kill(os.getpid(), signal.SIGSTOP)",
    }.items():
        project.script(
            f"dist.init_process_group('gloo')\ndist.barrier()\nif rank == 1: {ending}\ndist.barrier()",
            f"{name}.py",
        )
    suites = {name: {"script": f"{name}.py", "nproc": 2} for name in ("raises", "killed", "leaves")}
    project.configure(
        **suites,
        stopped={"script": "stopped.py", "nproc": 2, "timeout": project.idle(1.5)},
        shell={"run": "sleep 600", "nproc": 1, "timeout": 0.5},
    )
    run = project.run()
    first = {case.name: (case.failures[0].ranks, case.failures[0].message) for case in run.result.cases}
    assert first["raises"] == ((1,), "ValueError: the cause")
    assert len(run.case("raises").failures) == 1
    assert first["killed"][0] == first["leaves"][0] == (1,)
    assert first["killed"][1].startswith("died from SIGKILL")
    assert first["leaves"][1].startswith("exited with code 0")
    assert "rank 1 was stopped by a signal at stopped.py" in first["stopped"][1]
    assert "sleep 600" in first["shell"][1]


@pytest.mark.parametrize(("ending", "outcome"), [("", "passed"), ("time.sleep(600)", "timed-out")])
def test_a_detached_child_that_ignores_sigterm_does_not_outlive_its_test(project, ending, outcome):
    project.script(f"{DAEMON}    {ending}")
    project.configure(leaky={"script": "script.py", "nproc": 2, "timeout": project.idle(1)})
    assert project.run().outcomes == {"leaky": outcome}  # `run` asserts that nothing survived
    assert (project.path / "started-1").exists()


def start_stuck_job(project):
    project.script(
        "    signal.signal(signal.SIGTERM, lambda *_: Path(f'asked-{rank}').touch())"
        + DAEMON
        + "    time.sleep(600)"
    )
    project.configure(quick={"run": "true", "nproc": 2}, stuck={"script": "script.py", "nproc": 2})
    process = project.start("run")
    wait_until(lambda: len(list(project.path.glob("started-*"))) == 2)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_cancel_asks_first_leaves_nothing_and_keeps_the_results_so_far(project, number):
    process = start_stuck_job(project)
    process.send_signal(number)
    run = project.finish(process)
    assert (run.code, run.outcomes) == (128 + number, {"quick": "passed", "stuck": "cancelled"})
    assert run.result.verdict() is Verdict.INCOMPLETE
    assert project.survivors() == []
    assert (project.path / "asked-1").exists()
    assert ElementTree.parse(project.out / "junit.xml").getroot().get("errors") == "1"


def test_after_sigkill_the_devices_stay_leased_until_the_last_process_is_gone(project):
    process = start_stuck_job(project)
    wait_until(lambda: read_results(project.out / "results.json").cases)
    doomed = [p.pid for p in project.survivors() if p.name() == "sleep"]
    process.kill()
    run = project.finish(process)
    assert (run.outcomes, run.result.verdict()) == ({"quick": "passed"}, Verdict.INCOMPLETE)
    gone = " && ".join(f"test ! -e /proc/{pid}" for pid in doomed)
    assert project.accelci("exec", "-n", 2, "--lease-timeout", 30, "--", "sh", "-c", gone).code == 0
    wait_until(lambda: not project.survivors())


def test_a_killed_gang_parent_is_no_fault_of_the_test_and_leaks_nothing(project):
    project.script(DAEMON + "    Path(f'parent-{rank}').write_text(str(os.getppid()))\n    time.sleep(600)")
    project.configure(stuck={"script": "script.py", "nproc": 1})
    process = project.start("run")
    parent = wait_until(
        lambda: (project.path / "parent-0").exists() and (project.path / "parent-0").read_text()
    )
    psutil.Process(int(parent)).kill()
    run = project.finish(process)
    assert (run.code, run.outcomes) == (3, {"stuck": "infrastructure"})
    assert project.survivors() == []


def test_endless_binary_and_hostile_output_is_bounded_and_stays_text(project):
    project.tests(
        r"""
        @pytest.mark.nproc(2)
        def test_floods(rank):
            for _ in range(300):
                os.write(1, os.urandom(1024) * 1024)
            print("\n::error::forged\n ::add-mask::x ##[error]forged \0\x1b[31m ]]> the very end")
            assert rank == 0, "\n::warning::forged \0 \udc80"
        """
    )
    project.configure(ranks={"pytest": ""})
    run = project.run(env={"GITHUB_ACTIONS": "true"})
    assert run.outcomes == {"test_floods": "failed"}
    assert sum(path.stat().st_size for path in project.out.rglob("*")) < 40 * 2**20
    log = (project.out / run.case("test_floods").attempts[0].output[1].log).read_bytes()
    assert b"accelci left out" in log
    assert log.endswith(b"the very end\n")
    assert "the very end" in ElementTree.parse(project.out / "junit.xml").find(".//system-out").text
    commands = [
        line.strip().split("::")[1] for line in run.output.split("\n") if line.strip().startswith("::")
    ]
    assert commands == ["group", "endgroup"] * 2
    assert "##[" not in run.output
