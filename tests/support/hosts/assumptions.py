"""Readies a simulated host for `doctor --thorough`."""

import json

BREAKS = (
    "reversed order",
    "reversed order in a container",
    "subsets ignored",
    "empty mask shows all",
    "inherited mask ignored",
    "wrong sums on three",
    "kernels never fail",
    "errors outlast the synchronisation",
    "errors make the device sick",
    "stack signal ignored",
    "stack signal kills",
    "barriers bypass torch",
)


def for_doctor(host, broken=None):
    """Give the runtime UUIDs, kernels that fail and memory that the tool shows. `broken` is one of BREAKS."""
    assert broken in (None, *BREAKS), broken
    for index in range(host.count):  # an idle device's own memory, to which an allocation adds
        host.occupy(index, 1 / 16)
    site = host.directory / "site"
    (site / "broken.json").write_text(json.dumps(broken))
    with (site / "sitecustomize.py").open("a") as file:
        file.write("import simulated_assumptions\n\nsimulated_assumptions.hook()\n")
    return host
