"""Reads `# accelci: ignore[rule]` and `# accelci: ignore-file[rule]` comments."""

import contextlib
import io
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterable

_COMMENT = re.compile(r"#\s*accelci:\s*ignore(-file)?(?:\s*\[([^\]]*)\]|(?![\w\[-]))", re.IGNORECASE)
_WHOLE_FILE = 0
_EVERY_RULE = "*"


class Ignores:
    """The rules that one file's comments switch off, by line."""

    def __init__(self, text: str) -> None:
        self._rules: dict[int, set[str]] = defaultdict(set)
        if _COMMENT.search(text):
            with contextlib.suppress(tokenize.TokenError, SyntaxError):  # it is stricter than the parser
                self._read(text)

    def _read(self, text: str) -> None:
        waiting: set[str] = set()  # from comments on lines of their own, for the next line of code
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            line, column = token.start
            if token.type == tokenize.COMMENT and (found := _COMMENT.search(token.string)):
                rules = {_EVERY_RULE} if found[2] is None else set(re.findall(r"[\w-]+", found[2].lower()))
                if found[1]:
                    self._rules[_WHOLE_FILE] |= rules
                elif token.line[:column].strip():
                    self._rules[line] |= rules
                else:
                    waiting |= rules
            elif waiting and token.type != tokenize.COMMENT and token.string.strip():
                self._rules[line] |= waiting
                waiting = set()

    def cover(self, rule: str, lines: Iterable[int]) -> bool:
        return any(self._rules.get(line, set()) & {rule, _EVERY_RULE} for line in (_WHOLE_FILE, *lines))
