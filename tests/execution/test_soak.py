from soak import Soak


def test_a_short_chaos_soak_leaks_and_loses_nothing(tmp_path):
    soak = Soak(tmp_path, seed=3, tests_per_job=8)
    assert soak.run(20) == []
    assert soak.faults().total() >= 20
    assert {("no fault", 0), ("one survivable fault", 0)} <= set(soak.codes)
    with_one_fatal_fault = {code for kind, code in soak.codes if kind == "one fatal fault"}
    assert with_one_fatal_fault in ({1}, {3}, {1, 3})
