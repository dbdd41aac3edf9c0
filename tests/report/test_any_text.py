"""junit.xml and the terminal, with any text in every field of a result."""

from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from accelci.report.junit import junit_xml
from accelci.report.terminal import Terminal
from accelci.results import Attempt, Case, Failure, Fault, JobResult, Outcome, Output

hostile_text = st.text(st.characters() | st.sampled_from("\n\r:#[\x1b\0")) | st.just("\n::error::x ##[y]")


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
