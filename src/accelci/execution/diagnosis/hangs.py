"""Turns the stacks of a hung gang into a sentence, and the frames behind it. Pure but for source lines."""

import linecache
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from accelci.execution.diagnosis.failures import in_workspace
from accelci.report.text import name_ranks
from accelci.results import Failure, FailureKind
from accelci.worker.frames import C10D, is_machinery
from accelci.worker.protocol import ProcessStack

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_THREAD = re.compile(r"^(?:Current thread|Thread) 0x.*$", re.MULTILINE)
_WRAPPER = re.compile(r"wrap.*|inner|decorate.*|_.*|<.*")
_MAX_GROUPS = 8


class Frame(NamedTuple):
    """One line of a Python stack."""

    path: str
    line: int
    function: str


Stack = tuple[Frame, ...]  # outermost first


def parse_dump(dump: str) -> list[Stack]:
    """Parse faulthandler's text into one stack per thread, the main thread first."""
    threads = [
        tuple(
            Frame(_unescape(path), int(line), _unescape(name)) for path, line, name in _FRAME.findall(block)
        )[::-1]
        for block in _THREAD.split(dump)
    ]
    return [stack for stack in reversed(threads) if stack]


def _unescape(text: str) -> str:
    escape = r"\\(?:x([0-9a-f]{2})|u((?!d[89a-f])[0-9a-f]{4})|U(000[1-9a-f][0-9a-f]{4}))"
    return re.sub(escape, lambda found: chr(int(found[found.lastindex or 0], 16)), text)


def ranks_in_collectives(processes: Sequence[ProcessStack]) -> set[int | None]:
    """Return the ranks whose main thread is inside a collective or a rendezvous."""
    stacks = ((process.rank, parse_dump(process.dump)) for process in processes if process.is_rank)
    return {rank for rank, threads in stacks if threads and any(C10D in frame.path for frame in threads[0])}


class _Waiting(NamedTuple):
    """Where a process is. Processes with equal values are grouped."""

    own: Stack  # the user's frames
    focus: Frame | None  # the one to name
    call: str  # the function that it has called and that has not returned
    innermost: Frame | None
    stopped: bool
    awaited_lock: str


def _locate(process: ProcessStack, workspace: Path) -> _Waiting:
    threads = parse_dump(process.dump)
    stack = next(
        (s for s in threads if not all(is_machinery(f.path) for f in s)), threads[0] if threads else ()
    )
    stack = tuple(frame for frame in stack if "/accelci/worker/" not in frame.path)
    own = tuple(frame for frame in stack if not is_machinery(frame.path))
    # The project's frame or the entry script's says more than one in a library below them.
    near = [frame for frame in own if in_workspace(frame.path, workspace) or frame.path == own[0].path]
    focus = near[-1] if near else None
    below = stack[len(stack) - stack[::-1].index(focus) :] if focus else ()
    named = [frame for frame in below if not _WRAPPER.fullmatch(frame.function)]
    collectives = [frame for frame in named if C10D in frame.path]
    call = next((frame.function for frame in collectives or named), "")
    return _Waiting(own, focus, call, stack[-1] if stack else None, process.stopped, process.awaited_lock)


def _label(process: ProcessStack, ranked: bool) -> int | str:
    if ranked:
        if process.is_rank and process.rank is not None:
            return process.rank
        return f"process {process.pid}" + (
            "" if process.rank is None else f" (a child of rank {process.rank})"
        )
    if process.launcher_rank is not None and not process.is_rank:
        return process.launcher_rank
    return "the main process" if process.is_rank else f"process {process.pid}"


def _who(labels: Sequence[int | str]) -> str:
    ranks = sorted({label for label in labels if isinstance(label, int)})
    others = [label for label in labels if isinstance(label, str)]
    names = [name_ranks(ranks)] * bool(ranks) + others[:2] + [f"{len(others) - 2} more"] * (len(others) > 2)
    return " and ".join(names)


def _sentence(labels: Sequence[int | str], waiting: _Waiting, workspace: Path) -> str:
    who, plural = _who(labels), len(set(labels)) > 1
    frame = waiting.focus or waiting.innermost
    if frame is None:
        return f"{who} gave no Python stack"
    place = f"{in_workspace(frame.path, workspace) or Path(frame.path).name}:{frame.line}"
    if waiting.stopped:
        return f"{who} {'were' if plural else 'was'} stopped by a signal at {place}"
    if waiting.awaited_lock:
        lock = f"the build lock {waiting.awaited_lock} (remove it if no build is running)"
        return f"{who} {'wait' if plural else 'waits'} at {place} for {lock}"
    if waiting.call:
        return f"{who} {'wait' if plural else 'waits'} in {waiting.call} at {place}"
    return f"{who} {'are' if plural else 'is'} in {frame.function} at {place}"


def _render(waiting: _Waiting, workspace: Path) -> list[str]:
    frames = list(waiting.own[-12:])
    if waiting.innermost and waiting.innermost not in frames[-1:]:
        frames.append(waiting.innermost)
    return render_frames(frames, workspace)


def render_frames(frames: Sequence[Frame], workspace: Path) -> list[str]:
    lines = []
    for frame in frames:
        lines.append(
            f"  {in_workspace(frame.path, workspace) or frame.path}:{frame.line} in {frame.function}"
        )
        if source := linecache.getline(str(workspace / frame.path), frame.line).strip():
            lines.append(f"    {source[:200]}")
    return lines


def explain_hang(processes: Sequence[ProcessStack], seconds: float, ranked: bool, workspace: Path) -> Failure:
    """Describe where each process of a hung gang is.

    `ranked` says that accelci started the ranks, rather than the user's launcher.
    """
    located = [(process, _locate(process, workspace)) for process in processes]
    # Leave out shells, launchers and pool workers that only wait for the others: they would hide the cause.
    telling = [(p, w) for p, w in located if w.own or (ranked and p.is_rank)]
    groups: dict[_Waiting, list[int | str]] = {}
    for process, waiting in telling or [(p, w) for p, w in located if w.innermost]:
        groups.setdefault(waiting, []).append(_label(process, ranked))
    shown = sorted(groups.items(), key=lambda g: min((x for x in g[1] if isinstance(x, int)), default=2**31))
    shown = shown[:_MAX_GROUPS]
    sentences = [_sentence(labels, waiting, workspace) for waiting, labels in shown]
    detail = [
        line for waiting, labels in shown for line in (f"{_who(labels)}:", *_render(waiting, workspace))
    ]
    if not shown and processes:
        sentences = [f"still running: {processes[-1].command}"]
        detail = [f"process {process.pid}: {process.command}" for process in processes[:20]]
    focus = next((w.focus for w, _ in shown if w.focus and in_workspace(w.focus.path, workspace)), None)
    return Failure(
        kind=FailureKind.TIMEOUT,
        ranks=tuple(
            sorted({label for labels in groups.values() for label in labels if isinstance(label, int)})
        ),
        message=f"timed out after {seconds:g} s" + (f": {'; '.join(sentences)}" if sentences else ""),
        detail="\n".join(detail),
        path=in_workspace(focus.path, workspace) if focus else "",
        line=focus.line if focus else 0,
    )
