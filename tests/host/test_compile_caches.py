"""Leases that exist together get separate compile caches, and later ones find them warm."""

import socket
from types import SimpleNamespace

import pytest

from accelci.host.compile_caches import cache_variables, take_slot
from accelci.worker.site.accelci_extensions import keep_apart

USER = {"HOME": "/home/ci", "USER": "ci"}
CHOSEN = {
    "TORCHINDUCTOR_CACHE_DIR": "/mnt/a/",
    "TRITON_CACHE_DIR": "/mnt/b",
    "TORCH_EXTENSIONS_DIR": "./built",
}


def torch_variables(env, slot):
    return {name: value for name, value in cache_variables(env, lambda _: slot).items() if name[0] == "T"}


def test_a_lease_keeps_the_lowest_slot_that_was_free_of_each_cache(tmp_path):
    cache, other = str(tmp_path / "one"), str(tmp_path / "other")
    with socket.socket() as first, socket.socket() as second, socket.socket() as third:
        assert [take_slot(guard, cache) for guard in (first, second, first)] == [0, 1, 0]
        assert take_slot(second, other) == 0
        first.close()
        assert [take_slot(guard, cache) for guard in (third, second)] == [0, 1]


@pytest.mark.parametrize("env", [USER, USER | CHOSEN])
def test_the_first_slot_is_the_cache_as_the_user_has_it(env):
    assert torch_variables(env, 0) == {}


def test_other_slots_lie_beside_a_default_and_inside_the_users_choice():
    defaults = {
        "TORCHINDUCTOR_CACHE_DIR": "/tmp/torchinductor_ci-accelci-2",
        "TRITON_HOME": "/home/ci/.triton-accelci-2",
    }
    assert torch_variables(USER, 2) == defaults
    # Importing torch._dynamo exports its default.
    assert torch_variables(USER | {"TORCHINDUCTOR_CACHE_DIR": "/tmp/torchinductor_ci"}, 2) == defaults
    assert torch_variables(USER | CHOSEN, 2) == {
        "TORCHINDUCTOR_CACHE_DIR": "/mnt/a/accelci-2",
        "TRITON_CACHE_DIR": "/mnt/b/accelci-2",
        "TORCH_EXTENSIONS_DIR": "built/accelci-2",
    }


@pytest.fixture
def build(tmp_path):
    """Build in one slot, with a stand-in for ninja. Returns whether it had to compile."""

    def ninja(*, name, sources, build_directory):
        log = build_directory / ".ninja_log"
        is_stale = not log.exists() or log.read_text() != sources
        if is_stale:
            assert sources != "broken"
            (build_directory / f"{name}.so").write_text(sources)
            log.write_text(sources)
        assert (build_directory / f"{name}.so").read_text() == sources
        return is_stale

    def build(slot, sources, folder=None):
        usual, own = str(tmp_path / "usual"), tmp_path / slot
        module = SimpleNamespace(
            get_default_build_root=lambda: usual, _write_ninja_file_and_build_library=ninja
        )
        keep_apart(module, usual, str(own))
        assert module.get_default_build_root() == str(own)
        folder = folder or own / "py311_cpu" / "fused"
        folder.mkdir(parents=True, exist_ok=True)
        return module._write_ninja_file_and_build_library(
            name="fused", sources=sources, build_directory=folder
        )

    return build


def test_an_extension_is_compiled_once_for_all_slots_unless_its_sources_differ(build, tmp_path):
    assert [build(slot, "add") for slot in ("usual", "b", "c")] == [True, False, False]
    assert [build("d", "multiply"), build("b", "add"), build("e", "multiply")] == [True, False, False]
    assert build("b", "multiply", tmp_path / "chosen-by-the-test")


def test_a_failed_build_gives_up_its_turn_and_spoils_no_other(build):
    assert build("a", "add")
    with pytest.raises(AssertionError):
        build("b", "broken")
    assert not build("c", "add")


def test_a_cache_that_cannot_be_written_fails_no_build(build, tmp_path):
    (tmp_path / "usual").touch()
    assert [build("a", "add"), build("b", "add")] == [True, True]
