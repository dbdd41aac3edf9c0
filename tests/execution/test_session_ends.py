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
