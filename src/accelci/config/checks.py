"""Rules that span several values of a config."""

import re
import shlex
from collections.abc import Iterable

from accelci import backends
from accelci.config import selection
from accelci.config.container_checks import check_container
from accelci.config.document import Document, Location
from accelci.config.model import Config, Install, Suite, Target, When
from accelci.config.suite_checks import check_artifacts, check_needs
from accelci.errors import suggest
from accelci.worker import emulation
from accelci.worker.registry import STACKS

_LEASE_VARIABLES = {"ACCELCI_BACKEND", "ACCELCI_DEVICES", emulation.BACKEND_VARIABLE}.union(
    *(stack.mask_variables for stack in STACKS.values())
)
_MOUNT = re.compile(r"[^:]+:/[^:]*(:r[ow])?")


def complete(config: Config, document: Document) -> None:
    """Fill in the defaults that depend on other values, and refuse what cannot work."""
    _check_env(config.env, (), document)
    _check_distinct(config.targets, ("targets",), document)
    secrets = config.secrets + [name for target in config.targets.values() for name in target.secrets]
    _check_distinct(secrets, ("secrets",), document)
    for name, target in config.targets.items():
        at = ("targets", name)
        if not target.backend and not _is_backend(name.lower()):
            document.fail(
                at,
                f"'{name}' is not a backend, so the target needs `backend:`.",
                suggest(name, backends.names()),
            )
        target.backend = _backend(target.backend or name, (*at, "backend"), document)
        _check_emulation(target, at, document)
        _check_env(target.env, at, document)
        _check_job_settings(target, at, document)
        _check_mounts(target, at, document)
    for name, suite in config.suites.items():
        at = ("suites", name)
        suite.backends = [_backend(backend, (*at, "backends"), document) for backend in suite.backends]
        selection.resolve_targets(suite, config, at, document)
        suite.nproc = list(dict.fromkeys(suite.nproc))
        _check_command(suite, at, document)
        _check_width(suite, config, at, document)
        _check_nodes(suite, at, document)
        check_artifacts(suite, at, document)
        _check_env(suite.env, at, document)
        _check_patterns(suite.when, at, document)
    for name in config.targets:
        check_container(name, config, document)
    _check_job_settings(config, (), document)
    check_needs(config, document)
    _check_combinations(config, document)
    selection.check_triggers(config, document)
    selection.resolve_known_failures(config, _is_backend, document)


def _check_distinct(names: Iterable[str], at: Location, document: Document) -> None:
    """Refuse names that differ only in letter case, since one target's status would overwrite the other's."""
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(name.lower(), name)) != name:
            document.fail(
                (*at, name), f"GitHub takes this for '{first}'.", "Use one spelling, or another name."
            )


def _is_backend(name: str) -> bool:
    return name in STACKS or name in backends.names()  # the second scans installed packages


def _backend(written: str, at: Location, document: Document) -> str:
    if not _is_backend(written.lower()):
        document.fail(at, f"unknown backend '{written}'.", suggest(written, backends.names()))
    return written.lower()


def _check_emulation(target: Target, at: Location, document: Document) -> None:
    if target.emulate and target.backend not in emulation.BACKENDS:
        document.fail(
            (*at, "emulate"),
            f"the backend '{target.backend}' cannot be emulated.",
            f"Choose {' or '.join(emulation.BACKENDS)}, or use the cpu backend without emulation.",
        )


def _check_nodes(suite: Suite, at: Location, document: Document) -> None:
    if suite.nodes > 1 and suite.kind == "run":
        document.fail(
            (*at, "nodes"),
            "a `run` suite starts its own ranks, so accelci cannot split them.",
            "Use a `script` suite, or marked tests.",
        )
    for count in suite.nproc if suite.kind == "script" else ():
        if count % suite.nodes:
            document.fail(
                (*at, "nodes"),
                f"{count} rank(s) cannot be split evenly over {suite.nodes} nodes.",
                "`nproc` counts the ranks of all nodes, so make it a multiple of `nodes`.",
            )


def _check_command(suite: Suite, at: Location, document: Document) -> None:
    if sum(command is not None for command in (suite.pytest, suite.script, suite.run)) != 1:
        document.fail(at, "a suite runs exactly one thing.", "Give one of `pytest`, `script` and `run`.")
    if suite.kind != "pytest" and not suite.nproc:
        document.fail(at, "'nproc' is missing.", "Say how many devices it needs, such as `nproc: 2`.")
    if suite.kind != "pytest" and suite.isolate != "none":
        document.fail((*at, "isolate"), "only a `pytest` suite has tests to isolate.", "Remove it.")
    if suite.kind != "pytest" and suite.share:
        document.fail((*at, "share"), "only a `pytest` suite has tests that can share devices.", "Remove it.")
    if not suite.spread and (suite.share or 1) > 1:
        document.fail((*at, "share"), "`spread: false` runs one test at a time.", "Keep one of the two.")
    if suite.kind == "run":
        return
    if suite.junit:
        document.fail((*at, "junit"), "only a `run` suite writes its own JUnit files.", "Remove it.")
    try:
        words = shlex.split(suite.command)
    except ValueError as error:
        document.fail((*at, suite.kind), f"cannot be split into words: {error}.", "Check its quotes.")
    if words[:1] in (["python"], ["python3"], ["torchrun"], ["pytest"]):
        document.fail((*at, suite.kind), f"accelci starts {words[0]} itself.", "Give only its arguments.")
    if suite.kind == "script" and words[0].startswith("-") and (words[0] != "-m" or len(words) < 2):
        document.fail((*at, "script"), f"'{words[0]}' is not a script.", "Give a file, or `-m module`.")


def _check_width(suite: Suite, config: Config, at: Location, document: Document) -> None:
    # A suite may name a backend that has no target yet.
    offers = [t.devices for n, t in config.targets.items() if not suite.why_not(n, t.backend, t.devices, 1)]
    if offers and max(suite.nproc, default=0) > max(offers):
        document.fail(
            (*at, "nproc"),
            f"no target has {max(suite.nproc)} devices; the largest target that may run this suite has "
            f"{max(offers)}.",
            "Lower `nproc`, or add a target with more devices.",
        )


def _check_env(env: dict[str, str | None], at: Location, document: Document) -> None:
    for name in sorted(env.keys() & _LEASE_VARIABLES):
        document.fail(
            (*at, "env", name),
            "accelci sets this variable itself, for the devices that it reserves.",
            "Remove it, and pin the device count with `nproc`.",
        )


def _check_job_settings(section: Config | Target, at: Location, document: Document) -> None:
    for name in section.secrets:
        if name.upper().startswith(("GITHUB_", "GH_TOKEN", "ACTIONS_", "INPUT_", "RUNNER_", "ACCELCI_")):
            document.fail(
                (*at, "secrets"),
                f"tests never get '{name}': such names belong to GitHub, the runner or accelci.",
                "Store what the tests need under another name.",
            )
    seen = {"target"}
    for name, values in section.axes.items():
        if name.lower() in seen:
            document.fail((*at, "axes", name), "this name is taken.", "Give the axis another name.")
        seen.add(name.lower())
        section.axes[name] = list(dict.fromkeys(values))
    _check_install(section.install or Install(), (*at, "install"), document)
    _check_patterns(section.when, at, document)


def _check_patterns(when: When | None, at: Location, document: Document) -> None:
    for key, patterns in {"paths": when.paths, "paths-ignore": when.paths_ignore}.items() if when else ():
        for index, pattern in enumerate(patterns):
            # These patterns would match nothing, and so turn tests off silently.
            if pattern.strip() == "!" or re.search(r"^#|^!?\.\.?/|\{.*,.*\}|\\$", pattern):
                document.fail(
                    (*at, "when", key, index),
                    f"'{pattern}' is not a pattern that a changed file can match.",
                    "Write it as in .gitignore: from the repository's top, with no ./ and no {a,b}.",
                )


def _check_install(install: Install, at: Location, document: Document) -> None:
    if install.index_url and install.preinstalled:
        document.fail(at, "a preinstalled accelci needs no mirror.", "Keep one of the two.")
    if re.match(r"\w+://[^/]*@", install.index_url):
        document.fail(
            (*at, "index-url"),
            "this address holds a credential, which would be shown in logs.",
            "Put it in the host's pip.conf instead.",
        )


def _check_mounts(target: Target, at: Location, document: Document) -> None:
    for index, mount in enumerate(target.mounts):
        if not _MOUNT.fullmatch(mount):
            document.fail(
                (*at, "mounts", index), f"'{mount}' is not a mount.", "Write it like /data/models:/models:ro."
            )


def _check_combinations(config: Config, document: Document) -> None:
    known: dict[str, list[str]] = {"target": list(config.targets)}
    for axes in (config.axes, *(target.axes for target in config.targets.values())):
        for name, values in axes.items():
            known.setdefault(name, []).extend(values)
    for index, entry in enumerate(config.include):
        if "target" in entry:
            _check_known("target", entry["target"], known, ("include", index), document)
    for index, entry in enumerate(config.exclude):
        for name, value in entry.items():
            _check_known(name, value, known, ("exclude", index), document)


def _check_known(
    name: str, value: str, known: dict[str, list[str]], at: Location, document: Document
) -> None:
    if name not in known:
        document.fail((*at, name), f"unknown axis '{name}'.", suggest(name, known))
    if value not in known[name]:
        document.fail((*at, name), f"unknown value '{value}'.", suggest(value, dict.fromkeys(known[name])))
