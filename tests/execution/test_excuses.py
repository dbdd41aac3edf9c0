"""Known failures, retries and xfail excuse only what they name."""

from support.suites import outcomes_by_suite, pytest_in, red_suites

from accelci.results import Verdict


def test_a_known_failure_excuses_only_a_test_that_ran_and_failed(project):
    project.tests(
        """
        @pytest.mark.nproc(2)
        def test_wrong(rank): assert rank == 0
        def test_crashes(): os._exit(7)
        """
    )
    project.write("broken/test_import.py", "import a_missing_package")
    project.write("unstarted/conftest.py", "raise OSError('no licence')")
    project.script("sys.exit(4)")
    excused = {
        "tests": pytest_in(".", "test_it.py", nproc=1),
        "import": pytest_in("broken", nproc=1),
        "script": {"script": "script.py", "nproc": 1},
        "command": {"run": "false", "nproc": 1},
    }
    never = {
        "no-script": {"script": "gone.py", "nproc": 1},
        "no-module": {"script": "-m gone", "nproc": 1},
        "no-command": {"run": "./gone.sh", "nproc": 1},
        "no-folder": {"run": "true", "nproc": 1, "working-directory": "gone"},
        "no-file": pytest_in(".", "test_gone.py", nproc=1),
        "no-tests": pytest_in(".", "test_it.py -k nothing", nproc=1),
        "no-start": pytest_in("unstarted", nproc=1),
    }
    project.configure(top={"known-failures": {"cpu": "*"}}, **excused, **never)
    run = project.run()
    assert red_suites(run).keys() == never.keys()
    assert {case.outcome.value for case in run.result.cases if case.suite in excused} == {"xfailed"}
    alone = project.run("--suite", "import")
    assert (alone.code, alone.result.verdict()) == (1, Verdict.NO_TESTS)


def test_a_command_whose_only_failures_are_known_is_green_if_it_ran_to_its_end(project):
    cases = '<testcase name="sound"/><testcase name="listed"><failure message="no"/></testcase>'
    project.write("report", f"<testsuite>{cases}</testsuite>")
    project.write("test_it.py", "def test_listed(): assert 0\ndef test_later(): ...")
    pytest = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest --junitxml=$OUT"
    green = {"copied": "cp report $OUT\nfalse", "pytest": pytest}
    red = {
        "stopped": f"{pytest} -x",
        "cut-short": "cp report $OUT\nfalse\necho more tests",
        "cut-in-line": "cp report $OUT && false && echo more tests",
        "killed": "cp report $OUT; sh -c 'kill -KILL $$'",
        "not-found": "cp report $OUT; run-more-tests",
        "hung": "cp report $OUT; sleep 60",
        "stale": "false",
        "one-of-two": "cp report $OUT; false",
    }
    suites = {
        name: {"run": f"OUT={name}.xml\n{command}", "nproc": 1, "junit": [f"{name}.xml"]}
        for name, command in (green | red).items()
    }
    suites["hung"]["timeout"] = 0.5
    suites["one-of-two"]["junit"].append("second.xml")
    project.write("stale.xml", f"<testsuite>{cases}</testsuite>")
    project.configure(top={"known-failures": {"cpu": ["*listed", *red]}}, **suites)
    run = project.run()
    assert red_suites(run).keys() == red.keys()
    assert outcomes_by_suite(run)["copied"] == {"sound": "passed", "listed": "xfailed", "copied": "xfailed"}


def test_a_junit_file_belongs_to_the_launch_that_wrote_it(project):
    def writes(name):
        return f"""mkdir -p out; echo '<testsuite><testcase name="{name}"/></testsuite>' > out/{name}.xml"""

    project.configure(
        4,
        idle={"run": "sleep 0.5", "nproc": 1, "junit": "out/**/*.xml"},
        first={"run": f"{writes('a')}; sleep 0.2", "nproc": 1, "junit": "out/*.xml"},
        second={"run": f"{writes('b')}; sleep 0.2", "nproc": 1, "junit": "./out/?.xml"},
        undeclared={"run": f"sleep 0.1; {writes('c')}", "nproc": 1},
    )
    assert outcomes_by_suite(project.run()) == {
        "idle": {"idle": "failed"},
        "first": {"first": "passed", "a": "passed"},
        "second": {"second": "passed", "b": "passed"},
        "undeclared": {"undeclared": "passed"},
    }


RERUNS = """
    import pathlib, pytest
    flaky = pytest.mark.flaky

    @pytest.fixture
    def fail_once(request, rank, world_size):
        def fail(error):
            seen = pathlib.Path(f"seen-{request.node.name}")
            if rank == world_size - 1 and not seen.exists():
                seen.touch()
                raise error
        return fail

    @flaky(reruns=1, only_rerun="TimeoutError")
    def test_named(fail_once): fail_once(TimeoutError())
    @flaky(reruns=1, only_rerun="TimeoutError")
    def test_unnamed(fail_once): fail_once(ValueError())
    @flaky(reruns=1, rerun_except="KeyError")
    def test_excepted(fail_once): fail_once(KeyError())
    @flaky(reruns=1, condition=False)
    def test_condition(fail_once): fail_once(ValueError())
    @flaky(reruns=1)
    def test_then_skips(fail_once):
        fail_once(ValueError())
        pytest.skip("the server has gone")
"""


def test_a_retry_honours_the_filters_of_pytest_rerunfailures_and_a_skip_keeps_the_failure(project):
    for folder in ("single", "strict-single"):
        project.write(f"{folder}/test_it.py", RERUNS)
    for folder in ("ranks", "strict-ranks"):
        project.write(f"{folder}/test_it.py", f"{RERUNS}\n    pytestmark = pytest.mark.nproc(2)")
    strict = "test_it.py::test_named --fail-on-flaky"
    project.configure(
        single=pytest_in("single", nproc=1),
        ranks=pytest_in("ranks", retries=1),
        **{name: pytest_in(name, strict, nproc=1) for name in ("strict-single", "strict-ranks")},
    )
    standing = dict.fromkeys(["test_unnamed", "test_excepted", "test_condition", "test_then_skips"], "failed")
    assert outcomes_by_suite(project.run()) == {
        **{key: {"test_named": "flaky", **standing} for key in ["single", "ranks"]},
        **{key: {"test_named": "failed"} for key in ["strict-single", "strict-ranks"]},
    }


def test_only_a_failure_whose_own_cause_is_a_port_conflict_gets_a_second_try(project):
    project.write(
        "serve.py",
        """
        import atexit, pathlib, socket, sys, time, traceback
        role, port = sys.argv[1], pathlib.Path("port")
        ended = pathlib.Path(f"{role}.ended")
        atexit.register(ended.touch)
        if role == "holder":
            server = socket.create_server(("127.0.0.1", 0))
            pathlib.Path("new").write_text(str(server.getsockname()[1]))
            pathlib.Path("new").rename(port)
            while len(list(pathlib.Path().glob("*.ended"))) < 2:
                time.sleep(0.01)
        elif not ended.exists():
            while not port.exists():
                time.sleep(0.01)
            try:
                socket.create_server(("127.0.0.1", int(port.read_text())))
            except OSError:
                if role == "victim":
                    raise
                traceback.print_exc()
            raise ArithmeticError("the gradients differ")
        """,
    )
    roles = {"holder": "passed", "victim": "flaky", "buggy": "failed"}
    project.configure(
        3, **{role: {"run": f"python serve.py {role}", "nproc": 1, "timeout": 60} for role in roles}
    )
    run = project.run()
    assert (run.outcomes, len(run.case("buggy").attempts)) == (roles, 1)


def test_a_peers_late_failure_counts_against_an_xfail_that_names_its_exception(project):
    project.tests(
        """
        from accelci.execution.diagnosis.tracking import PEER_GRACE_SECONDS
        pytestmark = [pytest.mark.nproc(2), pytest.mark.xfail(raises=NotImplementedError)]

        def test_late(rank):
            if rank == 0:
                raise NotImplementedError
            time.sleep(PEER_GRACE_SECONDS + 0.5)
            raise IndexError("another bug")

        def test_peer_waits(rank):
            if rank == 0:
                raise NotImplementedError
            dist.barrier()
        """
    )
    project.configure(4, unit=pytest_in(".", timeout=60))
    run = project.run()
    assert run.outcomes == {"test_late": "failed", "test_peer_waits": "xfailed"}
    assert [(f.ranks, f.message) for f in run.case("test_late").failures] == [
        ((1,), "IndexError: another bug")
    ]


def test_a_slow_peer_is_heard_after_another_ranks_xfail_or_skip(project):
    samples = {
        "unexcused": ("xfail(os.environ['RANK'] == '1', reason='one card')", "raise KeyError(f'on {rank}')"),
        "crashes": ("xfail", "assert rank == 0; os.kill(os.getpid(), signal.SIGKILL)"),
        "skips": ("nproc(2)", "pytest.skip('no weights')"),
        "fails": ("nproc(2)", "assert rank, 'no skip here'; pytest.skip()"),
    }
    text = "from accelci.execution.diagnosis.tracking import PEER_GRACE_SECONDS\n"
    text += "pytestmark = pytest.mark.nproc(2)\n"
    for name, (marker, body) in samples.items():
        text += f"@pytest.mark.{marker}\ndef test_{name}(rank):\n"
        text += f"    time.sleep((PEER_GRACE_SECONDS + 1.2) * (rank == 0)); {body}\n"
    project.tests(text)
    project.configure(8, **{name: pytest_in(".", f"-k test_{name}", timeout=60) for name in samples})
    run = project.run()
    outcomes = {name: run.outcomes[f"test_{name}"] for name in samples}
    assert outcomes == dict.fromkeys(samples, "failed") | {"skips": "skipped"}
    red = red_suites(run)
    assert "on 0" in red["unexcused"] and "SIGKILL" in red["crashes"] and "no skip here" in red["fails"]


def test_a_strict_xfail_that_passes_fails_although_its_teardown_xfails(project):
    project.tests(
        """
        @pytest.fixture
        def handle():
            yield
            raise OSError("cannot close")

        @pytest.mark.xfail(strict=True)
        def test_single(handle): ...

        @pytest.mark.nproc(2)
        @pytest.mark.xfail(strict=True)
        def test_ranks(handle): ...
        """
    )
    project.configure(unit=pytest_in(".", nproc=1))
    run = project.run()
    assert run.outcomes == {"test_single": "failed", "test_ranks": "failed"}
    assert all("XPASS" in case.failures[0].message for case in run.result.cases)


def test_a_job_whose_known_failures_all_fail_in_set_up_has_run_no_test(project):
    project.tests(
        """
        @pytest.fixture
        def dataset(): raise FileNotFoundError("not mounted")

        def test_single(dataset): ...
        @pytest.mark.nproc(2)
        def test_ranks(a_misspelt_fixture): ...
        """
    )
    project.configure(unit=pytest_in(".", nproc=1), top={"known-failures": {"cpu": "test_it.py"}})
    run = project.run()
    assert (run.code, run.result.verdict()) == (1, Verdict.NO_TESTS)


def test_known_failures_excuse_a_command_only_if_its_shell_ran_all_of_it(project):
    for folder, name in {"cpp": "listed", "python": "new"}.items():
        project.write(
            f"{folder}/report", f'<testsuite><testcase name="{name}"><failure/></testcase></testsuite>'
        )
        project.write(f"{folder}/check", "cp report $OUT; exit 1")
    green = {
        "branch": "if [ -f check ]; then sh check; fi",
        "to-stderr": "sh check >&2",
        "timed": "time sh check",
        "subshell": "(cd . && sh check)",
        "replaced": "exec sh check",
    }
    red = {
        "same-twice": "sh check\ncd ../python\nsh check",
        "two-in-subshell": "(sh check && cd ../python && sh ./check)",
        "two-in-child": "sh -ec 'sh check; cd ../python; sh ./check'",
        "other-code": "cp report $OUT; sh -c 'exit 4'",
    }
    suites = {
        name: {"run": f"export OUT={name}.xml; cd cpp\n{command}", "nproc": 1, "junit": f"*/{name}.xml"}
        for name, command in (green | red).items()
    }
    project.configure(top={"known-failures": {"cpu": "*listed"}}, **suites)
    assert red_suites(project.run()).keys() == red.keys()


def test_known_failures_excuse_a_command_only_if_its_pytest_ran_to_its_end(project):
    project.write("test_it.py", "def test_listed(): assert 0\ndef test_later(): ...")
    hook = "import pytest\n@pytest.hookimpl(trylast=True)\ndef pytest_sessionfinish(): raise OSError('audit')"
    project.write("audit.py", hook)
    options = {"whole": "", "first-failure": "--maxfail=1", "hook": "-p audit"}
    pytest = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest"
    suites = {
        name: {
            "run": f"{pytest} {more} --junitxml={name}.xml &> {name}.log",
            "nproc": 1,
            "junit": f"{name}.xml",
        }
        for name, more in options.items()
    }
    project.configure(top={"known-failures": {"cpu": "*listed"}}, **suites)
    assert red_suites(project.run()).keys() == {"first-failure", "hook"}
