import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.worker import masks


@settings(derandomize=True)
@given(st.lists(st.text("01.-GPUab", min_size=1)), st.sampled_from([",", ", ", " ,"]))
def test_entries_survive_joining_and_splitting(entries, separator):
    assert masks.split_mask(separator.join(entries)) == entries


def test_some_runtimes_keep_the_spaces():
    assert masks.split_mask("0, 1,", trim=False) == ["0", " 1", ""]


@pytest.mark.parametrize("entry", ["", "-1", "1.0", " 1", "٣", "GPU-1", "9" * 5000])
def test_only_plain_digits_are_an_index(entry):
    assert (masks.parse_index(entry), masks.parse_index("07")) == (None, 7)


def test_an_empty_variable_outranks_a_weaker_one():
    env = {"STRONG": "", "WEAK": "1"}
    assert masks.mask_in_force(env, ["UNSET", "STRONG", "WEAK"]) == ""
    assert masks.mask_in_force(env, ["UNSET"]) is None


def test_a_selector_is_read_by_backend():
    selector = "Level_Zero:0, 2.1; opencl:3;;*:gpu;!level_zero:1"
    assert masks.selector_entries(selector, masks.SYCL_ACCEPTS) == ["0", "2.1", "*"]
    assert masks.selector_entries(selector, masks.SYCL_DISCARDS) == ["1"]
