import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.hosts import SimulatedHost

from accelci.errors import UsageError
from accelci.runner import layout
from accelci.runner.scope import Scope
from accelci.runner.settings import Settings, read_settings
from accelci.runner.slot import backoff


def detect(directory, backend, count, slots, model=None):
    host = SimulatedHost(backend, count, directory, model=model)
    return layout.detect(backend, slots, os.environ | host.env)[1]


@pytest.mark.parametrize(
    ("backend", "model", "labels"),
    [
        ("cuda", "H100", ["cuda", "nvidia-h100", "cuda-4"]),
        ("cuda", "mixed", ["cuda", "cuda-4"]),
        ("rocm", "MI300X", ["rocm", "amd-instinct-mi300x", "rocm-4"]),
        ("xpu", "two-tile", ["xpu", "intel-data-center-gpu-max-1550", "xpu-4"]),
        ("npu", "910A", ["npu", "ascend-910a", "npu-4"]),
    ],
)
def test_a_slots_labels_give_backend_model_and_count(tmp_path, backend, model, labels):
    first, second = detect(tmp_path, backend, 8, 2, model)
    assert [device.id for device in first + second] == list("01234567")
    assert layout.labels(first, ["Linux"]) == ["self-hosted", "linux", layout.architecture(), *labels]


def test_slots_must_be_equal_and_legal(tmp_path):
    with pytest.raises(UsageError, match=r"one of: 1, 2, 4, 8\."):
        detect(tmp_path / "uneven", "cuda", 8, 3)
    with pytest.raises(UsageError, match=r"one of: 1, 3, 6\."):
        detect(tmp_path / "paired", "npu", 6, 2, "A3")


@pytest.mark.parametrize(
    ("written", "api"),
    [
        ("Octo/Lib", "https://api.github.com/repos/octo/lib"),
        ("https://github.com/octo/lib.js.git/ ", "https://api.github.com/repos/octo/lib.js"),
        ("github.com/octo", "https://api.github.com/orgs/octo"),
        ("https://www.github.com/orgs/octo/", "https://api.github.com/orgs/octo"),
        ("https://acme.ghe.com/octo", "https://api.acme.ghe.com/orgs/octo"),
        ("https://git.example:8443/octo/lib", "https://git.example:8443/api/v3/repos/octo/lib"),
    ],
)
def test_an_address_names_its_api(written, api):
    scope = Scope.parse(written)
    assert scope.api_url + scope.path == api


@pytest.mark.parametrize(
    "written", ["", "a/b/c", "a/..", "http://git.example/a", "https://github.com", "a b"]
)
def test_other_addresses_are_refused(written):
    with pytest.raises(UsageError, match="OWNER/REPO"):
        Scope.parse(written)


def test_back_off_doubles_up_to_five_minutes():
    assert [backoff(failures) for failures in (1, 2, 3, 10, 5000)] == [1, 2, 4, 300, 300]


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.sampled_from(["on", "010", "~", ""])
)
def test_saved_settings_read_back_as_they_were(tmp_path_factory, text):
    settings = Settings(
        url="u",
        credential="c",
        app_id="042",
        backend="cpu",
        slots=1,
        devices=4,
        state_dir="s",
        env={"NO": text},
    )
    path = tmp_path_factory.getbasetemp() / "settings.yml"
    path.write_bytes(settings.as_yaml())
    assert read_settings(path) == settings


def test_settings_of_the_first_release_open(tmp_path):
    path = tmp_path / "settings.yml"
    path.write_text(
        "url: https://github.com/octo/lib\ncredential: /etc/accelci/octo-lib/credential\napp-id: '42'\n"
        "group: gpus\nbackend: cuda\nslots: 2\ndevices: 4\nlabels:\n- lab\nimage: vendor/torch:1\n"
        "mounts:\n- pip:/cache\nenv:\n  A: b\nstate-dir: /var/lib/accelci/octo-lib\ncheck-seconds: 5.0\n"
        "host-env:\n  PATH: /usr/bin\n"
    )
    assert read_settings(path).as_yaml() == path.read_bytes()
