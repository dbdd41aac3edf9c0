"""Generates a program of collectives from a seed. An odd seed's has exactly one fault.

A program is a list of steps that all ranks take in the same order, so it is sound until a fault changes one.
"""

import random
from dataclasses import dataclass, field, replace
from enum import Enum

DTYPES = ("float32", "float64", "int32", "int64")
REDUCE_OPS = ("SUM", "MAX", "MIN", "PRODUCT")
# The arguments of each collective that gloo has. `one` is a tensor, `each` one per rank, `joined` all in one.
COLLECTIVES = {
    "all_reduce": "{one}, {op}",
    "all_reduce_coalesced": "[{one}, {one}], {op}",
    "broadcast": "{one}, {root}",
    "reduce": "{one}, {root}, {op}",
    "all_gather": "{each}, {one}",
    "all_gather_into_tensor": "{joined}, {one}",
    "all_gather_coalesced": "[[tensor] for tensor in {each}], [{one}]",
    "gather": "{one}, {each} if rank == {root} else None, {root}",
    "scatter": "{one}, {each} if rank == {root} else None, {root}",
    "reduce_scatter": "{one}, {each}, {op}",
    "reduce_scatter_tensor": "{one}, {joined}, {op}",
    "all_to_all": "{each}, {each}",
    "all_to_all_single": "{joined}, {joined}",
    "barrier": "",
}
# These have no `async_op`, and the ranks need not agree on the objects.
BLOCKING = {
    "monitored_barrier": "",
    "all_gather_object": "[None] * {count}, 'x' * 9 * rank",
    "broadcast_object_list": "['x' * rank], {root}",
    "gather_object": "'x' * 9 * rank, [None] * {count} if rank == {root} else None, {root}",
    "scatter_object_list": "[None], ['x' * 9 * n for n in range({count})], {root}",
}
ARGUMENTS = COLLECTIVES | BLOCKING
# Longer than the watch needs to confirm a deadlock.
LONG_PAUSE = 3.0


class Launch(Enum):
    """Who starts the ranks."""

    MARKED = "marked test"
    SCRIPT = "script suite"
    MULTIPROCESSING = "multiprocessing"
    TORCHRUN = "torchrun"


@dataclass(frozen=True)
class Group:
    """A process group, and the program's variable for it."""

    name: str
    members: tuple[int, ...]


@dataclass(frozen=True)
class Call:
    """One rank's collective, send or receive."""

    name: str
    group: Group
    size: int
    dtype: str
    op: str = "SUM"
    peer: int | None = None  # the root, or the other end
    tag: int = 0
    is_async: bool = False

    def uses(self, *placeholders):
        return any(f"{{{name}}}" in ARGUMENTS.get(self.name, "{one}") for name in placeholders)

    def __str__(self):
        one, count = tensor(self.size, self.dtype), len(self.group.members)
        if self.name in ARGUMENTS:
            arguments = ARGUMENTS[self.name].format(
                one=one,
                each=f"[{one} for _ in range({count})]",
                joined=tensor(self.size * count, self.dtype),
                op=f"dist.ReduceOp.{self.op}",
                root=self.peer,
                count=count,
            )
            name, last = self.name, "async_op=True" * self.is_async
        else:
            name, arguments, last = "i" * self.is_async + self.name, f"{one}, {self.peer}", f"tag={self.tag}"
        text = f"dist.{name}({', '.join(filter(None, (arguments, f'group={self.group.name}', last)))})"
        return f"works.append({text})" if self.is_async else text


Step = dict[int, list[Call | str]]  # each rank's statements


@dataclass
class Program:
    """What the ranks do, and which fault that has, if any."""

    seed: int
    ranks: int
    launch: Launch
    groups: list[Group]  # the default one first
    steps: list[Step] = field(default_factory=list)
    fault: str = ""

    @property
    def name(self):
        return f"program_{self.seed}"

    @property
    def world(self):
        return self.groups[0].members


def tensor(size, dtype):
    return f"torch.ones({size}, dtype=torch.{dtype})"


def generate(seed):
    chance = random.Random(seed)
    ranks = chance.choice((2, 2, 3, 3, 4))
    (launch,) = chance.choices(list(Launch), (88, 6, 3, 3))
    program = Program(seed, ranks, launch, [Group("None", tuple(range(ranks)))])
    for number in range(chance.randint(0, 2)):
        members = sorted(chance.sample(range(ranks), chance.randint(2, ranks)))
        program.groups.append(Group(f"group_{number}", tuple(members)))
    for make in chance.choices(list(STEPS), list(STEPS.values()), k=chance.randint(3, 10)):
        program.steps += make(program, chance)
    if seed % 2:
        # Only accelci's own ranks go on to another test, so only there does a leftover call count.
        faults = [name for name in FAULTS if launch is Launch.MARKED or not name.startswith("leftover")]
        program.fault = chance.choice(faults)
        FAULTS[program.fault](program, chance)
    program.steps.append({rank: ["wait_for(works)"] for rank in program.world})
    return program


def _call(name, group, chance, **fields):
    size = chance.choice((1, 2, 5, 16, 1000))
    return Call(name, group, size, chance.choice(DTYPES), chance.choice(REDUCE_OPS), **fields)


def _collective(program, chance):
    group, name = chance.choice(program.groups), chance.choice(list(ARGUMENTS))
    call = _call(name, group, chance, peer=chance.choice(group.members))
    return [
        {r: [replace(call, is_async=name in COLLECTIVES and chance.random() < 0.3)] for r in group.members}
    ]


def _message(program, chance):
    group = chance.choice(program.groups)
    source, destination = chance.sample(group.members, 2)
    send = _call("send", group, chance, peer=destination, tag=chance.randrange(3))
    calls = {source: send, destination: replace(send, name="recv", peer=source)}
    return [{rank: [replace(call, is_async=chance.random() < 0.4)] for rank, call in calls.items()}]


def _messages_from_any(program, chance):
    """They have a tag of their own, or a receive could take the message of a later step."""
    group = chance.choice(program.groups)
    destination, *sources = chance.sample(group.members, chance.randint(2, len(group.members)))
    send = _call("send", group, chance, peer=destination, tag=3 + len(program.steps))
    calls = {source: [send] for source in sources}
    calls[destination] = [replace(send, name="recv", peer=None)] * len(sources)
    return [{r: [replace(call, is_async=chance.random() < 0.3) for call in own] for r, own in calls.items()}]


def _ring(program, chance):
    group = chance.choice(program.groups)
    call, step = _call("send", group, chance, tag=chance.randrange(3)), {}
    for index, rank in enumerate(group.members):
        after = group.members[(index + 1) % len(group.members)]
        calls = [replace(call, peer=after), replace(call, name="recv", peer=group.members[index - 1])]
        chance.shuffle(calls)
        step[rank] = [replace(calls[0], is_async=True), calls[1]]
    return [step]


def _uneven_all_to_all(program, chance):
    group, dtype, step = chance.choice(program.groups), chance.choice(DTYPES), {}
    shares = [[chance.randint(a != b, 4) for b in group.members] for a in group.members]
    for index, rank in enumerate(group.members):
        sends, receives = shares[index], [row[index] for row in shares]
        tensors = f"{tensor(sum(receives), dtype)}, {tensor(sum(sends), dtype)}"
        step[rank] = [f"dist.all_to_all_single({tensors}, {receives}, {sends}, group={group.name})"]
    return [step]


def _ddp(program, chance):
    group, joins, steps = chance.choice(program.groups), chance.random() < 0.5, chance.randint(1, 3)
    counts = {rank: chance.randint(1, 4) if joins else steps for rank in group.members}
    return [{rank: [f"train({group.name}, steps={count}, joins={joins})"] for rank, count in counts.items()}]


def _waits(program, chance):
    return [{rank: ["wait_for(works)"] for rank in program.world if chance.random() < 0.7}]


def _slow_rank(program, chance):
    return [{chance.choice(program.world): [f"time.sleep({chance.choice((0.1, 0.3, LONG_PAUSE))})"]}]


def _answer_from_a_timer(program, chance):
    """Until the timer fires, the logs show a cycle of receives."""
    first, second = chance.sample(program.world, 2)
    there = _call("send", program.groups[0], chance, peer=second, tag=3 + len(program.steps))
    back = replace(there, peer=first)
    start = f"thread = after({chance.choice((0.1, LONG_PAUSE))}, lambda: {there})"
    return [
        {
            first: [start, str(replace(there, name="recv")), "thread.join()"],
            second: [str(replace(back, name="recv")), str(back)],
        }
    ]


def _collectives_on_a_thread(program, chance):
    """The thread has a group of its own, since two threads' calls on one group have no order."""
    call = _call(chance.choice(list(COLLECTIVES)), Group("for_thread", program.world), chance, peer=0)
    start = ["for_thread = dist.new_group()", f"thread = after(0, lambda: {call})"]
    return [
        dict.fromkeys(program.world, start),
        *_collective(program, chance),
        {rank: ["thread.join()"] for rank in program.world},
    ]


STEPS = {
    _collective: 48,
    _message: 14,
    _messages_from_any: 6,
    _ring: 5,
    _uneven_all_to_all: 5,
    _ddp: 1.5,
    _waits: 8,
    _slow_rank: 5,
    _answer_from_a_timer: 2,
    _collectives_on_a_thread: 3,
}


def _change_one_call(program, chance, applies, change):
    """Replace one rank's call by what `change` returns. Steps are added until there is one that suits."""
    while not (
        places := [
            (calls, index, rank)
            for step in program.steps
            for rank, calls in step.items()
            for index, call in enumerate(calls)
            if isinstance(call, Call) and applies(call)
        ]
    ):
        program.steps += _collective(program, chance)
    calls, index, rank = chance.choice(places)
    calls[index] = change(calls[index], rank)


def _other(values, value, chance):
    return chance.choice([each for each in values if each != value])


def _another_collective(program, chance):
    def change(call, rank):
        return replace(call, name=_other(COLLECTIVES, call.name, chance))

    _change_one_call(program, chance, lambda call: call.name in ARGUMENTS, change)


def _another_size(program, chance):
    def change(call, rank):
        return replace(call, size=_other((1, call.size + 1, 2 * call.size), call.size, chance))

    _change_one_call(program, chance, lambda call: call.uses("one", "each", "joined"), change)


def _another_dtype(program, chance):
    def change(call, rank):
        return replace(call, dtype=_other(DTYPES, call.dtype, chance))

    _change_one_call(program, chance, lambda call: call.uses("one", "each", "joined"), change)


def _another_reduce_op(program, chance):
    def change(call, rank):
        return replace(call, op=_other(REDUCE_OPS, call.op, chance))

    _change_one_call(program, chance, lambda call: call.uses("op"), change)


def _another_root(program, chance):
    def change(call, rank):
        return replace(call, peer=_other(call.group.members, call.peer, chance))

    _change_one_call(program, chance, lambda call: call.uses("root"), change)


def _another_group(program, chance):
    def change(call, rank):
        program.groups.append(Group("twin", call.group.members))
        return replace(call, group=program.groups[-1])

    _change_one_call(program, chance, lambda call: True, change)


def _skipped_call(program, chance):
    _change_one_call(program, chance, lambda call: True, lambda call, rank: f"pass  # {call}")


def _skipped_ddp_step(program, chance):
    group = chance.choice(program.groups)
    early = chance.choice(group.members)
    step = {
        rank: [f"train({group.name}, steps={3 - (rank == early)}, joins=False)"] for rank in group.members
    }
    _insert(program, chance, step)


def _cycle_of_receives(program, chance):
    cycle = chance.sample(program.world, chance.randint(2, program.ranks))
    call = _call("recv", program.groups[0], chance, tag=99)
    step = {
        rank: [replace(call, peer=cycle[i - 1]), replace(call, name="send", peer=cycle[(i + 1) % len(cycle)])]
        for i, rank in enumerate(cycle)
    }
    _insert(program, chance, step)


def _leftover_collective(program, chance):
    group = chance.choice(program.groups)
    call = _call(chance.choice(list(COLLECTIVES)), group, chance, peer=group.members[0], is_async=True)
    issuers = chance.sample(group.members, chance.randint(1, len(group.members) - 1))
    program.steps.append({rank: [str(call).replace("works", "FORGOTTEN")] for rank in issuers})


def _leftover_message(program, chance):
    group = chance.choice(program.groups)
    rank, peer = chance.sample(group.members, 2)
    call = _call(chance.choice(("send", "recv")), group, chance, peer=peer, tag=99, is_async=True)
    _insert(program, chance, {rank: [str(call).replace("works", "FORGOTTEN")]})


def _insert(program, chance, step):
    program.steps.insert(chance.randint(0, len(program.steps)), step)


FAULTS = {
    "another collective": _another_collective,
    "another size": _another_size,
    "another dtype": _another_dtype,
    "another reduce op": _another_reduce_op,
    "another root": _another_root,
    "another group": _another_group,
    "skipped call": _skipped_call,
    "skipped DDP step": _skipped_ddp_step,
    "cycle of receives": _cycle_of_receives,
    "leftover collective": _leftover_collective,
    "leftover message": _leftover_message,
}
