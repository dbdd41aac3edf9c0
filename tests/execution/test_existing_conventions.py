"""The ways in which existing suites get their ranks: xdist's workers, and pools on fixed ports."""

import re
import socket

import pytest

ON_EACH_WORKER = """
    @pytest.fixture(scope="module")
    def group(worker_id, testrun_uid):
        assert "RANK" not in os.environ and not dist.is_initialized()
        size = int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        store = f"file://{Path.cwd()}/{testrun_uid}"
        dist.init_process_group("gloo", store, rank=int(worker_id[2:]), world_size=size)

    def test_sum(group):
        total = torch.ones(1)
        dist.all_reduce(total)
        assert total.item() == 2

    def test_one_worker_fails(worker_id):
        assert worker_id == "gw0"

    def test_after_the_failure(group):
        dist.barrier()
"""

# As a process group does it: whoever finds the port taken has joined the other's server, and waits.
JOINS_A_STRANGER = """
    import socket, time
    from pathlib import Path

    def rendezvous():
        try:
            server = socket.create_server(("127.0.0.1", PORT))
        except OSError:
            with socket.create_connection(("127.0.0.1", PORT)):
                Path("met").touch()
                time.sleep(600)
        if WAITS and not Path("met").exists():
            time.sleep(600)
        return server
"""


@pytest.fixture
def fixed_port(worker_id):
    """Free, and below both the kernel's range and accelci's. Each xdist worker has its own."""
    first = 12000 + 20 * int(worker_id.removeprefix("gw").replace("master", "0"))
    for port in range(first, first + 20):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    pytest.fail("no free port")


def test_dist_each_makes_ranks_of_xdists_workers_with_one_result_per_test(project):
    project.tests(ON_EACH_WORKER)
    project.configure(4, each={"pytest": "--dist=each --tx 2*popen --junitxml=own.xml", "nproc": 2})
    run = project.run()
    assert run.outcomes == {
        "test_sum": "passed",
        "test_one_worker_fails": "failed",
        "test_after_the_failure": "passed",
    }
    assert run.case("test_one_worker_fails").failures[0].ranks == (1,)
    assert (project.path / "own.xml").read_text().count("<testcase") == 3


@pytest.mark.parametrize("workers", ["-n 3", "--tx 2*popen --tx popen"])
def test_dist_each_with_another_count_than_nproc_is_a_config_error(project, workers):
    project.tests("def test_it(): ...")
    project.configure(each={"pytest": f"--dist=each {workers}", "nproc": 2})
    run = project.run()
    assert (run.code, "3 worker(s), but its nproc is 2" in run.output) == (2, True)


def test_a_port_that_conftest_takes_keeps_the_suite_in_one_process(project, fixed_port):
    header = f"PORT, WAITS = {fixed_port}, False"
    project.write("conftest.py", JOINS_A_STRANGER + "    server = rendezvous()", header)
    for name in "abc":
        project.tests("def test_it(): time.sleep(0.4)", f"test_{name}.py")
    project.configure(pool={"pytest": "", "nproc": 1})
    run = project.run()
    assert [case.outcome.value for case in run.result.cases] == ["passed"] * 3
    assert f"listens on port {fixed_port}" in run.result.faults[0].cause
    assert not (project.path / "met").exists()


@pytest.mark.parametrize(("call", "outcome"), [("server = rendezvous()", "passed"), ("", "flaky")])
def test_gangs_that_join_each_other_are_parted_and_take_turns(project, fixed_port, call, outcome):
    project.write("meeting.py", JOINS_A_STRANGER, f"PORT, WAITS = {fixed_port}, True")
    body = "..." if call else "rendezvous().close()"
    project.tests(f"from meeting import rendezvous\n{call}\ndef test_it(): {body}")
    project.configure(**{name: {"pytest": "", "nproc": 1} for name in "ab"})
    run = project.run()
    assert [case.outcome.value for case in run.result.cases] == [outcome] * 2
    assert f"connected to each other on port {fixed_port}" in run.result.faults[0].cause


def test_the_headline_of_a_broken_start_names_the_cause(project):
    project.write("raises/conftest.py", "def pytest_addoption(): raise KeyError('in a hook')")
    project.write("imports/conftest.py", "import no_such_module")
    project.write("collects/test_it.py", "import no_such_module")
    causes = {
        "raises": "KeyError: 'in a hook'",
        "imports": "ModuleNotFoundError: No module named 'no_such_module'",
        "collects": "ModuleNotFoundError: No module named 'no_such_module'",
        "missing": "file or directory not found: missing",
        "--unknown": "unrecognized arguments: --unknown",
    }
    project.configure(**{name.strip("-"): {"pytest": f"{name} --color=yes", "nproc": 1} for name in causes})
    found = {case.suite: case.failures[0].message for case in project.run().result.cases}
    assert {suite: re.sub(r"exited with code \d: ", "", text) for suite, text in found.items()} == {
        name.strip("-"): cause for name, cause in causes.items()
    }


def test_a_plugin_may_fork_each_test_and_a_marked_one_gets_a_fresh_gang_instead(project):
    project.write(
        "pytest_forked.py",
        """
        import multiprocessing, pytest
        from _pytest.runner import runtestprotocol

        def pytest_addoption(parser):
            parser.addoption("--forked", action="store_true")

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_protocol(item):
            context = multiprocessing.get_context("fork")
            queue = context.SimpleQueue()
            context.Process(target=lambda: queue.put(runtestprotocol(item, log=False))).start()
            for report in queue.get():
                item.ihook.pytest_runtest_logreport(report=report)
            return True
        """,
    )
    project.tests(
        """
        seen = []

        @pytest.mark.parametrize("n", [1, 2])
        def test_unmarked(n):
            seen.append(n)
            assert seen == [n]

        @pytest.mark.nproc(2)
        @pytest.mark.parametrize("n", [1, 2])
        def test_marked(n):
            dist.barrier()
            test_unmarked(n)
        """
    )
    project.configure(unit={"pytest": "-p pytest_forked --forked", "nproc": 1, "timeout": 30})
    assert list(project.run().outcomes.values()) == ["passed"] * 4


def test_a_headline_is_not_left_empty_by_an_error_that_starts_on_a_later_line(project):
    project.tests(
        """
        def child(rank):
            raise ValueError("in the child")

        def test_as_numpy_does():
            raise AssertionError("\\nArrays are not equal\\n x: 1")

        def test_spawns():
            torch.multiprocessing.start_processes(child, start_method="fork")
        """
    )
    project.configure(unit={"pytest": "", "nproc": 1})
    run = project.run()
    assert run.case("test_as_numpy_does").failures[0].message == "AssertionError: Arrays are not equal"
    assert run.case("test_spawns").failures[0].message.endswith(": ValueError: in the child")
