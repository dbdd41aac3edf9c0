"""Properties of the comparison of call logs, whichever way the ranks' records interleave."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.execution.collectives import faults, wording
from accelci.execution.collectives.history import CallHistory
from accelci.worker.call_records import (
    RECEIVE,
    RECEIVE_ANY,
    SEND,
    Call,
    GroupCreated,
    TrackLost,
    WaitEnded,
    WaitStarted,
)
from accelci.worker.protocol import ProcessActivity, ProcessStack

WORKSPACE = Path("/project")
CHANGES = {
    "the collective": {"name": "all_gather"},
    "the root": {"peer": 1},
    "the size": {"sizes": (99,)},
    "the dtype": {"dtype": "int8"},
    "the reduce op": {"reduce_op": "max"},
}
chances = st.randoms(use_true_random=True)
sizes = st.integers(2, 5)


def call(name="reduce", **fields):
    usual = {"dtype": "float32", "sizes": (4,), "path": "/project/test_it.py", "line": 1, "peer": 0}
    return replace(Call(0.0, 0, 1, name, 0, 1800.0, "gloo", reduce_op="sum"), **usual | fields)


class Ranks:
    """Writes the logs of one world into a history. Groups 1, the default one, and 2 have all ranks."""

    def __init__(self, size, history=None, first_pid=100):
        self.history, self.first_pid, self.clock = history or CallHistory(), first_pid, itertools.count(1)
        for rank, (group, address) in itertools.product(range(size), ((1, "port 1"), (2, ""))):
            self.note(
                rank, GroupCreated(0.0, group, "a", tuple(range(size)), rank, first_pid + rank, address)
            )
        self.world = self.history.worlds()[-1]

    def note(self, rank, record):
        self.history.note(f"log {self.first_pid + rank}", record)

    def issue(self, rank, call):
        number = next(self.clock)
        self.note(rank, replace(call, at=number, number=number, thread=self.first_pid + rank))
        return number

    def wait(self, rank, number, timeout=0.0):
        self.note(rank, WaitStarted(0.0, self.first_pid + rank, number, timeout))

    def complete(self, rank, number):
        self.wait(rank, number)
        self.note(rank, WaitEnded(0.0, self.first_pid + rank))

    def interleave(self, calls, chance):
        """Issue each rank's calls in their own order. Returns the rank and number of each."""
        order, remaining = [rank for rank, own in enumerate(calls) for _ in own], list(map(iter, calls))
        chance.shuffle(order)
        return [(rank, self.issue(rank, next(remaining[rank]))) for rank in order]

    @property
    def mismatches(self):
        return [mismatch for _, mismatch in self.history.mismatches()]

    @property
    def left_over(self):
        return faults.left_over(self.world, ())


def sound_calls(size, chance):
    calls = [[] for _ in range(size)]
    for line in range(1, chance.randint(2, 15)):
        common = {"group": chance.choice((1, 2)), "sizes": (chance.randint(1, 3),), "line": line}
        if chance.random() < 0.6:
            for own in calls:
                own.append(call(**common))
        else:
            (source, destination), tag = chance.sample(range(size), 2), chance.randrange(2)
            calls[source].append(call(SEND, peer=destination, tag=tag, **common))
            calls[destination].append(call(RECEIVE, peer=source, tag=tag, **common))
    return calls


@given(sizes, chances)
def test_sound_calls_all_pair(size, chance):
    ranks = Ranks(size)
    ranks.interleave(sound_calls(size, chance), chance)
    assert (ranks.mismatches, ranks.left_over) == ([], [])


@given(sizes, chances, st.sampled_from(list(CHANGES)))
def test_one_changed_collective_is_the_mismatch_with_every_rank_beside_it(size, chance, what):
    ranks, odd = Ranks(size), chance.randrange(size)
    before, after = sound_calls(size, chance), sound_calls(size, chance)
    middle = [call(line=77, **(CHANGES[what] if rank == odd else {})) for rank in range(size)]
    ranks.interleave([[*before[r], middle[r], *after[r]] for r in range(size)], chance)
    (mismatch,) = ranks.mismatches
    failure = wording.describe_mismatch(mismatch, WORKSPACE)
    assert (mismatch.what, failure.ranks, failure.line) == (what, tuple(range(size)), 77)
    assert f"rank {odd} calls" in failure.message
    ranks.history.close_test()
    assert ranks.mismatches == []


@given(sizes, chances)
def test_a_skipped_call_never_goes_unnoticed(size, chance):
    ranks, calls = Ranks(size), sound_calls(size, chance)
    own = chance.choice([own for own in calls if own])
    del own[chance.randrange(len(own))]
    ranks.interleave(calls, chance)
    assert ranks.mismatches or ranks.left_over


@given(sizes, chances, st.booleans())
def test_an_all_to_all_may_be_uneven_if_each_pair_agrees(size, chance, is_wrong):
    ranks, shares = Ranks(size), [[chance.randrange(4) for _ in range(size)] for _ in range(size)]
    receives = [list(column) for column in zip(*shares, strict=True)]
    source, destination = chance.sample(range(size), 2)
    receives[destination][source] += is_wrong
    calls = [[call(sizes=(), sends=tuple(shares[r]), receives=tuple(receives[r]))] for r in range(size)]
    ranks.interleave(calls, chance)
    assert [mismatch.what for mismatch in ranks.mismatches] == ["the size"] * is_wrong


@given(sizes, chances, st.integers(0, 2))
def test_receives_from_any_leave_over_just_the_surplus_whichever_sender_was_chosen(size, chance, surplus):
    ranks, calls = Ranks(size), [[call(RECEIVE_ANY, peer=-1)]] + [[] for _ in range(1, size)]
    calls[0] *= chance.randint(1, 4)
    for _ in range(len(calls[0]) + surplus):
        calls[chance.randrange(1, size)].append(call(SEND))
    issued = ranks.interleave(calls, chance)
    unreceived = [each for each in issued if each[0]][len(calls[0]) :]
    for rank, number in issued:
        if (rank, number) not in unreceived and chance.random() < 0.5:
            ranks.complete(rank, number)
    assert (ranks.mismatches, [each.call.name for each in ranks.left_over]) == ([], [SEND] * surplus)


@pytest.mark.parametrize("chosen", [1, 2])
def test_the_sender_that_a_receive_from_any_passed_over_is_the_one_that_is_stuck(chosen):
    ranks = Ranks(3)
    sends = {rank: ranks.issue(rank, call(SEND)) for rank in (1, 2)}
    ranks.complete(0, ranks.issue(0, call(RECEIVE_ANY, peer=-1)))
    ranks.complete(chosen, sends[chosen])
    ranks.wait(3 - chosen, sends[3 - chosen])
    assert faults.seems_stuck(ranks.world, {0, chosen})
    assert [each.rank for each in ranks.left_over] == [3 - chosen]
    ranks.complete(0, ranks.issue(0, call(RECEIVE, peer=3 - chosen)))
    assert (faults.seems_stuck(ranks.world, {0, chosen}), ranks.left_over) == (False, [])


@given(chances, st.lists(st.integers(1, 2), min_size=2, max_size=2))
def test_sizes_from_any_mismatch_only_if_no_choice_of_senders_fits(chance, received):
    ranks = Ranks(3)
    for rank in (1, 2):
        ranks.issue(rank, call(SEND, sizes=(rank,)))
    ranks.interleave([[call(RECEIVE_ANY, peer=-1, sizes=(size,)) for size in received]], chance)
    assert bool(ranks.mismatches) == (sorted(received) != [1, 2])


def test_a_mismatch_dates_from_its_first_two_calls():
    ranks = Ranks(3)
    _, second, _ = (ranks.issue(rank, call(sizes=(rank,))) for rank in range(3))
    assert [mismatch.at for mismatch in ranks.mismatches] == [second]


@given(sizes, chances, st.sampled_from(["nothing", "runs", "times out", "raised", "log lost"]))
def test_a_cycle_of_receives_is_stuck_unless_one_rank_may_go_on(size, chance, exception):
    ranks, odd = Ranks(size), chance.randrange(size)
    for rank, number in ranks.interleave([[call(RECEIVE, peer=(r + 1) % size)] for r in range(size)], chance):
        if (rank, exception) != (odd, "runs"):
            ranks.wait(rank, number, 30.0 * ((rank, exception) == (odd, "times out")))
    if exception in ("raised", "log lost"):
        ranks.note(odd, TrackLost(0.0, int(exception == "raised")))
    assert any(faults.seems_stuck(world, ()) for world in ranks.history.worlds()) == (exception == "nothing")


def test_successive_worlds_at_one_address_are_kept_apart():
    first = Ranks(2)
    second = Ranks(2, first.history, first_pid=200)
    for rank in (0, 1):
        first.issue(rank, call(sizes=(1,)))
        second.issue(1 - rank, call(sizes=(2,)))
    assert (first.mismatches, first.left_over, second.left_over) == ([], [], [])
    assert first.world is not second.world


def blocked_process():
    ranks = Ranks(2)
    ranks.wait(0, ranks.issue(0, call()))
    return ranks, ranks.world.processes[0]


@pytest.mark.parametrize(
    ("cpu_seconds", "awake", "is_idle"), [(0.01, [7], True), (0.9, [], False), (0.01, [100], False)]
)
def test_a_process_is_idle_if_it_uses_no_cpu_and_its_waiting_thread_sleeps(cpu_seconds, awake, is_idle):
    before, after = ProcessActivity(100, 0.0, []), ProcessActivity(100, cpu_seconds, awake)
    assert faults.is_idle(blocked_process()[1], before, after, 1.0) == is_idle


WAITING = "/site/accelci/worker/call_log.py", "_waiting"


@pytest.mark.parametrize(
    ("other_thread", "joined", "is_held"),
    [
        (("/lib/concurrent/futures/thread.py", "_worker"), 0, True),
        (("/project/test_it.py", "answer"), 0, False),
        (WAITING, 100, True),
        (WAITING, 555, False),  # that thread has just ended
    ],
)
def test_a_further_thread_is_free_unless_it_is_idle_or_joins_a_blocked_one(other_thread, joined, is_held):
    ranks, process = blocked_process()
    if joined:
        ranks.note(0, WaitStarted(0.0, 101, 0, joined=joined))
    dump = "".join(
        f'Thread 0x1:\n  File "{path}", line 1 in {name}\n' for path, name in (other_thread, WAITING)
    )
    stacks = {100: ProcessStack(100, 0, True, None, "python", False, dump)}
    assert faults.has_no_free_thread(process, stacks, is_finished=False) == is_held
