"""The wire format: every message arrives as it was sent, or the reader knows that it did not."""

import dataclasses
import zlib
from typing import Union, get_args, get_origin, get_type_hints

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.worker import protocol
from accelci.worker.codec import Decoder, Encoder, ProtocolError
from accelci.worker.registry import STACKS, Stack

TYPES = [
    kind
    for kind in vars(protocol).values()
    if dataclasses.is_dataclass(kind) and issubclass(kind, protocol.Message)
]
TEXT = st.text(st.sampled_from('a \n\r\0"\\é中\u2028\U0001f600\udcff'), max_size=5)
PLAIN = {str: TEXT, float: st.floats(allow_nan=False), Stack: st.sampled_from(list(STACKS.values()))}


def values(hint):
    """Any value of a type, with optional fields filled as often as not."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in PLAIN:
        return PLAIN[hint]
    if dataclasses.is_dataclass(hint):
        return st.builds(hint, **{name: values(each) for name, each in get_type_hints(hint).items()})
    if origin is Union:
        return st.one_of(*map(values, arguments))
    if origin is dict:
        return st.dictionaries(*map(values, arguments), max_size=2)
    if origin is list or ... in arguments:
        return st.lists(values(arguments[0]), max_size=2).map(origin)
    return st.tuples(*map(values, arguments)) if origin is tuple else st.from_type(hint)


SENT = [
    protocol.RunTest("a.py::test_é[1 2]"),
    protocol.BodyEnded("a.py::test_é[1 2]", [protocol.Report(protocol.ReportOutcome.PASSED, "call")]),
    protocol.FixturesEnded(),
    protocol.FixturesEnded(),
    protocol.RankExited(1, 0, 2.5),
]
LINES = list(map(Encoder(exact=True).encode, SENT))


def read_before_the_error(data):
    read = []
    with pytest.raises(ProtocolError):
        for message in Decoder().feed(data):
            read.append(message)
    return read


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.__name__)
@settings(max_examples=12)
@given(data=st.data())
def test_every_type_of_message_arrives_as_it_was_sent(kind, data):
    message = data.draw(values(kind))
    line = Encoder(exact=True).encode(message)
    assert (line.count(b"\n"), list(Decoder().feed(line))) == (1, [message])


@pytest.mark.parametrize("size", [1, 2, 7, 64, 10_000])
def test_it_makes_no_difference_where_the_socket_cuts_the_bytes(size):
    data, decoder = b"".join(LINES), Decoder()
    assert [each for at in range(0, len(data), size) for each in decoder.feed(data[at : at + size])] == SENT


def test_any_changed_lost_or_added_byte_is_an_error_and_no_wrong_message_is_read():
    data = b"".join(LINES)
    for at in range(len(data) - len(LINES[-1])):
        byte = data[at : at + 1]
        flipped = [bytes([data[at] ^ 1 << bit]) for bit in range(8)]
        for replacement in (*flipped, b"", b"x" + byte):
            read = read_before_the_error(data[:at] + replacement + data[at + 1 :])
            assert read == SENT[: data.count(b"\n", 0, at)]


@pytest.mark.parametrize("at", range(len(LINES) - 1))
def test_a_lost_repeated_or_overtaken_line_is_an_error(at):
    before, line, after = LINES[:at], LINES[at], LINES[at + 1 :]
    assert read_before_the_error(b"".join([*before, *after])) == SENT[:at]
    assert read_before_the_error(b"".join([*before, line, line, *after])) == SENT[: at + 1]
    assert read_before_the_error(b"".join([*before, after[0], line])) == SENT[:at]


@given(st.binary(min_size=1), st.integers(0, len(LINES) - 1))
def test_anything_written_between_two_lines_is_an_error(garbage, at):
    assert read_before_the_error(b"".join([*LINES[:at], garbage, *LINES[at:]])) == SENT[:at]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff",
        b"null",
        b'["RunTest"]',
        b'["Unheard",{}]',
        b'["Item",{"name":"no message"}]',
        b'["RunTest",{}]',
        b'["RunTest",[]]',
        b'["RunTest",{"test":3}]',
        b'["RunTest",{"test":"a","more":1}]',
        b'["RunTest",{"test":"a","dependencies":[["b"]]}]',
        b'["RankExited",{"rank":0,"code":false,"at":1}]',
        b'["Reports",{"test":"a","reports":[{"outcome":"fine","when":"call"}]}]',
        b'["MergedResult",{"name":"a","outcome":"fine","text":"","duration":1}]',
    ],
)
def test_a_whole_line_that_fits_no_message_is_an_error(body):
    with pytest.raises(ProtocolError, match="no known message"):
        list(Decoder().feed(b"%08x %s\n" % (zlib.crc32(body), body)))


def test_what_a_worker_sends_is_valid_text_even_if_a_test_had_odd_bytes():
    (message,) = Decoder().feed(Encoder(exact=False).encode(protocol.Crashed("file \udcff.py")))
    assert message.traceback.encode() == b"file ?.py"


def test_a_messages_repr_shows_no_environment():
    env = {"HUB_TOKEN": "hunter2"}
    messages = [
        protocol.ContainerReady(env, "python"),
        protocol.StartZygote(["python"], env, "/w"),
        protocol.StartGang("/w", "/s", env, [env], "python"),
    ]
    assert "hunter2" not in repr(messages)
