"""Which tests must keep pytest's order, and when durations may change it."""

from hypothesis import given
from hypothesis import strategies as st

from accelci.execution.scheduling.order import DeclaredOrder, longest_first_is_shorter, merge_orders
from accelci.worker.protocol import Item

listings = st.lists(st.lists(st.sampled_from("abcdefg"), unique=True), min_size=1, max_size=4)


def chains(items):
    order = DeclaredOrder()
    for item in items:
        order.add(item)
    return [order.chain_of(item) for item in items]


@given(listings)
def test_merged_listings_have_each_name_once_and_keep_the_first_ones_order(orders):
    merged = merge_orders(orders)
    assert sorted(merged) == sorted(set().union(*orders))
    assert [name for name in merged if name in orders[0]] == orders[0]


def test_a_test_that_only_a_later_listing_has_follows_its_predecessor():
    assert merge_orders(["bd", "abcde"]) == list("abcde")


@given(st.lists(st.frozensets(st.sampled_from("pqrstu"), max_size=2), max_size=8))
def test_a_chain_is_all_tests_that_keys_connect_and_has_the_least_of_their_names(keys):
    def first_connected(own):
        for _ in keys:
            own = own.union(*(other for other in keys if other & own))
        return next((f"a.py::{n}" for n, other in enumerate(keys) if other & own), "")

    items = [Item(f"a.py::{n}", 2, order_keys=tuple(sorted(own))) for n, own in enumerate(keys)]
    assert chains(items) == list(map(first_connected, keys))


@given(st.lists(st.frozensets(st.sampled_from("pqr"), max_size=2), max_size=8), st.data())
def test_no_shuffle_renames_a_chain(keys, data):
    items = [Item(f"{n % 3}.py::{n}", n % 2, order_keys=tuple(sorted(own))) for n, own in enumerate(keys)]
    shuffled = data.draw(st.permutations(items))
    assert dict(zip((each.name for each in shuffled), chains(shuffled), strict=True)) == dict(
        zip((each.name for each in items), chains(items), strict=True)
    )


def test_a_files_unmarked_tests_join_a_chain_together_and_its_marked_ones_do_not():
    items = [
        Item("a.py::before"),
        Item("a.py::grouped", order_keys=("group db",)),
        Item("b.py::grouped", 2, order_keys=("group db",)),
        Item("a.py::marked", 2),
        Item("b.py::unmarked"),
    ]
    assert chains(items) == ["a.py::before"] * 3 + [""] * 2


@given(st.lists(st.floats(0, 100), max_size=10))
def test_reordering_gains_nothing_on_one_gang_or_with_a_gang_for_each(seconds):
    assert not longest_first_is_shorter(seconds, 1)
    assert not longest_first_is_shorter(seconds, len(seconds))


def test_reordering_is_for_a_long_test_that_would_start_late():
    assert longest_first_is_shorter([5, 5, 10], 2)
    assert not longest_first_is_shorter([10, 5, 5], 2)
    assert not longest_first_is_shorter([0.01, 0.01, 0.02], 2)


def test_beside_other_work_a_long_test_goes_first_unless_one_gang_runs_them_all():
    assert not longest_first_is_shorter([1, 5], 8)
    assert longest_first_is_shorter([1, 5], 8, is_alone=False)
    assert not longest_first_is_shorter([1, 5], 1, is_alone=False)
