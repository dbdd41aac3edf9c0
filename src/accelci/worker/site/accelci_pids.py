"""Makes a warm child and its proxy look like one process, with the warm child's id.

`Popen.pid` and `Process.pid` give that id, signals go straight to it, and waiting for it waits for the proxy.
The two are matched through links in the gang's scratch folder. `subprocess` and `multiprocessing` themselves
go on using the proxy's id, so an exit status never depends on any of this.
"""

from __future__ import annotations

import os
import posix
import sys
from time import monotonic, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# How long to wait for the fork server's decision, which is longer than it lets a template take. After that,
# the child is made to start cold.
_DECISION_SECONDS = 130.0
_PF_FORKNOEXEC = 0x40
# Our own references, which a test cannot patch. The folder is empty where children start cold.
_state: dict[str, Any] = {"folder": "", "monotonic": monotonic, "sleep": sleep}
# The id that this process has been given for each proxy. One that it has forked itself keeps its own.
_shown: dict[int, int] = {}


def _read(path: str) -> bytes:
    try:
        fd = posix.open(path, posix.O_RDONLY | posix.O_CLOEXEC)
        try:
            return b"".join(iter(lambda: posix.read(fd, 2**16), b""))
        finally:
            posix.close(fd)
    except OSError:
        return b""


def _stat(pid: int, field: int) -> int:
    """Return a field of /proc/PID/stat, numbered as in proc(5); 0 if the process has gone."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return int(fields[field - 3]) if fields else 0


def _follow(name: str) -> list[int]:
    try:
        return [int(word) for word in posix.readlink(f"{_state['folder']}/{name}").split()]
    except OSError:
        return []


def _link(name: str, text: str, replace: bool) -> bool:
    path = f"{_state['folder']}/{name}"
    try:
        if replace and _follow(name):
            posix.unlink(path)
        posix.symlink(text, path)
    except OSError:
        return False
    return True


def note_worker(proxy: int, worker: int) -> bool:
    """Record which process runs a proxy's program: itself, for a cold start. Only the first record holds."""
    start = _stat(proxy, 22)
    if worker != proxy:
        _link(f"proxy-of-{worker}", f"{proxy} {start}", replace=True)
    return _link(f"worker-of-{proxy}", f"{worker} {start}", replace=not worker_of(proxy))


def worker_of(proxy: int, start: int = 0) -> int:
    """Return what `note_worker` recorded for the process that has this id now, or had it since `start`."""
    found = _follow(f"worker-of-{proxy}") if _state["folder"] else []
    return found[0] if found and found[1] == (start or _stat(proxy, 22) or found[1]) else 0


def proxy_of(worker: int) -> int:
    """Return the proxy of a warm child, until it has been waited for. Otherwise 0."""
    found = _follow(f"proxy-of-{worker}") if _state["folder"] else []
    return found[0] if found and found[1] == _stat(found[0], 22) and worker_of(found[0]) == worker else 0


def death_signal(worker: int) -> int:
    """Return the signal that a warm child has asked to get when its parent dies, or 0."""
    return sum(_follow(f"death-signal-of-{worker}"))


def _may_hand_over(pid: int) -> bool:
    """Whether a new child is a Python that will run our `sitecustomize`, or has yet to show what it is."""
    if _read(f"/proc/{pid}/stat").rpartition(b")")[2][1:2] in (b"", b"Z", b"T"):
        return False
    command = _read(f"/proc/{pid}/cmdline").split(b"\0")
    env = _read(f"/proc/{pid}/environ")
    if _stat(pid, 9) & _PF_FORKNOEXEC or not _stat(pid, 51):  # before or inside `exec`
        return bool(_stat(pid, 9) & _PF_FORKNOEXEC or command == [b""])
    for word in command[1:]:
        if word in (b"-c", b"-m") or not word.startswith(b"-"):
            break
        if word[1:2] != b"W" and set(word) & set(b"IES"):
            return False
    wanted = (b"ACCELCI_WARM=", f"ACCELCI_SCRATCH={_state['folder']}\0", __file__.rpartition("/")[0])
    is_python = command[0].rpartition(b"/")[2].startswith(b"python") and _is_same_program(pid)
    return is_python and all(os.fsencode(text) in env for text in wanted)


def _is_same_program(pid: int) -> bool:
    try:
        return posix.readlink(f"/proc/{pid}/exe") == posix.readlink("/proc/self/exe")
    except OSError:
        return False


def _await_worker(pid: int, start: int) -> int:
    deadline = _state["monotonic"]() + _DECISION_SECONDS
    while not worker_of(pid, start) and _stat(pid, 22) == start and _may_hand_over(pid):
        if _state["monotonic"]() > deadline:
            note_worker(pid, pid)
            break
        _state["sleep"](0.002)
    worker = worker_of(pid, start) or pid
    if _stat(pid, 22) == start:
        _shown[pid] = worker
    return worker


class _Translating:
    """A function of `os` that takes or gives a process id. Like the real one, it is no method in a class."""

    def __init__(self, name: str, translate: Callable[..., Any]) -> None:
        self.__wrapped__ = getattr(os, name)
        self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__ = "os", self.__wrapped__.__doc__
        self._translate = translate

    def __call__(self, *values: Any, **keywords: Any) -> Any:
        if keywords or not _state["folder"] or not all(type(pid) is int for pid in values[:1]):
            return self.__wrapped__(*values, **keywords)
        return self._translate(self.__wrapped__, *values)

    def __reduce__(self) -> str:
        return self.__name__


def _on_worker(real: Any, pid: int, *rest: Any) -> Any:
    """Call `real` on the warm child, or on its proxy once the child has ended.

    The proxy then stands for the zombie that a cold child would have left.
    """
    try:
        return real(worker_of(pid, _stat(pid, 22) or -1) or pid, *rest)
    except ProcessLookupError:
        return real((proxy_of(pid) if pid > 0 else -proxy_of(-pid)) or pid, *rest)


def _on_group(real: Any, group: int, *rest: Any) -> Any:
    try:
        return real(worker_of(group, _stat(group, 22) or -1) or group, *rest)
    except ProcessLookupError:
        return real(proxy_of(group) or group, *rest)


def _on_proxy(real: Any, pid: int, *rest: Any) -> Any:
    return real(proxy_of(pid) or pid, *rest)


def _need_cold_start() -> None:
    """Ask for a cold start, since a test measures a child's resources.

    The proxy's figures are not the program's, and the warm child's include the preloaded modules.
    """
    import accelci_link

    link = accelci_link.open_server(_state["folder"], as_client=True)
    accelci_link.send(link, ("NeedsColdStart", "measures the resources of a child process"))
    while True:  # until the supervisor ends the gang
        _state["sleep"](60)


def _waiting(real: Any, *values: Any) -> Any:
    pid = values[0] if real.__name__ in ("waitpid", "wait4") and values else 0
    ended, *rest = _on_proxy(real, *values) if pid > 0 else real(*values)
    if len(rest) > 1 and worker_of(ended) not in (0, ended):  # wait3 and wait4 give its use of resources
        _need_cold_start()
    is_over = ended and not (posix.WIFSTOPPED(rest[0]) or posix.WIFCONTINUED(rest[0]))
    shown = _shown.pop(ended, ended) if is_over else _shown.get(ended, ended)
    return (ended and (pid if pid > 0 else shown)), *rest


def _waiting_by_id(real: Any, kind: int, pid: int, options: int) -> Any:
    result = real(kind, (proxy_of(pid) if kind == posix.P_PID else 0) or pid, options)
    if result is None:
        return None
    return type(result)((pid if kind == posix.P_PID else _shown.get(result[0], result[0]), *result[1:]))


def _session(real: Any, pid: int) -> Any:
    """Return the session id that a cold child would have.

    A warm child really stays in the gang's session, so that its own children can join its process group.
    """
    pid = pid or posix.getpid()
    return pid if proxy_of(pid) and real(proxy_of(pid)) == proxy_of(pid) else real(pid)


def _parent(real: Any) -> Any:
    return _stat(proxy_of(posix.getpid()), 4) or real()


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("kill", "getpgid"), _on_worker),
    "getsid": _session,
    **dict.fromkeys(("wait", "wait3", "wait4", "waitpid"), _waiting),
    "killpg": _on_group,
    "pidfd_open": _on_proxy,
    "waitid": _waiting_by_id,
    "getppid": _parent,
}


def wrap_os() -> None:
    """Wrap the functions of `os` that take or give a process id.

    Call before other imports, since modules keep these functions. It has no effect until `install`.
    """
    for name, translate in _FUNCTIONS.items():
        if hasattr(os, name) and not hasattr(getattr(os, name), "_translate"):
            setattr(os, name, _Translating(name, translate))


def use_folder(folder: str) -> None:
    _state["folder"] = folder


def install(folder: str, after_import: Callable[[str, Callable[[Any], None]], None]) -> None:
    use_folder(folder)
    wrap_os()
    after_import("subprocess", _show_in_popen)
    after_import("multiprocessing.process", _show_in_process)
    after_import("resource", _guard_usage)
    after_import("torch.utils.data._utils.signal_handling", _watch_proxies_of_workers)
    after_import("psutil", _show_in_psutil)
    after_import("torch.multiprocessing.spawn", _note_death_signals)


def _show_in_popen(subprocess: Any) -> None:
    def read(popen: Any) -> Any:
        pid, start = vars(popen).get("pid"), vars(popen).get("_accelci_start")
        is_inside = sys._getframe(1).f_globals is vars(subprocess)
        return pid if is_inside or not start else _await_worker(pid, start)

    def write(popen: Any, pid: Any) -> None:
        is_new = type(pid) is int and sys._getframe(1).f_globals is vars(subprocess)
        vars(popen).update(pid=pid, _accelci_start=_stat(pid, 22) if is_new else 0)

    subprocess.Popen.pid = property(read, write)


def _show_in_process(process: Any) -> None:
    ident, start = process.BaseProcess.ident.fget, process.BaseProcess.start

    def noting_start(self: Any) -> None:
        start(self)
        if getattr(self._popen, "method", "") == "spawn":
            self._popen.accelci_start = _stat(self._popen.pid, 22)

    def read(self: Any) -> Any:
        pid, started = ident(self), getattr(self._popen, "accelci_start", 0)
        return _await_worker(pid, started) if started else pid

    process.BaseProcess.start = noting_start
    process.BaseProcess.ident = process.BaseProcess.pid = property(read)


def _show_in_psutil(psutil: Any) -> None:
    if not hasattr(psutil, "_ppid_map"):
        return
    parents_of_all, parent_of = psutil._ppid_map, psutil._psplatform.Process.ppid

    def without_proxies() -> dict[int, int]:
        parents: dict[int, int] = parents_of_all()
        for worker in list(parents):
            if (proxy := proxy_of(worker)) in parents and proxy:
                parents[worker] = parents.pop(proxy)
        return parents

    psutil._ppid_map = without_proxies
    psutil._psplatform.Process.ppid = lambda process: _stat(proxy_of(process.pid), 4) or parent_of(process)


def _guard_usage(resource: Any) -> None:
    getrusage = resource.getrusage

    def guarded(who: int) -> Any:
        is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("accelci.")
        if who == resource.RUSAGE_CHILDREN and not is_ours:
            notes = posix.listdir(_state["folder"]) if os.path.isdir(_state["folder"]) else ()
            if any(name.startswith("proxy-of-") for name in notes):
                _need_cold_start()
        return getrusage(who)

    resource.getrusage = guarded


def _watch_proxies_of_workers(signal_handling: Any) -> None:
    """Have DataLoader watch its workers' proxies. It asks the kernel, from C++, whether a worker has died."""
    watch = getattr(signal_handling, "_set_worker_pids", None)
    if watch:
        signal_handling._set_worker_pids = lambda key, pids: watch(key, tuple(proxy_of(p) or p for p in pids))


def _note_death_signals(spawn: Any) -> None:
    """Record the signal that torch's children ask to get when their parent dies.

    A warm child's real parent is a template, so its proxy sends that signal.
    """
    ask = getattr(spawn, "_prctl_pr_set_pdeathsig", None)

    def asking(number: int) -> Any:
        _link(f"death-signal-of-{posix.getpid()}", str(int(number)), replace=True)
        return ask and ask(number)

    spawn._prctl_pr_set_pdeathsig = asking
