import re

import pytest
from support.results import case, failed, job, passed, skipped

from accelci.report import markdown
from accelci.report.evidence import Evidence, LintFinding
from accelci.report.triage import triage
from accelci.report.verdict import assess
from accelci.results import Fault, Outcome

WIDE = "測試🙂<&"


def render(jobs, size=markdown.COMMENT, **evidence):
    report = assess(Evidence(results=jobs, **evidence))
    return markdown.render(report, triage(report), markdown.Frame(name="accelci"), size)


@pytest.mark.parametrize(("size", "limit"), [(markdown.COMMENT, 65_536), (markdown.SUMMARY, 2**20)])
def test_5000_failures_keep_the_verdict_and_the_table_and_say_what_is_left_out(size, limit):
    cases = [
        failed(f"a.py::{WIDE * 30}{n}", message=WIDE * 99, detail=f"{WIDE * 20}\n" * 99, line=n)
        for n in range(5000)
    ]

    text = render([job("npu", cases), job("cpu", [passed()])], size)

    assert len(text.encode()) <= limit
    assert text.startswith("### ❌ accelci: 5,000 failures on npu")
    assert "| ranks | ❌ **5,000** of 5,000 | ✅ 1 |" in text
    left_out = int(re.search(r"Left out for space: ([\d,]+) failures", text)[1].replace(",", ""))
    assert text.count("<summary>❌") + len(re.findall(r"^- `a\.py", text, re.MULTILINE)) + left_out == 5000
    assert text.count("<details") == text.count("</details>")


@pytest.mark.parametrize(("targets", "suites"), [(256, 1), (40, 40), (10, 150)])
def test_it_fits_when_every_part_is_too_large_and_the_table_keeps_what_failed(targets, suites):
    long = WIDE * 100
    faults = [Fault(cause=f"{long}{n}", fatal=True) for n in range(9)] + [Fault(cause=long)]

    def cases(suite):
        yield from (
            skipped(long, suite=suite, reason=long),
            passed(long + "a", suite=suite, known_failure=True),
        )
        yield case(Outcome.FLAKY, long + "b", suite=suite)

    jobs = [
        job(f"{t}{long}", [c for s in range(suites) for c in cases(f"{s}{long}")], faults=faults)
        for t in range(targets - 1)
    ]
    jobs.append(job("culprit", [failed(long, suite="last", message=long, detail=long * 99)]))

    text = render(jobs, findings=[LintFinding(long, long, 1, "warning", long)] * 99)

    assert len(text.encode()) <= 65_536
    assert "❌ **1** of 1" in text
    assert "Left out of the table" in text
    assert "accelci run --target culprit" in text
