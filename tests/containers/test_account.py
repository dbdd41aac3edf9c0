"""HCCL needs an account for the user who runs a rank."""

from pathlib import Path

import accelci
from accelci.containers import parse_mounts

SCRIPT = """
import os, pwd
from accelci.worker.process.ownership import add_account
os.chown("/tmp", 4321, 4322)
for _ in range(2):
    add_account(os.stat("/tmp"))
print([(user.pw_name, user.pw_uid, user.pw_gid) for user in pwd.getpwall()])
"""


def test_a_user_that_the_image_lacks_gets_one_account(docker_engine):
    mounts = parse_mounts([*docker_engine.mounts, f"{Path(accelci.__file__).parent}:/opt/ours/accelci:ro"])
    options = {"mounts": mounts, "environment": {"PYTHONPATH": "/opt/ours"}, "remove": True}
    said = docker_engine.client.containers.run(docker_engine.image, ["python", "-c", SCRIPT], **options)
    assert said.decode().strip() == "[('root', 0, 0), ('runner', 4321, 4322)]"
