"""Runs at the start of every Python process under accelci, together with the one that it shadows."""

import os
import sys


def _run_shadowed() -> str:
    """Run the `sitecustomize` that this one shadows. Returns its file, if there is one."""
    from importlib.machinery import PathFinder

    later = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
    spec = PathFinder.find_spec(__name__, later)
    if not spec or not spec.loader:
        return ""
    from importlib.util import module_from_spec

    sys.modules[__name__] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return spec.origin or ""


def _start() -> None:
    modules = list(sys.modules)
    import accelci_boot
    import accelci_watch

    sys.meta_path.append(accelci_boot.HandedIn)
    scratch = os.environ.get(accelci_watch.SCRATCH_VARIABLE)
    if scratch:
        import accelci_hooks

        accelci_hooks.install(scratch)
        accelci_watch.offer_stacks()
        accelci_watch.record_rank_errors()
    shadowed = _run_shadowed()
    if sys.version_info < (3, 9):  # noqa: UP036 - a test may start any interpreter
        return
    import accelci_interpreter

    # A project's own sitecustomize may do anything, and must do it in each process.
    if not shadowed or os.path.dirname(shadowed) == os.path.dirname(os.__file__):
        accelci_interpreter.describe(modules)
    if scratch and accelci_watch.WARM_VARIABLE in os.environ:
        import accelci_pids
        import accelci_proxy

        accelci_pids.install(scratch, accelci_hooks.after_import)
        accelci_proxy.hand_over(scratch, accelci_interpreter.description)


if sys.version_info >= (3, 7):  # noqa: UP036
    _start()
else:
    _run_shadowed()
