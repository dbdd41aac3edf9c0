"""The markers and fixtures. Imports no torch until a test asks for a device."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from accelci.worker import emulation
from accelci.worker.pytest_side import compat
from accelci.worker.registry import Stack

_WIDTH_FIXTURE = "_accelci_nproc"
_WIDTH = pytest.StashKey[int]()
_MARKERS = (
    "nproc(*counts, nodes=1): run the test on that many ranks, one device each. `nodes` splits the ranks "
    "over pretend hosts.",
    "only_backends(*names): skip the test on every other backend.",
    "fresh_gang(init_process_group=True): give an nproc test processes of its own.",
)


class Place(NamedTuple):
    """This process's backend, and its rank in its gang."""

    stack: Callable[[], Stack]  # called late: finding it may run the vendor's tool
    in_gang: bool = False
    shared_directory: Callable[[], Path] | None = None
    # Not read from the environment, which the tests' own modules may overwrite.
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # on its node, and so its device's index


# The name of a plugin that is there only when accelci has started this pytest.
WORKER = "accelci-worker"
PLACE = pytest.StashKey[Place]()


def _flat(arguments: tuple[Any, ...]) -> list[Any]:
    return [each for arg in arguments for each in (arg if isinstance(arg, (list, tuple)) else [arg])]


def _counts(node: pytest.Item) -> list[int]:
    marker = node.get_closest_marker("nproc")
    if marker is None:
        return []
    counts = _flat(marker.args)
    if marker.kwargs.keys() - {"nodes"} or not counts or not all(type(n) is int and n >= 1 for n in counts):
        raise pytest.UsageError(
            f"{node.nodeid}: nproc takes whole numbers from 1, as in @pytest.mark.nproc(2) or nproc(2, 4)."
        )
    nodes = marker.kwargs.get("nodes", 1)
    if type(nodes) is not int or nodes < 1 or any(count % nodes for count in counts):
        raise pytest.UsageError(
            f"{node.nodeid}: nodes must be a whole number that divides each count, as in nproc(4, nodes=2)."
        )
    return list(dict.fromkeys(counts))


def nodes_of(item: pytest.Item) -> int:
    """The pretend hosts that a test's marker asks for; 0 if it does not say."""
    marker = item.get_closest_marker("nproc")
    return int(marker.kwargs.get("nodes", 0)) if marker else 0


def width_of(item: pytest.Item) -> int:
    """The ranks that a test runs on; 0 if it is unmarked."""
    params = getattr(getattr(item, "callspec", None), "params", {})
    return int(params.get(_WIDTH_FIXTURE) or item.stash.get(_WIDTH, 0) or next(iter(_counts(item)), 0))


def backends_of(item: pytest.Item) -> tuple[tuple[str, ...], ...]:
    """Return the backends that each of the test's `only_backends` markers allows."""
    return tuple(
        tuple(str(name).lower() for name in _flat(mark.args)) for mark in item.iter_markers("only_backends")
    )


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--accelci-emulate`. Ranks get plain pytest's arguments, so they must accept it too."""
    parser.getgroup("accelci").addoption(
        "--accelci-emulate",
        choices=emulation.BACKENDS,
        help="Run the tests on emulated devices of this backend.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if emulation.BACKEND_VARIABLE in os.environ:
        from accelci.worker.pytest_side import fixture_gaps

        config.pluginmanager.register(fixture_gaps)
    for line in _MARKERS:
        config.addinivalue_line("markers", line)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    counts = _counts(metafunc.definition)
    if len(counts) > 1:
        metafunc.fixturenames.append(_WIDTH_FIXTURE)
        metafunc.parametrize(_WIDTH_FIXTURE, counts, ids=[f"nproc{count}" for count in counts])


@pytest.hookimpl(hookwrapper=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> Generator[None, None, None]:
    """Give each test one item per `nproc` count.

    As a wrapper, this runs before plugins that select or reorder.
    """
    items[:] = [variant for item in items for variant in _one_per_count(item)]
    yield


def _one_per_count(item: pytest.Item) -> list[pytest.Item]:
    """Copy an item once per count, if pytest_generate_tests has not.

    That hook misses unittest methods, and counts given through pytest.param.
    """
    counts = _counts(item)
    if len(counts) < 2 or _WIDTH_FIXTURE in getattr(getattr(item, "callspec", None), "params", {}):
        return [item]
    variants = []
    for count in counts:
        variant = copy.copy(item)
        # The name must stay, since unittest finds the method by it.
        pytest.Item.__init__(variant, item.name, item.parent, nodeid=f"{item.nodeid}[nproc{count}]")
        variant.own_markers.extend(item.own_markers)
        variant.extra_keyword_matches.update(item.keywords, [f"nproc{count}"])
        variant.stash[_WIDTH] = count
        compat.renew_fixture_request(variant)
        variants.append(variant)
    return variants


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    place = item.config.stash[PLACE]
    for names in backends_of(item):
        if place.stack().name not in names:
            pytest.skip(f"runs only on {', '.join(names)}")
    if not place.in_gang and width_of(item):
        pytest.fail(
            "This test needs its own ranks, which accelci cannot start while another plugin, such as "
            "pytest-xdist, runs the tests. Pass -n 0: accelci spreads marked tests over devices itself.",
            pytrace=False,
        )


@pytest.fixture(scope="session")
def rank(pytestconfig: pytest.Config) -> int:
    """This process's rank; 0 in an unmarked test."""
    return pytestconfig.stash[PLACE].rank


@pytest.fixture(scope="session")
def world_size(pytestconfig: pytest.Config) -> int:
    """The number of ranks that run this test; 1 in an unmarked test."""
    return pytestconfig.stash[PLACE].size


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> Any:
    """This rank's torch.device, with type and index."""
    from accelci.worker.runtime import load_torch

    place = pytestconfig.stash[PLACE]
    stack = place.stack()
    return load_torch(stack).device(stack.device_type, place.local_rank)


@pytest.fixture
def shared_tmp_path(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """An empty directory that all ranks of this test share. It lasts until all have finished."""
    shared = pytestconfig.stash[PLACE].shared_directory
    return shared() if shared else tmp_path_factory.mktemp("shared")
