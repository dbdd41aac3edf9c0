"""Suites that do unusual things get the verdict that plain pytest would give, or a stricter one."""

import signal
from xml.etree import ElementTree

import pytest
from support.project import wait_until

from accelci.results_file import read_results


def test_no_module_or_earlier_test_can_shrink_a_tests_world(project):
    project.tests(
        """
        os.environ.update(RANK="0", WORLD_SIZE="1")
        pytestmark = pytest.mark.nproc(2)

        def test_regroups(tmp_path):
            dist.destroy_process_group()
            dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)

        def test_world(rank, world_size):
            assert (dist.get_world_size(), world_size) == (2, 2)
            Path(f"seen-{rank}").touch()
        """
    )
    project.configure(ranks={"pytest": "test_*.py"})
    assert project.run().code == 0
    assert (project.path / "seen-1").exists()


@pytest.mark.parametrize(
    "mistake",
    [
        "os.environ['GLOO_SOCKET_IFNAME'] = 'nosuch0'",
        "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)",
    ],
)
def test_an_import_that_breaks_the_group_is_the_changes_fault(project, mistake):
    project.tests(f"{mistake}\n@pytest.mark.nproc(2)\ndef test_it(): ...")
    project.configure(ranks={"pytest": ""})
    run = project.run()
    assert (run.code, run.outcomes) == (1, {"(pytest start-up)": "failed"})


def test_a_start_that_fails_only_once_is_not_blamed_on_the_change(project):
    project.tests(
        """
        if os.environ["RANK"] == "0" and not Path("failed").exists():
            Path("failed").touch()
            os.environ["GLOO_SOCKET_IFNAME"] = "nosuch0"

        @pytest.mark.nproc(2)
        def test_it(): ...
        """
    )
    project.configure(ranks={"pytest": ""})
    assert project.run().outcomes == {"test_it": "passed"}


def test_a_port_that_its_own_file_leaked_is_not_retried_into_a_pass(project):
    project.tests(
        """
        import socket
        servers = []
        def test_leaks():
            servers.append(socket.create_server(("127.0.0.1", 29512)))
            while not Path("company").exists():
                time.sleep(0.01)
        def test_again():
            Path("tried").touch()
            socket.create_server(("127.0.0.1", 29512)).close()
        def test_after(): ...
        """,
        "test_a.py",
    )
    project.tests(
        """
        def test_other():
            Path("company").touch()
            while not Path("tried").exists():
                time.sleep(0.5)
        """,
        "test_b.py",
    )
    project.configure(unit={"pytest": "", "nproc": 1})
    run = project.run()
    assert run.outcomes == {
        "test_leaks": "passed",
        "test_again": "failed",
        "test_after": "passed",
        "test_other": "passed",
    }
    assert len(run.result.cases) == 4


def test_hooks_see_a_plain_pytest_and_the_real_next_item(project):
    project.write(
        "conftest.py",
        """
        pytest_plugins = ["accelci.pytest_plugin"]

        def pytest_runtest_teardown(item, nextitem):
            with open("order", "a") as file:
                file.write(f"{item.name} then {nextitem and nextitem.name}\\n")

        def pytest_sessionfinish(session):
            assert not hasattr(session.config, "workerinput")
        """,
    )
    project.tests("pytestmark = pytest.mark.nproc(1)\ndef test_a(): ...\ndef test_b(): ...")
    project.configure(1, ranks={"pytest": ""})
    assert project.run().code == 0
    assert (project.path / "order").read_text() == "test_a then test_b\ntest_b then None\n"


@pytest.mark.parametrize("stop", ["request.session.shouldfail = 'a leak'", "pytest.exit('a leak')"])
def test_a_request_to_stop_the_session_fails_the_suite_with_its_reason(project, stop):
    project.tests(f"pytestmark = pytest.mark.nproc(2)\ndef test_a(request): {stop}\ndef test_b(): ...")
    project.configure(ranks={"pytest": ""})
    run = project.run()
    assert (run.code, run.outcomes["test_b"]) == (1, "cancelled")
    assert "a leak" in run.case("(pytest stopped)").failures[0].message


def test_failures_keep_their_teardown_subtests_logs_and_reruns(project):
    project.tests(
        """
        import logging, warnings
        pytestmark = pytest.mark.nproc(2)

        @pytest.fixture
        def slow_to_clean(rank):
            yield
            time.sleep(1.5)
            Path(f"cleaned-{rank}").touch()

        def test_fails(slow_to_clean, record_property):
            record_property("loss", 7)
            logging.getLogger("lib").error("logged" + " clue")
            warnings.warn("warned" + " clue")
            assert 0

        def test_subtests(subtests):
            for n in range(2):
                with subtests.test():
                    time.sleep(1.5 * n)
                    raise KeyError(n)

        @pytest.mark.xfail(raises=NotImplementedError)
        def test_excuses_only_one(rank):
            time.sleep(1.5 * rank)
            raise [NotImplementedError, ValueError][rank]

        @pytest.mark.flaky(reruns=1)
        def test_reruns(rank):
            first = not Path(f"tried-{rank}").exists()
            Path(f"tried-{rank}").touch()
            dist.barrier()
            assert not (first and rank)
        """
    )
    project.configure(ranks={"pytest": "--junitxml=own.xml", "timeout": 30})
    run = project.run()
    assert list(run.outcomes.values()) == ["failed", "failed", "failed", "flaky"]
    assert (project.path / "cleaned-1").exists()
    assert "logged clue" in run.output
    assert "warned clue" in run.output
    assert [failure.message for failure in run.case("test_subtests").failures[:2]] == [
        "KeyError: 0",
        "KeyError: 1",
    ]
    assert run.case("test_excuses_only_one").failures[0].ranks == (1,)
    assert ElementTree.parse(project.path / "own.xml").find(".//property").get("value") == "7"


def test_a_job_whose_only_xfail_never_ran_is_red(project):
    project.tests("@pytest.mark.xfail(run=False)\ndef test_it(): ...")
    project.configure(unit={"pytest": "", "nproc": 1})
    assert project.run().code == 1


def test_a_pass_at_one_width_does_not_make_pytest_forget_a_failure_at_another(project):
    project.tests("def test_it(): assert ',' not in os.environ['ACCELCI_DEVICES']")
    project.configure(unit={"pytest": "", "nproc": [2, 1]})
    assert project.run().code == 1
    assert "test_it" in (project.path / ".pytest_cache/v/cache/lastfailed").read_text()


def test_a_script_ends_although_a_daemon_thread_is_stuck_writing_to_a_pipe(project):
    project.script(
        """
        import threading
        pipe = open(os.pipe()[1], "wb")
        threading.Thread(target=pipe.write, args=[b"x" * 10**6], daemon=True).start()
        time.sleep(0.1)
        """
    )
    project.configure(ends={"script": "script.py", "nproc": 1, "timeout": 20})
    assert project.run().code == 0


def test_a_reader_that_stalls_or_cannot_show_the_text_does_not_hold_up_the_run(project):
    project.tests(
        "@pytest.mark.parametrize('n', range(300), ids=lambda n: f'{n:500}')\ndef test_温度(n): ..."
    )
    project.configure(1, unit={"pytest": "", "nproc": 1})
    process = project.start("run", "-v", env={"PYTHONIOENCODING": "latin-1"})
    wait_until((project.out / "junit.xml").exists)
    assert read_results(project.out / "results.json").finished
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == -signal.SIGTERM
    assert "test_??" in project.finish(process).output


def test_a_config_error_leaves_no_earlier_green_behind(project):
    project.configure(fine={"run": "true", "nproc": 1})
    assert project.run().code == 0
    project.write("accelci.yml", "nonsense: 1")
    run = project.run()
    assert (run.code, run.result) == (2, None)


def test_a_parameter_that_plain_pytest_has_replaced_does_not_end_within_a_later_test(project):
    project.tests(
        """
        @pytest.fixture(scope="module")
        def shared(request):
            yield
            assert request.param == "good"

        @pytest.mark.parametrize("shared", ["bad"], indirect=True)
        def test_bad(shared): ...
        @pytest.mark.nproc(1)
        @pytest.mark.parametrize("shared", ["good"], indirect=True)
        def test_good(shared): ...
        @pytest.mark.xfail
        def test_last(): assert 0
        """
    )
    project.configure(1, unit={"pytest": ".", "nproc": 1})
    run = project.run()
    assert (run.code, run.outcomes["test_last"]) == (1, "xfailed")
