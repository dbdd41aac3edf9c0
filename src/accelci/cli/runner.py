import functools
import os
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from accelci.backends.masks import device_ids
from accelci.cli.options import config_option
from accelci.config import load_config
from accelci.config.model import MAX_DEVICES
from accelci.containers import parse_mounts
from accelci.errors import ExitCode, UsageError, os_fault, suggest
from accelci.runner import layout, systemd
from accelci.runner.scope import Scope
from accelci.runner.settings import CHECK_SECONDS, Settings, default_state_dir, read_settings
from accelci.runner.state import ServiceStatus, StateDirectory

if TYPE_CHECKING:  # loaded only by the commands that need them, since they import requests
    from accelci.runner.setup import Setup

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _all(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda f, add: add(f), reversed(decorators), function)


_host_options = _all(
    click.option("--backend", metavar="NAME", help="The vendor stack.  [default: the local accelerator]"),
    click.option(
        "--slots",
        type=click.IntRange(1, MAX_DEVICES),
        default=1,
        help="How many jobs run at once. Each gets an equal share of the devices.",
    ),
    click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="LABEL",
        help="An extra label for the runners. Repeatable.",
    ),
)
_github_options = _all(
    click.option("--token-file", metavar="FILE", help="A file that holds a GitHub token."),
    click.option("--app-id", default="", metavar="ID", help="A GitHub App's id, with --app-key."),
    click.option("--app-key", metavar="FILE", help="The App's private key."),
    click.option("--group", default="", metavar="NAME", help="The organisation's runner group."),
)
_service_options = _all(
    _github_options,
    _host_options,
    click.option("--image", default="", metavar="IMAGE", help="The image that every job runs in."),
    click.option(
        "--mount",
        "mounts",
        multiple=True,
        metavar="HOST:CONTAINER[:ro]",
        help="Mount a path or a named cache in every job's container. Repeatable.",
    ),
    click.option("--user", default="", metavar="NAME", help="Run jobs on the host itself, as this user."),
    click.option("--env", "variables", multiple=True, metavar="NAME=VALUE", help="A variable for every job."),
    click.option("--name", metavar="NAME", help="This service's name.  [default: OWNER-REPO]"),
    click.option("--state-dir", metavar="DIR", help="Its folder.  [default: /var/lib/accelci/NAME]"),
    click.option(
        "--check-seconds",
        type=click.FloatRange(0, 3600, min_open=True),
        default=CHECK_SECONDS,
        metavar="SECONDS",
        show_default=True,
        help="The time between checks of the devices' health.",
    ),
)
_dry_run_option = click.option("--dry-run", is_flag=True, help="Show every change, and make none.")


class _Group(click.Group):
    """The `runner` commands. Reports an operating system error as one line."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OSError as error:
            raise os_fault(error) from error


@click.group("runner", cls=_Group)
@click.pass_context
def command(ctx: click.Context) -> None:
    """Set up and serve self-hosted runners."""
    ctx.default_map = {"arc": ctx.default_map}  # passes on `accelci -c FILE`


@command.command("labels")
@_host_options
def show_labels(backend: str | None, slots: int, labels: tuple[str, ...]) -> None:
    """Show this host's slots, and how accelci.yml asks for them."""
    _lay_out(backend, slots, labels)


@command.command()
@click.argument("url")
@_github_options
def check(url: str, token_file: str | None, app_id: str, app_key: str | None, group: str) -> None:
    """Check the credential, and that forks need approval."""
    from accelci.runner.api import Api, read_credential
    from accelci.runner.setup import check_github

    api = Api(Scope.parse(url), read_credential(_credential(token_file, app_id, app_key)), app_id)
    check_github(api, group)
    click.echo(f"The credential works, and outsiders need approval to use the runners of {api.scope.name}.")


@command.command()
@click.argument("url", required=False)
@_service_options
@click.option(
    "--settings",
    "saved",
    type=Path,
    metavar="FILE",
    help="Read all options from the settings file that `install` wrote.",
)
def serve(url: str | None, saved: Path | None, **options: Any) -> None:
    """Serve runners to URL (OWNER/REPO or ORG), in the foreground."""
    from accelci.runner import service

    if bool(url) == bool(saved):
        raise UsageError(
            "The runners need one repository or organisation.", "Give either OWNER/REPO, ORG or --settings."
        )
    settings = read_settings(saved) if saved else _settings(str(url), **options)[1]
    service.serve(_setup(settings))


@command.command()
@click.argument("url")
@_service_options
@_dry_run_option
def install(url: str, dry_run: bool, **options: Any) -> None:
    """Check this host, and serve URL (OWNER/REPO or ORG) from systemd."""
    if not dry_run:
        _require_root()
        systemd.require_systemd()
    name, settings = _settings(url, **options)
    _make(systemd.Installation(name).install(_setup(settings)), dry_run)
    if not dry_run:
        click.echo(f"Follow it with `accelci runner status` and `journalctl -fu accelci-{name}`.")


@command.command()
@click.argument("name", required=False)
@_dry_run_option
def uninstall(name: str | None, dry_run: bool) -> None:
    """Let running jobs end, then remove the service and its registrations."""
    names = [name] if name else systemd.installed()
    if len(names) != 1:
        raise UsageError(f"This host has {len(names)} runner services.", suggest("", names) if names else "")
    _require_root()
    _make(systemd.Installation(layout.slug(names[0])).uninstall(_setup), dry_run)


@command.command()
@click.argument("name", required=False)
@click.option("--state-dir", type=Path, metavar="DIR", help="The folder of a service that `serve` started.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object, by service.")
@click.pass_context
def status(ctx: click.Context, name: str | None, state_dir: Path | None, as_json: bool) -> None:
    """Show what each slot is doing. Exits 3 if a service is not running."""
    folders = {name or state_dir.name: state_dir} if state_dir else systemd.state_dirs()
    if name and name not in folders:
        raise UsageError(f"This host has no runner service '{name}'.", "Leave the name out to list them all.")
    if not folders:
        raise UsageError("This host has no runner service.", "See `accelci runner install --help`.")
    found = {key: StateDirectory(folder).read() for key, folder in folders.items() if name in (None, key)}
    click.echo(msgspec.json.encode(found) if as_json else "\n".join(map(_describe, found, found.values())))
    ctx.exit(ExitCode.PASSED if all(found.values()) else ExitCode.INFRASTRUCTURE)


@command.command("arc")
@click.argument("url")
@config_option
@click.option(
    "--target",
    "names",
    multiple=True,
    metavar="NAME",
    help="Write values for this target. Repeatable.  [default: all that are not hosted]",
)
@click.option(
    "--out", type=Path, default="arc", metavar="DIR", show_default=True, help="The folder to write to."
)
@click.option(
    "--secret",
    default="accelci-github",
    show_default=True,
    help="The Kubernetes Secret that holds the GitHub credential.",
)
@click.option("--image", default="", metavar="IMAGE", help="The image for targets that name none.")
@click.option(
    "--resource",
    default="",
    metavar="NAME",
    help="The Kubernetes resource that a pod requests.  [default: that of the vendor's device plug-in]",
)
@click.option(
    "--resource-count",
    type=click.IntRange(1),
    help="How many of that resource a pod requests.  [default: the target's devices]",
)
@click.option("--max-runners", type=click.IntRange(1), help="The most pods that run at once for each target.")
def write_arc(url: str, config_path: Path, names: tuple[str, ...], out: Path, **cluster: Any) -> None:
    """Write actions-runner-controller values for each target."""
    from accelci.runner import arc

    scope = Scope.parse(url)
    files = arc.files(load_config(config_path), names, arc.Cluster(scope, **cluster))
    out.mkdir(parents=True, exist_ok=True)
    for release, text in files.items():
        (out / f"{release}.yml").write_bytes(text)
        click.echo(arc.helm_command(release, out / f"{release}.yml"))
    click.echo("# Give these targets `autoscaled: true`: their runners appear only once a job waits.")
    click.echo(f"# Before a public repository uses these: accelci runner check {scope.url} --token-file FILE")


def _lay_out(backend: str | None, slots: int, labels: tuple[str, ...]) -> tuple[str, int]:
    """Shows the slots. Returns the backend's name and a slot's size."""
    host, split = layout.detect(backend, slots, os.environ)
    name = host.backend.stack.name
    for number, devices in enumerate(split, 1):
        ids = device_ids(devices)
        click.echo(f"slot {number}: devices {ids}; labels {', '.join(layout.labels(devices, labels))}")
    for device in host.devices:
        if device.key in host.unfit:
            click.echo(
                f"{host.label(device)} {host.unfit[device.key]}, and is not offered until it recovers."
            )
    size = len(split[0])
    click.echo(
        f"In accelci.yml, under targets:  {name}: {{runs-on: [self-hosted, {name}-{size}], devices: {size}}}"
    )
    return name, size


def _credential(token_file: str | None, app_id: str, app_key: str | None) -> str:
    if bool(token_file) == bool(app_key) or bool(app_id) != bool(app_key):
        raise UsageError(
            "Exactly one GitHub credential is needed.", "Give --token-file, or --app-id with --app-key."
        )
    return str(Path(token_file or app_key or "").absolute())


def _settings(
    url: str,
    *,
    token_file: str | None,
    app_key: str | None,
    backend: str | None,
    labels: tuple[str, ...],
    mounts: tuple[str, ...],
    variables: tuple[str, ...],
    name: str | None,
    state_dir: str | None,
    **plain: Any,
) -> tuple[str, Settings]:
    scope = Scope.parse(url)
    credential = _credential(token_file, plain["app_id"], app_key)
    for text in variables:
        if not re.match(r"[A-Za-z_][A-Za-z0-9_]*=", text):
            raise UsageError(f"Cannot read --env '{text}'.", "Write NAME=VALUE.")
    name = layout.slug(name or "") or layout.slug(scope.name)
    extra = tuple(label.strip() for text in labels for label in text.split(",") if label.strip())
    absolute = [f"{m['Source']}:{m['Target']}{':ro' * m['ReadOnly']}" for m in parse_mounts(mounts)]
    backend, devices = _lay_out(backend, plain["slots"], extra)
    return name, Settings(
        url=scope.url,
        credential=credential,
        backend=backend,
        devices=devices,
        labels=list(extra),
        mounts=absolute,
        env=dict(text.split("=", 1) for text in variables),
        state_dir=str(Path(state_dir or default_state_dir(name)).absolute()),
        **plain,
    )


def _setup(settings: Settings) -> "Setup":
    from accelci.runner.setup import Setup

    os.environ.update(settings.host_env)  # requests reads its proxies from there
    return Setup(settings, os.environ, click.echo)


def _require_root() -> None:
    if os.geteuid() != 0:
        raise UsageError("Only root can manage a system service.", "Run this with sudo.")


def _make(changes: list[systemd.Change], dry_run: bool) -> None:
    for change in changes:
        click.echo(f"would {change.summary}" if dry_run else change.summary)
        if dry_run:
            click.echo(textwrap.indent(change.content, "    "), nl=False)
        else:
            change.make()


def _describe(name: str, status: ServiceStatus | None) -> str:
    if not status:
        return f"{name}: not running. See `journalctl -u accelci-{name}`."
    lines = [f"{name}: {'draining' if status.draining else 'serving'} {status.url} with {status.program}"]
    for number, slot in enumerate(status.slots, 1):
        offer = f" (devices {','.join(slot.devices)}, runner {slot.runner})" if slot.runner else ""
        lines.append(f"  slot {number}, {slot.jobs} job(s) done: {slot.state}{offer}")
    return "\n".join(lines)
