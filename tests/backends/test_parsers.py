"""Damaged tool output gives devices or an InfrastructureError, never another exception."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support.hosts import MODELS

from accelci import backends
from accelci.backends import tool, topology
from accelci.errors import InfrastructureError

JUNK = st.sampled_from(["", "N/A", '"N/A"', "null", "[]", "{}", "-1", "0", "|", ",", "\n", "²", "9" * 5000])


@st.composite
def damaged(draw, text):
    words = text.split(" ")
    spots = [n for n, word in enumerate(words) if word]
    for spot in draw(st.lists(st.sampled_from(spots), max_size=2)) if spots else ():
        ending = words[spot][len(words[spot].rstrip(",\n")) :]
        words[spot] = draw(JUNK) + ending
    return " ".join(words)[: draw(st.sampled_from([None, None, None, len(text) // 2]))]


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *((name, None) for name in MODELS),
        ("cuda", "MIG"),
        ("rocm", "rocm-smi"),
        ("npu", "A3"),
        ("npu", "950"),
    ],
)
def test_damaged_output_never_crashes_discovery(name, model, simulate, monkeypatch):
    host, env = simulate(name, 2, model=model)
    host.occupy(1, 0.5, pid=77)
    backend, run, recorded = backends.load(name), tool.run, {}

    def record(program, queries, env, cwd):
        replies = run(program, queries, env, cwd)
        for query, reply in zip(queries, replies, strict=True):
            output = Path(cwd, "cnmon_info.json").read_text() if cwd else reply.output
            recorded[query] = replace(reply, output=output)
        return replies

    monkeypatch.setattr(tool, "run", record)
    backend.pairing(backend.discover(env), env)

    @given(st.data())
    def check(data):
        victim = data.draw(st.sampled_from(sorted(recorded)))
        answers = recorded | {
            victim: replace(recorded[victim], output=data.draw(damaged(recorded[victim].output)))
        }
        refusal = tool.Reply("", "", failure="exited with 1")
        monkeypatch.setattr(tool, "run", lambda _, queries, *rest: [answers.get(q, refusal) for q in queries])
        with suppress(InfrastructureError):
            devices = backend.discover(env)
            backend.pairing(devices, env)
            assert all(isinstance(value, str | None) for value in backend.mask(devices, env).values())
            assert len({device.id for device in devices}) == len(devices)

    check()


@given(
    st.data(), st.integers(1, 12), st.sampled_from(["GPU{}", "NPU{}", "GPU {}/0"]), st.sampled_from("\t |")
)
def test_a_link_matrix_is_read_back(data, count, label, separator):
    kind = st.sampled_from(["NV18", "SYS", "XL*", "HCCS_SW"])
    kinds = data.draw(
        st.lists(st.lists(kind, min_size=count, max_size=count), min_size=count, max_size=count)
    )
    names = [label.format(n) for n in range(count)]
    rows = [["", *names, "NIC0", "CPU Affinity"]]
    rows += [[name, *row, "PIX", "0-7"] for name, row in zip([*names, "NIC0"], [*kinds, []], strict=True)]
    parsed = topology.parse_matrix("\n".join(separator.join(row) for row in rows))
    ids = [name[3:].strip() for name in names]
    assert parsed == {(ids[a], ids[b]): kinds[a][b] for a in range(count) for b in range(count) if a != b}
