"""Which node ids lie in a folder, file, class or function."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.node_ids import is_within

NAME = "tests/ops/test_add.py::TestAdd::test_sum[f16-2]"


@pytest.mark.parametrize(
    "scope",
    ["", ".", "./", "tests", "./tests/ops/", "tests/ops/test_add.py", NAME.partition("[")[0], NAME],
)
def test_a_test_lies_in_all_that_holds_it_however_that_is_typed(scope):
    assert is_within(NAME, scope)


@pytest.mark.parametrize("scope", ["test", "ops", "tests/op", "tests/ops/test_add", NAME[:-3], f"{NAME}::x"])
def test_a_common_start_is_not_enough(scope):
    assert not is_within(NAME, scope)


paths = st.lists(st.text("ab", min_size=1, max_size=2), min_size=1, max_size=4)


@given(paths, paths)
def test_a_scope_is_a_whole_number_of_parts(name, scope):
    def node_id(parts):
        return "".join(map(str.__add__, ("", "/", "::", "::"), parts))

    assert is_within(node_id(name), node_id(scope)) == (name[: len(scope)] == scope)
