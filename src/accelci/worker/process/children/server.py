"""A gang's fork server. It gives each new Python process a template to be forked from, or a cold start."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import signal
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelci.worker import protocol, uncaught
from accelci.worker.channel import Channel
from accelci.worker.process import processes
from accelci.worker.process.children import entry, template
from accelci.worker.process.children.catalog import Build, Catalog, Template
from accelci.worker.process.children.program import Program
from accelci.worker.process.children.request import Request
from accelci.worker.process.preloading.extending import Verdict
from accelci.worker.process.preloading.inputs import Access
from accelci.worker.process.preloading.learning import read_learned
from accelci.worker.site import BOOT, accelci_link
from accelci.worker.site.accelci_watch import SCRATCH_VARIABLE, WARM_VARIABLE

_MAX_TEMPLATES = 12
_GONE: tuple[str, Any] = (Verdict.REFUSED.value, "it has ended")  # in place of a message
_MAX_WAITS = 6  # for builds, by one child
_BUILD_SECONDS = 120.0
_MESSAGE_SECONDS = 5.0
_STATUS_FIELDS = ("Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed:", "Mems_allowed:")


@dataclass(eq=False)
class _Client:
    """A new process that waits for its answer."""

    link: socket.socket
    request: Request
    fds: list[int]
    occasion: object  # equal for the processes of one launch
    awaited: list[Build] = field(default_factory=list)


@dataclass(eq=False)
class _Building:
    """A template that is still importing, and the clients that wait for it. The first one asked for it."""

    build: Build
    clients: list[_Client]
    deadline: float = field(default_factory=lambda: time.monotonic() + _BUILD_SECONDS)
    pid: int = 0
    step: str = ""  # that it has begun


def run(listener: socket.socket, gang_parent: int, can_fork_children: bool) -> int:
    """Run the server, in a fork of the gang's parent, until the gang ends."""
    processes.keep_only_descriptors({fd: fd for fd in (0, 1, 2, listener.fileno(), gang_parent)})
    channel = Channel(gang_parent)
    try:
        ours = None
        if can_fork_children:
            ours, theirs = socket.socketpair()
            processes.fork(functools.partial(_serve_as_root, theirs, [ours, listener, channel]))
            theirs.close()
        Server(listener, channel).serve(ours)
    except Exception as error:
        uncaught.report_crash(error, channel)
    return 1


def _serve_as_root(server: socket.socket, others: list[Any]) -> int:
    for each in others:
        each.close()
    return template.serve(server)


class Server:
    """Owns the links to the templates, and the clients until they have an answer."""

    def __init__(self, listener: socket.socket, gang_parent: Channel) -> None:
        self._listener = listener
        self._gang_parent = gang_parent
        self._catalog = Catalog()
        self._links: dict[Template, socket.socket] = {}
        self._building: dict[socket.socket, _Building] = {}
        self._confinement = _confinement(os.getpid())

    def serve(self, root: socket.socket | None) -> None:
        """Answer new processes, and follow the templates that are being built.

        `root` is the link to a template that is a fork of this process, if that has imported torch.
        """
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if root:
            self._add(root, template.summary(), Build(None), None)
        while True:
            poller = select.poll()
            for each in (self._listener, *self._building):
                poller.register(each, select.POLLIN)
            ready = {fd for fd, _ in poller.poll(1000 if self._building else None)}
            for link, building in list(self._building.items()):
                if link.fileno() in ready:
                    self._hear_from(link, building)
                elif building.pid and time.monotonic() > building.deadline:
                    processes.send([building.pid], signal.SIGKILL)
            if self._listener.fileno() in ready:
                self._accept()
            processes.reap()

    def _log(self, text: str) -> None:
        self._gang_parent.send(protocol.ForkServerLog(text))

    def _accept(self) -> None:
        link, _ = self._listener.accept()
        link.settimeout(_MESSAGE_SECONDS)
        message, fds = accelci_link.receive(link)
        link.settimeout(None)
        kind, content = message or _GONE
        if kind == "start":
            request = Request(**content)
            if request.is_understood and len(fds) == len(request.fds):
                occasion = request.env.get("PYTEST_CURRENT_TEST"), processes.parent_of(request.pid)
                self._answer(_Client(link, request, fds, occasion))
                return
        elif message:
            self._gang_parent.send(protocol.MESSAGE_TYPES[kind](content))
        _close(link, fds)

    def _answer(self, client: _Client) -> None:
        request, catalog = client.request, self._catalog
        program = entry.program_of(request, client.fds, catalog.unshared)
        if catalog.note_volatile(request, program, client.occasion):
            program = entry.program_of(request, client.fds, catalog.unshared)
        obstacle = self._obstacle(request, program)
        may_build = len(client.awaited) < _MAX_WAITS
        learned = read_learned(request.env[WARM_VARIABLE])
        choice = None if obstacle else catalog.choose(request, program, learned, may_build)
        try:
            if isinstance(choice, Build):
                self._wait_for(choice, client, program)
                return
            if choice:
                accelci_link.send(
                    self._links[choice],
                    ("start", (tuple(request), program.path)),
                    [client.link.fileno(), *client.fds],
                )
                self._catalog.note_use(choice, client.occasion)
        except ConnectionError:  # the template has been killed
            self._drop(choice.parent if isinstance(choice, Build) else choice)
            self._answer(client)
            return
        how = "warm" if choice else f"cold: {obstacle or 'no template suits it'}"
        self._log(f"{request.target[:100]!r} starts {how}")
        _close(client.link, client.fds)

    def _obstacle(self, request: Request, program: Program) -> str:
        """Say why a process must start cold whatever templates there are. Empty if it need not."""
        if not program.may_use_torch:
            return "it shows no sign of using torch"
        if program.is_unclear:
            return "it may change what torch's import reads, or be able to tell a warm start"
        if _confinement(request.pid) != self._confinement:
            return "its user, namespaces, processors or priority differ"
        return ""

    def _wait_for(self, build: Build, client: _Client, program: Program) -> None:
        is_repeat = build in client.awaited
        client.awaited.append(build)
        for building in self._building.values():
            # If that build did not suit it before, its variables differ, and it is faster to build its own.
            if building.build == build and not is_repeat:
                building.clients.append(client)
                return
        differences = self._catalog.differences(client.request, program)
        self._log(f"a new template (others differ in {sorted(differences)}) imports {build.steps or 'torch'}")
        ours, theirs = socket.socketpair()
        request = client.request
        with theirs:
            if build.parent:
                order = (
                    "build",
                    ((program.env, request.cwd, program.argv), program.path, build.steps, build.is_own),
                )
                accelci_link.send(self._links[build.parent], order, [theirs.fileno()])
            else:
                processes.fork(functools.partial(_start_root, request, program, theirs.fileno()))
        self._building[ours] = _Building(build, [client])

    def _hear_from(self, link: socket.socket, building: _Building) -> None:
        message, _ = accelci_link.receive(link)
        kind, content = message or _GONE
        if kind == "begun":
            building.pid, building.step = content
            return
        del self._building[link]
        parent = building.build.parent
        if kind == "ready":
            self._add(link, content, building.build, building.clients[0].occasion)
        else:
            link.close()
            self._log(f"no template, at {building.step} ({kind}): {content}")
            if parent is None:
                self._catalog.note_failed_root(building.clients[0].request)
            else:
                self._catalog.note_failure(building.build, building.step, Verdict(kind))
        for client in building.clients:
            self._answer(client)

    def _add(self, link: socket.socket, summary: Any, build: Build, occasion: object) -> None:
        interpreter, accesses, modules, steps = summary
        new = Template(interpreter, [Access(*each) for each in accesses], frozenset(modules), build.parent)
        if parent := build.parent:
            new.occasion = occasion
            new.learned = parent.learned.union(() if build.is_own else build.steps)
            new.steps = (*parent.steps, *steps * build.is_own)
            new.done = parent.done.union(build.steps)
            new.added = frozenset(parent.lacks(build.steps))
        self._links[new] = link
        self._catalog.add(new)
        if len(self._links) > _MAX_TEMPLATES:
            self._drop(self._catalog.templates[0])

    def _drop(self, old: Template | None) -> None:
        """Let a template end, which it does after its children."""
        if old:
            self._catalog.templates.remove(old)
            self._links.pop(old).close()


def _close(link: socket.socket, fds: list[int]) -> None:
    link.close()
    for fd in fds:
        os.close(fd)


def _confinement(pid: int) -> list[object]:
    """Return what a fork could not copy from a process: its user, namespaces, CPUs and the like."""
    status = [
        line for line in processes.read_proc(pid, "status").splitlines() if line.startswith(_STATUS_FIELDS)
    ]
    facts: list[object] = [status, processes.read_proc(pid, "cgroup")]
    with contextlib.suppress(OSError):  # it has gone, or is another user's: either way the facts differ
        facts += [link.readlink() for link in sorted(Path(f"/proc/{pid}/ns").iterdir())]
        facts += [Path(f"/proc/{pid}/root").readlink(), os.getpriority(os.PRIO_PROCESS, pid)]
    return facts


def _start_root(request: Request, program: Program, link: int) -> int:
    processes.keep_only_descriptors({fd: fd for fd in (0, 1, 2, link)})
    os.chdir(request.cwd)
    env = {
        name: value for name, value in program.env.items() if name not in (SCRATCH_VARIABLE, WARM_VARIABLE)
    }
    command = [request.executable, *request.options, BOOT, template.MODULE, str(link)]
    return processes.replace_process(command, env)
