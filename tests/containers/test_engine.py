"""Connecting, pulling and caches, at a real engine."""

import json
import os
import subprocess
import sys

import pytest
from support.docker_registry import LOGIN, registry

from accelci import containers
from accelci.errors import InfrastructureError


def test_without_an_engine_the_error_says_how_to_get_one(tmp_path):
    with pytest.raises(InfrastructureError) as caught:
        containers.connect({"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    assert caught.value.cause == f"No Docker engine answers at unix://{tmp_path}/none.sock."
    assert "systemctl start docker" in caught.value.fix


def test_without_permission_the_error_names_the_group(docker_engine):
    script = """
import os, docker, encodings.idna, netrc
from accelci import containers
containers.connect().close()
os.setgroups([]); os.setgid(65534); os.setuid(65534)
try:
    containers.connect()
except Exception as error:
    print(error)
"""
    said = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | docker_engine.env, text=True
    )
    assert said.startswith(f"This user may not use the Docker engine at unix://{docker_engine.socket}. Run ")
    assert "usermod -aG docker" in said


def test_a_pull_uses_the_hosts_login_and_fails_as_infrastructure(docker_engine, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    config = tmp_path / "config.json"
    config.write_text("{}")
    said = []

    def ensure(image):
        containers.ensure_image(containers.connect(docker_engine.env), image, said.append)

    with registry() as address:
        with pytest.raises(InfrastructureError, match=r"could not pull .*whole:1: .*`docker login`"):
            ensure(f"{address}/whole:1")
        config.write_text(json.dumps({"auths": {address: {"auth": LOGIN}}}))
        ensure(f"{address}/whole:1")
        assert said[-1] == f"pulled {address}/whole:1"
        with pytest.raises(InfrastructureError, match=r"could not pull .*torn:1"):
            ensure(f"{address}/torn:1")
    said.clear()
    ensure(f"{address}/whole:1")
    assert said == []


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"errorDetail": {"message": "unexpected EOF"}}, "unexpected EOF"),
        ({"error": "unexpected EOF"}, "unexpected EOF"),
        ({"errorDetail": {"code": 500}}, "500"),
    ],
)
def test_a_pull_fails_by_either_of_the_engines_error_fields(docker_engine, monkeypatch, event, cause):
    monkeypatch.setattr(docker_engine.client.api, "pull", lambda *_, **__: [{"status": "Waiting"}, event])
    said = []
    with pytest.raises(InfrastructureError, match=f"could not pull absent:1: .*{cause}"):
        containers.ensure_image(docker_engine.client, "absent:1", said.append)
    assert said == ["pulling absent:1"]


def test_a_pull_that_stalls_is_given_up(docker_engine, monkeypatch):
    monkeypatch.setattr(containers.images, "_STALL_SECONDS", 0.3)
    with (
        registry(silent=True) as address,
        pytest.raises(InfrastructureError, match="nothing arrived"),
    ):
        containers.ensure_image(containers.connect(docker_engine.env), f"{address}/whole:1", print)


@pytest.mark.parametrize("name", ["Capital/Letters", "two words", "a::b", "../containers"])
def test_a_malformed_image_name_is_a_clear_error(docker_engine, name):
    with pytest.raises(InfrastructureError, match="could not pull"):
        containers.ensure_image(docker_engine.client, f"127.0.0.1:1/{name}", print)


def test_a_new_cache_is_writable_by_any_user_and_kept(docker_engine):
    client, image = docker_engine.client, docker_engine.image
    mounts = containers.parse_mounts([*docker_engine.mounts, "downloads:/opt/venv/bin/cache"])
    for user, command in (("1234", "echo kept > note"), ("4321", "cat note")):
        containers.prepare_volumes(client, image, mounts)
        command = ["sh", "-c", f"cd /opt/venv/bin/cache && {command}"]
        said = client.containers.run(image, command, mounts=mounts, user=user, remove=True)
    assert said == b"kept\n"
