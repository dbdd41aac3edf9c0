"""The issue about scheduled runs, and its comments, as Markdown."""

import itertools
import re
from collections.abc import Collection, Iterator

from accelci.report.completeness import run_order
from accelci.report.escaping import code, prose, words
from accelci.report.problems import Problem
from accelci.report.wording import count

MAX_BYTES = 65_000  # GitHub takes 65,536 characters, and bytes are never fewer
_NEWS_BYTES = 12_000  # a comment is read as a mail
_LEAST_BYTES = 1000
_COMMIT = re.compile(r"[0-9a-f]{7,64}")


class IssueText:
    """Renders one config's issue. `home` is the repository's web address."""

    def __init__(self, name: str, home: str) -> None:
        self.title = f"{name}: scheduled runs are failing"
        self._name = name
        self._home = home
        self._start, self._end = f"<!-- {name} issue -->", f"<!-- {name} issue ends -->"

    def is_marked(self, body: str) -> bool:
        """Whether a body has our marker on a line of its own, which no test's text can produce."""
        return self._start in map(str.strip, body.split("\n"))

    def body(self, problems: Collection[Problem], existing: str = "") -> str:
        """Return the issue's body: our list, between whatever people wrote around it.

        The body is unchanged if their text leaves no room.
        """
        above, below = self._written_by_people(existing)
        room = MAX_BYTES - len(f"{above}{self._start}{self._end}{below}".encode()) - 10
        if room < _LEAST_BYTES:
            return existing
        own = "No problem is left."
        if problems:
            intro = f"Scheduled runs have {count(len(problems), 'problem')}. The newest come first."
            own = self._listing(intro, problems, room)
        return "\n\n".join(filter(None, [above, f"{self._start}\n{own}\n\n{self._end}", below]))

    def news(self, problems: Collection[Problem]) -> str:
        return self._listing(f"{count(len(problems), 'new problem')}.", problems, _NEWS_BYTES)

    def closing(self, run_id: str) -> str:
        return f"No problem is left after {self._run_link('this run', run_id)}."

    def comment_marker(self, digest: str) -> str:
        return f"<!-- {self._name} news {digest} -->"

    def _written_by_people(self, body: str) -> tuple[str, str]:
        """Return the text above and below our part.

        If a marker is missing, all text is kept, and our part goes below it.
        """
        lines = body.split("\n")
        bare = [line.strip() for line in lines]
        ends = [n for n, line in enumerate(bare) if line == self._end]
        starts = [n for n, line in enumerate(bare) if line == self._start and ends and n < ends[-1]]
        if not starts:
            return body.strip(), ""
        end = next(n for n in ends if n > starts[-1])
        return "\n".join(lines[: starts[-1]]).strip(), "\n".join(lines[end + 1 :]).strip()

    def _listing(self, intro: str, problems: Collection[Problem], room: int) -> str:
        shown = [intro]
        room -= len(intro) + 200  # for the last line
        for entry in self._entries(problems):
            room -= len(entry.encode()) + 1
            if room < 0:
                break
            shown.append(entry)
        if omitted := len(problems) - len(shown) + 1:
            shown.append(f"\n{omitted:,} more left out for space. The runs' HTML reports have them all.")
        return "\n".join(shown)

    def _entries(self, problems: Collection[Problem]) -> Iterator[str]:
        """Yield one entry per problem. The first of each group starts with the group's heading."""

        def group(problem: Problem) -> tuple[object, ...]:
            if not problem.test:
                return (True,)
            return False, run_order(problem.first_run), problem.passed_at

        for _, members in itertools.groupby(sorted(problems, key=group, reverse=True), group):
            for index, problem in enumerate(members):
                heading = "" if index else f"\n#### {self._heading(problem)}\n\n"
                yield f"{heading}- {_entry(problem)} ({self._run_link('run', problem.last_run)})"

    def _heading(self, problem: Problem) -> str:
        good, bad = problem.passed_at, problem.failed_at
        if not problem.test:
            return "Jobs and hosts"
        if not _COMMIT.fullmatch(bad):
            return "Failed tests"
        since = f"Failing since [`{bad[:7]}`]({self._home}/commit/{bad})"
        if good == bad:
            return f"{since}, where an earlier run passed"
        if _COMMIT.fullmatch(good):
            commits = f"[the commits after `{good[:7]}`]({self._home}/compare/{good}...{bad})"
            return f"{since}: {commits}, which passed"
        return f"{since}; no earlier pass is known"

    def _run_link(self, text: str, run_id: str) -> str:
        is_number = run_id.isascii() and run_id.isdigit()
        return f"[{text}]({self._home}/actions/runs/{run_id})" if is_number else text


def _entry(problem: Problem) -> str:
    if problem.test:
        return f"{code(problem.test)} on {words(problem.place, 120)}: {code(problem.text)}"
    return f"❌ {prose(problem.text, 600)}"
