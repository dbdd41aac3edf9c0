"""Logs each collective, send and receive of this process before it is issued, for the supervisor to compare.

Every call, also one that DDP or FSDP makes from C++, passes through a c10d operator of torch's dispatcher,
where a kernel of ours notes it and passes it on. The log is a file, so it outlasts a crash and can be read
while the process is stuck. A fault in here ends the log, never the user's call.
"""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import functools
import itertools
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from datetime import timedelta
from types import FrameType
from typing import Any

from accelci.worker import call_arguments
from accelci.worker.call_records import (
    DAMAGED,
    POINT_TO_POINT,
    Call,
    CallRefused,
    GroupCreated,
    Record,
    TrackLost,
    WaitEnded,
    WaitStarted,
)
from accelci.worker.codec import Encoder
from accelci.worker.frames import C10D
from accelci.worker.unpatched import Real, print_error

__tracebackhide__ = True  # pytest shows an error at the user's line
_MAX_BYTES = 2**30
_NO_TIMEOUT = 1800.0


class _Group:
    """What the log keeps of one process group."""

    def __init__(self, number: int, size: int, timeout: float) -> None:
        self.number = number
        self.size = size
        self.timeout = timeout
        self.issuing = 0  # threads that are issuing a collective on it


class _Log:
    """This process's log. It owns the file, which stays locked for as long as the process lives."""

    def __init__(self, folder: str) -> None:
        self.groups: weakref.WeakKeyDictionary[Any, _Group] = weakref.WeakKeyDictionary()
        self.works: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # and their futures
        self.numbers = itertools.count(1)
        self._path = f"{folder}/{Real.getpid()}-{Real.monotonic()}"
        self._fd = Real.open(self._path, os.O_CREAT | os.O_WRONLY, 0o644)
        fcntl.flock(self._fd, fcntl.LOCK_EX)
        self._identity = Real.fstat(self._fd)
        self._encoder = Encoder(exact=False)
        self._lock = threading.RLock()
        self._bytes_left = _MAX_BYTES

    def write(self, record: Record) -> None:
        with self._lock:
            if self._bytes_left <= 0:
                return
            if self._bytes_left < 2**16:
                record, self._bytes_left = TrackLost(record.at, 0), 0
            try:
                self._bytes_left -= Real.write(self._fd, self._encoder.encode(record))
            except OSError as error:
                self._bytes_left = 0
                print_error(f"accelci: collectives are no longer watched in this process: {error}")
                self._mark_damaged()

    def _mark_damaged(self) -> None:
        """Tell the supervisor that this log is incomplete, in a way that needs no free disk space."""
        with contextlib.suppress(OSError):  # if the folder is gone, the supervisor cannot read the log either
            os.rename(self._path, f"{self._path}{DAMAGED}")  # noqa: PTH104

    def give_up(self) -> None:
        print_error(f"accelci: collectives are no longer watched in this process:\n{traceback.format_exc()}")
        self.write(TrackLost(Real.monotonic(), 0))
        self._bytes_left = 0
        self.groups.clear()

    def close(self) -> None:
        self._bytes_left = 0
        with contextlib.suppress(OSError):  # the user's code has closed it
            if os.path.samestat(Real.fstat(self._fd), self._identity):
                Real.close(self._fd)


_logs: list[_Log] = []  # at most one
_kernels: list[object] = []  # they are registered for as long as this holds their library


def create_group(folder: str, create: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    """Call `create`, which is `_new_process_group_helper` with these arguments, and watch its group."""
    try:
        log = _open_log(folder)
    except Exception:
        print_error(f"accelci: collectives are not watched in this process:\n{traceback.format_exc()}")
        return create()
    try:
        call = _announce_group(log, arguments)
    except Exception:
        log.give_up()
        call = None
    if call is None:
        return create()
    created = _waiting(log, call.number, 0.0, create)
    log.groups[created[0]] = _Group(call.group, arguments["group_size"], call.timeout)
    return created


def _open_log(folder: str) -> _Log:
    if not _kernels:
        _register(sys.modules["torch"])
        os.register_at_fork(after_in_child=_forget_parents_log)
        if not faulthandler.is_enabled():  # so that a crash in a collective library shows the user's line
            faulthandler.enable(2)
    if not _logs:
        _logs.append(_Log(folder))
    return _logs[0]


def _forget_parents_log() -> None:
    if _logs:
        _logs.pop().close()


def _announce_group(log: _Log, arguments: dict[str, Any]) -> Call | None:
    """Return the call that sets the group up; None if this process has no peers in it."""
    size, rank, members = arguments["group_size"], arguments["group_rank"], arguments["global_ranks_in_group"]
    if rank is None or rank < 0 or (size < 2 and members):
        return None
    if members and str(arguments.get("backend")) == "fake":
        return None
    address = "" if members else _address(arguments["store"])
    number, name, now = next(log.numbers), str(arguments["group_name"]), Real.monotonic()
    log.write(GroupCreated(now, number, name, tuple(members or range(size)), rank, Real.getpid(), address))
    timeout = arguments.get("timeout")
    call = Call(now, number, number, "new_group", Real.thread_id(), _seconds(timeout) or _NO_TIMEOUT)
    call.path, call.line = call_arguments.users_line(sys._getframe())
    log.write(call)
    return call


def _address(store: Any) -> str:
    """Return an address that all ranks of one default group share, without calling the store."""
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    if hasattr(store, "port"):
        return f"port {store.port}"
    if hasattr(store, "path"):
        return f"file {os.path.realpath(store.path)}"
    # A fake group or a store of the user's. No other rank can have this address, so it is never judged.
    return f"process {Real.getpid()} at {Real.monotonic()}"


def _seconds(timeout: object) -> float:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else 0.0


def _waiting(log: _Log, number: int, timeout: float, wait: Callable[[], Any], joined: int = 0) -> Any:
    thread, failed = Real.thread_id(), True
    log.write(WaitStarted(Real.monotonic(), thread, number, timeout, joined))
    try:
        result = wait()
        failed = False
        return result
    finally:
        log.write(WaitEnded(Real.monotonic(), thread, failed))


def _register(torch: Any) -> None:
    library = torch.library.Library("c10d", "IMPL")
    _kernels.append(library)
    for name in call_arguments.OPERATORS:
        if hasattr(torch.ops.c10d, name):
            library.impl(name, _Kernel(torch, name).run, "BackendSelect", with_keyset=True)
    work_class = torch.distributed.Work
    for function in (
        _log_waits(work_class),
        *_log_futures(work_class, torch._C.Future),
        _log_joins(),
        _Kernel.run,
    ):
        _hide_from_dynamo(torch._C._dynamo.eval_frame, function.__code__)


def _log_waits(work_class: Any) -> Any:
    unwatched_wait = work_class.wait

    # pybind looks for this name and first argument in its direct caller, to tell a subclass's call of the
    # base class from one that it must pass to the override.
    def wait(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if not _logs or type(self) is not work_class:
            return unwatched_wait(self, *arguments, **keywords)
        timeout = _seconds(arguments[0] if arguments else keywords.get("timeout"))
        number = _logs[0].works.get(self, 0)
        return _waiting(_logs[0], number, timeout, lambda: unwatched_wait(self, *arguments, **keywords))

    work_class.wait = wait
    return wait


def _log_futures(work_class: Any, future_class: Any) -> tuple[Any, Any]:
    """Log each wait for a call's future as a wait for that call.

    Coalesced collectives return only a future.
    """
    unwatched_get_future, unwatched_wait = work_class.get_future, future_class.wait

    def get_future(self: Any) -> Any:
        future = unwatched_get_future(self)
        if _logs and type(self) is work_class and (number := _logs[0].works.get(self)):
            _logs[0].works[future] = number
        return future

    def wait(self: Any) -> Any:
        if _logs and type(self) is future_class and (number := _logs[0].works.get(self)):
            return _waiting(_logs[0], number, 0.0, lambda: unwatched_wait(self))
        return unwatched_wait(self)

    work_class.get_future, future_class.wait = get_future, wait
    return get_future, wait


def _log_joins() -> Any:
    """Log each `Thread.join` that has no time-out.

    A thread that joins a blocked one is blocked too, and its stack shows neither which thread it joins nor
    for how long.
    """
    unwatched_join = threading.Thread.join

    @functools.wraps(unwatched_join)
    def join(self: threading.Thread, timeout: float | None = None) -> Any:
        if not _logs or timeout is not None or not (joined := self.native_id):
            return unwatched_join(self, timeout)
        return _waiting(_logs[0], 0, 0.0, lambda: unwatched_join(self), joined)

    threading.Thread.join = join  # type: ignore[method-assign]
    return join


def _hide_from_dynamo(eval_frame: Any, code: object) -> None:
    """Keep torch.compile from tracing our functions when compiled code falls back to Python."""
    if hasattr(eval_frame, "set_code_exec_strategy"):
        skip = eval_frame._FrameAction.SKIP
        eval_frame.set_code_exec_strategy(code, eval_frame._FrameExecStrategy(skip, skip))
        return
    # An older torch skips only the frame itself, and not those that it calls.
    owners = [vars(each) for each in (sys.modules[__name__], call_arguments, _Log, _Kernel, Encoder)]
    for each in (code, *(v.__code__ for owner in owners for v in owner.values() if hasattr(v, "__code__"))):
        eval_frame.skip_code(each)


class _Kernel:
    """Logs the calls of one c10d operator, and passes them on to its real kernel."""

    def __init__(self, torch: Any, name: str) -> None:
        self._torch = torch
        self._name = name
        self._operator = getattr(torch.ops.c10d, name).default
        self._argument_names = [argument.name for argument in self._operator._schema.arguments]
        self._later_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def run(self, keys: Any, *values: Any, **keywords: Any) -> Any:
        def issue() -> Any:
            return self._operator.redispatch(keys & self._later_keys, *values, **keywords)

        if not _logs:
            return issue()
        log, caller = _logs[0], sys._getframe().f_back
        try:
            with self._torch._C.DisableTorchFunction():
                group, call = self._describe(log, dict(zip(self._argument_names, values), **keywords), caller)
        except Exception:
            log.give_up()
            return issue()
        return self._issue(log, group, call, issue, caller) if group and call else issue()

    def _describe(
        self, log: _Log, arguments: dict[str, Any], caller: FrameType | None
    ) -> tuple[_Group | None, Call | None]:
        process_group = self._torch.distributed.ProcessGroup.unbox(arguments["process_group"])
        group = log.groups.get(process_group)
        tensors = (t for value in arguments.values() for t in call_arguments.tensors_in(value))
        device = next(tensor.device for tensor in tensors if hasattr(tensor, "device"))
        if group is None or device.type == "meta":
            return None, None
        try:
            backend = process_group._get_backend(device)
        except RuntimeError:  # it has none for this device, which the call itself will say
            return None, None
        own_timeout = arguments.get("timeout", -1) / 1000
        timeout = _seconds(getattr(getattr(backend, "options", None), "_timeout", None)) or group.timeout
        name = call_arguments.OPERATORS[self._name][0]
        call = Call(0.0, next(log.numbers), group.number, name, Real.thread_id(), timeout)
        call.timeout = own_timeout if own_timeout > 0 else timeout
        call.backend, call.on_device = backend.name(), device.type != "cpu"
        call.is_native = not (caller and caller.f_code.co_filename.endswith(C10D))
        call.path, call.line = call_arguments.users_line(caller)
        call_arguments.fill_in(call, self._name, arguments, group.size, caller)
        return group, call

    def _issue(
        self, log: _Log, group: _Group, call: Call, issue: Callable[[], Any], caller: FrameType | None
    ) -> Any:
        is_ordered = call.name not in POINT_TO_POINT
        group.issuing += is_ordered
        call.at = Real.monotonic()
        log.write(TrackLost(call.at, group.number) if is_ordered and group.issuing > 1 else call)
        try:
            result = _waiting(log, call.number, 0.0, issue) if call.name == "monitored_barrier" else issue()
        except BaseException:
            log.write(CallRefused(Real.monotonic(), group.number, call.number))
            raise
        finally:
            group.issuing -= is_ordered
        boxed = result[-1] if isinstance(result, tuple) else result
        if caller and not call.is_native and boxed is not None:
            work = self._torch.distributed.Work.unbox(boxed)
            if work is not None:
                log.works[work] = call.number
                # The caller gets the same Python object for as long as this one lives, so store it in the
                # caller's frame. A reference of our own would keep the call's tensors alive for longer than
                # the caller does.
                caller.f_locals["_accelci_work"] = work
        return result
