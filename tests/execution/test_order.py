"""Declared order holds across widths, files, crashes and retries."""

import json

from support.project import junit_outcomes
from support.suites import pytest_in

# Notes when each test starts and ends, on its first rank.
NOTES = """
    import time, pytest

    @pytest.fixture(autouse=True)
    def noted(request, rank):
        def note(text):
            with open("order", "a") as file:
                file.write(text * (rank == 0))
        note(f"{request.node.name.removeprefix('test_')}(")
        time.sleep(0.02)
        yield
        note(") ")
"""
FIRST_TIME = """
def first_time(rank=0):
    return not Path(f"seen-{rank}").exists() and not Path(f"seen-{rank}").touch()
"""
# Stands in for pytest-randomly, which would shuffle this project's own tests.
SHUFFLER = """
    import os, random

    def pytest_addoption(parser):
        parser.addoption("--randomly-seed", dest="randomly_seed", default="default")

    def pytest_configure(config):
        if config.option.randomly_seed == "default":
            config.option.randomly_seed = int.from_bytes(os.urandom(4), "big")
        with open("seeds", "a") as file:
            print(config.option.randomly_seed, file=file)

    def pytest_collection_modifyitems(config, items):
        random.Random(config.option.randomly_seed).shuffle(items)
"""


def write(project, folder, **files):
    project.write(f"{folder}/conftest.py", NOTES)
    for name, text in files.items():
        path = project.tests(text, f"{folder}/test_{name}.py")
        path.write_text(path.read_text() + FIRST_TIME)


def order(project, folder):
    return (project.path / folder / "order").read_text().strip()


def test_without_spreading_pytests_order_holds_whatever_was_recorded(project):
    write(
        project,
        "serial",
        one="""
            @pytest.mark.nproc(1)
            def test_a(): ...
            def test_b(): os._exit(9)
            def test_c(): ...
            @pytest.mark.nproc(2)
            def test_d(rank): assert not first_time(rank)
        """,
        two="""
            @pytest.mark.nproc(2)
            def test_e(): ...
            def test_f(): ...
        """,
    )
    seconds = {"2 test_two.py::test_e": 50, "2 test_one.py::test_d": 1, "1 test_two.py::test_f": 90}
    timings = project.write("timings.json", json.dumps({"seconds": {"cpu": {"serial": seconds}}}))
    project.configure(4, serial=pytest_in("serial", nproc=1, spread=False, retries=1))
    run = project.run("--timings", timings)
    assert order(project, "serial") == "a() b(b(c() d() d() e() f()"
    assert (run.outcomes["test_b"], run.outcomes["test_d"]) == ("failed", "flaky")


def test_the_order_of_pytest_order_and_of_an_xdist_group_holds(project):
    write(
        project,
        "ordered",
        one="""
            @pytest.mark.order("last")
            @pytest.mark.nproc(2)
            def test_d(): ...
            @pytest.mark.order(2)
            def test_b(): ...
        """,
        two="""
            @pytest.mark.nproc(1)
            def test_c(): ...
            @pytest.mark.order(1)
            @pytest.mark.nproc(1)
            def test_a(): ...
        """,
    )
    write(
        project,
        "grouped",
        one="""
            pytestmark, state = pytest.mark.xdist_group("db"), []
            def test_a(): state.append("table")
            def test_b(): assert not first_time("b")
            def test_c(): assert state == ["table"]
        """,
        two="""
            pytestmark = pytest.mark.xdist_group(name="db")
            @pytest.mark.nproc(1)
            def test_d(): assert not first_time()
            @pytest.mark.nproc(2)
            def test_e(): ...
        """,
    )
    project.configure(4, **{name: pytest_in(name, nproc=1, retries=1) for name in ("ordered", "grouped")})
    assert project.run().code == 0
    assert order(project, "ordered") == "a() b() c() d()"
    assert order(project, "grouped") == "a() b() b() c() d() d() e()"


def write_dependencies(project):
    write(
        project,
        ".",
        one="""
            @pytest.mark.dependency(name="built", scope="session")
            def test_build(): ...

            @pytest.mark.nproc(1)
            @pytest.mark.dependency(name="trained", depends=["built"], scope="session")
            def test_train(): ...

            @pytest.mark.nproc(1)
            @pytest.mark.dependency(name="tuned", scope="session")
            def test_tune(): os.kill(os.getpid(), signal.SIGKILL)
        """,
        two="""
            @pytest.mark.nproc(1)
            @pytest.mark.dependency(depends=["trained"], scope="session")
            def test_export(): ...

            @pytest.mark.nproc(2)
            @pytest.mark.dependency(depends=["tuned"], scope="session")
            def test_compare(): ...

            @pytest.mark.dependency(depends=["built", "trained"], scope="session")
            def test_serve(): assert 0, "a real bug"
        """,
    )


DEPENDENCY_OUTCOMES = {
    **dict.fromkeys(["test_build", "test_train", "test_export"], "passed"),
    "test_tune": "failed",
    "test_compare": "skipped",
    "test_serve": "failed",
}


def test_a_dependency_is_known_across_widths_files_and_a_crash(project):
    write_dependencies(project)
    project.configure(4, unit=pytest_in(".", nproc=1))
    assert project.run().outcomes == DEPENDENCY_OUTCOMES
    assert order(project, ".") == "build() train() tune(export() serve()"


def test_it_is_known_under_plain_pytest_too(project):
    write_dependencies(project)
    assert project.pytest("--junitxml=out.xml").code == 1
    found = junit_outcomes(project.path / "out.xml")
    assert found == {
        name: outcome.replace("failed", "failure") for name, outcome in DEPENDENCY_OUTCOMES.items()
    }
    assert order(project, ".") == "build() train() tune(export() serve()"


def test_every_process_shuffles_with_the_same_seed(project):
    project.write("shuffler.py", SHUFFLER)
    project.tests("def test_single(): ...\n@pytest.mark.nproc(1, 2)\ndef test_ranks(): ...")
    project.configure(unit=pytest_in(".", "-p shuffler", nproc=1))
    for start in (project.run, lambda: project.pytest("-p", "shuffler")):
        assert start().code == 0
        seeds = (project.path / "seeds").read_text().split()
        assert len(seeds) >= 4 and len(set(seeds)) == 1
        (project.path / "seeds").unlink()


def test_shards_that_shuffle_differently_agree_on_where_a_group_runs(project):
    project.write(
        "conftest.py",
        """
        import os
        def pytest_collection_modifyitems(items):
            turn = int(os.environ["TURN"])
            items[:] = items[turn:] + items[:turn]
        """,
    )
    for name in "abcd":
        project.tests("@pytest.mark.xdist_group('cache')\ndef test_it(): ...", f"test_{name}.py")
    targets = {"cpu": {"runs-on": "any", "devices": 1, "shards": 2}}
    project.configure(unit=pytest_in(".", nproc=1), top={"targets": targets})
    # The recorded durations put test_a.py in one shard, and test_b.py in the other.
    seconds = {"1 test_a.py::test_it": 90, "1 test_b.py::test_it": 80}
    timings = project.write("timings.json", json.dumps({"seconds": {"cpu": {"unit": seconds}}}))
    counts = []
    for index in (1, 2):
        job = json.dumps({"id": f"cpu@{index}of2", "target": "cpu", "shard": {"index": index, "count": 2}})
        project.out = project.path / "shards" / str(index)
        run = project.run(
            "--job", job, "--out", project.out, "--timings", timings, env={"TURN": str(index - 1)}
        )
        counts.append(len(run.result.cases))
    assert sorted(counts) == [0, 4]
    assert project.accelci("gate", "shards").code == 0


def test_an_order_among_tests_that_are_certain_to_be_skipped_keeps_no_file_waiting(project):
    skipped = """
        import unittest
        @pytest.mark.order(1)
        @pytest.mark.skipif(True, reason="no hardware")
        def test_first(): ...
        class TestLast(unittest.TestCase):
            @pytest.mark.order("last")
            @unittest.skipUnless(False, "no hardware")
            def test_last(self): ...
        def test_meets_the_other_file():
            Path(f"{__name__}.here").touch()
            while len(list(Path().glob("*.here"))) < 2:
                time.sleep(0.01)
    """
    project.tests(skipped, "test_a.py")
    project.tests(skipped, "test_b.py")
    project.configure(2, it=pytest_in(".", nproc=1, timeout=60))
    assert project.run().code == 0
