"""Every teardown, session hook and exit status counts, whatever ended the gang."""

import subprocess

import pytest
from support.suites import outcomes_by_suite, pytest_in, red_suites
from support.tools import require

# Only the process that ran a test's first attempt has trouble at its end, and only on the last rank.
CONFTEST = """
    import os, pathlib, pytest
    TROUBLE, dirty = os.environ["TROUBLE"], []

    @pytest.fixture(scope="session")
    def cache_folder():
        yield
        assert not (dirty and TROUBLE == "teardown"), "files were left"

    @pytest.fixture
    def is_first(cache_folder, request, rank, world_size):
        seen = pathlib.Path(f"{TROUBLE}-{request.node.name}-{rank}")
        is_first = not seen.exists()
        seen.touch()
        dirty.extend([1] * (is_first and rank == world_size - 1))
        return is_first

    def pytest_sessionfinish(session, exitstatus):
        global status
        status = exitstatus
        if dirty and TROUBLE == "status":
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if dirty and TROUBLE == "hook":
            raise OSError("the upload failed")

    def pytest_unconfigure():
        if TROUBLE == "quick-exit":
            os._exit(status)
"""
ENDINGS = {
    "xfail_all": ("@pytest.mark.xfail", "raise NotImplementedError", "xfailed"),
    "xfail_one": ("@pytest.mark.xfail", "assert rank == 1", "xfailed"),
    "known": ("", "assert rank == 1", "xfailed"),
    "retried": ("", "assert not is_first", "flaky"),
    "destroyed": ("", "dist.destroy_process_group()", "passed"),
}


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("teardown", "files were left"),
        ("hook", "the upload failed"),
        ("status", "exited with code 1"),
        ("quick-exit", None),
    ],
)
def test_the_end_of_a_session_counts_after_a_test_that_ends_its_gang(project, trouble, message):
    project.write("conftest.py", CONFTEST)
    for name, (marker, body, _) in ENDINGS.items():
        text = f"""
            pytestmark = pytest.mark.nproc(2)
            {marker}
            def test_{name}(is_first, rank): {body}
            def test_last(cache_folder): ...
        """
        project.tests(text, f"test_of_{name}.py")
    suites = {name: pytest_in(".", f"test_of_{name}.py", retries=int(name == "retried")) for name in ENDINGS}
    project.configure(top={"known-failures": {"cpu": "*::test_known"}}, **suites)
    run = project.run(env={"TROUBLE": trouble})
    shutdown = {"(pytest shutdown)": "failed"} if message else {}
    assert outcomes_by_suite(run) == {
        name: {f"test_{name}": outcome, "test_last": "passed", **shutdown}
        for name, (_, _, outcome) in ENDINGS.items()
    }
    assert run.code == bool(message)
    assert all(message in text for text in red_suites(run).values())


def test_the_teardown_of_one_parameter_of_a_wide_fixture_is_neither_excused_nor_retried_away(project):
    for folder, marker in {"single": "[]", "ranks": "pytest.mark.nproc(2)"}.items():
        text = f"""
            pytestmark = {marker}

            @pytest.fixture(scope="module", params=["f16", "f32"])
            def model(request):
                yield
                assert request.param != "f16", "f16 leaked"

            def test_forward(model): ...
        """
        project.tests(text, f"{folder}/test_it.py")
    project.configure(
        single=pytest_in("single", nproc=1, retries=1),
        ranks=pytest_in("ranks", retries=1),
        top={"known-failures": {"cpu": "*"}},
    )
    red = red_suites(project.run())
    assert {suite for suite, text in red.items() if "f16 leaked" in text} == {"single", "ranks"}


LIBRARY = r"""
    #include <signal.h>
    #include <stdlib.h>
    #include <sys/resource.h>
    static int is_corrupt;
    void corrupt(void) { is_corrupt = 1; }

    __attribute__((destructor)) static void unload(void) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGBUS, SIG_DFL);
        if (is_corrupt) raise(SIGBUS);
        /* gloo does this only now and then, if its threads are still running. */
        if (system("grep -qs gloo /proc/$PPID/task/*/comm") == 0) abort();
    }
"""


def test_a_native_crash_at_exit_counts_and_accelcis_own_group_causes_none(project):
    source = project.write("pool.c", LIBRARY)
    subprocess.run([require("gcc"), "-shared", "-fPIC", source, "-o", source.with_suffix(".so")], check=True)
    project.write("train.py", "import ctypes\nctypes.CDLL('./pool.so').corrupt()")
    project.write("test_single.py", "def test_it():\n    import train")
    project.tests(
        """
        import ctypes
        pytestmark = pytest.mark.nproc(2)

        def test_corrupts(rank):
            if rank == 1:
                import train

        def test_sound():
            ctypes.CDLL("./pool.so")
            dist.all_reduce(torch.ones(1))
            assert any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))
        """
    )
    crashing = {
        "script": {"script": "train.py", "nproc": 2},
        "cold-script": {"script": "train.py", "nproc": 1, "warm": False},
        "single": pytest_in(".", "test_single.py", nproc=1),
        "cold-single": pytest_in(".", "test_single.py", nproc=1, warm=False),
        "ranks": pytest_in(".", "test_it.py::test_corrupts"),
    }
    project.configure(sound=pytest_in(".", "test_it.py::test_sound"), **crashing)
    run = project.run()
    assert {suite: "SIGBUS" in text for suite, text in red_suites(run).items()} == dict.fromkeys(
        crashing, True
    )
    assert outcomes_by_suite(run)["sound"] == {"test_sound": "passed"}


# How the teardown starts, which ranks leave something for it to find, and the excused test that follows.
CUT_SHORT = {
    "barrier": ("dist.barrier()", "rank == 0", "assert rank; dist.recv(torch.ones(1), 0)"),
    "slow-peer": ("", "rank == 0", "time.sleep(4 * (rank == 0)); assert 0"),
    "own-pipe": ("if handles: raise BrokenPipeError(32, 'Broken pipe: handles')", "True", "assert 0"),
    "sound": ("dist.barrier()", "False", "assert rank; dist.recv(torch.ones(1), 0)"),
}


def test_a_teardown_that_an_excused_failure_cuts_short_still_counts(project):
    for name, (teardown, leaks, excused) in CUT_SHORT.items():
        text = f"""
            pytestmark = pytest.mark.nproc(2)

            @pytest.fixture(scope="session")
            def handles():
                handles = []
                yield handles
                {teardown}
                assert not handles, "handles are open"

            def test_opens(handles, rank): handles.extend([1] * ({leaks}))
            @pytest.mark.xfail
            def test_excused(rank): {excused}
            def test_last(): ...
        """
        project.tests(text, f"{name}/test_it.py")
    project.configure(8, **{name: pytest_in(name, timeout=60) for name in CUT_SHORT})
    run = project.run()
    red = red_suites(run)
    assert {suite: "handles" in text for suite, text in red.items()} == dict.fromkeys(
        CUT_SHORT.keys() - {"sound"}, True
    )
    assert outcomes_by_suite(run)["sound"] == {
        "test_opens": "passed",
        "test_excused": "xfailed",
        "test_last": "passed",
    }


# Stands in for pytest-forked.
FORKING = """
    import os, pickle, pytest
    from _pytest.runner import runtestprotocol

    def pytest_runtest_protocol(item):
        read, write = os.pipe()
        if not os.fork():
            os.write(write, pickle.dumps([each._to_json() for each in runtestprotocol(item, log=False)]))
            os._exit(0)
        os.wait()
        for data in pickle.loads(os.read(read, 2**16)):
            item.ihook.pytest_runtest_logreport(report=pytest.TestReport._from_json(data))
        return True
"""


def test_a_teardown_counts_after_a_cold_restart_and_in_a_plugins_fork(project):
    text = """
        @pytest.fixture(scope="{scope}")
        def handles():
            handles = []
            yield handles
            assert not handles, "handles are open"

        def test_opens(handles): handles.append(1)
        def test_own_copy(monkeypatch): monkeypatch.syspath_prepend("third_party")
        def test_last(): ...
    """
    scopes = {"module": "module", "session": "session", "forked": "module"}
    for folder, scope in scopes.items():
        project.tests(text.format(scope=scope), f"{folder}/test_it.py")
    for folder in ("module", "session"):
        project.write(f"{folder}/third_party/typing_extensions.py", "")
    project.write("forked/conftest.py", FORKING)
    project.configure(**{folder: pytest_in(folder, nproc=1) for folder in scopes})
    red = red_suites(project.run())
    assert {suite: "handles are open" in text for suite, text in red.items()} == dict.fromkeys(scopes, True)


def test_the_hooks_of_a_process_that_only_collected_fail_a_suite_only_if_no_test_ran(project):
    guard = """
        called = []
        def pytest_runtest_call(item): called.append(item)
        def pytest_sessionfinish(session): session.exitstatus = session.exitstatus if called else 1
    """
    gathers = """
        def pytest_sessionfinish():
            if os.environ.get("WORLD_SIZE", "1") != "1":
                dist.all_reduce(torch.ones(1))
    """
    for folder, conftest in {"guard": guard, "gathers": gathers, "idle": guard}.items():
        project.tests(conftest, f"{folder}/conftest.py")
        width = 4 if folder == "idle" else 2
        project.tests(f"@pytest.mark.nproc({width})\ndef test_it(): ...", f"{folder}/test_it.py")
    project.configure(
        3, guard=pytest_in("guard"), gathers=pytest_in("gathers"), idle=pytest_in("idle", nproc=1)
    )
    assert outcomes_by_suite(project.run()) == {
        "guard": {"test_it": "passed"},
        "gathers": {"test_it": "passed"},
        "idle": {"test_it": "not-run", "(pytest shutdown)": "failed"},
    }
