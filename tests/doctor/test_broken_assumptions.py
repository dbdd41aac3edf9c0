"""Each check fails, and names the cause, on a simulated host that breaks just its assumption."""

import pytest
from support.doctor import simulate, thorough


@pytest.mark.parametrize(
    ("check", "backend", "count", "broken", "cause"),
    [
        ("order", "cuda", 2, "reversed order", "should be device 0, but by UUID or bus id it is device 1"),
        ("order", "mlu", 2, "reversed order", "should be device 0, but by the memory that the vendor's tool"),
        ("masks", "cuda", 3, "subsets ignored", "Under the mask for 0,2, torch sees 3 devices, not 2"),
        ("masks", "xpu", 1, "empty mask shows all", "(ZE_AFFINITY_MASK=9999) should hide every device"),
        ("masks", "rocm", 2, "inherited mask ignored", "With ROCR_VISIBLE_DEVICES=1 inherited: Under"),
        (
            "collectives",
            "cuda",
            3,
            "wrong sums on three",
            "fail on 3 device(s). On 3: ValueError: all_reduce",
        ),
        ("device-error", "cuda", 1, "errors outlast the synchronisation", "was blamed on the next test"),
        ("device-error", "npu", 2, "errors make the device sick", "left the device unusable"),
        ("stacks", "cuda", 2, "stack signal ignored", "Rank 0 gave no stack"),
        ("stacks", "cuda", 2, "stack signal kills", "Asked for its stack with signal 47, rank"),
        ("deadlock", "cuda", 2, "barriers bypass torch", "accelci did not notice"),
    ],
)
def test_a_broken_assumption_fails_its_check(project, check, backend, count, broken, cause):
    simulate(project, backend, count, broken)
    checks = thorough(project, "--check", check, impatient=True)
    assert (checks.code, checks.having("failed")) == (3, [check])
    assert cause in checks.said[check]


def test_a_start_mode_that_fails_is_named_and_the_later_checks_use_another(project):
    simulate(project, "cuda", 1, reads_mask="import")
    checks = thorough(project, "--check", "start-modes", "--check", "stacks")
    assert (checks.code, checks.having("failed"), checks.status["stacks"]) == (3, ["start-modes"], "ok")
    assert "The shared mode fails. Under the mask for 0, torch sees 0" in checks.said["start-modes"]
    assert "Jobs use the masked mode" in checks.said["start-modes"]


def test_memory_that_outlasts_a_kill_is_named(project):
    simulate(project, "cuda", 2).misbehave(frees_late=3600)
    checks = thorough(project, "--check", "kill", impatient=True)
    assert (checks.code, checks.having("failed")) == (3, ["kill"])
    assert "memory has not come back: 256 MiB on device 0" in checks.said["kill"]


def test_a_runtime_that_reports_no_error_is_skipped_and_not_passed(project):
    simulate(project, "cuda", 1, "kernels never fail")
    checks = thorough(project, "--check", "device-error")
    assert (checks.code, checks.having("skipped")) == (0, ["device-error"])


def test_a_sick_device_fails_the_listing_and_the_others_are_checked(project):
    simulate(project, "cuda", 2).set_health(0, "sick")
    checks = thorough(project, "--check", "order")
    assert (checks.code, checks.having("failed"), checks.status["order"]) == (3, ["devices"], "ok")
    assert "cuda device 0" in checks.said["devices"]


def test_an_answer_that_cannot_be_read_fails_the_listing(project):
    simulate(project, "cuda", 1).misbehave(bad_query=("recovery", "garbage"))
    checks = thorough(project, "--check", "devices")
    assert (checks.code, checks.having("failed")) == (3, ["devices"])
    assert "cannot read" in checks.said["devices"]


def test_a_broken_link_fails_only_the_collectives(project):
    simulate(project, "cuda", 2).misbehave(bad_links=[[0, 1]])
    checks = thorough(project, "--check", "collectives", "--check", "stacks", "--check", "deadlock")
    assert (checks.code, checks.having("failed")) == (3, ["collectives"])
    assert "peer access failed" in checks.said["collectives"]
    assert (checks.status["stacks"], checks.status["deadlock"]) == ("ok", "skipped")


@pytest.mark.parametrize(("count", "dead"), [(1, "0"), (2, "0"), (2, "1")])
def test_a_dead_device_that_the_tool_calls_healthy_fails_the_preflight(project, count, dead):
    simulate(project, "cuda", count).misbehave(dead={dead: "raise"})
    checks = thorough(project, "--check", "preflight")
    assert (checks.code, checks.having("failed")) == (3, ["preflight"])
    assert f"cuda device {dead} (NVIDIA H100) cannot hold a tensor" in checks.said["preflight"]
