"""Hooks in every Python process of a gang: for collectives, rendezvous, builds, debuggers and pytest's end.

Every interpreter that a test starts imports this, so it stays small, and waits for those modules' import.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

# Names the folder for the logs of collectives. It is unset for a suite with `watch: false`.
CALLS_VARIABLE = "ACCELCI_CALLS"
# Names the file in which a `junit` command's pytest says that it did not end in the usual way.
TROUBLE_VARIABLE = "ACCELCI_PYTEST_TROUBLE"
# Set for a `run` suite on devices, to the id of the process that started its shell.
COMMAND_PARENT_VARIABLE = "ACCELCI_COMMAND_PARENT"
# Name torch's cache of C++ extensions, and the folder that this gang uses in its place.
USUAL_EXTENSIONS_VARIABLE, OWN_EXTENSIONS_VARIABLE = "ACCELCI_EXTENSIONS_USUAL", "ACCELCI_EXTENSIONS_OWN"
# In the gang's scratch folder: a link to each lock that is held, and to the one that each process waits for.
HELD_LOCK, AWAITED_LOCK = "held-lock-", "awaited-lock-"


class _AfterImport:
    """A finder that calls a function once a module has been imported, and changes nothing else."""

    def __init__(self, name: str, then: Callable[[Any], None]) -> None:
        self._name = name
        self._then = then
        self._is_finding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_finding:
            return None
        from importlib.util import find_spec

        self._is_finding = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_finding = False
        if spec and hasattr(spec.loader, "path"):  # a loader of this one file
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                vars(spec.loader).pop("exec_module", None)  # two hooks may wait for one module
                execute(module)
                self._then(module)

            spec.loader.exec_module = exec_module
        return spec or None


def after_import(name: str, then: Callable[[Any], None]) -> None:
    if name in sys.modules:
        then(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, then))


def install(scratch: str) -> None:
    after_import("torch.utils.file_baton", lambda module: _note_locks(module.FileBaton, scratch))
    _hook_rendezvous()
    if sys.version_info >= (3, 9):  # noqa: UP036 - a test may start any interpreter
        after_import("bdb", lambda module: _hook_debuggers(module.Bdb))
    usual, own = map(os.environ.get, (USUAL_EXTENSIONS_VARIABLE, OWN_EXTENSIONS_VARIABLE))
    if usual and own and sys.version_info >= (3, 9):
        after_import("torch.utils.cpp_extension", lambda module: _hook_extensions(module, usual, own))
    trouble = os.environ.get(TROUBLE_VARIABLE)
    if trouble and "PYTEST_CURRENT_TEST" not in os.environ:  # or it is a pytest that a test has started
        after_import("_pytest.main", lambda module: _note_pytests_end(module, trouble))
    parent = os.environ.get(COMMAND_PARENT_VARIABLE)
    if parent and "PYTEST_CURRENT_TEST" not in os.environ and sys.version_info >= (3, 9):
        after_import("torch", lambda module: _check_devices_at_exit(int(parent)))
    if "PYTEST_CURRENT_TEST" in os.environ and "LOCAL_RANK" in os.environ:
        after_import("_pytest.runner", _record_failed_tests)
    emulated = os.environ.get("ACCELCI_EMULATE")
    if emulated and sys.version_info >= (3, 9):
        after_import("subprocess", lambda module: _keep_emulator(emulated))
    folder = os.environ.get(CALLS_VARIABLE)
    if folder and sys.version_info >= (3, 9):
        after_import("torch.distributed.distributed_c10d", lambda module: _watch_groups(module, folder))


def _keep_emulator(backend: str) -> None:
    """Keep the emulator on for this process's children.

    It may start one that imports torch, even if it does not.
    """
    try:
        from accelci.worker.emulation import children
    except ImportError:  # the tests have an older accelci of their own
        return
    children.install(backend)


def _check_devices_at_exit(command_parent: int) -> None:
    """Check the devices for a late error when the process exits.

    Call once torch is imported, so that the check comes before the vendor's own clean-up.
    """
    import atexit

    def check() -> None:
        try:
            from accelci.worker.started_devices import check_at_exit
        except ImportError:  # the tests have an older accelci of their own
            return
        check_at_exit(command_parent)

    atexit.register(check)


def _record_failed_tests(runner: Any) -> None:
    """Record the exception of each failed test.

    Lightning starts a test's other ranks as pytest processes, in which no exception is uncaught.
    """
    import accelci_watch

    is_failure = runner.check_interactive_exception

    def recording(call: Any, report: Any) -> Any:
        if has_failed := is_failure(call, report):
            accelci_watch.record_error(call.excinfo.value, call.excinfo.tb)
        return has_failed

    runner.check_interactive_exception = recording


def _hook_debuggers(base: Any) -> None:
    """Connect each debugger's prompt to the user's terminal.

    pdb, ipdb, pudb and torch's own debugger all derive from `Bdb`, and prompt in `interaction`.
    """
    import functools

    initialise = base.__init__

    def interact(debugger: Any, started_at: Any, *values: Any, **keywords: Any) -> Any:
        try:
            from accelci.worker.debugger import interact
        except ImportError:  # the tests have an older accelci of their own
            return type(debugger).interaction(debugger, *values, **keywords)
        return interact(debugger, started_at, *values, **keywords)

    @functools.wraps(initialise)
    def initialise_and_hook(self: Any, *values: Any, **keywords: Any) -> None:
        initialise(self, *values, **keywords)
        if hasattr(self, "interaction"):
            frame: Any = sys._getframe(1)
            stack: list[tuple[str, int]] = []
            while frame:
                stack.insert(0, (frame.f_code.co_filename, frame.f_lineno or 0))
                frame = frame.f_back
            self.interaction = functools.partial(interact, self, stack)

    base.__init__ = initialise_and_hook


def _hook_rendezvous() -> None:
    import accelci_rendezvous as rendezvous  # type: ignore[import-not-found]

    if rendezvous.OFFERED_VARIABLE in os.environ:
        after_import("_pytest.config", rendezvous.hide_from_pytest)
    elif rendezvous.HIDDEN_VARIABLE not in os.environ:
        return
    rendezvous.respect_pop()
    after_import("_pytest.monkeypatch", rendezvous.respect_delenv)
    after_import("torch.distributed.rendezvous", rendezvous.restore_for_ranks)


def _hook_extensions(cpp_extension: Any, usual: str, own: str) -> None:
    import accelci_extensions  # type: ignore[import-not-found]

    accelci_extensions.keep_apart(cpp_extension, usual, own)


def _watch_groups(c10d: Any, folder: str) -> None:
    import functools

    unwatched = getattr(c10d, "_new_process_group_helper", None)
    if unwatched is None:
        return

    @functools.wraps(unwatched)
    def create(*values: Any, **keywords: Any) -> Any:
        import inspect

        try:
            from accelci.worker.call_log import create_group
        except ImportError:  # the tests have an older accelci of their own
            return unwatched(*values, **keywords)
        arguments = inspect.signature(unwatched).bind(*values, **keywords).arguments
        return create_group(folder, lambda: unwatched(*values, **keywords), dict(arguments))

    c10d._new_process_group_helper = create


def _note_pytests_end(main: Any, path: str) -> None:
    """Have pytest write to `path` if its session stops early or a hook raises.

    Neither a JUnit file nor exit code 1 shows that.
    """
    wrap_session = main.wrap_session
    sessions: list[object] = []

    def note(text: str) -> None:
        with open(path, "w") as file:
            file.write(text)

    def noting(config: Any, run: Any) -> Any:
        def run_to_end(config: Any, session: Any) -> Any:
            try:
                return run(config, session)
            except BaseException as error:
                note(f"stopped early ({type(error).__name__})")
                raise

        if sessions:  # one that a test runs in this process
            return wrap_session(config, run)
        sessions.append(config)
        try:
            status = wrap_session(config, run_to_end)
        except Exception as error:
            note(f"raised {type(error).__name__} as it ended")
            raise
        finally:
            sessions.pop()
        if status not in (0, 1, 5) and not os.path.exists(path):
            note(f"ended with status {int(status)}")
        return status

    main.wrap_session = noting


def _note_locks(baton: Any, scratch: str) -> None:
    """Record which of torch's build locks this process holds or waits for.

    Such a lock is a file that only its holder removes, so a holder that is killed blocks all others.
    """
    try_acquire, wait, release = baton.try_acquire, baton.wait, baton.release

    def note(name: str, lock: Any) -> None:
        try:
            if lock:
                os.symlink(os.path.abspath(lock.lock_file_path), f"{scratch}/{name}")
            else:
                os.unlink(f"{scratch}/{name}")
        except OSError:
            pass  # the lock works without the note

    def noting_acquire(self: Any) -> Any:
        acquired = try_acquire(self)
        if acquired:
            status = os.fstat(self.fd)
            self._accelci_note = f"{HELD_LOCK}{status.st_ino}-{status.st_mtime_ns}"
            note(self._accelci_note, self)
        return acquired

    def noting_release(self: Any) -> Any:
        note(getattr(self, "_accelci_note", HELD_LOCK), None)
        return release(self)

    def noting_wait(self: Any) -> Any:
        note(f"{AWAITED_LOCK}{os.getpid()}", self)
        try:
            return wait(self)
        finally:
            note(f"{AWAITED_LOCK}{os.getpid()}", None)

    baton.try_acquire, baton.wait, baton.release = noting_acquire, noting_wait, noting_release
