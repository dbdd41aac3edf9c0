import json
from xml.etree import ElementTree

import pytest
from support.project import junit_outcomes

FEATURES = """
    import unittest

    def note(name):
        with open(f"{name}-{os.environ['WORLD_SIZE']}-{os.environ['RANK']}", "a") as file:
            file.write("x")

    @pytest.fixture(scope="session")
    def model(device):
        note("session-up")
        yield torch.ones(1, device=device)
        note("session-down")

    @pytest.fixture(scope="module")
    def data():
        note("module-up")

    @pytest.mark.nproc(1, 2)
    @pytest.mark.parametrize("scale", [1, 3])
    def test_sum(model, data, scale, world_size, rank, device):
        total = model * scale
        dist.all_reduce(total)
        assert total.item() == scale * world_size
        assert (device.type, device.index, dist.get_rank()) == ("cpu", rank, rank)

    @pytest.mark.nproc(2)
    class TestClass:
        def test_same_hashes(self):
            hashes = [None, None]
            dist.all_gather_object(hashes, hash("text"))
            assert hashes[0] == hashes[1]

        def test_late_reader(self, rank, shared_tmp_path, tmp_path):
            assert not (tmp_path / "own").exists()
            (tmp_path / "own").touch()
            if rank == 0:
                (shared_tmp_path / "saved").write_text("1")
            dist.barrier()
            if rank == 1:
                time.sleep(0.3)
                assert (shared_tmp_path / "saved").read_text() == "1"

        def test_capture_fixtures(self, capfd, shared_tmp_path):
            print("heard")
            assert capfd.readouterr().out == "heard\\n"
            assert not list(shared_tmp_path.iterdir())

        @pytest.mark.skip(reason="not today")
        def test_skipped(self): ...

        @pytest.mark.xfail(run=False, reason="known")
        def test_xfailed(self): ...

        @pytest.mark.only_backends("CUDA", "npu")
        def test_elsewhere(self): ...

    @pytest.mark.nproc(1, 2)
    class Old(unittest.TestCase):
        def setUp(self):
            self.size = dist.get_world_size()

        def test_old(self):
            Path(f"old-{self.size}").touch()
"""
EXPECTED = {
    **{f"test_sum[nproc{n}-{scale}]": "passed" for n in (1, 2) for scale in (1, 3)},
    **{f"TestClass::test_{name}": "passed" for name in ("same_hashes", "late_reader", "capture_fixtures")},
    "TestClass::test_skipped": "skipped",
    "TestClass::test_xfailed": "skipped",  # it never ran
    "TestClass::test_elsewhere": "not-run",
    "Old::test_old[nproc1]": "passed",
    "Old::test_old[nproc2]": "passed",
}


def test_fixtures_parameters_classes_skips_and_xfails_work_on_ranks(project):
    project.tests(FEATURES)
    project.configure(ranks={"pytest": "test_it.py"})
    run = project.run()
    assert (run.code, run.outcomes) == (0, EXPECTED)
    for name in ("session-up", "session-down", "module-up"):
        assert (project.path / f"{name}-2-1").read_text() == "x"
    assert sorted(path.name for path in project.path.glob("old-*")) == ["old-1", "old-2"]


def test_plain_pytest_runs_the_same_tests_beside_unmarked_ones(project):
    project.tests(
        FEATURES
        + """
    def test_unmarked(rank, world_size, device, shared_tmp_path):
        assert (rank, world_size, device.index, dist.is_initialized()) == (0, 1, 0, False)

    @pytest.mark.nproc(2)
    def test_fails_on_one(rank):
        print("said by", rank)
        assert rank == 0, "only here"
    """
    )
    run = project.pytest("--junitxml=out.xml")
    assert run.code == 1
    assert "1 failed, 10 passed, 2 skipped, 1 xfailed" in run.output
    assert "rank 1: AssertionError: only here" in run.output
    assert "said by 1" in run.output
    outcomes = junit_outcomes(project.path / "out.xml")
    assert (len(outcomes), outcomes["test_fails_on_one"]) == (14, "failure")
    again = project.pytest("--lf")
    assert "1 failed" in again.output
    assert "passed" not in again.output.splitlines()[-1]
    assert "2 passed" in project.pytest("-k", "sum and nproc2", "-m", "nproc").output


def test_an_installed_but_unused_plugin_loads_neither_torch_nor_the_engine(project):
    project.write(
        "test_plain.py",
        """
        import sys
        def test_nothing():
            assert "accelci.pytest_plugin" in sys.modules
            assert not {"torch", "msgspec", "click", "accelci.execution"} & sys.modules.keys()
        """,
    )
    assert project.pytest("-W", "error").code == 0


def test_xdist_is_refused_clearly_by_plain_pytest_and_stands_down_under_run(project):
    project.tests("@pytest.mark.nproc(2)\ndef test_it(world_size): assert world_size == 2")
    refused = project.pytest("-n", "1")
    assert (refused.code, "Pass -n 0" in refused.output) == (1, True)
    project.configure(ranks={"pytest": "-n 2"})
    assert project.run().outcomes == {"test_it": "passed"}


def test_each_kind_of_failure_costs_only_its_own_test(project):
    project.tests(
        """
        pytestmark = pytest.mark.nproc(2)

        def test_raises_while_the_peer_waits(rank):
            if rank == 1:
                raise ValueError("the cause")
            dist.barrier()

        def test_after_the_last_collective(rank):
            dist.barrier()
            assert rank == 0

        def test_everywhere():
            raise KeyError("same")

        def test_segfault(rank):
            if rank == 1:
                os.kill(os.getpid(), signal.SIGSEGV)
            dist.barrier()

        def test_exits(rank):
            if rank == 0:
                os._exit(0)

        def test_skips_on_one(rank):
            if rank == 1:
                pytest.skip("lazy")
            dist.barrier()

        @pytest.fixture
        def messy(rank):
            yield
            assert rank == 0, "left a mess"

        def test_teardown(messy): ...

        @pytest.mark.xfail(strict=True)
        def test_expected_on_one(rank):
            assert rank == 0

        @pytest.mark.xfail(strict=True)
        def test_unexpected_pass(): ...

        def test_subtests(subtests, rank):
            with subtests.test("skips"):
                pytest.skip()
            with subtests.test("fails"):
                assert rank == 0

        def test_destroys_the_group():
            dist.destroy_process_group()

        def test_last():
            dist.barrier()
        """
    )
    project.configure(ranks={"pytest": ""})
    run = project.run()
    unfailed = {name: outcome for name, outcome in run.outcomes.items() if outcome != "failed"}
    assert unfailed == {
        "test_expected_on_one": "xfailed",
        "test_destroys_the_group": "passed",
        "test_last": "passed",
    }

    def failures(name):
        return [(failure.ranks, failure.message) for failure in run.case(name).failures]

    assert failures("test_raises_while_the_peer_waits") == [((1,), "ValueError: the cause")]
    cause = run.case("test_raises_while_the_peer_waits").failures[0]
    assert (cause.path, cause.line) == ("test_it.py", project.line_of("test_it.py", "the cause"))
    assert 'raise ValueError("the cause")' in cause.detail
    assert failures("test_everywhere") == [((0, 1), "KeyError: 'same'")]
    line = project.line_of("test_it.py", "SIGSEGV")
    assert failures("test_segfault") == [((1,), f"died from SIGSEGV at test_it.py:{line}")]
    assert failures("test_exits") == [((0,), "exited with code 0")]
    assert failures("test_skips_on_one") == [((1,), "skipped (lazy), but rank 0 did not skip")]
    assert failures("test_teardown") == [((1,), "in teardown: AssertionError: left a mess")]
    junit = ElementTree.parse(project.out / "junit.xml").getroot()
    assert (junit.get("tests"), junit.get("failures"), len(list(junit.iter("failure")))) == ("12", "9", 9)


def test_a_test_can_have_fresh_ranks_or_set_up_its_own_group(project):
    project.tests(
        """
        pytestmark = pytest.mark.nproc(2)
        used = []

        @pytest.mark.parametrize("n", range(2))
        @pytest.mark.fresh_gang
        def test_fresh(n):
            assert dist.is_initialized() and not used
            used.append(n)

        @pytest.mark.fresh_gang(init_process_group=False)
        def test_own_group():
            dist.init_process_group("gloo")
            dist.barrier()
        """
    )
    project.configure(ranks={"pytest": ""})
    assert list(project.run().outcomes.values()) == ["passed"] * 3


def test_one_line_per_test_however_the_ranks_print(project):
    project.tests("@pytest.mark.nproc(4)\ndef test_it(rank): print(f'half a line from {rank}', end='')")
    project.configure(4, ranks={"pytest": "-v"})
    run = project.run()
    assert (run.output.count("test_it.py::test_it"), "half a line" in run.output) == (1, False)
    logs = [(project.out / name).read_text() for name in run.result.logs]
    assert [text.rpartition("test_it\n")[2] for text in logs if "half" in text] == [
        f"half a line from {rank}" for rank in range(4)
    ]


def test_unmarked_tests_keep_their_order_and_their_process_and_survive_a_crash(project):
    for name in "ab":
        project.tests(
            """
            DEVICES = os.environ["ACCELCI_DEVICES"]
            steps = []

            @pytest.mark.parametrize("n", range(3))
            def test_in_order(n):
                steps.append(n)
                assert len(DEVICES.split(",")) == 2 and "RANK" not in os.environ and not dist.is_initialized()
                assert n != 1

            def test_state_outlives_a_failure():
                assert steps == [0, 1, 2]

            def test_crash():
                os.abort()

            def test_goes_on(): ...
            """,
            f"test_{name}.py",
        )
    project.configure(4, unit={"pytest": "", "nproc": 2})
    outcomes = [c.outcome.value for c in project.run().result.cases if c.name.startswith("test_b.py")]
    assert outcomes == ["passed", "failed", "passed", "passed", "failed", "passed"]


MEET = """
    def test_meet():
        Path(__name__).touch()
        deadline = time.monotonic() + float(os.environ["PATIENCE"])
        while len(list(Path().glob("test_?"))) < 2:
            assert time.monotonic() < deadline, "alone"
            time.sleep(0.01)
"""


@pytest.mark.parametrize(("spread", "patience", "code"), [(True, 60, 0), (False, 1.5, 1)])
def test_files_run_side_by_side_unless_the_suite_opts_out(project, spread, patience, code):
    project.tests(MEET, "test_a.py")
    project.tests(MEET, "test_b.py")
    project.configure(unit={"pytest": "", "nproc": 1, "spread": spread, "env": {"PATIENCE": patience}})
    assert project.run().code == code


def test_files_that_hard_code_one_port_end_up_taking_turns(project):
    for name in "ab":
        project.tests(
            """
            import socket
            def test_serves():
                Path(__name__).touch()
                try:
                    with socket.create_server(("127.0.0.1", 29511)):
                        while not Path("clashed").exists():
                            time.sleep(0.01)
                except OSError:
                    Path("clashed").touch()
                    raise
            """,
            f"test_{name}.py",
        )
    project.configure(unit={"pytest": "", "nproc": 1, "timeout": 60})
    run = project.run()
    assert (run.code, sorted(case.outcome.value for case in run.result.cases)) == (0, ["flaky", "passed"])
    assert "one at a time" in run.result.faults[0].cause


@pytest.mark.parametrize(
    ("test", "advice"),
    [
        ("def test_it(): ...", "Set the suite's `nproc:`"),
        ("@pytest.mark.nproc(1)\n@pytest.mark.only_backends('cdua')\ndef test_it(): ...", "mean 'cuda'?"),
    ],
)
def test_a_suite_that_would_skip_in_silence_is_a_config_error(project, test, advice):
    project.tests(test)
    project.configure(ranks={"pytest": ""})
    run = project.run()
    assert (run.code, advice in run.output, run.result.finished) == (2, True, False)


def test_no_test_is_dropped_where_collection_differs(project):
    project.tests(
        """
        SEEN = len(os.environ["ACCELCI_DEVICES"].split(","))

        def test_unmarked(): ...

        if SEEN == 4:
            @pytest.mark.nproc(4)
            def test_only_when_wide(): ...

        @pytest.mark.nproc(2)
        @pytest.mark.parametrize("rank_at_import", [os.environ.get("RANK", "0")])
        def test_by_rank(rank_at_import): ...

        @pytest.mark.nproc(2)
        @pytest.mark.parametrize("word", {"one", "two", "three"})
        def test_set_order(word):
            words = [None, None]
            dist.all_gather_object(words, word)
            assert words == [word, word]

        @pytest.mark.nproc(8)
        def test_too_wide(): ...
        """
    )
    project.configure(4, mixed={"pytest": "", "nproc": 1})
    run = project.run()
    assert run.outcomes == {
        "test_unmarked": "passed",
        "test_only_when_wide": "passed",
        **{f"test_by_rank[{rank}]": "failed" for rank in range(4)},
        **{f"test_set_order[{word}]": "passed" for word in ("one", "two", "three")},
        "test_too_wide": "not-run",
    }
    assert run.case("test_by_rank[0]").failures[0].ranks == (1,)


def test_collection_errors_skips_and_empty_suites_all_count(project):
    project.tests("import no_such_module", "a/test_broken.py")
    project.tests(
        "if 'RANK' not in os.environ: pytest.skip('no rank', allow_module_level=True)", "a/test_shy.py"
    )
    project.tests("def test_fine(): ...", "a/test_fine.py")
    project.tests("@pytest.mark.nproc(0)\ndef test_it(): ...", "b/test_marker.py")
    project.configure(
        some={"pytest": "a", "nproc": 1},
        empty={"pytest": "a/test_fine.py -k nothing", "nproc": 1},
        wrong={"pytest": "--no-such-option", "nproc": 1},
        marker={"pytest": "b"},
    )
    run = project.run()
    assert run.outcomes == {
        "a/test_broken.py": "failed",
        "a/test_shy.py": "skipped",
        "test_fine": "passed",
        "empty": "failed",
        "(pytest start-up)": "failed",
        "b/test_marker.py": "failed",
    }
    assert "No module named 'no_such_module'" in run.case("a/test_broken.py").failures[0].message
    assert "--no-such-option" in run.output
    assert "nproc takes whole numbers" in run.output
    assert project.run("--suite", "some", "--test", "a/test_shy.py").code == 1  # all skipped is not green


def test_a_hook_that_fails_the_session_fails_the_job(project):
    project.tests("@pytest.mark.nproc(2)\ndef test_it(): ...")
    project.write("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1")
    project.configure(ranks={"pytest": ""})
    assert project.run().outcomes == {"test_it": "passed", "(pytest shutdown)": "failed"}


def test_stop_at_first_failure_last_failed_and_the_users_own_junit_file(project):
    project.tests(
        """
        @pytest.mark.nproc(2)
        @pytest.mark.parametrize("n", range(4))
        def test_it(n, rank):
            assert (n, rank) != (1, 1) or Path("fixed").exists()
        """
    )
    project.configure(
        first={"pytest": "-x"}, again={"pytest": "--lf"}, own={"pytest": "--junitxml=own.xml -k 'not 3'"}
    )
    first = project.run("--suite", "first")
    assert (first.code, list(first.outcomes.values())) == (1, ["passed", "failed", "cancelled", "cancelled"])
    assert project.run("--suite", "own").code == 1
    assert junit_outcomes(project.path / "own.xml") == {
        "test_it[0]": "passed",
        "test_it[1]": "failure",
        "test_it[2]": "passed",
    }
    project.write("fixed", "")
    assert project.run("--suite", "again").outcomes == {"test_it[1]": "passed"}
    assert json.loads((project.path / ".pytest_cache/v/cache/lastfailed").read_text()) == {}


@pytest.mark.parametrize("through", ["run", "pytest"])
def test_a_line_that_only_rank_1_runs_is_covered_even_if_its_gang_is_killed_later(project, through):
    project.write(
        "lib.py",
        "def branch(rank):\n    if rank:\n        return 1\n    return 0\ndef unused():\n    return 2\n",
    )
    project.tests(
        """
        import lib
        pytestmark = pytest.mark.nproc(2)
        def test_branch(rank): lib.branch(rank)
        def test_dies(): os._exit(1)
        """
    )
    arguments = "--cov=lib --cov-report=json --cov-report=term"
    project.configure(ranks={"pytest": arguments})
    run = project.run() if through == "run" else project.pytest(*arguments.split())
    assert json.loads((project.path / "coverage.json").read_text())["files"]["lib.py"]["missing_lines"] == [6]
    assert "83%" in run.output


def test_too_little_coverage_fails_the_job(project):
    project.write("lib.py", "def unused():\n    return 2\n")
    project.tests("import lib\n@pytest.mark.nproc(2)\ndef test_it(): ...")
    project.configure(ranks={"pytest": "--cov=lib --cov-fail-under=90"})
    run = project.run()
    assert (run.code, run.outcomes) == (1, {"test_it": "passed", "(pytest reports)": "failed"})
    assert "is less than fail-under=90" in run.case("(pytest reports)").failures[0].message


def test_a_long_report_is_shown_whole(project):
    project.write(
        "conftest.py",
        """
        def pytest_terminal_summary(terminalreporter):
            for number in range(3000):
                terminalreporter.write_line(f"row {number}.")
        """,
    )
    project.write("test_it.py", "def test_it(): ...")
    project.configure(unit={"pytest": "--junitxml=own.xml", "nproc": 1})
    assert project.run().output.count("    row ") == 3000


def test_shards_together_run_each_test_once(project):
    for name in "abcde":
        project.tests("def test_it(): ...", f"test_{name}.py")
    project.configure(1, unit={"pytest": "", "nproc": 1})
    jobs = [json.dumps({"id": "j", "target": "cpu", "shard": {"index": n, "count": 2}}) for n in (1, 2)]
    names = [case.name for job in jobs for case in project.run("--job", job).result.cases]
    assert sorted(names) == [f"test_{name}.py::test_it" for name in "abcde"]
