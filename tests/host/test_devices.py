import os

import pytest
from msgspec.structs import replace

from accelci import backends
from accelci.backends.tool import seconds_from
from accelci.errors import UsageError
from accelci.host.devices import Host


def test_a_run_and_the_runner_service_agree_on_which_devices_have_gone():
    host = Host(backends.load("cpu"), os.environ, 3, lambda fault: None)
    kept, moved, last = host.devices
    assert host.why_unfit(kept) == ""
    assert host.why_unfit(replace(moved, id="7")).endswith("has been renumbered")
    assert host.why_unfit(replace(last, key="unplugged")).endswith("has disappeared")
    host.update_health([kept, replace(moved, id="7")])
    assert host.unfit == {moved.key: "has been renumbered", last.key: "has disappeared"}
    assert host.describe_unfit() == f"{host.why_unfit(moved)}; {host.why_unfit(last)}"


@pytest.mark.parametrize(("env", "seconds"), [({}, 9), ({"LIMIT": ""}, 9), ({"LIMIT": "0.5"}, 0.5)])
def test_a_time_limit_comes_from_its_variable(env, seconds):
    assert seconds_from(env, "LIMIT", 9) == seconds


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "5m"])
def test_a_time_limit_that_bounds_nothing_is_refused(text):
    with pytest.raises(UsageError, match=f"LIMIT is '{text}'"):
        seconds_from({"LIMIT": text}, "LIMIT", 9)
