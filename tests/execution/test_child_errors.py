"""A failure in a process that a test or command has started gets that process's file and line."""

import pytest

WORK = """
    import os, sys, time

    def work(rank, *rest):
        if rank == 1:
            try:
                {}["key"]
            except KeyError:
                raise ValueError("wrong on purpose")

    if __name__ == "__main__":
        work(int(os.environ.get("RANK", 1)))
    """
SPAWN = (
    "import torch, worker\nif __name__ == '__main__':\n    torch.multiprocessing.spawn(worker.work, nprocs=2)"
)
TORCHRUN = "torchrun --standalone --nproc-per-node 2 worker.py"


def assert_located(project, run, names):
    line = project.line_of("worker.py", "raise ValueError")
    for name in names:
        first = run.case(name).failures[0]
        assert (name, first.path, first.line) == (name, "worker.py", line)
        assert "ValueError: wrong on purpose" in first.message
        assert "memory" not in first.message


@pytest.mark.parametrize("style", ["long", "native"])
def test_tests_that_start_processes(project, style):
    project.write("worker.py", WORK)
    project.tests(
        f"""
        import concurrent.futures, logging, multiprocessing, worker

        def test_spawn():
            torch.multiprocessing.spawn(worker.work, nprocs=2)

        def test_torchrun():
            subprocess.run({TORCHRUN.split()}, check=True, capture_output=True)

        def test_exit_code():
            done = subprocess.run([sys.executable, "worker.py"], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr

        def test_process():
            process = multiprocessing.Process(target=worker.work, args=[1])
            process.start()
            process.join()
            assert process.exitcode == 0

        def test_pool():
            with concurrent.futures.ProcessPoolExecutor(1) as pool:
                pool.submit(worker.work, 1).result()

        def test_killed_by_its_launcher():
            if "LOCAL_RANK" in os.environ:
                worker.work(1)
            again = [sys.executable, "-m", "pytest", "-k", "killed_by"]  # as Lightning does
            subprocess.run(again, env=os.environ | {{"LOCAL_RANK": "1"}})
            os.kill(os.getpid(), signal.SIGKILL)

        def test_own_failure():
            subprocess.run([sys.executable, "worker.py"])
            try:
                worker.work(1)
            except ValueError:
                logging.exception("as expected")
                assert 1 == 2
        """
    )
    project.configure(tests={"pytest": f"--tb={style}", "nproc": 2, "find-culprits": False})
    run = project.run()
    assert_located(project, run, run.outcomes.keys() - {"test_own_failure"})
    own = run.case("test_own_failure").failures[0]
    assert (own.path, own.line) == ("test_it.py", project.line_of("test_it.py", "1 == 2"))


def test_commands_and_scripts_that_start_processes(project):
    project.write("worker.py", WORK)
    project.write("spawning.py", SPAWN)
    project.configure(
        plain={"run": "python worker.py", "nproc": 2},
        spawning={"run": "python spawning.py", "nproc": 2},
        launched={"run": TORCHRUN, "nproc": 2},
        script={"script": "spawning.py", "nproc": 1},
    )
    assert_located(project, project.run(), ["plain", "spawning", "launched", "script"])
