"""Several samples as the suites of one project, so that they share the cost of a run."""

from accelci.results import FAILING


def pytest_in(folder, arguments="", **config):
    """A pytest suite in a folder of its own. Without pytest's cache, it needs no process for reports."""
    return {"pytest": f"-p no:cacheprovider {arguments}", "working-directory": folder, **config}


def outcomes_by_suite(run):
    found = {suite: {} for suite in run.result.suites}
    for case in run.result.cases:
        name = case.name.rpartition("::")[2]
        assert name not in found[case.suite], f"{name} has two results"
        found[case.suite][name] = case.outcome.value
    return found


def red_suites(run):
    """The suites that have a failure, each with the text of all its failures."""
    assert run.result.finished
    red = {}
    for case in run.result.cases:
        if case.outcome in FAILING:
            red[case.suite] = red.get(case.suite, "") + "".join(f"{f.message}\n" for f in case.failures)
    return red
