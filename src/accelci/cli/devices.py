import json
import os
import sys
from typing import Any

import click
import msgspec

from accelci import backends
from accelci.backends import advice, unlisted
from accelci.backends.model import Backend, Device, Health, Pairing
from accelci.host.leases import holder_of
from accelci.worker import emulation

_COLOURS = {Health.HEALTHY: "green", Health.DEGRADED: "yellow", Health.SICK: "red", Health.UNKNOWN: "dim"}
_JSON_FIELDS = (
    *("backend", "id", "name", "health", "health_detail", "memory_mib", "used_mib", "processes"),
    *("key", "uuid", "bus_id", "exclusive"),
)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@click.option("--backend", "name", metavar="NAME", help="List only this backend's devices.")
def command(as_json: bool, name: str | None) -> None:
    """List this host's accelerators."""
    name = name or os.environ.get(emulation.BACKEND_VARIABLE)
    asked = [backends.choose(name, os.environ)] if name else list(backends.installed(os.environ))
    devices, faults = backends.survey(asked, os.environ)
    if faults and not devices:
        raise faults[0]
    warnings = [] if name or devices else unlisted.check(os.environ)
    pairings = {}
    for backend in asked:
        if own := [device for device in devices if device.backend == backend.stack.name]:
            pairing = pairings[backend.stack.name] = backend.pairing(own, os.environ)
            warnings += [*advice.caveats(own, pairing), *advice.hints(own)]
    if as_json:
        listed = [_as_json(device, pairings.get(device.backend, Pairing())) for device in devices]
        click.echo(json.dumps(listed, indent=2))
    elif devices:
        _print_table(devices)
    else:
        click.echo(_none_found(asked))
    for warning in (*faults, *warnings):
        click.echo(f"warning: {warning}", err=True)


def _none_found(asked: list[Backend]) -> str:
    masks = " ".join(filter(None, (backends.inherited_masks(backend, os.environ) for backend in asked)))
    if masks:
        return f"No accelerator is visible under {masks}."
    return "No accelerator found on this host. The cpu backend needs none."


def _as_json(device: Device, pairing: Pairing) -> dict[str, Any]:
    facts = msgspec.to_builtins(device)
    return {
        **{name: facts[name] for name in _JSON_FIELDS},
        "healthy": None if device.health is Health.UNKNOWN else device.health is not Health.SICK,
        "unread": dict(device.unread) | ({"links": pairing.unread} if pairing.unread else {}),
        "held_by": holder_of(device),
    }


def _print_table(devices: list[Device]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    headers = ("backend", "id", "name", "memory (MiB)", "health", "processes", "held by")
    table = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for device in devices:
        table.add_row(
            device.backend,
            Text(device.id),
            Text(device.name),
            " / ".join("?" if mib is None else str(mib) for mib in (device.used_mib, device.memory_mib)),
            Text(
                ": ".join(filter(None, [device.health.value, device.health_detail])), _COLOURS[device.health]
            ),
            "?" if "processes" in dict(device.unread) else ", ".join(str(p.pid) for p in device.processes),
            Text(holder_of(device)),
        )
    # In a log or a pipe, each device stays on one line.
    Console(width=None if sys.stdout.isatty() else 400).print(table)
