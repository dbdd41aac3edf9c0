"""The file that `doctor --thorough --report` writes. docs/doctor.md describes its format."""

import contextlib
import os
import platform
import pwd
import socket
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from accelci import __version__
from accelci.backends.model import Environment, Process
from accelci.doctor.outcome import CheckResult
from accelci.doctor.scrubbing import Scrubber, blank
from accelci.doctor.tool_output import Call, ListedDevice, Listing
from accelci.files import write_atomically

FORMAT = 1
_QUOTE_START = 24  # characters by which a quotation is recognised
_NAMING_VARIABLES = ("USER", "LOGNAME", "SUDO_USER", "HOSTNAME", "RUNNER_NAME", "SLURMD_NODENAME")


class Report(Struct, kw_only=True):
    """The content of the file."""

    format: int = FORMAT
    backend: str  # empty if none could be chosen
    emulated: bool = False
    versions: dict[str, str] = {}
    checks: list[CheckResult] = []
    listings: list[Listing] = []  # one for each vendor whose tool is installed


def own_versions() -> dict[str, str]:
    versions = {"accelci": __version__, "accelci's python": platform.python_version()}
    versions |= {"kernel": platform.release(), "machine": platform.machine()}
    with contextlib.suppress(OSError):  # the system has no os-release file
        versions["system"] = platform.freedesktop_os_release()["PRETTY_NAME"]
    return versions


def _private_words(env: Environment, image: str) -> tuple[set[str], set[str]]:
    """Return the names of this host, its user and its servers, and the user's own folders."""
    names = {socket.gethostname(), *(env.get(name, "") for name in _NAMING_VARIABLES)}
    homes = {env.get("HOME", "")}
    with contextlib.suppress(KeyError):  # a container's user may have no account
        account = pwd.getpwuid(os.getuid())
        names.add(account.pw_name)
        homes.add(account.pw_dir)
    names |= {name.partition(".")[0] for name in names}
    with contextlib.suppress(ValueError):
        names.add(urlsplit(env.get("DOCKER_HOST", "")).hostname or "")
    registry, slash, _ = image.partition("/")
    if slash and ("." in registry or ":" in registry):
        names.add(registry.partition(":")[0])
    return names, homes


def _scrubbed_device(device: ListedDevice, scrubber: Scrubber) -> ListedDevice:
    identifiers = {name: scrubber.identifiers(getattr(device, name)) for name in ("id", "key", "uuid")}
    return replace(device, **identifiers, name=scrubber.text(device.name))


def _one_line(call: Call) -> str:
    return " ".join(f"{call.output} {call.errors}".split())


def _scrubbed_message(text: str, quotes: Mapping[str, str], scrubber: Scrubber) -> str:
    """Scrub a message that may quote the start of a tool's output.

    `quotes` maps each tool's output, on one line, to its scrubbed form.
    """
    for said, clean in quotes.items():
        before, start, _ = text.partition(said[:_QUOTE_START])
        if start:
            size = len(os.path.commonprefix([said, text[len(before) :]]))  # noqa: RUF071 - no paths
            ends = (
                _scrubbed_message(part, quotes, scrubber) for part in (before, text[len(before) + size :])
            )
            return clean[:size].join(ends)
    return scrubber.tool_output(text)


def _scrubbed_call(call: Call, scrubber: Scrubber) -> Call:
    return replace(
        call,
        failure=scrubber.text(call.failure),
        output=scrubber.tool_output(call.output),
        errors=scrubber.tool_output(call.errors),
        files={name: scrubber.tool_output(text) for name, text in call.files.items()},
    )


def scrubbed(report: Report, env: Environment, image: str = "", seen: Collection[Process] = ()) -> Report:
    """Return the report without what identifies anyone. `seen` are processes that its messages may name."""
    calls = [call for listing in report.listings for call in listing.calls]
    texts = [text for call in calls for text in (call.output, call.errors, *call.files.values())]
    scrubber = Scrubber(os.urandom(16), texts, *_private_words(env, image), (call.tool for call in calls))
    quotes = {_one_line(call): _one_line(_scrubbed_call(call, scrubber)) for call in calls}
    quotes = {said: clean for said, clean in quotes.items() if said != clean}

    def message(text: str) -> str:
        for process in seen:
            text = text.replace(f"{process.pid} {process.name}", f"{process.pid} {blank(process.name)}")
        return _scrubbed_message(text, quotes, scrubber)

    def listing(each: Listing) -> Listing:
        return replace(
            each,
            variables={name: scrubber.identifiers(value) for name, value in each.variables.items()},
            devices=[_scrubbed_device(device, scrubber) for device in each.devices],
            error=message(each.error),
            calls=[_scrubbed_call(call, scrubber) for call in each.calls],
        )

    return replace(
        report,
        versions={name: scrubber.names(version) for name, version in report.versions.items()},
        checks=[
            replace(
                check, message=message(check.message), fix=message(check.fix), detail=message(check.detail)
            )
            for check in report.checks
        ],
        listings=list(map(listing, report.listings)),
    )


def write_report(report: Report, path: Path) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(report)) + b"\n")
