"""The vendor's tool is asked once for a burst of failures."""

from support.suites import pytest_in

FAILURES = """
    @pytest.mark.parametrize("n", range(30))
    def test_it(n):
        time.sleep(0.05)
        assert n < 0
"""


def test_a_burst_of_failures_costs_one_listing_at_its_start_and_one_at_its_end(project):
    log = project.path / "calls"
    project.simulate("cuda", 1).misbehave(tool_log=str(log))
    project.tests(FAILURES)
    project.configure(1, unit=pytest_in(".", nproc=1, **{"find-culprits": False}))
    run = project.run()
    count = log.read_text().count("--query-compute-apps")
    assert list(run.outcomes.values()) == ["failed"] * 30
    assert count <= 3 + run.result.duration // 15  # the job's own, and more only on a slow machine
