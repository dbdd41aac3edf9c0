"""Mounts and image names as people write them."""

import itertools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci import backends
from accelci.backends.model import Device
from accelci.containers import IMAGE_VARIABLE, device_options, parse_mounts, runs_in_place
from accelci.containers.images import progress
from accelci.errors import InfrastructureError, UsageError


def test_mounts_are_paths_or_caches():
    written = [
        "/data/models/:/models/:RO",
        " ./out:/out ",
        "~/hub:/hub:rw",
        "pip-cache:/cache",
        "./out://out",
    ]
    assert [tuple(mount.values()) for mount in parse_mounts(written)] == [
        ("bind", "/data/models", "/models", True),
        ("bind", str(Path.cwd() / "out"), "/out", False),
        ("bind", str(Path.home() / "hub"), "/hub", False),
        ("volume", "pip-cache", "/cache", False),
    ]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (["/data"], "Cannot read"),
        (["/a:/b:z"], "Cannot read"),
        (["/a:b"], "no valid path"),
        (["/a:/x/.."], "no valid path"),
        (["data/models:/models"], "neither a path nor"),
        (["/a:/x", "/b:/x/"], "Two mounts go to /x"),
    ],
)
def test_a_bad_mount_is_explained(written, words):
    with pytest.raises(UsageError, match=words):
        parse_mounts(written)


@given(st.text("/:.~ab \0ro"))
def test_any_text_is_a_mount_or_a_usage_error(text):
    try:
        [mount] = parse_mounts([text])
    except UsageError:
        return
    assert mount["Target"].startswith("/") and mount["Target"].strip("/")
    assert mount["Source"].startswith("/") == (mount["Type"] == "bind")


@pytest.mark.parametrize(
    ("asked", "ours"),
    [
        ("python", "docker.io/library/python:latest"),
        ("rocm/pytorch:latest", "index.docker.io/rocm/pytorch"),
        ("host:5000/torch", "host:5000/torch:latest"),
        ("torch:2@sha256:ab", "torch@sha256:ab"),
    ],
)
def test_another_spelling_of_the_slots_image_runs_in_place(asked, ours):
    assert runs_in_place(asked, {IMAGE_VARIABLE: ours})
    assert not runs_in_place(asked, {})


@pytest.mark.parametrize("asked", ["torch:2.9", "other/torch:2.8", "host/a/torch:2.8", "torch:2.8@sha256:ab"])
def test_another_image_is_refused_with_the_remedy(asked):
    with pytest.raises(InfrastructureError, match=r"Set the target's `image` to torch:2\.8"):
        runs_in_place(asked, {IMAGE_VARIABLE: "torch:2.8"})


def test_a_pull_reports_now_and_then():
    events = [{"id": "a", "status": "Already exists"}, {"id": "b", "status": "Pulling fs layer"}]
    events += [
        {"id": "b", "status": "Downloading", "progressDetail": {"current": n * 10**6}} for n in range(100)
    ]
    lines = list(progress(events, itertools.count().__next__))
    assert len(lines) == 10
    assert lines[0] == "1 of 2 layers ready, 7 MB downloaded"


@pytest.mark.parametrize(
    ("node", "words"), [("", "Cannot tell which file"), ("/none/dev3", "needs /none/dev3")]
)
def test_a_device_without_its_file_is_the_hosts_fault(node, words):
    device = Device(backend="mlu", id="3", key="mlu-3", name="MLU", node=node)
    with pytest.raises(InfrastructureError, match=words):
        device_options(backends.load("mlu"), [device], {"PATH": ""})
