"""Replaces what identifies a host or a person in text, keeping the length so that it still parses. Pure."""

import contextlib
import ipaddress
import random
import re
import string
from collections.abc import Callable, Iterable

_HEX = "0123456789abcdef"
_JSON_TEXT = r'(?:[^"\\\n]|\\.)*'
# UUIDs, NVIDIA's and AMD's ids with the prefixes that a mask may hold, and AMD's as a number.
_HEX_ID = (
    r"(?<![0-9a-z])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{8,12}(?![0-9a-z])"
    r"|(?:(?<=GPU-)|(?<=MIG-))[0-9a-f][0-9a-f-]*(?![0-9a-z])|(?<=\b0x)[0-9a-f]{9,16}\b"
)
_GAUDI_ID = r"\b[0-9]{2}[A-Z][0-9]-HL[0-9A-Z]+(?:-[0-9A-Z]+)+"
_SERIAL_KEY = r"(?:[\w ]{0,20}serial(?:[ _]?(?:number|no|id))?|SN|unique[ _]id|(?:\w{0,9}_)?uuid|pdi|vdie id)"
_SERIAL = re.compile(rf'\b{_SERIAL_KEY}"?[ \t]*[:=][ \t]*"?([\w.-]*[0-9][\w.-]*)', re.IGNORECASE)
_SHORTEST_SERIAL = 5

_PROCESS_FIELD = re.compile(
    rf'("(?:name|process_name|cmdline|command)"\s*:\s*")({_JSON_TEXT})', re.IGNORECASE
)
_ROCM_PROCESS = re.compile(rf'("PID[0-9]+"\s*:\s*")({_JSON_TEXT}?)(?=(?:, \w+){{4}}"|")')
_NVIDIA_PROCESS = re.compile(
    r"(GPU-[\w-]+, [0-9]+, )(?![0-9]+(?:,|$))(?!GPU-)(.*)(?=, [^,\n]*$)", re.MULTILINE
)
_PROCESS_TABLE = re.compile(r"Process id|^Processes:|\bPID[ |]+(?:Process|Name|Command)", re.I | re.M)
_PROCESS_ROW = re.compile(
    r"([\s|]*(?:[0-9]+[\s|]+){2,3})(.*?)(\s[0-9]+ ?[KM]i?B[\s|]*|\|[\s0-9|]*(?:N/?A[\s|]*)?|)", re.DOTALL
)
_TABLE_WORD = re.compile(
    "no|running|process(es)?|found|in|npu|gpu|mlu|card|chip|id|pid|mi|vf|name|memory|mi?b|usage|container"
    "|command|line",
    re.IGNORECASE,
)
_HOLDER = re.compile(r"(of uid [0-9]+ \()(.*?)(?=\) since)")

_PATH_TAIL = r"""(?:(?!/(?:site|dist)-packages/)[^\s"'\\,:;|)])*"""
# A name starts a word, or follows an escaped line break or a colour code.
_BEFORE_A_NAME = r"(?<![^\W_])|\\[nrt]|\[[0-9;]*m"
_DOMAIN = r"(?:(?:\.[a-z][a-z0-9-]*){2,})?"
_URL_HOST = re.compile(r"""(://)([^\s/"'\\]+)""")
_EMAIL = re.compile(r"()(?<![\w.+-])([\w.+-]+@[\w-]+(?:\.[\w-]+)+)")
_MAC = re.compile(r"()(?<![\w:])((?:[0-9a-f]{2}:){5,}[0-9a-f]{2})(?![\w:])", re.IGNORECASE)
_IPV4 = re.compile(r"(?<![0-9])(?<![0-9]\.)[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?!\.?[0-9])")
_IPV6 = re.compile(r"(?<![\w:])[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}(?![\w:])", re.IGNORECASE)
_BEFORE_A_VERSION = re.compile(r'(?:version|driver|firmware|-smi|-gmi)["\s:=]*v?$', re.IGNORECASE)


def blank(text: str) -> str:
    return re.sub(r"\S", "x", text)


def _blank_second(found: re.Match[str]) -> str:
    return found[1] + blank(found[2])


def _blank_address(found: re.Match[str]) -> str:
    if _BEFORE_A_VERSION.search(found.string[max(0, found.start() - 20) : found.start()]):
        return found[0]
    with contextlib.suppress(ValueError):  # it only looks like an address
        address = ipaddress.ip_address(found[0])
        return found[0] if address.is_loopback or address.is_unspecified else blank(found[0])
    return found[0]


def _without_table_processes(text: str) -> str:
    """Blank the names in a table of processes. In a line of unknown layout, that is every unknown word."""

    def unknown_word(found: re.Match[str]) -> str:
        return found[0] if _TABLE_WORD.fullmatch(found[0]) else blank(found[0])

    def row(line: str) -> str:
        if found := _PROCESS_ROW.fullmatch(line):
            return found[1] + blank(found[2]) + found[3]
        return re.sub(r"[^\W\d_]+", unknown_word, line)

    if not (header := _PROCESS_TABLE.search(text)) or text.lstrip().startswith(("{", "[")):
        return text
    rest_of_header, newline, rows = text[header.end() :].partition("\n")
    return text[: header.end()] + rest_of_header + newline + "\n".join(map(row, rows.split("\n")))


def _csv_serials(text: str) -> Iterable[str]:
    columns: list[int] = []
    for cells in ([cell.strip() for cell in line.split(",")] for line in text.splitlines()):
        yield from (cells[n] for n in columns if n < len(cells) and re.search("[0-9]", cells[n]))
        if not columns and len(cells) > 1:
            columns = [n for n, cell in enumerate(cells) if re.fullmatch(_SERIAL_KEY, cell, re.IGNORECASE)]


class Scrubber:
    """Scrubs the texts of one report, so that an identifier gets the same stand-in in all of them."""

    def __init__(
        self,
        secret: bytes,
        texts: Iterable[str],
        names: Iterable[str],
        homes: Iterable[str],
        tools: Iterable[str],
    ) -> None:
        """`texts` are searched for serial numbers. `names` are of hosts and users. `tools` may be named."""
        self._secret = secret
        self._tools = set(tools)
        found = {serial for text in texts for serial in (*_SERIAL.findall(text), *_csv_serials(text))}
        serials = [
            s for s in found if len(s) >= _SHORTEST_SERIAL and not re.search(_HEX_ID, s, re.IGNORECASE)
        ]
        self._identifiers = re.compile(
            rf"(?P<hex>(?i:{_HEX_ID}))|{_GAUDI_ID}|(?<![0-9A-Za-z])(?:{_any_of(serials)})(?![0-9A-Za-z])"
        )
        names = [name for name in names if len(name) > 1 and not name.isdigit()]
        words = _any_of([*names, *map(str.lower, names)])  # a resolver may answer in lower case
        self._names = re.compile(rf"({_BEFORE_A_NAME})((?:{words})(?![^\W_]){_DOMAIN})")
        folders = _any_of(home.rstrip("/") for home in homes if len(home) > 1)
        self._homes = re.compile(rf"()((?:(?:{folders})(?![\w-])|/(?:home|Users)/|/root\b){_PATH_TAIL})")

    def identifiers(self, text: str) -> str:
        """Replace only UUIDs and serial numbers."""
        return self._identifiers.sub(self._stand_in, text)

    def names(self, text: str) -> str:
        """Blank only host and user names. The keys of JSON stay, since a host may well be called `gpu`."""
        parts = re.split(r'("[\w .()%-]+"\s*:)', text)
        parts[::2] = (self._names.sub(_blank_second, part) for part in parts[::2])
        return "".join(parts)

    def text(self, text: str) -> str:
        """Scrub a message, a traceback or a process's output."""
        for pattern in (self._homes, _HOLDER, _URL_HOST, _EMAIL, _MAC):
            text = pattern.sub(_blank_second, text)
        text = _IPV6.sub(_blank_address, _IPV4.sub(_blank_address, text))
        return self.names(self.identifiers(text))

    def tool_output(self, text: str) -> str:
        """Scrub what a vendor's tool has printed, which also lists other people's processes."""
        for pattern in (_PROCESS_FIELD, _ROCM_PROCESS, _NVIDIA_PROCESS):
            text = pattern.sub(lambda found: found[1] + self.process(found[2]), text)
        return self.text(_without_table_processes(text))

    def process(self, name: str) -> str:
        """Blank a process's name or command line, but not a vendor's tool, which may list itself."""
        program = re.split(r" |\\u0000", name)[0]
        folder, slash, base = program.rpartition("/")
        if base not in self._tools:
            return blank(name)
        return (blank(folder) + slash + base).ljust(len(name))

    def _stand_in(self, found: re.Match[str]) -> str:
        if found["hex"]:
            return self._permuted(found[0], lambda character: _HEX)
        if found[0].startswith("0x"):
            return "0x" + self._permuted(found[0][2:], lambda character: _HEX)
        return self._permuted(found[0], lambda c: string.digits if c.isdigit() else string.ascii_lowercase)

    def _permuted(self, identifier: str, alphabet_of: Callable[[str], str]) -> str:
        """Replace each character by one that depends on those before it, so that prefixes stay prefixes.

        Leading zeros stay, since one tool prints them and another does not, and all zeros mean "none".
        """
        seen, replaced = "", ""
        for character in identifier.lower():
            alphabet = alphabet_of(character) if seen else alphabet_of(character).lstrip("0")
            if character in alphabet:
                shuffled = random.Random(self._secret + seen.encode()).sample(alphabet, len(alphabet))
                seen, character = seen + character, shuffled[alphabet.index(character)]
            replaced += character
        return replaced.upper() if identifier.isupper() else replaced


def _any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(set(words), key=len, reverse=True))) or "(?!)"
