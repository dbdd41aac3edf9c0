"""Imports further modules in a warm interpreter, and gives up at one that a fork could not safely inherit."""

from __future__ import annotations

import builtins
import contextlib
import functools
import gc
import importlib
import io
import os
import random
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from enum import Enum
from importlib.machinery import ModuleSpec
from typing import Any, NoReturn, Protocol

from accelci.worker.process import becoming, exits, processes
from accelci.worker.process.preloading import inputs, registrations
from accelci.worker.process.preloading.hiding import HiddenModules
from accelci.worker.process.preloading.learning import TEST_UTILITIES
from accelci.worker.process.preloading.recorder import Recorder, recording_root
from accelci.worker.process.preloading.store import PRELOADED, is_installed, is_standard
from accelci.worker.unpatched import Real
from accelci.worker.variables import current_variables

# Packages whose imports keep no per-process state, beyond what `becoming` renews.
_KNOWN_PACKAGES = ("torch", "numpy")


class Verdict(str, Enum):
    """Why an interpreter is not worth forking after an attempt to extend it."""

    REFUSED = "refused"  # each process must make that import itself
    DIFFERS = "differs"  # that import changes what a preloaded module depends on
    NOTHING_NEW = "nothing new"


class Observer(Protocol):
    """Hears how the imports go."""

    def begin(self, step: str) -> None: ...

    def give_up(self, verdict: Verdict, reason: str) -> NoReturn:
        """Exit at once: an exception could be caught by the module that is being imported."""


def import_torch(observer: Observer) -> None:
    """Make a new interpreter ready to be forked."""
    observer.begin("torch")
    before = _resources()
    with recording_root():
        importlib.import_module("torch")
    if _resources() != before:
        observer.give_up(Verdict.REFUSED, "importing torch starts a thread or opens a device")
    exits.note_native_libraries()


def extend(observer: Observer, seen: inputs.Surroundings, steps: Sequence[str], is_own: bool) -> list[str]:
    """Make further imports, and return the steps that loaded something.

    `is_own`: the processes that are forked from here are certain to make the same imports, first of all.
    """
    gc.disable()
    becoming.take_surroundings(seen.env, seen.cwd)
    sys.argv = list(seen.argv)
    hidden = HiddenModules(
        functools.partial(observer.give_up, Verdict.DIFFERS if is_own else Verdict.REFUSED), bool
    )
    hidden.hide()
    loading = []
    for step in steps:
        observer.begin(step)
        loading += [step] * _Step(observer, step, is_own).make()
    if not loading:
        observer.give_up(Verdict.NOTHING_NEW, "")
    hidden.remove()
    # A program's own choice of library may be the code under test, whose destructors must run.
    exits.note_native_libraries(but_of={package_of(step) for step in loading if _is_unknown(step)})
    gc.freeze()
    gc.enable()
    return loading


class _WatchedArgv(list[str]):
    """A stand-in for sys.argv that reports when it is read."""

    on_read: Any = bool

    def __getitem__(self, index: Any) -> Any:
        self.on_read()
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        self.on_read()
        return super().__iter__()

    def __contains__(self, word: object) -> bool:
        self.on_read()
        return super().__contains__(word)

    def __len__(self) -> int:
        self.on_read()
        return super().__len__()


class _Step(Recorder):
    """Makes one import, and ends the process at the first action that a fork could not inherit."""

    def __init__(self, observer: Observer, step: str, is_own: bool) -> None:
        super().__init__()
        self._observer = observer
        self._step = step
        self._is_own = is_own  # the program is certain to make it
        self._loaded: list[str] = []
        self._filters = warnings.filters
        self._lists_variables: set[str] = set()  # modules
        self._takes_own_values: set[str] = set()  # packages that have taken a process id or random bytes
        self._renews_in_forks: set[str] = set()  # and those that ask to hear of forks

    def make(self) -> bool:
        """Return whether it loaded anything."""
        module, _, name = self._step.partition(":")
        if not name and module in sys.modules:
            return False
        if name and name in getattr(sys.modules.get(module), "__dict__", ()):
            return False
        resources, generators = _resources(), _generator_states()
        with _capturing_output() as output, self:
            self._watch()
            try:
                __import__(module, fromlist=[name] * bool(name))
                getattr(sys.modules[module], name or "__name__")
            except BaseException as error:
                if isinstance(error, ModuleNotFoundError) and not self._loaded and not self._is_own:
                    return False  # a library has only looked whether this torch has it
                self._refuse(f"it raises {error!r}")
        if not self._loaded:
            return False
        if _resources() != resources:
            self._refuse("it starts a thread, keeps a file open or handles a signal")
        if any(state != _generator_states()[owner] for owner, state in generators.items()):
            self._refuse("it seeds or uses a random generator")
        if packages := self._takes_own_values - self._renews_in_forks:
            self._refuse(f"{min(packages)} takes the process id or random bytes")
        if output and not self._is_own:
            self._refuse("it prints")
        PRELOADED.effects += [(self._loaded[0], functools.partial(os.write, *each)) for each in output]
        return True

    def _refuse(self, reason: str) -> NoReturn:
        self._observer.give_up(Verdict.REFUSED, f"{reason} ({self.module or self._step})")

    def _watch(self) -> None:
        argv = sys.argv = _WatchedArgv(sys.argv)
        words = list(argv)
        argv.on_read = lambda: self.note(inputs.ARGV, "", words)
        self.callback(setattr, sys, "argv", words)
        self.spy(os, "getcwd", self._note_cwd)
        self.spy(os, "getpid", self._note_pid)
        self.spy(os, "getppid", self._note_pid)
        self.spy(os, "urandom", self._note_own_value)
        self.spy(os, "register_at_fork", self._note_fork_handler)
        self.spy(tempfile, "mkdtemp", lambda *_, **__: self._refuse("it makes a temporary folder"))
        self.spy(socket, "getaddrinfo", lambda *_, **__: self._refuse("it uses the network"))
        self.spy(os, "stat", self._note_existence)
        self.spy(warnings, "warn", self._note_warning)
        self.enter_context(registrations.undoable(self))
        self.spy(builtins, "open", self._note_file)
        self.spy(io, "open", self._note_file)
        self.wrap(random.Random, "seed", self._note_seed)

    def _list_variables(self, real: Any, environ: Any) -> Any:
        if not _is_unknown(self.module):
            return super()._list_variables(real, environ)
        self._lists_variables.add(self.module)
        self.note(inputs.NAMES, "", set(current_variables()))
        return real(environ)

    def _note_cwd(self) -> None:
        if _is_unknown(self.module):
            self.note(inputs.CWD, "", Real.getcwd())

    def _note_fork_handler(self, **handlers: object) -> None:
        if not is_standard(sys._getframe(2).f_code.co_filename):
            self._renews_in_forks.add(package_of(self.module))

    def _note_pid(self) -> None:
        if not is_standard(sys._getframe(2).f_code.co_filename):
            self._note_own_value()

    def _note_own_value(self, size: int = 0) -> None:
        if _is_unknown(self.module):
            self._takes_own_values.add(package_of(self.module))

    def _note_file(self, file: object, mode: str = "r", *values: object, **keywords: object) -> None:
        path = os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else "/dev/fd"
        if path.startswith(("/dev/", "/proc/", "/sys/")) or is_standard(path):
            return
        if set(mode) & set("wax+"):
            self._refuse(f"it writes {path}")
        if not is_installed(path):
            self.note(inputs.FILE, path, inputs.file_stamp(path))

    def _note_existence(self, file: object, **keywords: object) -> None:
        path = os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else "/dev/fd"
        if _is_unknown(self.module) and not (is_installed(f"{path}/") or is_standard(f"{path}/")):
            self.note(inputs.EXISTS, path, bool(inputs.file_stamp(path)))

    def _note_warning(self, *values: object, **keywords: object) -> None:
        """Refuse an import that warns.

        By the time that a process makes the import, it may have turned warnings into errors.
        """
        if not self._is_own and warnings.filters is self._filters:  # or the module has hidden it itself
            self._refuse("it warns")

    def _note_seed(
        self, real: Any, generator: random.Random, a: object = None, *rest: Any, **keywords: Any
    ) -> None:
        real(generator, a, *rest, **keywords)
        if a is None:
            self.repeat_in_forks(generator.seed)

    def note(self, kind: str, name: str, value: object) -> None:
        if kind == inputs.READ and name == "MASTER_PORT":  # it may be about to join the child's peers
            self._refuse("it reads MASTER_PORT")
        if name == "PYTEST_CURRENT_TEST" and self.module in self._lists_variables:
            return  # a copy of all variables, for a subprocess
        super().note(kind, name, value)

    def before_loading(self, spec: ModuleSpec) -> None:
        self._loaded.append(spec.name)
        origin = spec.origin or ""
        if spec.has_location and not (is_installed(origin) or is_standard(origin)):
            self._refuse(f"it imports the project's {origin}")
        if spec.name == TEST_UTILITIES and not self._is_own:
            self._refuse("it imports torch's test modules, which change torch's settings")
        if spec.has_location and _is_unknown(spec.name):
            self.note(inputs.FILE, origin, inputs.file_stamp(origin))


def package_of(step: str) -> str:
    return step.partition(":")[0].partition(".")[0]


def _is_unknown(module: str) -> bool:
    package = package_of(module)
    origin = PRELOADED.origins.get(package, "")
    return bool(module) and package not in _KNOWN_PACKAGES and is_installed(origin)


def _resources() -> object:
    """Return what a fork would lose or share: threads, children, descriptors and signal handlers."""
    status = processes.read_proc(os.getpid(), "status").splitlines()
    if "Threads:\t1" not in status:
        # OpenBLAS stops its threads for a fork, and starts them again when it needs them.
        os.waitpid(processes.fork(int), 0)
        status = processes.read_proc(os.getpid(), "status").splitlines()
    facts = [line for line in status if line.startswith(("Threads", "Umask"))]
    signals = [
        int(line.split()[1], 16) & _USER_SIGNALS for line in status if line.startswith(("SigCgt", "SigIgn"))
    ]
    return facts, signals, sorted(os.listdir("/proc/self/fd")), processes.reap()[1], os.getcwd()  # noqa: PTH208, PTH109


# glibc takes signals 32 and 33 for itself when the first thread starts, and readline takes SIGWINCH.
_USER_SIGNALS = ~(1 << 31 | 1 << 32 | 1 << 27)


def _generator_states() -> dict[str, object]:
    states: dict[str, object] = {"random": random.getstate()}
    if torch := PRELOADED.modules.get("torch"):
        states["torch"] = torch.default_generator.get_state().tolist()
    if numpy_random := PRELOADED.modules.get("numpy.random"):
        states["numpy"] = repr(numpy_random.get_state())
    return states


@contextlib.contextmanager
def _capturing_output() -> Iterator[list[tuple[int, bytes]]]:
    """Yield a list that gets what the block has written to each of the descriptors 1 and 2."""
    output: list[tuple[int, bytes]] = []
    with tempfile.TemporaryFile(dir="/dev/shm") as out, tempfile.TemporaryFile(dir="/dev/shm") as errors:
        os.dup2(out.fileno(), 1)
        os.dup2(errors.fileno(), 2)
    yield output
    for fd, stream in ((1, sys.stdout), (2, sys.stderr)):
        stream.flush()
        if data := os.pread(fd, os.fstat(fd).st_size, 0):
            output.append((fd, data))
