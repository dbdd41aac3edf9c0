"""A target's `container`, and a suite's `needs` and `artifacts`, as the config is loaded."""

from pathlib import Path

import pytest

from accelci.config import parse_config
from accelci.config.container import size_in_bytes
from accelci.errors import UsageError


def load(target="", suites="s: {run: 'true', nproc: 1}", image="image: any,"):
    text = f"targets:\n  cuda: {{runs-on: a, devices: 2, {image} {target}}}\nsuites: {{{suites}}}"
    return parse_config(text.encode(), Path("accelci.yml"))


def test_options_are_read_as_people_write_them_for_docker():
    options = (
        load(
            "mounts: [/dev/shm:/dev/shm, /dev/dri/by-path:/dev/dri/by-path], "
            " container: {ipc: HOST, network: Host, shm_size: 32G,"
            " cap-add: [sys_nice, CAP_IPC_LOCK], security-opt: 'seccomp:unconfined', group-add: [video, 109],"
            " ulimits: {memlock: -1, stack: 67108864, nofile: '1024:unlimited'}, devices: /dev/infiniband/}"
        )
        .targets["cuda"]
        .container
    )
    assert (options.ipc, size_in_bytes(options.shm_size)) == ("host", 32 * 2**30)
    assert options.network == "host"
    assert (options.cap_add, options.security_opt) == (["SYS_NICE", "IPC_LOCK"], ["seccomp=unconfined"])


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("container: {privileged: true}", "every device of the host"),
        ("container: {gpus: all}", "only the GPUs that accelci has leased"),
        ("container: {options: --ipc=host}", "`ipc: host`"),
        ("container: {user: root}", "setup-as-root"),
        ("container: {cap-add: all}", "devices that other jobs hold"),
        ("container: {cap-add: [SYS_NICE, cap_sys_admin]}", "with SYS_ADMIN"),
        ("container: {cap-add: SYS_NICER}", "SYS_NICE"),
        ("container: {security-opt: systempaths=unconfined}", "might let the container reach devices"),
        ("container: {devices: /dev}", "other jobs hold"),
        ("container: {devices: '/dev/dri:/dev/dri'}", "other jobs hold"),
        ("container: {devices: //dev/net/../nvidia3}", "/dev/nvidia3 could"),
        ("container: {devices: nvidia.com/gpu=all}", "not a device's path"),
        ("mounts: '/dev/:/host-dev'", "other jobs hold"),
        ("mounts: '/dev/davinci1:/dev/davinci1'", "other jobs hold"),
        ("container: {runtime: nvidia}, env: {NVIDIA_VISIBLE_DEVICES: all}", "must add only the devices"),
        ("container: {runtime: habana}, env: {HABANA_VISIBLE_DEVICES: all}", "must add only the devices"),
        ("container: {network: 'container:other'}", "not the name of a network"),
        ("container: {shm-size: 32}", "like 32g"),
        ("container: {ulimits: {nofile: '9:1'}}", "lower one first"),
        ("container: {ulimits: {memlok: 1}}", "memlock"),
    ],
)
def test_what_would_defeat_the_lease_or_cannot_work_is_refused_with_its_line(target, reason):
    with pytest.raises(UsageError, match=r"accelci.yml:2: targets.cuda") as refusal:
        load(target)
    assert reason in str(refusal.value)


def test_a_suite_may_not_ask_the_runtime_for_devices_either():
    suite = "s: {pytest: a, env: {NVIDIA_VISIBLE_DEVICES: all}, backends: %s}"
    with pytest.raises(UsageError, match=r"suites.s.env.*must add only the devices"):
        load("container: {runtime: nvidia}", suite % "cuda")
    assert load("container: {runtime: nvidia}", suite % "rocm")


def test_options_need_an_image():
    with pytest.raises(UsageError, match="the target has none"):
        load("container: {ipc: host}", image="")
    assert load("container: {ipc: host}", image="axes: {image: [a, b]},")


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("needs: bb", "", "unknown suite 'bb'"),
        ("needs: a", "", "a needs a"),
        ("needs: b", "needs: a", "a needs b needs a"),
        ("artifacts: /tmp/x", "", "within the workspace"),
        ("artifacts: ~/x", "", "within the workspace"),
        ("artifacts: ../../x, working-directory: sub", "", "within the workspace"),
        ("artifacts: $OUT/x", "", "no variable"),
        ("artifacts: '*.{png,svg}'", "", "no {a,b}"),
    ],
)
def test_needs_and_artifacts_that_cannot_work_are_refused(first, second, reason):
    with pytest.raises(UsageError) as refusal:
        load(suites=f"a: {{pytest: a, {first}}}, b: {{pytest: b, {second}}}")
    assert reason in str(refusal.value)
