"""All that plain pytest is given: the marker, stand-ins for its fixtures, and a record of the reports."""

import os

import pytest
from trouble import Now, note

DEVICES, *KNOWN_FAILURES = os.environ["TROUBLE_REFERENCE"].split()


def is_known(name):
    return any(name == entry or name.startswith((f"{entry}::", f"{entry}[")) for entry in KNOWN_FAILURES)


def counts_of(node):
    marker = node.get_closest_marker("nproc")
    return marker.args if marker else ()


def width_of(item):
    """0 for an unmarked test."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("nproc_count") or next(iter(counts_of(item)), 0)


@pytest.fixture(scope="session")
def rank():
    return 0


@pytest.fixture(scope="session")
def world_size():
    return 1


def pytest_configure(config):
    config.addinivalue_line("markers", "nproc(*counts): one test per count.")


def pytest_generate_tests(metafunc):
    counts = counts_of(metafunc.definition)
    if len(counts) > 1:
        metafunc.fixturenames.append("nproc_count")
        metafunc.parametrize("nproc_count", counts, ids=[f"nproc{count}" for count in counts])


def pytest_collection_finish(session):
    for item in session.items:
        Now.test = item.nodeid
        note("width", width_of(item))
        if width_of(item) > int(DEVICES):
            item.add_marker(pytest.mark.skip("wider than the target"))
        if is_known(item.nodeid) and hasattr(session.config.option, "reruns"):
            item.own_markers.insert(0, pytest.mark.flaky(reruns=0).mark)  # as for any xfail


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if not report.passed:
        excused = report.failed and is_known(collector.nodeid)
        Now.test = collector.nodeid
        note("collection", "xfailed" if excused else report.outcome)
        if excused:
            report.outcome, report.longrepr = "skipped", (collector.nodeid, 0, "known failure")
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    events, Now.events = Now.events, ()
    if "crash" in events or "stop" in events:  # no xfail mark outlives its process
        report.outcome = "failed"
        vars(report).pop("wasxfail", None)
    if report.failed and is_known(item.nodeid) and "shared teardown" not in events:
        report.outcome, report.wasxfail = "skipped", "known failure"
    if report.failed and "shared teardown" in events:
        note("shared failure")
    ran = not getattr(report, "wasxfail", "[NOTRUN]").startswith("[NOTRUN]")
    note("report", "xfailed" if report.skipped and ran else report.outcome)
    return report
