"""Describes a mismatch, a deadlock or a leftover call, with the ranks side by side."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from accelci.execution.collectives.faults import blocking_calls
from accelci.execution.collectives.history import World
from accelci.execution.collectives.matching import Group, Issued, Mismatch
from accelci.execution.diagnosis.failures import in_workspace
from accelci.report.text import name_ranks
from accelci.results import Failure, FailureKind
from accelci.worker.call_records import POINT_TO_POINT, SEND

_MAX_COLUMNS = 4
_MAX_SIZES = 8


def describe_mismatch(mismatch: Mismatch, workspace: Path) -> Failure:
    calls = {issued.world_rank: issued for issued in mismatch.calls}
    lead = f"the ranks disagree about {mismatch.what}{_on(mismatch.group)}"
    said = _sentences(calls, "calls", "call", workspace)
    detail = _table(mismatch.agreed, calls, "differs", workspace)
    return _failure(FailureKind.MISMATCH, f"{lead}: {said}", detail, calls, workspace)


def describe_deadlock(world: World, workspace: Path) -> Failure:
    blocked = {
        rank: blocking_calls(process) for rank, process in world.processes.items() if not process.has_exited
    }
    calls = {rank: waited[0] for rank, waited in blocked.items() if waited}
    said = _sentences(calls, "waits in", "wait in", workspace)
    if gone := sorted(world.processes.keys() - calls.keys()):
        said += f"; {name_ranks(gone)} {'have' if len(gone) > 1 else 'has'} finished"
    first = calls[min(calls)]
    detail = _table(first.group.agreed(first.call.backend), calls, "waits", workspace)
    return _failure(FailureKind.DEADLOCK, f"deadlock: {said}", detail, calls, workspace)


def describe_leftovers(leftovers: Sequence[Issued], workspace: Path) -> Failure:
    calls = {issued.world_rank: issued for issued in reversed(leftovers)}
    first = calls[min(calls)]
    absent = name_ranks(first.group.missing(first) or [first.world_rank])
    said = _sentences(calls, "called", "called", workspace)
    message = f"{said}, and {absent} finished the test without a matching call"
    detail = _table(first.group.agreed(first.call.backend), calls, "unmatched", workspace)
    return _failure(FailureKind.LEFTOVER, message, detail, calls, workspace)


def _failure(
    kind: FailureKind, message: str, detail: str, calls: Mapping[int, Issued], workspace: Path
) -> Failure:
    places = (
        (in_workspace(calls[rank].call.path, workspace), calls[rank].call.line) for rank in sorted(calls)
    )
    path, line = next((place for place in places if place[0] and place[1]), ("", 0))
    return Failure(
        kind=kind, ranks=tuple(sorted(calls)), message=message, detail=detail, path=path, line=line
    )


def _on(group: Group) -> str:
    return "" if group.name == "default" else f" in the group of {name_ranks(group.members)}"


def _signature(issued: Issued) -> str:
    """Return a call as `all_reduce(float32[4], sum)`, with world numbers for ranks."""
    call, members = issued.call, issued.group.members

    def counts(sizes: Sequence[int]) -> str:
        more = ", ..." if len(sizes) > _MAX_SIZES else ""
        return f"{call.dtype}[{', '.join(map(str, sizes[:_MAX_SIZES]))}{more}]"

    parts = [f"sends {counts(call.sends)}", f"receives {counts(call.receives)}"] if call.sends else []
    parts += [counts(call.sizes)] * bool(call.sizes) + [call.reduce_op]
    if 0 <= call.peer < len(members):
        word = "to" if call.name == SEND else "from" if call.name in POINT_TO_POINT else "root"
        parts.append(f"{word} {members[call.peer]}")
    parts.append(f"tag {call.tag}" if call.tag else "")
    if issued.group.name != "default":
        parts.append(f"group {issued.group.name[:8]} of {name_ranks(members)}")
    return f"{call.name}({', '.join(filter(None, parts))})"


def _place(issued: Issued, workspace: Path) -> str:
    path = issued.call.path
    return f"{in_workspace(path, workspace) or Path(path).name}:{issued.call.line}" if path else ""


def _alike(calls: Mapping[int, Issued], workspace: Path) -> list[list[int]]:
    """Group the ranks whose calls read the same."""
    groups: dict[tuple[str, str], list[int]] = {}
    for rank in sorted(calls):
        groups.setdefault((_signature(calls[rank]), _place(calls[rank], workspace)), []).append(rank)
    return list(groups.values())


def _sentences(calls: Mapping[int, Issued], singular: str, plural: str, workspace: Path) -> str:
    def sentence(ranks: list[int]) -> str:
        issued = calls[ranks[0]]
        place = _place(issued, workspace)
        verb = plural if len(ranks) > 1 else singular
        return f"{name_ranks(ranks)} {verb} {_signature(issued)}" + (f" at {place}" if place else "")

    return "; ".join(map(sentence, _alike(calls, workspace)[: 2 * _MAX_COLUMNS]))


def _table(
    agreed: Sequence[Sequence[Issued]], last: Mapping[int, Issued], label: str, workspace: Path
) -> str:
    """Return a column for each set of ranks that agree: their last matched calls, then the one at fault."""
    rows = [*({issued.world_rank: issued for issued in row} for row in agreed), last]
    columns = [["", *(text for _ in agreed for text in ("agreed", "")), label, ""]]
    for ranks in _alike(last, workspace)[:_MAX_COLUMNS]:
        calls = [row.get(ranks[0]) for row in rows]
        cells = [(_signature(each), f"  {_place(each, workspace)}") if each else ("", "") for each in calls]
        columns.append([name_ranks(ranks), *(text for cell in cells for text in cell)])
    widths = [max(map(len, column)) for column in columns]
    lines = zip_longest(
        *([text.ljust(width) for text in column] for column, width in zip(columns, widths, strict=True))
    )
    return "\n".join("   ".join(line).rstrip() for line in lines)
