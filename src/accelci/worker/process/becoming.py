"""Gives a fork of a warm interpreter the state of a new process. Ranks and the tests' own children use it."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from accelci.worker.process import main_program, processes
from accelci.worker.process.preloading.hiding import HiddenModules
from accelci.worker.process.preloading.learning import Learner
from accelci.worker.process.preloading.shadowing import find_shadow
from accelci.worker.process.preloading.store import PRELOADED, is_installed, is_standard
from accelci.worker.protocol import Message
from accelci.worker.site import accelci_hooks, accelci_link, accelci_pids, accelci_watch


def take_surroundings(env: Mapping[str, str], cwd: str) -> None:
    os.chdir(cwd)
    # A library may have set variables that `os.environ` does not know of.
    processes.libc.clearenv()
    vars(os.environ)["_data"].clear()
    os.environ.update(env)


def shadowing_file() -> str:
    """Return a file to which sys.path now leads in place of a preloaded module, if there is one."""
    for entry in list(sys.path_importer_cache):
        if not is_installed(f"{entry}/") and not is_standard(f"{entry}/"):
            del sys.path_importer_cache[entry]
    return find_shadow(PRELOADED.origins, has_other_finders=False)


def begin(on_difference: Callable[[str], NoReturn], is_rank: bool) -> None:
    """Renew the fork's per-process state, and hide its preloaded modules until it imports them.

    Call last, just before the user's code. `on_difference` is told why a preloaded module cannot be used.
    """
    scratch = os.environ[accelci_watch.SCRATCH_VARIABLE]
    accelci_hooks.install(scratch)
    accelci_watch.offer_stacks()
    if accelci_watch.WARM_VARIABLE in os.environ:
        accelci_pids.install(scratch, accelci_hooks.after_import)
    main_program.new_main_module()
    if PRELOADED.modules.pop("__mp_main__", None):  # importing multiprocessing gives __main__ that name too
        del sys.modules["__mp_main__"]
        PRELOADED.effects.append(
            ("multiprocessing", lambda: sys.modules.update(__mp_main__=sys.modules["__main__"]))
        )
    getattr(threading.main_thread(), "_set_native_id", bool)()
    for name, renew in _RENEWALS.items():
        if name in sys.modules:
            renew(sys.modules[name])
    HiddenModules(on_difference, Learner(is_rank).note).hide()


def send_to_supervisor(scratch: str, kind: type[Message], text: str) -> None:
    """Send a message by way of the fork server, from a process that has no channel of its own."""
    with contextlib.suppress(OSError):  # the gang is ending
        accelci_link.send(accelci_link.open_server(scratch, as_client=True), (kind.__name__, text))


def give_up(scratch: str, kind: type[Message], text: str) -> NoReturn:
    """Send a message that makes the supervisor end the gang, and wait for that.

    Exiting instead could fail the test before the message arrives.
    """
    send_to_supervisor(scratch, kind, text)
    for number in processes.STOP_SIGNALS:
        processes.libc.signal(number, None)
    while True:
        signal.pause()


def after_import(name: str, then: Callable[[Any], None]) -> None:
    """Call `then` with a module, at once if it is preloaded, and otherwise when it has been imported."""
    then(PRELOADED.modules[name]) if name in PRELOADED.modules else accelci_hooks.after_import(name, then)


def _renew_multiprocessing(process: Any) -> None:
    process.ORIGINAL_DIR = os.getcwd()  # noqa: PTH109
    process.current_process().authkey = os.urandom(32)


def _renew_logging(logging: Any) -> None:
    logging._startTime = time.time_ns() if isinstance(logging._startTime, int) else time.time()


def _renew_dynamo(config: Any) -> None:
    if "TORCH_COMPILE_DEBUG_DIR" not in os.environ and not config.is_fbcode():
        config.debug_dir_root = f"{os.getcwd()}/torch_compile_debug"  # noqa: PTH109


# What each module takes from its process as it is imported. `random` renews itself in a fork.
_RENEWALS: dict[str, Callable[[Any], object]] = {
    "numpy.random": lambda module: module.seed(),
    "torch": lambda module: module.default_generator.seed(),
    "tempfile": lambda module: setattr(module, "tempdir", None),
    "multiprocessing.process": _renew_multiprocessing,
    "multiprocessing.spawn": lambda module: module.set_executable(sys.executable),
    "logging": _renew_logging,
    "torch._dynamo.config": _renew_dynamo,
}
