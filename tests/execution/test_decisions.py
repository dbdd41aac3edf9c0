"""The pure parts of execution."""

from pathlib import Path
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from accelci.backends.cpu import virtual_devices
from accelci.backends.model import Pairing
from accelci.execution.diagnosis.hangs import explain_hang, parse_dump
from accelci.host.environment import changed, changes_between
from accelci.host.placement import footprint, place
from accelci.report.junit import junit_xml
from accelci.report.terminal import Terminal
from accelci.results import Attempt, Case, Failure, Fault, JobResult, Outcome, Output
from accelci.worker.protocol import ProcessStack

DEVICES = virtual_devices(8)
KEYS = [device.key for device in DEVICES]
RINGS = Pairing(legal=(*((key,) for key in KEYS), tuple(KEYS[:4]), tuple(KEYS[4:]), tuple(KEYS)))
hostile_text = st.text(st.characters() | st.sampled_from("\n\r:#[\x1b\0")) | st.just("\n::error::x ##[y]")


def ids(devices):
    return "".join(device.id for device in devices)


@given(
    st.lists(st.sampled_from(DEVICES), unique=True),
    st.integers(1, 8),
    st.dictionaries(st.frozensets(st.sampled_from(KEYS), min_size=2, max_size=2), st.integers(0, 9)),
)
def test_a_placement_is_that_many_free_devices_in_their_order(free, size, links):
    chosen = place(free, size, Pairing(links=links))
    if size > len(free):
        assert chosen is None
    else:
        assert (len(chosen), chosen) == (size, [device for device in free if device in chosen])


def test_placement_prefers_linked_devices_and_keeps_rings_whole():
    assert ids(place(DEVICES, 2, Pairing(links={frozenset((KEYS[3], KEYS[6])): 5}))) == "36"
    assert ids(place(DEVICES[:4] + DEVICES[5:], 1, RINGS)) == "5"
    assert place(DEVICES[1:7], 4, RINGS) is None
    assert [footprint(DEVICES, count, RINGS) for count in (1, 3, 5, 9)] == [1, 4, 8, None]


environments = st.dictionaries(st.sampled_from("ABCD"), st.sampled_from(["", "1", "2"]))


@given(environments, environments)
def test_the_changes_between_two_environments_turn_one_into_the_other(old, new):
    assert changed(old, changes_between(old, new)) == new


@given(st.text())
def test_any_dump_can_be_explained(dump):
    process = ProcessStack(1, 0, True, None, "python", False, dump)
    assert explain_hang([process], 5, True, Path("/w")).message.startswith("timed out after 5 s: rank 0")


def test_a_dump_gives_the_main_thread_first_and_restores_odd_paths():
    dump = (
        'Thread 0x02 [pool] (most recent call first):\n  File "/lib/threading.py", line 1 in wait\n\n'
        'Current thread 0x01 (most recent call first):\n  File "/w/t\\xe9\\u4e2d.py", line 7 in inner\n'
        '  File "/w/main.py", line 2 in <module>\n'
    )
    main, other = parse_dump(dump)
    assert main == (("/w/main.py", 2, "<module>"), ("/w/té中.py", 7, "inner"))
    assert other == (("/lib/threading.py", 1, "wait"),)


def result_with(text, outcome):
    failure = Failure(ranks=(1,), message=text, detail=text)
    output = (Output(rank=1, text=text + text, log=text),)
    attempt = Attempt(
        outcome=outcome, start=0, duration=1, devices=("0",), world_size=2, failures=(failure,), output=output
    )
    case = Case(suite=text, name=text, nproc=2, outcome=outcome, reason=text, attempts=(attempt, attempt))
    return JobResult(
        job=text,
        target=text,
        backend="cpu",
        runner=text,
        finished=True,
        cases=[case],
        faults=[Fault(cause=text)],
    )


@given(hostile_text, st.sampled_from(Outcome))
def test_junit_is_well_formed_with_one_outcome_per_case_and_true_totals(text, outcome):
    root = ElementTree.fromstring(junit_xml(result_with(text, outcome)))
    tags = {"failure": "failures", "error": "errors", "skipped": "skipped"}
    assert all(sum(child.tag in tags for child in case) <= 1 for case in root.iter("testcase"))
    for tag, total in {**tags, "testcase": "tests"}.items():
        assert len(list(root.iter(tag))) == int(root.get(total))


def test_no_text_of_a_test_can_steer_the_runner_or_the_terminal(capsys, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("NO_COLOR", "1")

    @given(hostile_text)
    def check(text):
        Terminal().summarise([result_with(text, Outcome.FAILED)], details=True)
        printed = capsys.readouterr().out
        commands = [line.lstrip() for line in printed.split("\n") if line.lstrip().startswith("::")]
        assert all(line.startswith(("::group::", "::endgroup::")) for line in commands)
        assert not any(mark in printed for mark in ("##[", "\x1b", "\r"))

    check()
