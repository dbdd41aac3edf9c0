"""Whatever a test or a fork's artifact holds, it stays text. Markdown is read by GitHub's own parser."""

import os
import re
import subprocess
from html.parser import HTMLParser

import cmarkgfm
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.results import case, failed, job, passed, skipped
from support.tools import require

from accelci.plan.model import Base, Job, JobState, Plan
from accelci.report import html, markdown, signals
from accelci.report.evidence import Evidence, LintFinding, result_key
from accelci.report.triage import triage
from accelci.report.verdict import assess
from accelci.results import Fault, Outcome, Output

MARKER = "<!-- accelci report -->"
PIECES = [
    *(
        "`",
        "``",
        "```",
        "`" * 90,
        "~~~",
        "~~s~~",
        "\n",
        "\n\n",
        "\r",
        "\t",
        " ",
        "\\",
        "|",
        "\\|",
        "*a*",
        "__a__",
        "# h",
        "> q",
    ),
    *(
        "- ",
        "---",
        "[a](https://a.example)",
        "![a](b)",
        "https://a.example",
        "www.a.example",
        "a@a.example",
        "[^1]",
    ),
    *(
        "<img src=x onerror=document.title=1>",
        "</details>",
        "</code>",
        "</script><script>document.title=1</script>",
    ),
    *(
        "<!--",
        "&lt;",
        "@octocat",
        "#12",
        "GH-12",
        "$a$",
        ":smile:",
        "::error::a",
        "##[error]a",
        MARKER,
        "\x1b[31m",
        "\0",
    ),
]
NASTY = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
FRAME = markdown.Frame(name="accelci", marker=MARKER, commit="abcdef0")


def evidence_with(text):
    """`text` in every place that comes from outside."""
    text = f"x{text}y"
    cases = [
        failed(f"a{text}", suite=text, message=text, detail=text, path=text),
        failed(f"b{text}", suite=text, message=text, detail=text, path=text),
        failed(f"c{text}", suite=text, message=text, detail="", path="", output=(Output(rank=1, text=text),)),
        failed("old", suite=text),
        failed(f"d{text}", suite=text, message=text, outcome=Outcome.FLAKY),
        skipped(f"e{text}", suite=text, reason=text),
        passed(f"f{text}", suite=text, known_failure=True),
        case(Outcome.NOT_RUN, f"g{text}", suite=f"g{text}", reason=text),
    ]
    faults = [Fault(cause=text, fix=text, device=text, fatal=fatal) for fatal in (True, False)]
    states = (JobState.WAITING, JobState.OFF, JobState.RUN)
    plan = Plan(
        config=text,
        derived=True,
        notes=[text],
        error=text,
        base=Base(branch=text, failing={"one": {text: ["2 old"]}}),
        jobs=[Job(id=s.value, target=s.value + text, backend="npu", state=s, reason=text) for s in states],
    )
    results = [
        job(text, cases, job="one", axes={text: text}, logs={"logs/a.log": text}, software={text: text}),
        job(f"z{text}", [passed(f"a{text}", suite=text)], faults=faults, runner=text, devices={text: text}),
    ]
    return Evidence(plans=[plan], results=results, findings=[LintFinding(text, text, 1, text, text)])


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.prose, self.code, self._in_code = [], [], [], False
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self._in_code |= tag == "code"
        self.tags += [tag] * (tag != "code")

    def handle_endtag(self, tag):
        self._in_code &= tag != "code"
        self.tags += [f"/{tag}"] * (tag != "code")

    def handle_comment(self, data):
        self.tags.append("comment")

    def handle_data(self, data):
        (self.code if self._in_code else self.prose).append(data)


def rendered(text, size=markdown.COMMENT):
    report = assess(evidence_with(text))
    source = markdown.render(report, triage(report), FRAME, size)
    return Page(cmarkgfm.github_flavored_markdown_to_html(source, options=cmarkgfm.Options.CMARK_OPT_UNSAFE))


@pytest.mark.parametrize("size", [markdown.COMMENT, markdown.SUMMARY], ids=["comment", "summary"])
@given(text=NASTY)
@example(text=" `a` ")
def test_markdown_has_the_same_structure_whatever_the_text(size, text):
    page = rendered(text, size)

    assert page.tags == rendered("plain", size).tags
    assert not re.search(r"@\w|#\d|GH-\d|\$\w|:smile:", "".join(page.prose))


@pytest.mark.parametrize("piece", PIECES)
def test_each_known_trick_stays_text(piece):
    for text in (piece, f" {piece} ", f"\n{piece}\n"):
        assert rendered(text).tags == rendered("plain").tags


def test_the_text_is_still_there_to_read():
    text = "<b>|`*a*` @octocat"

    assert f"ax{text}y" in rendered(text).code
    assert f"x{text}y".replace("@", "@\u2060") in "".join(rendered(text).prose)


@given(NASTY)
def test_annotations_and_statuses_are_one_line_each(text):
    report = assess(evidence_with(text))

    for line in signals.annotations(triage(report)):
        assert len(line.splitlines()) == 1
        assert "##[" not in line
        assert re.fullmatch(r"::(error|warning) title=[^:,]*(,file=[^:,]*,line=7)?::.*", line)
    for status, _ in signals.statuses(report, "accelci", str):
        assert (status.context + status.description).isprintable()


def test_the_html_report_shows_it_as_text_in_a_real_browser(tmp_path):
    text = "".join(PIECES)
    evidence = evidence_with(text)
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a.log").write_text("the log <img src=x>")
    report = assess(evidence)
    page = html.render(report, triage(report), FRAME, {result_key(evidence.results[0]): tmp_path})
    (tmp_path / "report.html").write_text(page)
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-first-run",
    ]
    command = [
        require("chromium"),
        "--headless",
        "--disable-gpu",
        *quiet,
        f"--user-data-dir={tmp_path}/profile",
    ]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + [
        "--dump-dom",
        f"file://{tmp_path}/report.html#timeline",
    ]

    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    shown = Page(dom)
    assert ("img" in shown.tags, shown.tags.count("script")) == (False, 2)
    assert "<title>accelci: " in dom
    assert "8 of 8 tests" in shown.prose
    assert "the log <img src=x>" in shown.prose
    assert dom.count('class="bar failed"') == 8


def test_the_html_report_reads_no_log_outside_its_results(tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "private").write_text("not for the report")
    (tmp_path / "results/link").symlink_to(tmp_path / "private")
    result = job(
        "cpu", [passed()], logs=dict.fromkeys(["../private", "link", f"{tmp_path}/private", "\0"], "a")
    )
    report = assess(Evidence(results=[result]))

    assert "not for the report" not in html.render(
        report, triage(report), FRAME, {result_key(result): tmp_path / "results"}
    )
