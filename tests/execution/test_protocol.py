"""A rank's messages arrive whatever its tests do, and accelci's own crashes are not blamed on them."""

from support.suites import outcomes_by_suite, pytest_in

from accelci.results import FailureKind

PATCHES = """
    import builtins, json, os, socket, time
    from unittest import mock

    def patch(module, set):
        for owner, names, value in {
            "json": [(json, "dumps loads", "[]"), (json, "JSONEncoder JSONDecoder", None)],
            "time": [(time, "monotonic time perf_counter", float("nan")), (time, "sleep", None)],
            "socket": [(socket, "socket socketpair fromfd", None), (socket, "gethostname", "")],
            "os": [(os, "write getpid", 1), (os, "read", b""), (os, "close _exit fstat", None)],
            "open": [(builtins, "open", mock.mock_open(read_data="")())],
        }[module]:
            for name in names.split():
                set(owner, name, mock.Mock(return_value=value))

    MODULES = ["json", "time", "socket", "os", "open"]
"""


def test_results_arrive_whatever_a_test_has_patched(project):
    project.write("patches.py", PATCHES)
    project.tests(
        """
        from patches import MODULES, patch
        pytestmark = pytest.mark.nproc(2)

        @pytest.mark.parametrize("module", MODULES)
        def test_passes(module, monkeypatch):
            patch(module, monkeypatch.setattr)

        def test_fails(monkeypatch, rank):
            for module in MODULES:
                patch(module, monkeypatch.setattr)
            assert rank == 0, "the real failure"
        """,
        "test_undone.py",
    )
    on_import = """
        import pytest
        from patches import MODULES, patch
        for module in MODULES:
            patch(module, setattr)

        def test_passes(): ...
        def test_fails(): assert 0, "the real failure"
        def test_skips(): pytest.skip("no data")
        @pytest.mark.nproc(2)
        def test_on_ranks(): ...
    """
    project.write("test_on_import.py", on_import)
    left = """
        import pytest
        from patches import MODULES, patch
        pytestmark = pytest.mark.nproc(2)

        def test_leaves_them():
            for module in MODULES:
                patch(module, setattr)
        def test_next(): ...
    """
    project.write("test_left.py", left)
    project.configure(
        **{
            name: pytest_in(".", f"test_{name}.py", nproc=1, timeout=60)
            for name in ("undone", "on_import", "left")
        }
    )
    run = project.run()
    passes = {f"test_passes[{module}]": "passed" for module in ("json", "time", "socket", "os", "open")}
    assert outcomes_by_suite(run) == {
        "undone": {**passes, "test_fails": "failed"},
        "on_import": {
            "test_passes": "passed",
            "test_fails": "failed",
            "test_skips": "skipped",
            "test_on_ranks": "passed",
        },
        "left": {"test_leaves_them": "passed", "test_next": "passed"},
    }
    messages = [failure.message for case in run.result.cases for failure in case.failures]
    assert messages == ["AssertionError: the real failure"] * 2


def test_garbage_on_a_ranks_socket_fails_that_test_and_a_fork_speaks_for_nobody(project):
    project.tests(
        """
        import gc
        from accelci.worker.channel import Channel

        @pytest.mark.nproc(2)
        @pytest.mark.xfail(reason="no excuse")
        @pytest.mark.parametrize("garbage", [b"loss 0.25\\n", b"\\xff"], ids=["line", "byte"])
        def test_garbage(garbage, rank):
            (channel,) = [each for each in gc.get_objects() if type(each) is Channel and each.is_open]
            Path(f"spoilt-{os.getpid()}").touch()
            if rank == 1:
                os.write(channel.fileno(), garbage)

        @pytest.mark.nproc(2)
        def test_new_gang():
            assert not Path(f"spoilt-{os.getpid()}").exists()

        @pytest.mark.parametrize("failing", ["child", "parent"])
        def test_fork(failing):
            if child := os.fork():
                os.waitpid(child, 0)
            assert failing != ("parent" if child else "child")

        def test_after_forks():
            with open("calls", "a") as calls:
                print("called", file=calls)
        """
    )
    project.configure(unit=pytest_in(".", nproc=1, timeout=60), top={"known-failures": {"cpu": "*garbage"}})
    run = project.run()
    assert run.outcomes == {
        "test_garbage[line]": "failed",
        "test_garbage[byte]": "failed",
        "test_new_gang": "passed",
        "test_fork[child]": "passed",
        "test_fork[parent]": "failed",
        "test_after_forks": "passed",
    }
    assert run.case("test_garbage[byte]").failures[0].kind is FailureKind.NO_RESULT
    assert (run.code, (project.path / "calls").read_text()) == (1, "called\n")


def test_a_crash_in_accelcis_rank_or_gang_parent_is_exit_3_with_its_traceback(project):
    project.write("site/sitecustomize.py", "import os, sys\nif 'zygote' in sys.argv:\n    os.pread = None")
    project.tests(
        """
        def test_rank():
            sys.modules["accelci.worker.pytest_side.loop"].describe_report = None
        def test_sound(): ...
        """
    )
    project.script("time.sleep(60)")  # until its parent is asked for the stacks
    project.configure(
        unit=pytest_in(".", nproc=1),
        parent={"script": "script.py", "nproc": 1, "timeout": project.idle(0.5)},
        top={"known-failures": {"cpu": "*"}},
    )
    run = project.run(env={"PYTHONPATH": str(project.path / "site")})
    assert (run.code, run.outcomes["test_rank"], run.outcomes["test_sound"]) == (
        3,
        "infrastructure",
        "passed",
    )
    tracebacks = "".join(fault.detail for fault in run.result.faults)
    for text in ("in pytest_runtest_logreport", "TypeError", "gang_parent.py", "os.pread"):
        assert text in tracebacks and text in run.output
    assert "SIGKILL" not in run.output


def test_the_debug_log_has_the_messages_and_decisions_and_no_secret(project, tmp_path):
    project.tests(
        """
        @pytest.mark.nproc(2)
        def test_logged():
            assert len(os.environ["HUB_TOKEN"]) == len(os.environ["DB_URL"]) == 12
        """
    )
    project.configure(unit=pytest_in(".", env={"DB_URL": "hunter2-base"}), top={"secrets": ["HUB_TOKEN"]})
    run = project.run(env={"ACCELCI_DEBUG": str(tmp_path / "debug.log"), "HUB_TOKEN": "hunter2-hubs"})
    log = (tmp_path / "debug.log").read_text()
    assert run.code == 0
    for message in ("RunPytest(", "Collection(", "RunTest(", "TestEnded(", "EndSession(", "RankExited("):
        assert log.count(f": {message}") >= 2  # for each rank
    decisions = [line for line in log.splitlines() if line.split()[3] not in ("to", "from")]
    assert any("<unit pytest ranks x2>" in line for line in decisions)
    assert any("test_logged" in line and "passed" in line for line in decisions)
    assert "hunter2" not in log + run.output


def test_deadlines_hold_under_plain_pytest_after_a_fixture_has_stopped_the_clock(project):
    project.tests(
        """
        from unittest import mock

        @pytest.fixture(scope="session", autouse=True)
        def stopped_clock():
            with mock.patch("time.monotonic", return_value=7.0), mock.patch("time.time", return_value=7.0):
                yield

        @pytest.mark.xdist_group("in order")
        def test_here(): ...

        @pytest.mark.xdist_group("in order")
        @pytest.mark.nproc(2)
        def test_on_ranks(rank):
            assert rank == 0, "the real failure"
            time.sleep(600)
        """
    )
    run = project.pytest("-p", "no:cacheprovider")
    assert run.code == 1
    assert "the real failure" in run.output and "1 failed, 1 passed" in run.output
