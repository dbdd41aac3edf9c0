"""Suites whose hooks tell pytest-xdist's controller from its workers."""

import json

import pytest

CONFTEST = """
    import json, os, shutil
    from xdist import is_xdist_controller
    from roles import is_worker
    TOKEN = os.environ.setdefault("TOKEN", str(os.getpid()))
    seen = {"down": [], "sizes": []}

    def pytest_configure(config):
        if "PYTEST_XDIST_WORKER" in os.environ:
            config.database = config.workerinput["workerid"]
        else:
            os.mkdir("store")
            os.environ["STORE"] = "store"

    def pytest_configure_node(node): node.workerinput["token"] = TOKEN
    def pytest_testnodedown(node): seen["down"] += node.workeroutput.get("left", [])

    def pytest_runtest_logreport(report):
        if report.when == "call" and hasattr(report, "node"):
            seen["sizes"] += [size for _, size in report.user_properties]

    def pytest_sessionfinish(session):
        if not is_worker(session.config):
            assert is_xdist_controller(session)
            seen["stored"] = os.listdir("store")
            shutil.rmtree("store")
            with open("seen", "x") as file:
                json.dump({name: sorted(values) for name, values in seen.items()}, file)
            session.exitstatus = int(os.environ["STATUS"])
"""
TESTS = """
    import os, pytest

    @pytest.mark.parametrize("n", range(3))
    def test_stores(n, pytestconfig, worker_id, record_property):
        assert pytestconfig.database == worker_id
        assert pytestconfig.workerinput["token"] == os.environ["TOKEN"]
        open(f"{os.environ['STORE']}/{n}", "x").close()
        pytestconfig.workeroutput.setdefault("left", []).append(n)
        record_property("size", n)
"""


@pytest.mark.parametrize(("status", "options"), [(0, "--cov=. --junitxml=out.xml"), (1, "")])
def test_one_controller_runs_before_and_after_the_workers_and_has_the_last_word(project, status, options):
    project.write("roles.py", "def is_worker(config): return hasattr(config, 'workerinput')")
    project.write("conftest.py", CONFTEST)
    project.write("test_it.py", TESTS)
    project.configure(unit={"pytest": f". -n 2 {options}", "nproc": 1, "env": {"STATUS": str(status)}})
    run = project.run()
    assert (run.code, sorted(run.outcomes.values())) == (status, ["failed"] * status + ["passed"] * 3)
    seen = json.loads((project.path / "seen").read_text())
    assert seen == {"down": [0, 1, 2], "sizes": [0, 1, 2], "stored": ["0", "1", "2"]}
    assert (project.path / "out.xml").exists() == bool(options)


def test_workers_do_not_wait_for_a_controller_that_could_not_start(project):
    project.write("conftest.py", "def pytest_sessionstart(session): session.config.workerinput")
    project.write("test_it.py", "def test_it(): ...")
    project.configure(unit={"pytest": ". -n 2", "nproc": 1})
    run = project.run()
    assert (run.code, list(run.outcomes.values())) == (1, ["failed"] * 2)
