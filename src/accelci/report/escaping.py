"""Untrusted text in Markdown. Whatever it holds, it stays text: no markup, link, mention or reference."""

import html
import re

from accelci.report.text import printable

_DIRECTION_MARKS = re.compile("[\u202a-\u202e\u2066-\u2069]")  # these reverse the text around them
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$!]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
# GitHub finds these after rendering, so a backslash does not stop them. A word joiner does.
_REFERENCE = re.compile(r"[@#$]|GH-(?=\d)|:(?=[\w+-]+:)", re.IGNORECASE)


def _visible(text: str) -> str:
    return _DIRECTION_MARKS.sub("", printable(text))


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(_visible(text[: limit * 8]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a long text.

    A traceback starts with the test and ends with the error, so both stay.
    """
    if len(text) <= limit:
        return text
    gap = "\n[... left out ...]\n"
    head, tail = text[: limit // 3], text[-(limit - limit // 3 - len(gap)) :]
    return (head.rpartition("\n")[0] or head) + gap + (tail.partition("\n")[2] or tail)


def code(text: str, limit: int = 200) -> str:
    line = _break_fences(one_line(text, limit)) or " "
    fence = _fence(line, 1)
    padding = " " * ("`" in line)
    return f"{fence}{padding}{line}{padding}{fence}"


def cell_code(text: str, limit: int = 200) -> str:
    return code(text, limit).replace("|", "\\|")


def html_code(text: str, limit: int = 200) -> str:
    """Format text as code in HTML. This is for <summary>, where Markdown is not read."""
    return f"<code>{html.escape(one_line(text, limit), quote=False)}</code>"


def html_words(text: str, limit: int = 200) -> str:
    return _join_references(html.escape(one_line(text, limit), quote=False))


def words(text: str, limit: int = 64) -> str:
    """Escape text for use inside a line.

    Never put it at the start of one, where more characters have a meaning.
    """
    return _escape(one_line(text, limit))


def prose(text: str, limit: int = 400) -> str:
    """Like `words`, but `quoted` parts become code."""
    parts = re.split(r"(?<!\S)`([^`]+)`", one_line(text, limit))
    return "".join(code(part, limit) if index % 2 else _escape(part) for index, part in enumerate(parts))


def block(text: str, limit: int, language: str = "text") -> str:
    body = _break_fences(shorten(_visible(text).strip("\n"), limit))
    fence = _fence(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def _break_fences(text: str) -> str:
    """Split long runs of backticks.

    GitHub's parser stops counting in such a run, so no fence could be longer.
    """
    return re.sub("`{20}(?=`)", r"\g<0> ", text)


def _fence(text: str, least: int) -> str:
    return "`" * max(least, max(map(len, re.findall("`+", text)), default=0) + 1)


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _join_references(text))


def _join_references(text: str) -> str:
    return _REFERENCE.sub("\\g<0>\u2060", text)
