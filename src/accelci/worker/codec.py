"""Encodes and decodes messages. Each is one line, with a checksum and a JSON object.

The checksum runs over all lines so far, so the reader notices a line that is damaged, lost or repeated.
"""

from __future__ import annotations

import dataclasses
import functools
import json
from binascii import crc32
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from accelci.worker.protocol import MESSAGE_TYPES, Message
from accelci.worker.unpatched import Real

_Convert = Callable[[Any], Any]


class ProtocolError(Exception):
    """A line is not the message that the other end sent."""


@functools.cache
def _defaults(kind: Any) -> dict[str, object]:
    return {each.name: each.default for each in dataclasses.fields(kind)}


def _without_defaults(value: Any) -> dict[str, object]:
    defaults = _defaults(value.__class__)
    return {name: part for name, part in vars(value).items() if part != defaults[name]}


_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_without_defaults).encode


class Encoder:
    """Writes one direction of one connection, and owns its running checksum."""

    def __init__(self, exact: bool) -> None:
        """`exact` keeps the lone surrogates that stand for odd bytes in a path or variable."""
        self._errors = "surrogatepass" if exact else "replace"
        self._checksum = 0

    def encode(self, message: Message) -> bytes:
        body = _to_json([type(message).__name__, message]).encode("utf-8", self._errors)
        self._checksum = crc32(body, self._checksum)
        return b"%08x %s\n" % (self._checksum, body)


class Decoder:
    """Reads one direction of one connection, and owns its running checksum and unfinished line."""

    def __init__(self) -> None:
        self._checksum = 0
        self._partial: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[Message]:
        """Yield the messages that `data` completes. After a ProtocolError, nothing more can be read."""
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._partial = b"".join([*self._partial, end]), []
            yield self._decode(line)
        if rest:
            self._partial.append(rest)

    def _decode(self, line: bytes) -> Message:
        checksum, _, body = line.partition(b" ")
        self._checksum = crc32(body, self._checksum)
        if checksum != b"%08x" % self._checksum:
            raise ProtocolError(f"a line is damaged, or one before it is missing: {line[:80]!r}")
        try:
            (name, fields), _ = Real.parse_json(body.decode("utf-8", "surrogatepass"))
            message: Message = _converter(MESSAGE_TYPES[name])(fields)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ProtocolError(f"a line is no known message ({error!r}): {line[:80]!r}") from error
        return message


def from_json(kind: Any, value: object) -> Any:
    """Build a `kind` from parsed JSON. Raises ValueError, TypeError or LookupError if it does not fit."""
    return _converter(kind)(value)


@functools.cache
def _converter(kind: Any) -> _Convert:
    if get_origin(kind) is Literal:
        return {value: value for value in get_args(kind)}.__getitem__
    if get_origin(kind):
        return _generic_converter(get_origin(kind), get_args(kind))
    if kind in (str, int, bool, float):
        return functools.partial(_checked, (int, float) if kind is float else (kind,))
    if issubclass(kind, Enum):
        by_value: _Convert = kind
        return by_value
    fields = {name: _converter(hint) for name, hint in get_type_hints(kind).items()}
    if issubclass(kind, tuple):
        return lambda values: kind(*(convert(v) for convert, v in zip(fields.values(), values)))
    return lambda values: kind(**{name: fields[name](v) for name, v in _checked((dict,), values).items()})


def _generic_converter(origin: Any, arguments: tuple[Any, ...]) -> _Convert:
    first, *others = [_converter(each) for each in arguments if each not in (..., type(None))]
    if origin is Union:
        return lambda value: None if value is None else first(value)
    if origin is dict:
        return lambda values: {name: others[0](v) for name, v in _checked((dict,), values).items()}
    if others:
        parts = list(enumerate([first, *others]))
        return lambda values: tuple(convert(_checked((list,), values)[n]) for n, convert in parts)
    return lambda values: origin(map(first, _checked((list,), values)))


def _checked(kinds: tuple[type, ...], value: Any) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"expected {kinds[0].__name__}, got {type(value).__name__}")
    return value
