"""Runs at the start of every Python process under accelci, then hands over to the one that it shadows."""

import os
import sys


def _join_gang() -> None:
    import accelci_boot
    import accelci_watch

    sys.meta_path.append(accelci_boot.HandedIn)
    if accelci_watch.SCRATCH_VARIABLE in os.environ:
        import accelci_hooks

        accelci_hooks.install(os.environ[accelci_watch.SCRATCH_VARIABLE])
        accelci_watch.offer_stacks()
        accelci_watch.record_rank_errors()


def _run_shadowed() -> None:
    from importlib.machinery import PathFinder

    later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
    spec = PathFinder.find_spec(__name__, later)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if sys.version_info >= (3, 7):  # noqa: UP036 - a test may start any interpreter
    _join_gang()
_run_shadowed()
