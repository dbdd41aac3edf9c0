"""What a vendor's tool fails to say is reported, and never counts as healthy."""

import json
import subprocess
import sys

import pytest
from support.hosts import MODELS

from accelci import backends
from accelci.backends import advice, mlu, musa, npu, npu_output
from accelci.backends.model import Health

# A word of the query, and the facts that are lost with it. "$" ends a query.
QUERIES = [
    ("cuda", None, "ecc.errors", {"health"}),
    ("cuda", None, "recovery", {"health"}),
    ("cuda", None, "mig.mode", {"MIG_mode"}),
    ("cuda", None, "compute-apps", {"processes"}),
    ("rocm", None, "metric", {"health", "memory"}),
    ("rocm", None, "static", {"memory"}),
    ("rocm", None, "process", {"processes"}),
    ("rocm", "rocm-smi", "showpidgpus", {"processes"}),
    ("xpu", None, "health", {"health"}),
    ("xpu", None, "ps -j", {"processes"}),
    ("xpu", None, "discovery -d", {"memory"}),
    ("npu", None, "info$", {"health", "memory", "processes"}),
    ("npu", "950", "info$", {"health", "memory", "processes"}),
]
# These list only what is running, or answer for one device, so they cannot leave one out.
LISTS_NO_DEVICES = ("compute-apps", "showpidgpus", "ps -j", "discovery -d")


def facts(device):
    return {fact for fact, _ in device.unread}


def accelci(env, *arguments):
    argv = [sys.executable, "-m", "accelci", *arguments]
    return subprocess.run(argv, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(("name", "model"), [(name, model) for name in MODELS for model in MODELS[name]])
def test_a_sound_host_has_no_caveat(name, model, simulate):
    backend, env = backends.load(name), simulate(name, 6, model=model)[1]
    devices = backend.discover(env)
    assert advice.caveats(devices, backend.pairing(devices, env)) + advice.hints(devices) == []
    assert all(device.health is Health.HEALTHY or device.health_detail for device in devices)


@pytest.mark.parametrize(("name", "model", "word", "lost"), QUERIES)
def test_a_failed_query_is_recorded_with_its_reason(name, model, word, lost, simulate):
    host, env = simulate(name, 2, model=model)
    reasons = {"exit": "exited with 18", "garbage": "cannot read", "nothing": "printed nothing"}
    if word == "compute-apps":
        del reasons["nothing"]  # as on an idle host
    if word not in LISTS_NO_DEVICES:
        reasons["omit"] = "leaves it out"
    for how, reason in reasons.items():
        host.misbehave(bad_query=(word, how))
        hit = [device for device in backends.load(name).discover(env) if device.unread]
        assert [facts(device) for device in hit] == [lost] * (1 if how == "omit" else 2), how
        assert all(reason in unread.reason for unread in hit[0].unread)
        if "health" in lost:
            assert hit[0].health is Health.UNKNOWN
            assert reason in hit[0].health_detail


@pytest.mark.parametrize("name", ["cuda", "rocm", "xpu", "npu"])
def test_a_failed_topology_query_is_recorded(name, simulate):
    host, env = simulate(name, 3)
    backend = backends.load(name)
    devices = backend.discover(env)
    for how, reason in {"exit": "exited with 18", "garbage": "cannot read", "omit": "leaves out"}.items():
        host.misbehave(bad_query=("topo", how))
        assert reason in backend.pairing(devices, env).unread


@pytest.mark.parametrize("name", ["npu", "xpu"])
def test_a_new_health_word_is_quoted(name, simulate):
    host, env = simulate(name, 2)
    host.set_health(1, "odd")
    good, odd = backends.load(name).discover(env)
    assert (good.health, odd.health, facts(odd)) == (Health.HEALTHY, Health.UNKNOWN, {"health"})
    assert "'Throttled'" in odd.health_detail


def test_a_device_that_one_query_shows_as_sick_stays_so(simulate):
    host, env = simulate("cuda", 1)
    host.set_health(0, "sick")
    host.misbehave(bad_query=("ecc.errors", "exit"))
    assert backends.load("cuda").discover(env)[0].health is Health.SICK


def test_the_failure_of_amd_smi_is_kept_when_rocm_smi_stands_in(simulate):
    (broken, new), (_, old) = simulate("rocm", 1), simulate("rocm", 1, model="rocm-smi")
    broken.break_tool("exit")
    [gpu] = backends.load("rocm").discover({"PATH": f"{new['PATH']}:{old['PATH']}"})
    assert "`amd-smi list --json` exited with 18" in dict(gpu.unread)["health"]


def test_a_new_table_of_processes_does_not_hide_an_alarm():
    text = "| 0  910B3 | Alarm | 90 |\n| 0 | 0000:18:00.0 | 5 / 100 |\n| Process id |\n| 0  0 | python | 12 |"
    [chip] = npu.describe([npu_output.Chip((0, 0), 0, 0, "")], npu_output.parse_info(text))
    assert (chip.health, facts(chip)) == (Health.SICK, {"processes"})


def test_a_tool_with_one_query_says_which_parts_were_missing():
    [card] = mlu.parse_info(json.dumps({"CnmonInfo": [{"CardNum": 0, "ProductName": "MLU590"}]}))
    assert (card.health, facts(card)) == (Health.UNKNOWN, {"health", "memory"})
    [gpu] = musa.parse_gpus("0    MTT S5000   |00000000:01:00.0  |0%  4 of 80 GiB")
    assert facts(gpu) == {"memory", "processes"}


def test_devices_shows_what_is_unknown(simulate):
    host, env = simulate("npu", 2)
    host.misbehave(bad_query=("info$", "garbage"))
    first, _ = json.loads(accelci(env, "devices", "--json").stdout)
    assert (first["healthy"], first["health"]) == (None, "unknown")
    assert "`npu-smi info` printed what accelci cannot read" in first["unread"]["health"]
    table = accelci(env, "devices")
    assert "unknown: `npu-smi info` printed" in table.stdout
    assert "Cannot read the health and memory and processes of npu devices 0,1" in table.stderr
    host.misbehave(bad_query=("topo", "exit"))
    assert list(json.loads(accelci(env, "devices", "--json").stdout)[0]["unread"]) == ["links"]


def test_a_vendor_without_a_health_query_is_usable_and_no_cause_for_a_warning(simulate):
    env = simulate("hpu", 1)[1]
    listed = accelci(env, "devices", "--json")
    assert (json.loads(listed.stdout)[0]["healthy"], listed.stderr) == (None, "")
    assert accelci(env, "exec", "-n", "1", "--", "/bin/true").returncode == 0
