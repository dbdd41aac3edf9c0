from pathlib import Path

import pytest
from support.results import case, failed, job, passed, skipped

from accelci.config import parse_config
from accelci.known_failures import KnownFailures
from accelci.report import markdown, signals
from accelci.report.evidence import Evidence, LintFinding
from accelci.report.triage import triage
from accelci.report.verdict import JobStatus, assess
from accelci.results import CaseKind, Fault, Outcome, Output


def judge(case, config, backend):
    return KnownFailures(backend, config.known_failures.get(backend, ())).judge(case)


def sort_out(*jobs):
    return triage(assess(Evidence(results=list(jobs))))


def comment(*jobs, **evidence):
    report = assess(Evidence(results=list(jobs), **evidence))
    return markdown.render(report, triage(report), markdown.Frame(name="accelci"))


@pytest.mark.parametrize(
    ("jobs", "contrast"),
    [
        (
            [
                job("npu", [failed()]),
                job("cuda", [passed()]),
                job("xpu", [passed()]),
                job("mlu", [skipped()]),
            ],
            "Only on npu; passes on cuda and xpu",
        ),
        (
            [job("a2", [failed()], backend="npu"), job("a3", [passed()], backend="npu")],
            "Only on a2; passes on a3",
        ),
        (
            [job("npu", [failed("a.py::t[nproc4-x]", nproc=4), passed("a.py::t[nproc2-x]")])],
            "Only with nproc 4; passes with nproc 2",
        ),
        (
            [
                job("npu", [failed()], job="new", axes={"torch": "2.9"}),
                job("npu", [passed()], axes={"torch": "2.8"}),
            ],
            "Only with torch 2.9; passes with torch 2.8",
        ),
        ([job("npu", [failed()]), job("cuda", [failed()])], ""),
        ([job("npu", [failed(nproc=8)]), job("cuda", [passed()])], ""),
    ],
)
def test_it_says_what_a_failure_is_particular_to(jobs, contrast):
    assert [cause.contrast for cause in sort_out(*jobs).new] == [contrast]


def test_failures_with_one_cause_are_grouped():
    memory = "torch.OutOfMemoryError: tried to allocate {} MiB"
    cases = [
        failed("a.py::one", message="assert 1 == 2", line=3),
        failed("a.py::two", message="assert 1 == 2", line=9),
        *(failed(f"{size}.py::big", message=memory.format(size), line=size) for size in (20, 512, 64)),
        *(failed(f"a.py::param[{n}]", message=f"assert {n} == 0", line=20) for n in (1, 2)),
    ]

    assert [len(cause.hits) for cause in sort_out(job("npu", cases)).new] == [3, 2, 1, 1]


def test_a_test_that_also_fails_elsewhere_with_another_error_is_not_said_to_fail_only_here():
    jobs = job("npu", [failed()]), job("xpu", [failed(line=9)]), job("cuda", [passed()])

    assert [cause.contrast for cause in sort_out(*jobs).new] == [
        "Fails this way on npu; passes on cuda",
        "Fails this way on xpu; passes on cuda",
    ]


def test_the_comment_names_each_target_of_a_failure_and_lists_each_test_once():
    one, two = failed("a.py::one"), failed("a.py::two")
    text = comment(job("small", [one, two]), job("big", [one]), job("xpu", [one, two]))

    assert "<code>a.py::one</code> on <b>small, big and xpu</b>, and 1 other test<br>" in text
    assert "The details below are from small, rank 1 of 2." in text
    assert "Other tests with the same cause:\n- `a.py::two` on small and xpu\n\n" in text
    assert "same cause" not in comment(job("small", [one]), job("big", [one]))


@pytest.mark.parametrize(
    ("jobs", "title"),
    [
        (
            [job("npu", [failed("a.py::t[nproc2]"), failed("a.py::t[nproc4]", nproc=4)])],
            "<code>a.py::t</code> on <b>npu (nproc 2, 4)</b><br>",
        ),
        (
            [job("npu", [failed()], job=torch, axes={"torch": torch}) for torch in ("2.8", "2.9")],
            "on <b>npu (torch 2.8) and npu (torch 2.9)</b><br>",
        ),
        (
            [
                job(t, [failed()], job=f"{t}{n}", axes={"n": str(n)})
                for t in ("npu", "xpu")
                for n in range(30)
            ],
            "on <b>npu and xpu</b><br>",
        ),
        ([job(f"t{n}", [failed()]) for n in range(12)], "t8, t9, t10 and t11</b><br>"),
        ([job(f"t{n}", [failed()]) for n in range(256)], "t17, t18 and 237 more</b><br>"),
        (
            [job("npu", [failed(suite="fp16"), failed(suite="fp32")])],
            "on <b>npu, rank 1 of 2, in suite fp16</b>, and 1 other test<br>",
        ),
    ],
)
def test_a_failures_title_tells_world_sizes_axes_and_suites_apart(jobs, title):
    assert title in comment(*jobs)


def test_a_test_that_is_flaky_on_two_targets_counts_as_one():
    text = comment(*(job(target, [failed(outcome=Outcome.FLAKY)]) for target in ("npu", "xpu")))

    assert "1 test passed only on a retry</summary>\n\n- `tests/test_a.py::test_a` on npu and xpu: " in text


def test_the_table_does_not_count_an_expected_failure_as_a_pass():
    text = comment(job("npu", [passed(), case(Outcome.XFAILED, "a.py::x")]))

    assert "| ranks | ✅ 1<br><sub>1 failed as expected</sub> |" in text


def test_tests_that_no_target_ran_are_listed():
    def too_wide(devices):
        return case(Outcome.NOT_RUN, "a.py::four", nproc=4, reason=f"the target has {devices}")

    whole_suite, whole_file = case(Outcome.NOT_RUN, "more", suite="more"), skipped("b.py", nproc=0)
    one = job("cpu", [passed(), too_wide(1), skipped("a.py::two"), whole_suite, whole_file], capacity=1)
    others = [
        passed("a.py::two"),
        passed("b.py::t"),
        passed("c.py::t", suite="more"),
        skipped("d.py", nproc=0),
    ]
    two = job("npu", [too_wide(2), *others], capacity=2)

    assert [hit.case.name for hit in sort_out(two, one).nowhere] == ["a.py::four", "d.py"]
    assert "- `a.py::four`: the target has 2" in comment(two, one)


def test_a_suite_that_is_too_wide_shows_as_not_run_with_the_reason():
    wide = case(Outcome.NOT_RUN, "wide", suite="wide", reason="needs 8 devices; the target has 2")

    assert "| wide | <sub>not run: needs 8 devices; the target has 2</sub> |" in comment(
        job("mlu", [passed(), wide])
    )


def test_infrastructure_names_the_runner_and_the_device_and_blames_no_test():
    fault = Fault(cause="It has ECC errors.", fix="Replace it.", device="3", fatal=True)
    text = comment(job("cuda", [case(Outcome.INFRASTRUCTURE)], faults=[fault], devices={"3": "H100"}))

    assert "> - On cuda, runner `cuda-host`, device 3 (H100): It has ECC errors. Replace it." in text
    assert "❌" not in text


def test_a_hang_shows_its_sentence_and_every_ranks_stack():
    sentence, stacks = "timed out after 5 s: rank 0 waits in barrier", "rank 0:\n  a.py:1\nrank 1:\n  a.py:2"
    text = comment(
        job("cpu", [failed(outcome=Outcome.TIMED_OUT, message=sentence, detail=stacks, ranks=(0, 1))])
    )

    assert f"<b>cpu, both ranks</b><br><code>{sentence}</code>" in text
    assert stacks in text


def test_a_crash_without_a_traceback_shows_that_ranks_output():
    output = (Output(rank=0, text="fine"), Output(rank=1, text="Segmentation fault"))
    text = comment(
        job(
            "cpu",
            [failed("ranks", kind=CaseKind.LAUNCH, message="died from SIGSEGV", detail="", output=output)],
        )
    )

    assert "Segmentation fault" in text
    assert "fine" not in text
    assert "accelci run --target cpu --suite ranks\n" in text


def test_device_time_counts_every_device_of_every_attempt():
    text = comment(
        job("npu", [passed(seconds=30, start=45), passed("a.py::slow", nproc=4, seconds=45)], duration=120)
    )

    assert "| npu | 1 | 2.0 min | 8.0 | 4.0 | 50% |" in text
    assert text.index("a.py::slow") < text.index("test_a`")


def test_the_failing_line_is_annotated_once_per_cause_within_githubs_limit():
    cases = [failed(f"a.py::t{line}[{n}]", line=line) for line in range(1, 30) for n in range(2)]

    lines = list(signals.annotations(sort_out(job("npu", cases))))

    assert len(lines) == 10
    assert lines[0].startswith(
        "::error title=a.py%3A%3At1[0] on npu%2C rank 1 of 2%2C and 1 other test,file=a.py,line=1::"
    )


@pytest.mark.parametrize(("severity", "status"), [("error", JobStatus.FAILED), ("advice", JobStatus.PASSED)])
def test_lint_findings_are_shown_and_only_advice_is_not_red(severity, status):
    findings = [LintFinding("hard-coded-device", "a.py", 3, severity, "Use `device`.")]
    jobs = [job("cpu", [passed()])]

    assert f"- `a.py:3` {severity} `hard-coded-device`: Use `device`." in comment(*jobs, findings=findings)
    assert assess(Evidence(results=jobs, findings=findings)).status is status


def known(entries):
    text = "targets: {npu: {runs-on: a, devices: 2}}\nsuites: {a: {pytest: t}}\nknown-failures: " + entries
    return parse_config(text.encode(), Path("accelci.yml"))


@pytest.mark.parametrize(
    ("entry", "covered"),
    [
        ("tests/a.py::Test::test_x[f16-2]", True),
        ("tests/a.py::Test::test_x", True),
        ("tests/a.py", True),
        ("./tests/", True),
        ("*[f16-*]", True),
        ("tests/a.py::Test::test_x[f]", False),
        ("tests/a.py::Test::test", False),
        ("test", False),
    ],
)
def test_a_known_failure_names_a_test_or_what_holds_it(entry, covered):
    judged = judge(failed("tests/a.py::Test::test_x[f16-2]"), known(f"{{NPU: '{entry}'}}"), "npu")

    assert judged.outcome is (Outcome.XFAILED if covered else Outcome.FAILED)


def test_known_failures_let_a_backend_start_green_and_unexpected_passes_are_reported():
    config = known("{npu: {a.py: no float64}}")
    cases = [judge(each, config, "npu") for each in (failed("a.py::bad"), passed("a.py::good"))]
    text = comment(job("npu", cases))

    assert cases[0].reason == "known failure on npu: no float64"
    assert "✅ accelci: Passed on npu" in text
    assert "1 test passed though listed in <code>known-failures</code></summary>\n\n- `a.py::good`" in text
    assert judge(failed("a.py::bad"), config, "cuda").outcome is Outcome.FAILED
    assert judge(case(Outcome.INFRASTRUCTURE, "a.py::bad"), config, "npu").outcome is Outcome.INFRASTRUCTURE


@pytest.mark.parametrize("kind", [CaseKind.SETUP, CaseKind.SESSION])
def test_no_known_failure_excuses_what_kept_the_tests_from_running(kind):
    assert judge(failed(kind=kind), known("{npu: '*'}"), "npu").outcome is Outcome.FAILED


def test_a_launchers_own_tests_stand_for_its_exit_code_and_are_reproduced_by_the_launch():
    launch = failed("legacy", suite="legacy", message="exited with code 1", path="")
    text = comment(job("cpu", [launch, failed("suite::test_x", suite="legacy", imported=True)]))

    assert "accelci: 1 failure on cpu" in text
    assert "exited with code 1" not in text
    assert "accelci run --target cpu --suite legacy\n" in text


def test_a_long_list_of_tests_that_ran_nowhere_still_shows_a_rare_reason():
    cases = [passed(), *(skipped(f"a.py::t{n}") for n in range(500)), skipped("z.py::last")]
    cases[-1].reason = "a rare reason"
    assert "a rare reason" in comment(job("cuda", cases))
