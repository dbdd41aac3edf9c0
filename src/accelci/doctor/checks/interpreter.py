"""Loads torch in the test interpreter, with every device hidden."""

from accelci.doctor.examination import Examination
from accelci.doctor.outcome import Failed, Skipped
from accelci.doctor.session import Session


def check(exam: Examination) -> str:
    stack = exam.host.backend.stack
    install = f"Install torch for {stack.name} there, or name another interpreter with --python."

    async def load(session: Session) -> str:
        async with session.start("versions", None, *filter(None, [stack.extension])) as program:
            (note,) = await program.reached("loaded")
        exam.software = note["versions"]
        return session.launcher.python

    try:
        python = exam.job(load)
    except Failed as error:
        raise Failed(f"torch cannot be loaded. {error.cause}", install, error.detail) from error
    if not exam.software and exam.request.image:
        raise Skipped(f"{python} has no torch, so only the container is checked. {install}")
    if not exam.software:
        raise Failed(f"{python} has no torch", install)
    return f"{python} has {', '.join(f'{name} {version}' for name, version in exam.software.items())}"
