"""GitHub's workflow parser and expression evaluator, from the npm packages in tests/package.json."""

import json
import subprocess
from pathlib import Path

from support.tools import missing, require

_TESTS = Path(__file__).parents[2]
# The kinds of token that are not a plain value. The runner reads the same JSON.
SEQUENCE, MAPPING, EXPRESSION = 1, 2, 3


def fields(token):
    """Return a mapping token as a dict of tokens."""
    return {pair["Key"]: pair["Value"] for pair in token["map"]} if token else {}


def mapping(values):
    return {"type": MAPPING, "map": [{"Key": key, "Value": value} for key, value in values.items()]}


class Parser:
    """Owns one Node process that runs parser.mjs."""

    def __init__(self):
        node = require("node")
        if not (_TESTS / "node_modules" / "@actions" / "workflow-parser").is_dir():
            missing("GitHub's workflow parser is not installed: run `npm ci` in tests/")
        self._process = subprocess.Popen(
            [node, Path(__file__).with_suffix(".mjs")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def close(self):
        self._process.communicate()

    def workflow(self, path):
        """Return its `errors`, its `tokens`, and its `jobs` with the ids and conditions that GitHub adds."""
        return self._ask("workflow", name=path.name, content=path.read_text("utf-8"))

    def action(self, path):
        return self._ask("action", name=path.name, content=path.read_text("utf-8"))

    def evaluate(self, token, contexts, status=None):
        """Return a token's value. `status` gives the results of `success()` and its like."""
        if not isinstance(token, dict):
            return token
        if token["type"] == SEQUENCE:
            return [self.evaluate(item, contexts) for item in token["seq"]]
        if token["type"] == MAPPING:
            return {key: self.evaluate(value, contexts) for key, value in fields(token).items()}
        return self._ask("evaluate", expression=token["expr"], contexts=contexts, status=status or {})

    def _ask(self, kind, **request):
        print(json.dumps([kind, request]), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, "parser.mjs has ended; its error is on stderr"
        return json.loads(answer)
