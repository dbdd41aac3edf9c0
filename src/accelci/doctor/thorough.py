"""Runs the checks of `doctor --thorough` one by one, and goes on after a failure."""

import contextlib
import importlib
import signal
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from types import FrameType

from accelci.doctor.checks import BASICS, CHECKS
from accelci.doctor.examination import Examination
from accelci.doctor.outcome import REPORT_IT, CheckResult, Failed, Interrupted, Skipped, Status
from accelci.errors import InfrastructureError, UsageError, os_fault
from accelci.worker.process.processes import STOP_SIGNALS


def chosen(only: Collection[str]) -> list[str]:
    """Return the checks to run, in order: those that are named with the basic ones, or else all."""
    return [name for name in CHECKS if not only or name in only or name in BASICS]


def failure(name: str, error: InfrastructureError) -> CheckResult:
    detail = error.detail if isinstance(error, Failed) else ""
    return CheckResult(name=name, status=Status.FAILED, message=error.cause, fix=error.fix, detail=detail)


def _run_one(name: str, exam: Examination) -> CheckResult:
    try:
        shown = importlib.import_module(f"accelci.doctor.checks.{CHECKS[name]}").check(exam)
    except Skipped as skip:
        return CheckResult(name=name, status=Status.SKIPPED, message=str(skip))
    except InfrastructureError as error:
        return failure(name, error)
    except OSError as error:
        return failure(name, os_fault(error))
    except UsageError:
        raise
    except Exception as error:
        return failure(name, Failed(f"accelci has crashed: {error!r}", REPORT_IT, traceback.format_exc()))
    return CheckResult(name=name, status=Status.OK, message=shown)


def run_checks(exam: Examination, names: list[str], say: Callable[[CheckResult], None]) -> None:
    """Give each check's result to `say` as it ends. Raises Interrupted, with nothing left running."""
    try:
        for name in names:
            start = time.monotonic()
            result = _run_one(name, exam)
            result.seconds = round(time.monotonic() - start, 2)
            say(result)
    finally:
        exam.release()


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Turn the first stop signal into Interrupted. While a job runs, its supervisor hears them instead."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        for each in before:  # a second would cut the clean-up short
            signal.signal(each, signal.SIG_IGN)
        raise Interrupted(number)

    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [number for number in STOP_SIGNALS if number != signal.SIGHUP or not is_under_nohup]
    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
