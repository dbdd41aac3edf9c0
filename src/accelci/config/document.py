"""Reads YAML by the type that each value should have.

YAML's own guesses are never used, so `3.10`, `on` and `no` stay text wherever text is expected, and
every value keeps its line for error messages.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
import yaml
from msgspec import inspect as types

from accelci.config.workflow_syntax import counterpart, for_another_shape
from accelci.errors import UsageError, suggest

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast, and in PyYAML's wheels
_BOOLEANS = yaml.constructor.SafeConstructor.bool_values

Location = tuple[str | int, ...]
T = TypeVar("T")


class Document:
    """One YAML file being read. Owns its nodes and each value's line, for error messages."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path = path
        self._lines: dict[Location, int] = {(): 1}
        self._values = 0
        if len(data) > MAX_BYTES:
            self.fail((), "the file is over the limit of 1 MiB.", "Check that it is the right file.")
        try:
            self._check_events(data)
            self._root: yaml.Node | None = yaml.compose(data, _LOADER)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            problem = " ".join(filter(None, [error.context, error.problem]))
            if "nesting depth" in problem:  # libyaml reads ahead, and so meets its own limit first
                self._too_deep()
            raise UsageError(
                f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}.",
                "Indent with spaces, and quote values that hold `: `, `#`, commas or brackets.",
            ) from error
        except yaml.YAMLError as error:
            raise UsageError(f"{path}: not text: {error}.", "Save the file as UTF-8.") from error

    def read(self, model: type[T]) -> T:
        if self._root is None:
            self.fail((), "the file is empty.", "Run `accelci init` to write one.")
        return msgspec.convert(self._value(self._root, types.type_info(model), ()), model)

    def fail(self, at: Location, cause: str, fix: str) -> NoReturn:
        line = next(self._lines[at[:n]] for n in range(len(at), -1, -1) if at[:n] in self._lines)
        where = ".".join(part for part in at if isinstance(part, str))
        raise UsageError(f"{self.path}:{line}: {where + ': ' if where else ''}{cause}", fix)

    def _check_events(self, data: bytes) -> None:
        """Refuse YAML that would be slow to compose, or would lose text when composed."""
        depth = values = 0
        for event in yaml.parse(data, _LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            values += isinstance(event, yaml.NodeEvent)
            if depth > MAX_DEPTH:
                self._too_deep()
            if values > MAX_VALUES:
                self.fail((), f"the file has over {MAX_VALUES:,} values.", "Check that it is the right file.")
            # YAML would take the `!` off `run: ! grep ...`, and so turn a failure into a pass.
            if (getattr(event, "tag", None) or "").startswith("!"):
                self._lines[()] = event.start_mark.line + 1 if event.start_mark else 1
                self.fail((), "YAML reads a leading `!` as a tag.", "If it is text, put it in quotes.")

    def _too_deep(self) -> NoReturn:
        self.fail((), f"the file nests deeper than the limit of {MAX_DEPTH}.", "Flatten it.")

    def _count(self, at: Location) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            self.fail(at, f"the file expands to over {MAX_VALUES:,} values.", "Use fewer anchors.")

    def _value(self, node: yaml.Node, wanted: types.Type, at: Location) -> Any:
        self._count(at)
        self._lines.setdefault(at, node.start_mark.line + 1)
        match wanted:
            case types.Metadata():
                return self._value(node, wanted.type, at)
            case types.UnionType():
                return self._value(node, _branch(wanted, node), at)
            case types.StructType():
                return self._struct(node, wanted, at)
            case types.DictType():
                entries = {
                    self._value(key, wanted.key_type, (*at, name)): None
                    if _says_null(value, wanted.value_type)
                    else self._value(value, wanted.value_type, (*at, name))
                    for name, (key, value) in self._entries(node, at).items()
                }
                return self._not_empty(entries, wanted.min_length, at)
            case types.ListType():
                nodes = (
                    node.value if isinstance(node, yaml.SequenceNode) else [] if _is_null(node) else [node]
                )
                items = [self._value(item, wanted.item_type, (*at, n)) for n, item in enumerate(nodes)]
                return self._not_empty(items, wanted.min_length, at)
        if not isinstance(node, yaml.ScalarNode):
            self.fail(
                at, "expected a single value.", for_another_shape(at) or "If it is text, put it in quotes."
            )
        return self._scalar(node.value, wanted, at)

    def _not_empty(self, items: T, min_length: int | None, at: Location) -> T:
        if min_length and not items:
            self.fail(at, "is empty.", "Give at least one entry.")
        return items

    def _scalar(self, text: str, wanted: types.Type, at: Location) -> Any:
        match wanted:
            case types.BoolType():
                if text.lower() not in _BOOLEANS:
                    self.fail(at, f"'{text}' is neither true nor false.", "Write true or false.")
                return _BOOLEANS[text.lower()]
            case types.IntType() | types.FloatType():
                return self._number(text, wanted, at)
            case types.LiteralType():
                options = {_spelling(str(option)): option for option in wanted.values}
                if _spelling(text) not in options:
                    self.fail(at, f"unknown value '{text}'.", suggest(text, map(str, wanted.values)))
                return options[_spelling(text)]
        assert isinstance(wanted, types.StrType), wanted
        if wanted.min_length and not text.strip():
            self.fail(at, "has no value.", "Give it one, or remove it.")
        if "\0" in text:
            self.fail(at, "holds an escape that is not a character.", "Put the value in single quotes.")
        if wanted.max_length and len(text) > wanted.max_length:
            self.fail(at, f"is longer than {wanted.max_length} characters.", "Shorten it.")
        if wanted.pattern and not re.fullmatch(wanted.pattern, text):
            self.fail(at, f"'{text}' is not allowed here.", f"It must match {wanted.pattern}")
        return text

    def _number(self, text: str, wanted: types.IntType | types.FloatType, at: Location) -> float:
        whole = isinstance(wanted, types.IntType)
        try:
            number = int(text) if whole else float(text)
        except ValueError:
            fix = f"For several, write [{text}]." if "," in text else "Write digits only, with no unit."
            self.fail(at, f"'{text}' is not a {'whole ' if whole else ''}number.", fix)
        if wanted.ge is not None and not number >= wanted.ge:
            self.fail(at, f"{text} is too small.", f"Give at least {wanted.ge}.")
        if wanted.gt is not None and not number > wanted.gt:
            self.fail(at, f"{text} is too small.", f"Give more than {wanted.gt}.")
        if wanted.le is not None and not number <= wanted.le:
            self.fail(at, f"{text} is too large.", f"Give at most {wanted.le}.")
        return number

    def _struct(self, node: yaml.Node, wanted: types.StructType, at: Location) -> dict[str, Any]:
        fields = {field.encode_name: field for field in wanted.fields}
        values: dict[str, Any] = {}
        for name, (key, value) in self._entries(node, at, _spelling).items():
            if name.startswith("x-"):  # a place for anchors
                continue
            if refusal := getattr(wanted.cls, "refused", {}).get(name):
                self.fail((*at, name), *refusal)
            if name not in fields:
                fix = counterpart(name, at) or suggest(name, fields)
                self.fail((*at, name), f"unknown key '{key.value}'.", fix)
            values[name] = self._value(value, fields[name].type, (*at, name))
        for name, field in fields.items():
            if field.required and name not in values:
                self.fail(at, f"'{name}' is missing.", f"Add `{name}:`.")
        return values

    def _entries(
        self, node: yaml.Node, at: Location, spell: Callable[[str], str] = str, depth: int = 0
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's keys and values by name, with `<<` merges applied."""
        if _is_null(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            fix = for_another_shape(at) or "Check the indentation and the colons."
            self.fail(at, "expected `key: value` entries.", fix)
        if depth > MAX_DEPTH:
            self.fail(at, f"merges nest deeper than the limit of {MAX_DEPTH}.", "Use fewer anchors.")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._count(at)
            if not isinstance(key, yaml.ScalarNode):
                self.fail(at, "a key must be a plain name.", "Put values that start with { or [ in quotes.")
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._entries(source, at, spell, depth + 1) | merged
                continue
            name = spell(key.value)
            here = (*at, name)
            self._lines[here] = key.start_mark.line + 1
            if name in own:
                first = own[name][0].start_mark.line + 1
                self.fail(here, f"duplicate key; the first is on line {first}.", "Keep one.")
            if node.flow_style and _is_null(value) and not value.value:
                self.fail(
                    here,
                    f"'{key.value}' has no value; inside {{ }} a comma ends the value before it.",
                    'Quote text that holds commas ("0,1"), and put lists in brackets ([2, 4]).',
                )
            own[name] = (key, value)
        entries = merged | own
        self._lines.update({(*at, name): key.start_mark.line + 1 for name, (key, _) in entries.items()})
        return entries


def _spelling(word: str) -> str:
    return word.lower().replace("_", "-")


def _is_null(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


def _says_null(node: yaml.Node, wanted: types.Type) -> bool:
    """Whether null is allowed and written out. A blank value is the empty text."""
    return (
        isinstance(wanted, types.UnionType) and wanted.includes_none and _is_null(node) and bool(node.value)
    )


def _branch(union: types.UnionType, node: yaml.Node) -> types.Type:
    """The member of a union that has the node's shape, or else the first."""
    members = [m.type if isinstance(m, types.Metadata) else m for m in union.types]
    mappings = (types.StructType, types.DictType)
    fitting = (
        member
        for member in members
        if not isinstance(member, types.NoneType)
        and isinstance(member, mappings) == isinstance(node, yaml.MappingNode)
    )
    return next(fitting, members[0])
