"""A native crash shows the library's last message and the user's innermost line."""

import pytest
from support.suites import pytest_in

OPS = """
    import ctypes, resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def check():
        ctypes.CDLL(None).__assert_fail(b"rows > 0", b"gemm.cpp", 12, b"launch")

    def overrun():
        ctypes.memset(8, 0, 1)
"""


def test_a_crash_is_explained_in_tests_in_scripts_and_under_torchrun(project):
    project.write("ops.py", OPS)
    project.tests(
        """
        import ops
        def test_check(): ops.check()
        def test_overrun(): ops.overrun()
        @pytest.mark.nproc(2)
        def test_check_on_a_rank(rank): ops.check() if rank else dist.barrier()
        """
    )
    project.write(
        "plain.py", "import os, sys, ops\nif os.environ['RANK'] == '1':\n    getattr(ops, sys.argv[1])()"
    )
    project.script("import ops\ndist.init_process_group('gloo')\nops.check() if rank else time.sleep(60)")
    project.configure(
        4,
        unit=pytest_in(".", nproc=1),
        check={"script": "plain.py check", "nproc": 2},
        cold_overrun={"script": "plain.py overrun", "nproc": 2, "warm": False},
        torchrun_check={"run": "torchrun script.py", "nproc": 2},
    )
    run = project.run()
    assert list(run.outcomes.values()) == ["failed"] * 6
    for case in run.result.cases:
        first, is_abort = case.failures[0], "check" in case.name
        line = project.line_of("ops.py", "__assert_fail" if is_abort else "memset")
        assert (case.name, first.path, first.line) == (case.name, "ops.py", line)
        assert ("rows > 0" in first.message) == is_abort
    assert run.case("test_check_on_a_rank").failures[0].ranks == run.case("check").failures[0].ranks == (1,)
    assert not any(text in run.output for text in ("_pytest", "pluggy", "accelci/worker"))


CRASH = "import ctypes; ctypes.memset(8, 0, 1)"
SPAWN = f"""
    def work(n):
        dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=n, world_size=2)
        if n == 1:
            {CRASH}  # here
        time.sleep(60)
    def test_it(): torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""


@pytest.mark.parametrize("kind", ["peer-waits", "no-group", "multiprocessing"])
def test_a_crash_under_the_users_launcher_comes_first_with_its_rank_and_line(project, kind):
    if kind == "multiprocessing":
        path = project.tests(SPAWN)
        project.configure(unit=pytest_in(".", nproc=2))
    else:
        start, other = (
            ("dist.init_process_group('gloo')", "dist.barrier()") if kind == "peer-waits" else ("", "")
        )
        path = project.script(f"{start}\nif rank == 1:\n    {CRASH}  # here\n{other}")
        project.configure(unit={"run": "torchrun script.py", "nproc": 2})
    run = project.run()
    first = run.result.cases[0].failures[0]
    assert (first.ranks, first.line) == ((1,), project.line_of(path.name, "# here"))
    assert "accelci/worker" not in run.output
