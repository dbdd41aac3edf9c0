"""Finds what a test printed, for `accelci logs`."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from accelci.node_ids import is_within
from accelci.report.log_sections import Section, read_end
from accelci.report.terminal_lines import STATUS, case_line, indented, one_line
from accelci.report.text import headline
from accelci.results import SHUTDOWN_NAME, Attempt, Case, CaseKind, JobResult, log_heading, log_name

_MAX_BYTES = 32 * 2**20  # more than a log keeps


def cases_named(result: JobResult, text: str) -> list[Case]:
    """Return the cases with this id, or else those in this file or folder, or with this text in their ids."""
    cases = [case for case in result.cases if not case.imported]
    return (
        [case for case in cases if case.name == text]
        or [case for case in cases if is_within(case.name, text)]
        or [case for case in cases if text in case.name]
    )


class PrintedOutput:
    """Reads one run's logs. It keeps the sections of each log that it has read."""

    def __init__(self, result: JobResult, folder: Path) -> None:
        self._folder = folder
        self._sections: dict[str, list[Section] | None] = {}
        self._headings = {SHUTDOWN_NAME} | {
            log_heading(case.name, turn + 1) for case in result.cases for turn in range(len(case.attempts))
        }

    def lines(self, case: Case, ranks: Collection[int]) -> Iterator[str]:
        """Yield the output of each attempt, rank by rank. Empty `ranks` stand for all."""
        yield case_line(case)
        turns: Counter[int] = Counter()
        for number, attempt in enumerate(sorted(case.attempts, key=lambda each: each.start), 1):
            turns[attempt.gang] += 1
            if len(case.attempts) > 1:
                yield f"attempt {number} of {len(case.attempts)}: {STATUS[attempt.outcome][2]}"
            yield from (f"  {one_line(headline(failure))}" for failure in attempt.failures)
            for rank in range(attempt.world_size):
                if not ranks or rank in ranks:
                    yield from self._of_rank(case, attempt, rank, log_heading(case.name, turns[attempt.gang]))

    def _of_rank(self, case: Case, attempt: Attempt, rank: int, heading: str) -> Iterator[str]:
        name = log_name(case.suite, attempt.gang, rank)
        sections = self._read(name) if attempt.gang else None
        if sections is None:
            text = "\n".join(part.text for part in attempt.output if part.rank == rank)
            yield f"  rank {rank}: its log is not here" + ", but it ended with:" * bool(text)
        else:
            # A launch, a `setup` and pytest's start-up have the part before the first heading.
            outside = SHUTDOWN_NAME if case.name.startswith(SHUTDOWN_NAME) else ""
            wanted = heading if case.kind is CaseKind.TEST else outside
            text = "\n".join(section.text for section in sections if section.test == wanted)
            place = one_line(str(self._folder / name))
            yield f"  rank {rank} ({place}):" if text else f"  rank {rank} printed nothing"
        if text:
            yield indented(text)

    def _read(self, name: str) -> list[Section] | None:
        if name not in self._sections:
            log = read_end(self._folder, name, _MAX_BYTES)
            self._sections[name] = log.sections(self._headings) if log else None
        return self._sections[name]
