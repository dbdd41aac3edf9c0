"""Changes to an environment."""

from hypothesis import given
from hypothesis import strategies as st

from accelci.host.environment import changed, changes_between

environments = st.dictionaries(st.sampled_from("ABCD"), st.sampled_from(["", "1", "2"]))


@given(environments, environments)
def test_the_changes_between_two_environments_turn_one_into_the_other(old, new):
    assert changed(old, changes_between(old, new)) == new
