"""Makes the further imports of a zygote's fork, which then serves as a zygote itself."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path
from typing import NoReturn

from accelci.worker.channel import Channel
from accelci.worker.process import becoming
from accelci.worker.process.preloading import extending, inputs
from accelci.worker.protocol import ExtendZygote, NotPreloaded
from accelci.worker.variables import current_variables


class _WhileWanted:
    """Ends a fork that is importing more, once the supervisor has hung up or an import is refused."""

    def __init__(self, supervisor: Channel) -> None:
        fcntl.fcntl(supervisor.fileno(), fcntl.F_SETOWN, os.getpid())
        self._supervisor = supervisor
        self._step = ""
        self.watch(True)

    def watch(self, is_on: bool) -> None:
        """Switch the watch for a hang-up on or off.

        The supervisor sends nothing meanwhile, so SIGIO, which kills this process, comes only when it hangs
        up.
        """
        fcntl.fcntl(self._supervisor.fileno(), fcntl.F_SETFL, os.O_ASYNC * is_on)

    def begin(self, step: str) -> None:
        self._step = step

    def give_up(self, verdict: extending.Verdict, reason: str) -> NoReturn:
        self._supervisor.send(NotPreloaded(self._step, reason))
        os._exit(0)


def extend(spec: ExtendZygote, supervisor: Channel) -> None:
    observer = _WhileWanted(supervisor)
    before = inputs.Surroundings(current_variables(), str(Path.cwd()), [])
    extending.extend(observer, inputs.Surroundings(spec.env, spec.cwd, []), spec.modules, is_own=False)
    becoming.take_surroundings(before.env, before.cwd)
    observer.watch(False)
