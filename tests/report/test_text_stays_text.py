"""Whatever a test or a fork's artifact holds, it stays text. Markdown is read by GitHub's own parser."""

import re
from html.parser import HTMLParser

import cmarkgfm
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.hostile import MARKER, PIECES, evidence_with
from support.results import job, passed

from accelci.report import html, log_sections, markdown, signals
from accelci.report.evidence import Evidence, result_key
from accelci.report.triage import triage
from accelci.report.verdict import assess
from accelci.results import LOG_MARK

NASTY = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
FRAME = markdown.Frame(name="accelci", marker=MARKER, commit="abcdef0")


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


def test_a_long_log_keeps_its_end_and_says_how_much_precedes_it(tmp_path):
    (tmp_path / "a.log").write_bytes(LOG_MARK + b"title\n" + b"x" * 90 + b"\n=== t\nend")

    end = log_sections.read_end(tmp_path, "a.log", 12)

    assert (end.skipped, end.sections({"t"})) == (88, [("", "xx"), ("t", "end")])
    assert not log_sections.read_end(tmp_path, "a.log", 0).is_empty
