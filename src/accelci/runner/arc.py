"""Values for actions-runner-controller's gha-runner-scale-set chart, from a target. Pure."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from accelci import backends
from accelci.config import Config, Target
from accelci.containers import IMAGE_VARIABLE, parse_mounts
from accelci.errors import UsageError, suggest
from accelci.plan.select import is_hosted
from accelci.runner.layout import slug
from accelci.runner.sandbox import RUNNER_VARIABLES
from accelci.runner.scope import Scope

_CHART = "oci://ghcr.io/actions/actions-runner-controller-charts/gha-runner-scale-set"
RUNNER_IMAGE = "ghcr.io/actions/actions-runner:latest"  # ARC's runners do not update themselves
_MAX_NAME = 45
_SHM_GIB_PER_DEVICE = 8
_FOLDER = "/runner"
# The target's image may run as any user.
_COPY_RUNNER = f"cp -R /home/runner/. {_FOLDER} && chmod -R a+rwX {_FOLDER}/*"


class Cluster(NamedTuple):
    """The Kubernetes settings of a scale set, which accelci.yml does not hold."""

    scope: Scope
    secret: str
    image: str = ""  # for a target that names none
    resource: str = ""
    resource_count: int | None = None
    max_runners: int | None = None


def files(config: Config, names: Sequence[str], cluster: Cluster) -> dict[str, bytes]:
    """Return each target's Helm values, by the name of its release.

    With no names, all that are not hosted.
    """
    for name in names:
        if name not in config.targets:
            raise UsageError(f"There is no target '{name}'.", suggest(name, config.targets))
    chosen = dict.fromkeys(
        names or (name for name, target in config.targets.items() if not is_hosted(target))
    )
    if not chosen:
        raise UsageError("Every target runs on GitHub's own runners.", "Add one with your own `runs-on`.")
    written = {
        _release(name): msgspec.yaml.encode(_values(name, config.targets[name], cluster)) for name in chosen
    }
    if len(written) < len(chosen):
        raise UsageError(
            "Two targets would share one scale set's name.",
            "Make their names differ in the first 37 letters and digits.",
        )
    return written


def helm_command(release: str, values: Path) -> str:
    place = "--namespace arc-runners --create-namespace"
    return f"helm upgrade --install {release} {_CHART} {place} --values {shlex.quote(str(values))}"


def _release(target_name: str) -> str:
    return slug(f"accelci-{target_name}")[:_MAX_NAME].rstrip("-")


def _values(name: str, target: Target, cluster: Cluster) -> dict[str, Any]:
    return {
        "githubConfigUrl": cluster.scope.url,
        "githubConfigSecret": cluster.secret,
        "runnerScaleSetName": _release(name),
        "scaleSetLabels": list(target.runs_on),
        **({"runnerGroup": target.runner_group} if target.runner_group else {}),
        "minRunners": 0,
        **({"maxRunners": cluster.max_runners} if cluster.max_runners else {}),
        "template": {"spec": _pod(name, target, cluster)},
    }


def _pod(name: str, target: Target, cluster: Cluster) -> dict[str, Any]:
    backend = "cpu" if target.emulate else target.backend
    image = target.image or cluster.image or (RUNNER_IMAGE if backend == "cpu" else "")
    if not image:
        raise UsageError(
            f"Target '{name}' names no image, and a pod needs one with the vendor's libraries.",
            "Set its `image`, or give --image.",
        )
    resource = cluster.resource or backends.load(backend).kubernetes_resource
    if not resource and backend != "cpu":
        raise UsageError(f"The {backend} backend names no Kubernetes resource.", "Give --resource.")
    variables = RUNNER_VARIABLES | {"ACCELCI_BACKEND": backend, IMAGE_VARIABLE: image}
    volumes, places = _volumes(name, target)
    runner = {
        "name": "runner",
        "image": image,
        "args": [f"{_FOLDER}/run.sh"],  # not `command`, which would skip the vendor's entrypoint
        "env": [{"name": variable, "value": value} for variable, value in variables.items()],
        "resources": {"limits": {resource: cluster.resource_count or target.devices} if resource else {}},
        "securityContext": {"allowPrivilegeEscalation": False},
        "volumeMounts": places,
    }
    copier = {
        "name": "copy-runner",
        "image": RUNNER_IMAGE,
        "command": ["sh", "-c", _COPY_RUNNER],
        "volumeMounts": [dict(places[0])],
    }
    return {
        "automountServiceAccountToken": False,
        "initContainers": [copier],
        "containers": [runner],
        "volumes": volumes,
    }


def _volumes(name: str, target: Target) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The pod's volumes, and where the runner has each."""
    shm = {"medium": "Memory", "sizeLimit": f"{_SHM_GIB_PER_DEVICE * target.devices}Gi"}
    volumes: list[dict[str, Any]] = [{"name": "runner", "emptyDir": {}}, {"name": "shm", "emptyDir": shm}]
    places: list[dict[str, Any]] = [
        {"name": "runner", "mountPath": _FOLDER},
        {"name": "shm", "mountPath": "/dev/shm"},
    ]
    for text in target.mounts:
        if text.strip().startswith((".", "~")):
            raise UsageError(
                f"Target '{name}' mounts '{text}', which means nothing on a cluster's node.",
                "Give an absolute path or a cache's name.",
            )
    for number, mount in enumerate(parse_mounts(target.mounts), 1):
        path, claim = {"path": mount["Source"]}, {"claimName": slug(mount["Source"])}
        source = {"hostPath": path} if mount["Type"] == "bind" else {"persistentVolumeClaim": claim}
        volumes.append({"name": f"mount-{number}", **source})
        places.append(
            {"name": f"mount-{number}", "mountPath": mount["Target"], "readOnly": mount["ReadOnly"]}
        )
    return volumes, places
